"""Selects one of the network files in a run directory."""

import re
from pathlib import Path

from deep_q_rl.errors import UserError
from deep_q_rl.storage.network_file import read_network_steps
from deep_q_rl.storage.run_directory import RunDirectory

LAST, BEST = "last", "best"
Epoch = int | str
"""An epoch number, "best" for the highest evaluation score, or "last" for the newest weights."""


def select_network_file(path: Path, epoch: Epoch = LAST) -> Path:
    """Return the network file of `epoch` if `path` is a run directory, and otherwise `path`."""
    selector = str(epoch).strip().lower()
    if selector not in (LAST, BEST) and not selector.isdecimal():
        raise UserError(f"--epoch must be an epoch number, {BEST} or {LAST}, not {epoch!r}")
    if not path.is_dir():
        if selector != LAST:
            raise UserError(f"--epoch {selector} needs a run directory, and {path} is not one")
        return path
    paths_by_epoch = _list_epoch_networks(path)
    if selector == LAST:
        return _find_newest_network(path, paths_by_epoch)
    epoch_number = _find_best_epoch(path, paths_by_epoch) if selector == BEST else int(selector)
    if epoch_number not in paths_by_epoch:
        saved_epochs = ", ".join(map(str, paths_by_epoch)) or "none"
        raise UserError(
            f"{path} has no network of epoch {epoch_number}; its saved epochs are: {saved_epochs}"
        )
    return paths_by_epoch[epoch_number]


def _list_epoch_networks(directory: Path) -> dict[int, Path]:
    """Return the files by increasing epoch: the .npz files, or else the 2015 pickles."""
    for suffix in ("npz", "pkl"):
        paths_by_epoch = {
            int(match[1]): path
            for path in directory.iterdir()
            if (match := re.fullmatch(rf"network_file_(\d+)\.{suffix}", path.name))
        }
        if paths_by_epoch:
            break
    return dict(sorted(paths_by_epoch.items()))


def _find_newest_network(directory: Path, paths_by_epoch: dict[int, Path]) -> Path:
    candidates = list(paths_by_epoch.values())[-1:]
    run_dir = RunDirectory(directory)
    if run_dir.latest_network_path.is_file():
        # Resuming after a kill repeats steps, so an epoch's file can be the newer of the two.
        return max([*candidates, run_dir.latest_network_path], key=read_network_steps)
    if not candidates:
        hint = "; `train --resume` writes one when it saves" * run_dir.checkpoint_path.exists()
        raise UserError(f"{directory} has no network_file_N.npz or network_file_latest.npz{hint}")
    return candidates[0]


def _find_best_epoch(directory: Path, paths_by_epoch: dict[int, Path]) -> int:
    """Return the epoch with the highest mean evaluation score, among those with a network file."""
    from deep_q_rl.storage.log_reader import RESULTS_LOG, read_log  # This loads pandas.

    if (results_path := directory / RESULTS_LOG).is_file():
        results = read_log(results_path, RESULTS_LOG)[1]
        results = results[results.epoch.isin(paths_by_epoch)]
        if len(results):
            return int(results.epoch.iloc[int(results.reward_per_epoch.argmax())])
    raise UserError(
        f"--epoch best needs a saved epoch with a score in {results_path}, and found none"
    )
