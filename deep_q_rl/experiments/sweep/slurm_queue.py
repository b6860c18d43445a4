"""Queries `squeue` for the jobs of a sweep."""

import shutil
import subprocess
import time
from collections.abc import Callable, Collection, Mapping

from deep_q_rl.errors import UserError

JOB_NAME = "deep-q-rl"
_INITIAL_POLL_INTERVAL_SECONDS, _MAX_POLL_INTERVAL_SECONDS = 1.0, 60.0
_BACKOFF_FACTOR = 1.2


def get_queued_run_names(job_ids: Mapping[str, str]) -> set[str]:
    """Return the keys of `job_ids` (run name to job id) whose jobs are pending or running.

    submitit would query `sacct`, which has no data on a cluster with accounting disabled.
    """
    if not job_ids or not shutil.which("squeue"):  # The sweep may have been copied off the cluster.
        return set()
    command = ["squeue", "--all", "--array", "--noheader", "--format=%i", f"--name={JOB_NAME}"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise UserError(f"squeue failed: {' '.join(result.stderr.split())}")
    queued_job_ids = result.stdout.split()
    return {run_name for run_name, job_id in job_ids.items() if job_id in queued_job_ids}


def wait_for_jobs(
    run_names: Collection[str], job_ids: Mapping[str, str], log_fn: Callable[[str], None]
) -> None:
    """Poll with exponential backoff until the jobs of `run_names` have left the queue."""
    poll_interval, remaining_names = _INITIAL_POLL_INTERVAL_SECONDS, set(run_names)
    while remaining_names:
        time.sleep(poll_interval)
        poll_interval = min(_BACKOFF_FACTOR * poll_interval, _MAX_POLL_INTERVAL_SECONDS)
        try:
            ended_names = remaining_names - get_queued_run_names(job_ids)
        except UserError as error:  # Jobs keep running while the SLURM controller restarts.
            log_fn(f"{error}. Still waiting.")
            continue
        for run_name in sorted(ended_names):
            log_fn(f"{run_name}: job {job_ids[run_name]} has ended")
        remaining_names -= ended_names
