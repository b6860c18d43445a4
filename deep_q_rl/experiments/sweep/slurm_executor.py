"""Submits jobs to SLURM as a job array, through submitit.

This module never loads submitit's result pickles: each run's status comes from its directory.
"""

import contextlib
import io
import math
import os
import re
import shutil
import signal
import tempfile
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from deep_q_rl.config.schema import ValidatedConfig, define_field, to_flag_name
from deep_q_rl.errors import UserError
from deep_q_rl.experiments.sweep import slurm_queue
from deep_q_rl.experiments.sweep.estimates import estimate_memory_bytes
from deep_q_rl.experiments.sweep.job import MAX_DEFAULT_THREADS, Job
from deep_q_rl.experiments.sweep.slurm_task import SlurmTask
from deep_q_rl.experiments.sweep.sweep import Sweep
from deep_q_rl.training.signals import StopCondition

FLAG_GROUP = "with --slurm"
_SIGNAL_DELAY_SECONDS = 120  # SLURM signals a job this long before its time limit.
_MAX_REQUEUES = 10_000
_GPU_DRIVER_MEMORY_GB = 2
# The options of sbatch that a sweep cannot work with, and the reason for each.
_UNSUPPORTED_SBATCH_OPTIONS = {
    **dict.fromkeys(
        ["job-name", "array", "signal", "wrap"],
        "the sweep sets the job's name, array, signal and command",
    ),
    **dict.fromkeys(
        ["parsable", "quiet", "wait", "test-only", "help", "usage", "version"],
        "the sweep reads the job id from sbatch's default output",
    ),
    "clusters": "squeue would not list the jobs; run the sweep on a login node of that cluster",
}
# sbatch lets these environment variables override the script's #SBATCH directives.
_UNSUPPORTED_SBATCH_VARIABLES = {
    "SBATCH_JOB_NAME": "job-name",
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_SIGNAL": "signal",
    "SBATCH_WAIT": "wait",
    "SBATCH_CLUSTERS": "clusters",
}
# The options of sbatch whose field in `SlurmConfig` has another name.
_FIELDS_BY_SBATCH_OPTION = {"time": "time_limit", "mem": "memory_gb", "gpus_per_node": "gpus"}


@dataclass(frozen=True)
class SlurmConfig(ValidatedConfig):
    """The resources that each job requests. Each field is a flag of `deep-q-rl sweep`."""

    # fmt: off
    partition: str = define_field(
        "", FLAG_GROUP, "partition to submit to", metavar="NAME", default_text="the cluster's")
    time_limit: int = define_field(
        240, FLAG_GROUP, "time limit per job; a run that needs longer checkpoints and requeues",
        metavar="MINUTES", bounds=(5, 10**6))
    gpus: str = define_field(
        "", FLAG_GROUP, "GPUs per job, as in 1 or a100:1", metavar="[TYPE:]N",
        default_text="1 with --device gpu, otherwise none")
    memory_gb: int = define_field(
        0, FLAG_GROUP, "memory per job", metavar="GB", bounds=(0, 10**6),
        default_text="the estimate")
    account: str = define_field("", FLAG_GROUP, "account to charge", metavar="NAME")
    qos: str = define_field("", FLAG_GROUP, "quality of service", metavar="NAME")
    constraint: str = define_field("", FLAG_GROUP, "required node features", metavar="TEXT")
    # fmt: on

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in asdict(self).items():
            if not str(value).isprintable():  # A line break would end the #SBATCH directive.
                raise UserError(f"{to_flag_name(name)} must be one line of text, not {value!r}")


def parse_sbatch_options(
    arguments: Sequence[str], explicit_fields: Collection[str]
) -> dict[str, Any]:
    """Parse `--sbatch` values into submitit parameters: NAME=VALUE, or NAME alone for True.

    `explicit_fields` are the fields of `SlurmConfig` that the command line sets too.
    """
    sbatch_options: dict[str, Any] = {}
    for argument in arguments:
        match = re.fullmatch(r"(?:--)?([a-z][a-z-]*)(?:=(.+))?", argument)
        if not match or not argument.isprintable():
            raise UserError(f"--sbatch takes an option such as mail-type=END, not {argument!r}")
        name, value = match[1], match[2] or True
        for option, reason in _UNSUPPORTED_SBATCH_OPTIONS.items():
            if option.startswith(name):  # sbatch accepts abbreviations.
                raise UserError(f"--sbatch cannot set {option}: {reason}")
        parameter = name.replace("-", "_")
        if (field_name := _FIELDS_BY_SBATCH_OPTION.get(parameter, parameter)) in explicit_fields:
            raise UserError(f"--sbatch {name} conflicts with {to_flag_name(field_name)}; omit one")
        if (first_value := sbatch_options.setdefault(parameter, value)) != value:
            raise UserError(f"--sbatch {name} is given twice, as {first_value} and as {value}")
    return sbatch_options


class SlurmExecutor:
    """Runs a sweep's unfinished runs as SLURM jobs.

    `requested_parallel_jobs` limits how many jobs of the array run at once; 0 means no limit.
    """

    def __init__(
        self,
        sweep: Sweep,
        options: dict[str, Any],
        requested_parallel_jobs: int,
        config: SlurmConfig,
        sbatch_options: Mapping[str, Any],
    ) -> None:
        self._sweep, self._config, self._sbatch_options = sweep, config, sbatch_options
        num_envs = max(settings.num_envs for settings in sweep.manifest.runs.values())
        self.jobs = sweep.create_jobs(options, min(num_envs, MAX_DEFAULT_THREADS))
        self.max_parallel_jobs = min(requested_parallel_jobs or len(self.jobs), len(self.jobs))

    def check_preconditions(self) -> None:
        """Raise `UserError` if SLURM is missing, or cannot run jobs as the sweep needs."""
        output_directory = str(self._sweep.directory.path)
        if re.search(r"[%\\]", output_directory) or not output_directory.isprintable():
            raise UserError(
                f"SLURM cannot log to {output_directory!r}: "
                "choose an --output with no %, \\ or line break"
            )
        for variable, option in _UNSUPPORTED_SBATCH_VARIABLES.items():
            if os.getenv(variable):
                raise UserError(f"unset {variable}: {_UNSUPPORTED_SBATCH_OPTIONS[option]}")
        for executable in ("sbatch", "srun", "squeue", "scontrol"):  # scontrol requeues a job.
            if not shutil.which(executable):
                raise UserError(f"--slurm needs SLURM's {executable}, which is not on PATH")

    def run_jobs(self, log_fn: Callable[[str], None]) -> int | None:
        """Submit the runs that have no job, and wait for all. Return SIGINT if interrupted."""
        sweep, job_ids = self._sweep, self._sweep.manifest.slurm_jobs
        new_jobs = [job for job in self.jobs if job.run_spec.name not in sweep.queued_run_names]
        if new_jobs:
            # Intercept stop signals: a job whose id is not recorded would be submitted twice.
            with StopCondition(0):
                job_ids |= self._submit_jobs(new_jobs)
                sweep.directory.write_manifest(sweep.manifest)
        run_names = [job.run_spec.name for job in self.jobs]
        for run_name in run_names:
            log_fn(f"{run_name}: job {job_ids[run_name]}")
        log_fn("Waiting. Ctrl-C leaves the jobs running, and the same command resumes waiting.")
        try:
            slurm_queue.wait_for_jobs(run_names, job_ids, log_fn)
        except KeyboardInterrupt:
            return signal.SIGINT
        return None

    def _submit_jobs(self, jobs: Sequence[Job]) -> dict[str, str]:
        """Submit one job array, and return the SLURM job ids by run name."""
        slurm_dir = self._sweep.directory.slurm_dir
        slurm_dir.mkdir(exist_ok=True)
        # A new, private directory, so that a job can unpickle only what this call writes.
        submission_dir = tempfile.mkdtemp(prefix=time.strftime("%m-%d-%H-%M_"), dir=slurm_dir)
        executor = submitit.SlurmExecutor(submission_dir, max_num_timeout=_MAX_REQUEUES)
        executor.update_parameters(**self._build_submitit_parameters(jobs))
        try:
            with contextlib.redirect_stderr(io.StringIO()):  # submitit also prints its exceptions.
                slurm_jobs = executor.submit_array([SlurmTask(job) for job in jobs])
        except FailedJobError as error:
            shutil.rmtree(submission_dir)
            raise UserError(f"SLURM rejected the jobs: {' '.join(str(error).split())}") from None
        except FailedSubmissionError:
            # The jobs' pickles are named by job id, so any job that was submitted fails at startup.
            raise UserError(
                "sbatch printed no job id, so the sweep cannot track its jobs. Cancel any that "
                f"were submitted: squeue --me --name {slurm_queue.JOB_NAME} lists them"
            ) from None
        return {
            job.run_spec.name: slurm_job.job_id
            for job, slurm_job in zip(jobs, slurm_jobs, strict=True)
        }

    def _build_submitit_parameters(self, jobs: Sequence[Job]) -> dict[str, Any]:
        config, thread_count = self._config, max(job.options["threads"] for job in jobs)
        gpus = config.gpus or ("1" if jobs[0].options.get("device") == "gpu" else None)
        job_bytes = max(estimate_memory_bytes(job.run_spec.settings, thread_count) for job in jobs)
        estimated_memory_gb = math.ceil(job_bytes / 2**30) + (_GPU_DRIVER_MEMORY_GB if gpus else 0)
        passthrough_fields = "partition", "account", "qos", "constraint"
        return {name: getattr(config, name) or None for name in passthrough_fields} | {
            "job_name": slurm_queue.JOB_NAME,
            "time": config.time_limit,
            "cpus_per_task": thread_count,
            # In SLURM 22.05, srun does not inherit --cpus-per-task from sbatch.
            "srun_args": [f"--cpus-per-task={thread_count}"],
            "mem": f"{config.memory_gb or estimated_memory_gb}G",
            "gpus_per_node": gpus,
            "signal_delay_s": _SIGNAL_DELAY_SECONDS,
            "array_parallelism": self.max_parallel_jobs,
            "stderr_to_stdout": True,
            "additional_parameters": {"requeue": True, **self._sbatch_options},
        }
