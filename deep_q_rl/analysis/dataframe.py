"""Loads the evaluation scores of runs as a tidy DataFrame."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from deep_q_rl.analysis.continuations import list_end_steps
from deep_q_rl.analysis.discovery import find_runs, read_runs
from deep_q_rl.analysis.run_metrics import RunMetrics
from deep_q_rl.analysis.seed_groups import group_seeds
from deep_q_rl.errors import UserError

_LEADING_COLUMNS = ["run", "rom", "network", "seed", "epoch", "step", "score", "mean_q"]
_LEADING_COLUMNS += ["group", "is_duplicate"]


def load_results(*paths: str | os.PathLike[str]) -> pd.DataFrame:
    """Return one row per evaluation of the runs at `paths`, which are searched at any depth.

    The columns are:

    - `run`: the shortest suffix of the run's path that is unique;
    - `rom`, `network`, `seed`: its settings;
    - `epoch`: as in its logs and network files, counted from the start of this run;
    - `step`: training steps, including those of a network that the run continues;
    - `score`, `mean_q`: the evaluation's mean score, and the holdout states' mean maximum Q-value;
    - `group`: the label in plots, which is shared by runs that differ only in seed and lengths;
    - `is_duplicate`: True if another run with the same game, group and seed replaces this row;
    - one more for each setting that differs between the runs.

    What a run of the 2015 program did not record, such as its seed and steps, is missing (NA).
    Raises UserError if a path has no run, or a log is invalid.
    """
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise UserError(f"load_results takes one or more paths as separate arguments, not {paths}")
    runs = read_runs(find_runs([Path(path) for path in paths]), {}, evaluations_only=True)
    groups = group_seeds(runs)
    labels = {run.name: group.label for group in groups for run in group.runs}
    last_counted_steps = {
        run.name: step
        for group in groups
        for chain in group.chains
        for run, step in zip(chain, list_end_steps(chain), strict=True)
    }
    run_table = _build_run_table(runs).assign(group=[labels[run.name] for run in runs])
    run_indices = np.repeat(run_table.index, [len(run.eval_epochs) for run in runs])
    steps = np.concatenate([run.eval_score.x for run in runs])
    is_step_unknown = np.array([run.is_epoch_length_assumed for run in runs])[run_indices]
    step_limits = np.array([last_counted_steps.get(run.name, -1) for run in runs])[run_indices]
    table = run_table.loc[run_indices].reset_index(drop=True)
    table = table.assign(
        epoch=np.concatenate([run.eval_epochs for run in runs]).astype(int),
        step=_to_integer_column(np.where(is_step_unknown, np.nan, steps)),
        score=np.concatenate([run.eval_score.y for run in runs]),
        mean_q=np.concatenate([run.mean_q.y for run in runs]),
        is_duplicate=steps > step_limits,
    )
    return table[[*_LEADING_COLUMNS, *table.columns.drop(_LEADING_COLUMNS)]]


def _build_run_table(runs: list[RunMetrics]) -> pd.DataFrame:
    """Return a row per run: its name, game, network and seed, and the settings that differ."""
    rows: list[dict[str, Any]] = [
        {"run": run.name, "rom": run.rom or None, "network": None, "seed": np.nan}
        | (vars(run.settings) if run.settings else {})
        for run in runs
    ]
    table = pd.DataFrame(rows)
    is_constant = table.nunique() < 2
    constant_columns = table.columns[is_constant].difference(_LEADING_COLUMNS)
    return table.drop(columns=constant_columns).assign(seed=_to_integer_column(table.seed))


def _to_integer_column(values: Any) -> pd.Series:
    """Convert integral values to int64, or to the nullable Int64 if any is NaN."""
    column = pd.Series(values)
    return column.astype("Int64") if column.isna().any() else column.astype("int64")
