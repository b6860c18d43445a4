"""The entry point of a SLURM job. It checkpoints the run before the job is requeued."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import submitit

from deep_q_rl.experiments.sweep.job import Job
from deep_q_rl.experiments.sweep.status import RunState

_REQUEUE_TIMEOUT_SECONDS = 300


class SlurmTask(submitit.helpers.Checkpointable):
    """Executes a job, and stops it on submitit's time-limit signal or on SIGTERM (preemption)."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def __call__(self) -> None:
        timeout_signal = signal.Signals[f"SIG{submitit.JobEnvironment.USR_SIG}"]
        received_signals: set[int] = set()

        def record_signal(signum: int, _frame: object) -> None:
            received_signals.add(signum)

        requeue_handler = signal.signal(timeout_signal, record_signal)
        signal.signal(signal.SIGTERM, record_signal)

        def execute_job() -> None:
            # SLURM sends `timeout_signal` to every process, and it would kill the training
            # subprocess. That process inherits this thread's signal mask.
            signal.pthread_sigmask(signal.SIG_BLOCK, [timeout_signal])
            self._job.execute(lambda: bool(received_signals), {})

        with ThreadPoolExecutor(1) as pool:
            pool.submit(execute_job).result()

        status = self._job.get_status()
        if status.state is RunState.FAILED:
            raise SystemExit(f"{status.name} failed: {status.error_message}")
        if received_signals and status.state is not RunState.FINISHED:
            # SIGTERM can also come from scancel, which requeueing would undo. Only SLURM can tell
            # the two apart, so wait for it to kill or requeue the job.
            deadline = time.monotonic() + _REQUEUE_TIMEOUT_SECONDS
            while timeout_signal not in received_signals and time.monotonic() < deadline:
                time.sleep(1)
            signal.signal(timeout_signal, requeue_handler)
            signal.raise_signal(timeout_signal)
