"""Formats the tables that `status` and `sweep --dry-run` print."""

from collections import Counter
from collections.abc import Mapping, Sequence

from deep_q_rl.experiments.sweep import estimates
from deep_q_rl.experiments.sweep.status import RunState, RunStatus
from deep_q_rl.utils.formatting import (
    format_duration,
    format_score,
    format_table,
    pluralize,
    sanitize_text,
)


def format_status_table(statuses: Sequence[RunStatus]) -> str:
    """Format one row per run, followed by the runs' error messages and the state counts."""
    rows = [("Run", "State", "Steps", "Done", "Latest score")]
    for status in statuses:
        total_steps = status.settings.total_steps
        rows.append(
            (
                status.name,
                status.state,
                f"{status.step_count:,} of {total_steps:,}",
                f"{100 * status.step_count // total_steps}%" if total_steps else "-",
                _format_latest_score(status),
            )
        )
    error_lines = [
        f"{status.name}: {status.error_message}" for status in statuses if status.error_message
    ]
    lines = [*format_table(rows), *error_lines, f"{_format_state_counts(statuses)}."]
    return "\n".join(map(sanitize_text, lines))


def format_estimate_table(
    statuses: Sequence[RunStatus], thread_counts: Mapping[str, int], max_parallel_jobs: int
) -> str:
    """Format each run's estimated time, memory and disk space, followed by the totals.

    `thread_counts` is keyed by run name, and has an entry for each unfinished run.
    """
    rows = [("Run", "Trunk", "State", "Threads", "Est. time left", "Est. memory", "Est. disk")]
    remaining_seconds, total_disk_bytes = [0.0], 0
    for status in statuses:
        disk_bytes = estimates.estimate_disk_bytes(status.settings)
        total_disk_bytes += disk_bytes
        job_cells = "-", "-", "-"
        if status.name in thread_counts:
            thread_count = thread_counts[status.name]
            remaining_seconds.append(estimates.estimate_remaining_seconds(status))
            job_cells = (
                str(thread_count),
                format_duration(remaining_seconds[-1]),
                _format_gigabytes(estimates.estimate_memory_bytes(status.settings, thread_count)),
            )
        disk_cell = _format_gigabytes(disk_bytes)
        rows.append((status.name, status.settings.trunk, status.state, *job_cells, disk_cell))
    wall_seconds = max(*remaining_seconds, sum(remaining_seconds) / max(1, max_parallel_jobs))
    summary = f"{_format_state_counts(statuses)}. "
    summary += f"Disk: about {_format_gigabytes(total_disk_bytes)}."
    if max_parallel_jobs:
        summary += f" Time left: about {format_duration(wall_seconds)}, "
        summary += f"{max_parallel_jobs} at a time."
    table_lines = map(sanitize_text, format_table(rows))
    return "\n".join([*table_lines, summary, "", estimates.ESTIMATE_NOTES])


def _format_state_counts(statuses: Sequence[RunStatus]) -> str:
    counts = Counter(status.state for status in statuses)
    count_list = ", ".join(f"{counts[state]} {state}" for state in RunState if counts[state])
    return f"{pluralize(len(statuses), 'run')}: {count_list}"


def _format_latest_score(status: RunStatus) -> str:
    if status.metrics and len(evaluation_scores := status.metrics.eval_score.y):
        return f"{format_score(evaluation_scores[-1])} (epoch {len(evaluation_scores)})"
    if status.metrics and len(training_scores := status.metrics.training_score.y):
        return f"{format_score(training_scores[-1])} (training)"
    return "-"


def _format_gigabytes(byte_count: int) -> str:
    return f"{byte_count / 1e9:,.1f} GB"
