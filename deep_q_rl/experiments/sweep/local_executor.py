"""Runs jobs on the local machine, as many in parallel as its CPUs, memory and GPUs allow."""

import itertools
import queue
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from deep_q_rl.backend import has_jax_plugin
from deep_q_rl.config import RuntimeOptions
from deep_q_rl.errors import UserError
from deep_q_rl.experiments.sweep.estimates import estimate_memory_bytes
from deep_q_rl.experiments.sweep.job import MAX_DEFAULT_THREADS, POLL_INTERVAL_SECONDS, Job
from deep_q_rl.experiments.sweep.sweep import Sweep
from deep_q_rl.storage import locks
from deep_q_rl.training.preflight import check_resources, select_device
from deep_q_rl.training.signals import StopCondition
from deep_q_rl.utils import system_info


class LocalExecutor:
    """Runs a sweep's unfinished runs in subprocesses.

    A nonzero `requested_parallel_jobs` replaces the limit that the CPU and GPU counts impose on
    `max_parallel_jobs`. The memory limit always applies.
    """

    def __init__(self, sweep: Sweep, options: dict[str, Any], requested_parallel_jobs: int) -> None:
        self._sweep, self._requested_parallel_jobs = sweep, requested_parallel_jobs
        requested_device = RuntimeOptions(**options).device
        devices = {
            select_device(settings, requested_device) for settings in sweep.manifest.runs.values()
        }
        may_use_gpu = devices & {"auto", "gpu"} and has_jax_plugin()
        self._gpu_ids = system_info.list_visible_gpus() if may_use_gpu else []
        # Another run adds more throughput than another thread, so threads get only the spare CPUs.
        single_thread_job_count = self._compute_max_parallel_jobs(sweep.create_jobs(options, 1))
        cpus_per_job = system_info.get_cpu_count() // max(1, single_thread_job_count)
        self.jobs = sweep.create_jobs(options, max(1, min(cpus_per_job, MAX_DEFAULT_THREADS)))
        self.max_parallel_jobs = self._compute_max_parallel_jobs(self.jobs)

    def _compute_max_parallel_jobs(self, jobs: Sequence[Job]) -> int:
        if not jobs:
            return 0
        thread_count = max(job.options["threads"] for job in jobs)
        processor_limit = self._requested_parallel_jobs or min(
            system_info.get_cpu_count() // thread_count, len(self._gpu_ids) or len(jobs)
        )
        # A replay buffer commits its memory as it fills, so a run's own memory check cannot
        # account for the other runs.
        job_bytes = max(estimate_memory_bytes(job.run_spec.settings, thread_count) for job in jobs)
        memory_limit = system_info.get_available_ram_bytes() // job_bytes
        return max(1, min(len(jobs), processor_limit, memory_limit))

    def check_preconditions(self) -> None:
        """Raise `UserError` if SLURM has jobs of this sweep, or a run lacks memory or a device."""
        if self._sweep.queued_run_names:
            raise UserError(
                f"SLURM still has jobs for {self._sweep.directory.path}: "
                "add --slurm to wait for them, or cancel them with scancel"
            )
        if any(locks.is_locked(job.run_dir.path) for job in self.jobs):
            return  # The active runs hold memory that will be free when the jobs start.
        for job in self.jobs:
            is_resuming = job.run_dir.settings_path.exists()
            check_resources(job.run_spec.settings, RuntimeOptions(**job.options), is_resuming)

    def run_jobs(self, log_fn: Callable[[str], None]) -> int | None:
        """Run every job. Return the number of the signal that stopped them, or None."""
        # One slot per parallel job, holding the environment variables that select its GPU.
        slot_queue: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()
        gpu_ids = itertools.cycle(self._gpu_ids)
        for _ in range(self.max_parallel_jobs):
            slot_queue.put({"CUDA_VISIBLE_DEVICES": next(gpu_ids)} if self._gpu_ids else {})

        def run_in_slot(job: Job) -> None:
            if stop_condition():
                return
            slot_environ = slot_queue.get()
            try:
                log_fn(f"{job.run_spec.name}: started")
                job.execute(stop_condition, slot_environ)
            finally:
                slot_queue.put(slot_environ)
            log_fn(f"{job.run_spec.name}: {job.get_status().state}")

        with StopCondition(0) as stop_condition, ThreadPoolExecutor(self.max_parallel_jobs) as pool:
            futures = [pool.submit(run_in_slot, job) for job in self.jobs]
            # On Windows, signal handlers do not run while the main thread waits without a timeout.
            while wait(futures, POLL_INTERVAL_SECONDS).not_done:
                pass
        for future in futures:
            future.result()
        return stop_condition.signal
