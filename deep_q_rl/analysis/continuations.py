"""Links each continued run to the run that it continues, and joins their curves."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from deep_q_rl.analysis.hyperparameters import CONTINUATION_FIELDS, get_group_hyperparameters
from deep_q_rl.analysis.run_metrics import STEP_METRICS, Curve, RunMetrics
from deep_q_rl.config import Settings

RunChain = list[RunMetrics]
"""A run, followed by the runs that each continue the previous one."""

# A continuation initializes no weights, and anneals over its own length.
_FIELDS_ALLOWED_TO_DIFFER = (*CONTINUATION_FIELDS, "initialiser", "anneal_steps")


def build_chains(runs: Sequence[RunMetrics]) -> list[RunChain]:
    """Return, for each of `runs`, the chain that ends in it."""
    runs_by_key: dict[Hashable, list[RunMetrics]] = {}
    for run in runs:
        if run.settings:
            runs_by_key.setdefault(_get_chain_key(run.settings), []).append(run)
    run_paths = {run.path for run in runs}
    chains = [[run] for run in runs]
    for chain in chains:
        while (settings := chain[0].settings) and chain[0].continuation_steps:
            source = _find_source(settings, runs_by_key[_get_chain_key(settings)], run_paths)
            if source is None:
                break
            chain.insert(0, source)
    return chains


def get_source_directory(settings: Settings) -> Path:
    """Return the resolved directory of `settings.nn_file`."""
    return Path(settings.nn_file).parent.resolve()


def _get_chain_key(settings: Settings) -> Hashable:
    values = get_group_hyperparameters(settings) | dict.fromkeys(_FIELDS_ALLOWED_TO_DIFFER)
    return settings.seed, *values.values()


def _find_source(
    settings: Settings, candidates: Sequence[RunMetrics], run_paths: set[Path | None]
) -> RunMetrics | None:
    """Return the run that saved `settings.nn_file`, if it is among the `candidates`.

    The candidates have the same seed and hyperparameters. If the recorded directory is not in
    `run_paths`, it may have moved, so any candidate that reached `settings.start_step` matches.
    """
    source_directory = get_source_directory(settings)
    candidates = [run for run in candidates if run.start_step < settings.start_step]
    if source_directory in run_paths:
        return next((run for run in candidates if run.path == source_directory), None)
    return max(
        # The logs of a run that was stopped may end up to an epoch before its weights.
        (run for run in candidates if run.end_step + run.steps_per_epoch > settings.start_step),
        key=lambda run: (
            run.path is not None and run.path.name == source_directory.name,
            run.start_step,
            run.steps,
        ),
        default=None,
    )


def list_end_steps(chain: RunChain) -> list[float]:
    """Return the last step of each run that belongs to the chain: where the next one starts."""
    return [*(run.start_step for run in chain[1:]), np.inf]


def join_chain(chain: RunChain) -> RunMetrics:
    """Return the chain as one run, with the settings of its first run and the joined curves."""
    curves: dict[str, Any] = {}
    for metric in STEP_METRICS:
        arrays = [np.array(getattr(run, metric)) for run in chain]  # Each is (2, num_points).
        end_steps = list_end_steps(chain)
        arrays = [xy[:, xy[0] <= step] for xy, step in zip(arrays, end_steps, strict=True)]
        curves[metric] = Curve(*np.hstack(arrays))
    return replace(
        chain[0],
        name=" + ".join(run.name for run in chain),
        steps=chain[-1].end_step - chain[0].start_step,
        steps_per_epoch=max(run.steps_per_epoch for run in chain),
        continuation_steps=tuple(step for run in chain for step in run.continuation_steps),
        **curves,
    )
