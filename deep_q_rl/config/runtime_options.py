"""How one segment of a run executes. Unlike the settings, these may change on resuming."""

from dataclasses import dataclass

from deep_q_rl.backend import DEVICES
from deep_q_rl.config.schema import ValidatedConfig, define_field
from deep_q_rl.utils import system_info

MACHINE = "this machine"


@dataclass(frozen=True)
class RuntimeOptions(ValidatedConfig):
    """Each field is a flag. A `threads` of 0 becomes the number of available cores."""

    # fmt: off
    device: str = define_field(
        "auto", MACHINE, "auto selects a GPU if JAX finds one; xla-cpu is the GPU backend on a CPU",
        choices=DEVICES)
    precision: str = define_field(
        "float32", MACHINE, "of matrix products on a GPU; tf32 rounds inputs to a 10-bit mantissa",
        choices=("float32", "tf32"))
    threads: int = define_field(
        0, MACHINE, "CPU cores to use", metavar="N", bounds=(0, 1024), default_text="all")
    max_minutes: float = define_field(
        0.0, MACHINE, "save and exit after this wall time", metavar="MINUTES", bounds=(0, 10**9),
        default_text="no limit")
    checkpoint_minutes: float = define_field(
        8.0, MACHINE, "interval between checkpoints", metavar="MINUTES", bounds=(0.0001, 10**9))
    display_screen: bool = define_field(
        False, MACHINE, "show training in a window, which limits it to 60 frames per second")
    tensorboard: bool = define_field(
        False, MACHINE, "also log to the run's tensorboard directory; needs the tensorboard extra")
    # fmt: on

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "threads", self.threads or system_info.get_cpu_count())
