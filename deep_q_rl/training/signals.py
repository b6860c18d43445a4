"""Turns Ctrl-C, SIGTERM, SIGHUP and a time limit into a request to stop at a safe point."""

import math
import signal
import threading
import time
from typing import Any, Self


class StopCondition:
    """Calling it returns whether to stop. As a context manager, it installs the signal handlers.

    A `max_minutes` of 0 sets no time limit. `signal` is the last signal received, if any.
    """

    def __init__(self, max_minutes: float) -> None:
        self.signal: int | None = None
        self._deadline = time.monotonic() + (60 * max_minutes or math.inf)
        self._previous_handlers: dict[int, Any] = {}

    def __call__(self) -> bool:
        return self.signal is not None or not self.get_remaining_seconds()

    def get_remaining_seconds(self) -> float:
        """Return the time until the limit, which is infinite without one."""
        return max(0.0, self._deadline - time.monotonic())

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for name in ("SIGINT", "SIGTERM", "SIGHUP"):
                if not (signal_number := getattr(signal, name, None)):
                    continue
                # nohup ignores SIGHUP so that the run outlives its terminal.
                if name != "SIGHUP" or signal.getsignal(signal_number) != signal.SIG_IGN:
                    previous_handler = signal.signal(signal_number, self._handle_signal)
                    self._previous_handlers[signal_number] = previous_handler
        return self

    def __exit__(self, *_: object) -> None:
        for signal_number, handler in self._previous_handlers.items():
            signal.signal(signal_number, handler or signal.SIG_DFL)

    def _handle_signal(self, signal_number: int, _: object) -> None:
        self.signal = signal_number
