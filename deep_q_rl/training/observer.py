"""The callback interface of a run."""

from deep_q_rl.storage.csv_logger import LogRow


class Observer:
    """Ignores every event. A subclass overrides the methods that it needs."""

    def message(self, text: str) -> None:
        """Called with a line of text for the user."""

    def logged(self, row: LogRow) -> None:
        """Called with each row that is appended to a CSV log."""

    def training(self, steps: int, total: int, epsilon: float) -> None:
        """Called a few times a second in training, with the run's current and total steps."""

    def testing(self, steps: int, total: int) -> None:
        """Called a few times a second in an evaluation, with its current and total steps."""

    def close(self) -> None:
        """Called when `train` or `resume` ends."""
