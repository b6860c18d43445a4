"""Builds a run's agent, environments and training loop from its settings.

Theano takes a second to load, so the modules that need it are imported only after validation.
"""

import functools
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from deep_q_rl.backend import create_backend
from deep_q_rl.config import RuntimeOptions, Settings
from deep_q_rl.envs.atari_env import AtariEnv, create_ale
from deep_q_rl.envs.config import EnvConfig
from deep_q_rl.envs.vector_env import SubprocVectorEnv, SyncVectorEnv
from deep_q_rl.errors import UserError
from deep_q_rl.networks.spec import NetworkSpec
from deep_q_rl.storage.network_file import SavedNetwork, build_saved_network, load_network
from deep_q_rl.storage.run_directory import RunDirectory

if TYPE_CHECKING:
    from deep_q_rl.backend.linker import Backend
    from deep_q_rl.training.a3c_loop import A3CTrainingLoop
    from deep_q_rl.training.loop import TrainingLoop


def load_initial_network(settings: Settings, spec: NetworkSpec) -> SavedNetwork | None:
    """Return the network of `--nn-file`, if there is one. It must match `spec`."""
    if not settings.nn_file:
        return None
    path = Path(settings.nn_file)
    saved_network = load_network(path)
    is_mutable = path == RunDirectory(path.parent).latest_network_path
    if is_mutable and settings.start_step not in (0, saved_network.steps):
        raise UserError(
            f"{path} now has the weights of step {saved_network.steps:,}, not those of "
            f"--start-step {settings.start_step:,}; pass --nn-file again to continue from the "
            "newest weights"
        )
    for name, value in vars(spec).items():
        if (saved_value := getattr(saved_network.spec, name)) != value:
            raise UserError(f"{settings.nn_file} has {name} {saved_value}, not {value}")
    return saved_network


def create_training_backend(
    device: str, options: RuntimeOptions, log_fn: Callable[[str], None]
) -> "Backend":
    """Return the backend for `device`, at `options.precision`. Only XLA has more than float32."""
    backend = create_backend(device, options.threads, log_fn)
    if options.precision != "float32":
        backend.set_precision(options.precision)
    return backend


def make_vector_env(settings: Settings, options: RuntimeOptions) -> SyncVectorEnv:
    """Return the training environments: one in this process, or several in subprocesses."""
    env_config = EnvConfig.from_settings(settings)
    if settings.num_envs > 1:
        env_fn = functools.partial(AtariEnv, env_config)
        return SubprocVectorEnv(env_fn, settings.num_envs, min(settings.num_envs, options.threads))
    return SyncVectorEnv(
        lambda: AtariEnv(env_config, create_ale(env_config, options.display_screen))
    )


def build_agent(
    settings: Settings,
    spec: NetworkSpec,
    initial_network: SavedNetwork | None,
    backend: "Backend",
    is_resuming: bool = False,
) -> Any:
    """Return the algorithm's agent, with the weights of `initial_network` or seeded ones.

    With `is_resuming`, the caller must restore a checkpoint.
    """
    from deep_q_rl.networks.network import Network
    from deep_q_rl.networks.validation import validate_execution

    if initial_network:
        network = build_saved_network(initial_network, Path(settings.nn_file), settings.seed)
    else:
        # Orthogonal weights take seconds. An on-policy checkpoint has only the trainable ones.
        has_stored_weights = is_resuming and not settings.is_on_policy
        network = Network(spec, None if has_stored_weights else settings.initialiser, settings.seed)
    if spec.is_custom:
        validate_execution(network, backend)
    return pkgutil.resolve_name(settings.algorithm_entry.agent_class)(network, settings, backend)


def build_training_loop(agent: Any, options: RuntimeOptions) -> "TrainingLoop | A3CTrainingLoop":
    """Return the loop that drives `agent`. The caller closes it."""
    from deep_q_rl.training.a3c_loop import A3CTrainingLoop
    from deep_q_rl.training.loop import TrainingLoop

    if not agent.settings.algorithm_entry.is_asynchronous:
        return TrainingLoop(agent, make_vector_env(agent.settings, options))
    env_fn = functools.partial(AtariEnv, EnvConfig.from_settings(agent.settings))
    return A3CTrainingLoop(agent, env_fn, options.threads)
