"""Resolves command-line paths to runs, and reads their metrics."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from deep_q_rl.analysis.run_metrics import RunMetadata, RunMetrics, RunSource, read_run_metrics
from deep_q_rl.config.schema import to_flag_name
from deep_q_rl.errors import UserError
from deep_q_rl.evaluation import flicker_table
from deep_q_rl.utils import system_info
from deep_q_rl.utils.formatting import sanitize_text
from deep_q_rl.utils.paths import expand_user_path

_MAX_READER_THREADS = 4


def list_runs(directory: Path) -> list[RunSource]:
    """Return the runs in the immediate subdirectories of `directory`, sorted by path."""
    return [RunSource(path) for path in sorted(directory.glob("*")) if _is_run_directory(path)]


def find_runs(paths: Sequence[Path]) -> list[RunSource]:
    """Resolve `paths` to runs, without duplicates.

    A path is a run directory, one of its logs, a standalone log, or a directory that contains
    runs at any depth.
    """
    sources: list[RunSource] = []
    for user_path in paths:
        path = expand_user_path(user_path).resolve()
        if path.is_file():
            is_in_run_directory = path in RunSource(path.parent).find_logs().values()
            sources.append(RunSource(path.parent if is_in_run_directory else path))
        elif not path.is_dir():
            raise UserError(f"run directory or log file {user_path} does not exist")
        elif nested_runs := list(_walk_runs(path, visited_directories=set())):
            sources += nested_runs
        else:
            raise UserError(
                f"{user_path} contains no run: it has no results.csv, games.csv or run directory"
            )
    sources_by_real_path: dict[Path, RunSource] = {}
    for source in sources:
        sources_by_real_path.setdefault(source.path.resolve(), source)
    return list(sources_by_real_path.values())


def _walk_runs(directory: Path, visited_directories: set[Path]) -> Iterator[RunSource]:
    """Yield the runs in and below `directory`, sorted by path. Symbolic links are followed once.

    Hidden directories, such as .venv, and unreadable ones, such as lost+found, are not searched.
    """
    if (real_path := directory.resolve()) in visited_directories:
        return
    visited_directories.add(real_path)
    if _is_run_directory(directory):
        yield RunSource(directory)
    with os.scandir(directory) as entries:
        subdirectories = sorted(Path(entry) for entry in entries if entry.is_dir())
    for path in subdirectories:
        if not path.name.startswith(".") and os.access(path, os.R_OK | os.X_OK):
            yield from _walk_runs(path, visited_directories)


def read_runs(
    sources: Sequence[RunSource],
    metadata_values: Mapping[str, Sequence[Any]],
    evaluations_only: bool = False,
) -> list[RunMetrics]:
    """Read the metrics of `sources` in parallel.

    `metadata_values` maps fields of RunMetadata to their values for the runs without a
    settings.json: either one value for all of them, or one value per run. `evaluations_only` is
    passed to `read_run_metrics`.
    """
    runs_without_settings = [source for source in sources if not source.has_settings]
    fields_by_source: dict[RunSource, dict[str, Any]] = {source: {} for source in sources}
    for name, values in metadata_values.items():
        flag = to_flag_name(name)
        if not runs_without_settings:
            raise UserError(f"{flag} applies to runs with no settings.json, but every run has one")
        if len(values) not in (1, len(runs_without_settings)):
            raise UserError(
                f"{flag} is given {len(values)} times; pass it once, or once per run with no "
                f"settings.json, of which there are {len(runs_without_settings)}"
            )
        for index, source in enumerate(runs_without_settings):
            fields_by_source[source][name] = values[index % len(values)]
    metadata = [RunMetadata(**fields_by_source[source]) for source in sources]
    read_fn = partial(read_run_metrics, evaluations_only=evaluations_only)
    with ThreadPoolExecutor(min(system_info.get_cpu_count(), _MAX_READER_THREADS)) as pool:
        return list(pool.map(read_fn, sources, _make_unique_names(sources), metadata))


def read_flicker_series(directories: Sequence[Path]) -> list[flicker_table.FlickerSeries]:
    """Read the flicker.csv in each of `directories` that has one."""
    paths = [expand_user_path(directory) / flicker_table.FILE_NAME for directory in directories]
    return flicker_table.group_series(
        row for path in paths if path.is_file() for row in flicker_table.read_rows(path)
    )


def _is_run_directory(path: Path) -> bool:
    return path.is_dir() and bool(RunSource(path).find_logs())


def _make_unique_names(sources: Sequence[RunSource]) -> list[str]:
    """Name each run by the shortest suffix of its path that is unique among `sources`."""
    names: dict[RunSource, str] = {}
    depth = 0
    while len(names) < len(set(sources)):
        depth += 1
        suffixes = {source: "/".join(source.path.parts[-depth:]) for source in sources}
        counts = Counter(suffixes.values())
        names = {source: name for source, name in suffixes.items() if counts[name] == 1} | names
    return [sanitize_text(names[source]) for source in sources]
