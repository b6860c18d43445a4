"""Stops a run before its replay buffer exhausts the memory, so that a checkpoint can be saved."""

from deep_q_rl.agents.base import Agent
from deep_q_rl.errors import UserError
from deep_q_rl.utils import system_info

CHECK_INTERVAL_BYTES = 16 * 10**6
RESERVED_BYTES = 300 * 10**6
"""The memory that must stay available, for an evaluation and a checkpoint."""


class LowMemoryError(UserError):
    """The replay buffer has grown, and less than RESERVED_BYTES are available."""


class MemoryMonitor:
    """Checks the available memory whenever the replay frames have grown by CHECK_INTERVAL_BYTES."""

    def __init__(self, agent: Agent) -> None:
        self._agent, self._checked_bytes = agent, 0

    def check_if_due(self) -> None:
        """Raise LowMemoryError if a check is due and fails."""
        replay_bytes = self._agent.replay_frame_bytes
        if replay_bytes < self._checked_bytes + CHECK_INTERVAL_BYTES:
            return
        self._checked_bytes = replay_bytes
        if (available_bytes := system_info.get_available_memory_bytes()) < RESERVED_BYTES:
            raise LowMemoryError(
                f"the replay buffer has grown to {replay_bytes / 1e9:.2f} GB, and only "
                f"{available_bytes / 1e9:.2f} GB of memory are left; resume with more memory"
            )
