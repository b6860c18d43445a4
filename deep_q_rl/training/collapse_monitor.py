"""Checks the network for collapse during training, and reports it to the observers."""

from collections.abc import Iterable, Sequence

import numpy as np

from deep_q_rl.agents.base import Agent
from deep_q_rl.networks.diagnostics import NetworkDiagnostics, NetworkProbe
from deep_q_rl.training.observer import Observer

CHECK_INTERVAL_STEPS = 10_000


class CollapseMonitor:
    """Reports each collapse once. It changes neither the weights nor any random stream."""

    def __init__(self, agent: Agent, observers: Sequence[Observer]) -> None:
        self._agent, self._observers = agent, observers
        backend, sequence_length = agent.policy.backend, agent.settings.sample_sequence_length
        self._probe = NetworkProbe(agent.network, backend, sequence_length)
        self._last_interval = 0
        self._is_collapsed = False

    def check_if_due(self) -> None:
        """Check a small sample of states once in every `CHECK_INTERVAL_STEPS` steps."""
        interval = self._agent.step_count // CHECK_INTERVAL_STEPS
        if interval > self._last_interval:
            self._last_interval = interval
            self.check_states(self._agent.sample_probe_batches())

    def check_states(self, state_batches: Iterable[np.ndarray]) -> NetworkDiagnostics | None:
        """Return the diagnostics over `state_batches`, and report a collapse that is new."""
        diagnostics = self._probe.compute_diagnostics(state_batches)
        if diagnostics is None:
            return None
        if diagnostics.is_collapsed and not self._is_collapsed:
            warning = (
                f"Warning: the network has collapsed by step {self._agent.step_count:,}. Its "
                "output no longer depends on its input: the spread of Q is "
                f"{diagnostics.q_spread:.1e}, and {diagnostics.active_fraction:.1%} of the last "
                "convolution's units are active. Start a new run with a --learning-rate below "
                f"{self._agent.settings.learning_rate:g}."
            )
            for observer in self._observers:
                observer.message(warning)
        self._is_collapsed = diagnostics.is_collapsed
        return diagnostics
