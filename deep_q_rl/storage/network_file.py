"""network_file_N.npz: a network's weights, its spec, and the env config it was trained with.

The 2015 program's network_file_N.pkl also loads, but records no env config.
"""

import contextlib
import json
import zipfile
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from deep_q_rl.envs.config import EnvConfig
from deep_q_rl.errors import UserError
from deep_q_rl.networks.registry import CUSTOM, NETWORKS
from deep_q_rl.networks.spec import FRAME_SIZE, MAX_NETWORK_BYTES, NetworkSpec
from deep_q_rl.storage import files
from deep_q_rl.storage.network_2015 import read_pickled_network
from deep_q_rl.storage.run_directory import parse_stored_settings

if TYPE_CHECKING:
    from deep_q_rl.networks.network import Network

VERSION = 2
_KIND = "network file"
_MAX_ACTIONS = 18
_PICKLE_SUFFIXES = (".pkl", ".pickle")
_FLAGS_REQUIRED_FOR_PICKLE = {
    "rom": "--rom GAME",
    "resize_method": "--resize-method (crop if run_nips.py trained it, scale if run_nature.py did)",
}


@dataclass(frozen=True)
class SavedNetwork:
    """A network file's contents: weights in `Network` order, after `steps` training steps."""

    spec: NetworkSpec
    env_config: EnvConfig | None  # None for a 2015 file.
    weights: list[np.ndarray]
    steps: int = 0

    def to_settings_dict(self) -> dict[str, Any]:
        """Return the `Settings` fields that the file records."""
        env_setting_names = EnvConfig.get_setting_names() if self.env_config else []
        return {
            **{name: getattr(self.env_config, name) for name in env_setting_names},
            **{name: getattr(self.spec, name) for name in ("network", "trunk", "phi_length")},
        }

    def describe(self, path: Path) -> str:
        """Return `path` with the network's kind and training steps."""
        return describe_network(path, self.spec.network, self.spec.trunk, self.known_steps)

    @property
    def known_steps(self) -> int | None:
        """The training steps, or None for a 2015 file, which does not record them."""
        return self.steps if self.env_config else None

    def require_env_config(self, path: Path, override_names: Collection[str]) -> None:
        """Raise if the file has no env config and `override_names` lacks the ROM or resize method.

        They have no defaults here, because a wrong value would only show up as a low score.
        """
        missing_flags = [
            flag for name, flag in _FLAGS_REQUIRED_FOR_PICKLE.items() if name not in override_names
        ]
        if self.env_config is None and missing_flags:
            raise UserError(
                f"{path} is a 2015 file, which records neither its ROM nor its preprocessing: "
                f"specify {' and '.join(missing_flags)}"
            )


def describe_network(path: Path | str, network: str, trunk: str, steps: int | None) -> str:
    """Return a line that identifies a network file, as in "FILE (dqn, nips trunk, 100 steps)"."""
    trunk_text = "" if trunk == CUSTOM else f", {trunk} trunk"
    return f"{path} ({network}{trunk_text}{'' if steps is None else f', {steps:,} steps'})"


def save_network(path: Path, network: SavedNetwork) -> None:
    """Atomically write `network` as an .npz of JSON `metadata` and `parameter_N` arrays."""
    metadata = files.make_header(_KIND, VERSION) | {
        "architecture": asdict(network.spec),
        "rules": asdict(network.env_config) if network.env_config else None,
        "steps": network.steps,
    }
    arrays: dict[str, Any] = {
        f"parameter_{index}": array for index, array in enumerate(network.weights)
    }
    with files.atomic_write(path) as file:
        np.savez(file, metadata=json.dumps(metadata), **arrays)


def read_network_steps(path: Path) -> int:
    """Return the training steps that an .npz records, without reading its weights."""
    with files.wrap_read_errors(path, _KIND), _open_npz(path) as (metadata, _):
        return int(metadata["steps"])


def load_network(path: Path) -> SavedNetwork:
    """Read and validate an .npz or a 2015 pickle. The weights are C-contiguous float32."""
    is_pickle = path.suffix.lower() in _PICKLE_SUFFIXES
    with files.wrap_read_errors(path, _KIND):
        network = _read_pickle(path) if is_pickle else _read_npz(path)
        weights = [
            array.astype(np.float32, order="C", casting="same_kind") for array in network.weights
        ]
        network = replace(network, weights=weights)
        parse_stored_settings(network.to_settings_dict(), path)
        _validate_network(network)
        return network


def build_saved_network(saved_network: SavedNetwork, path: Path, seed: int = 0) -> "Network":
    """Build the network that was read from `path`. This imports Theano, and checks every shape.

    `seed` decides the samples of its dropout and noise layers.
    """
    from deep_q_rl.networks.network import Network
    from deep_q_rl.networks.validation import wrap_builder_mismatch

    network = Network(saved_network.spec, initializer=None, seed=seed)
    with files.wrap_read_errors(path, _KIND), wrap_builder_mismatch(network.spec, str(path)):
        network.set_weights(saved_network.weights)
    return network


@contextlib.contextmanager
def _open_npz(path: Path) -> Iterator[tuple[dict[str, Any], Any]]:
    """Yield the file's metadata and its lazily loaded arrays."""
    with zipfile.ZipFile(path) as archive:
        _check_size(path, sum(member.file_size for member in archive.infolist()))
    with np.load(path, allow_pickle=False) as arrays:
        metadata = json.loads(str(arrays["metadata"]))
        files.check_header(metadata, _KIND, VERSION, path)
        yield metadata, arrays


def _read_npz(path: Path) -> SavedNetwork:
    with _open_npz(path) as (metadata, arrays):
        return SavedNetwork(
            NetworkSpec(**metadata["architecture"]),
            None if metadata["rules"] is None else EnvConfig(**metadata["rules"]),
            [arrays[f"parameter_{index}"] for index in range(len(arrays) - 1)],
            int(metadata["steps"]),
        )


def _read_pickle(path: Path) -> SavedNetwork:
    _check_size(path, path.stat().st_size)
    spec, weights = read_pickled_network(path)
    return SavedNetwork(spec, None, weights)


def _check_size(path: Path, byte_count: int) -> None:
    if byte_count > MAX_NETWORK_BYTES:
        raise UserError(
            f"{path} contains {byte_count:,} bytes, "
            f"above the limit of {MAX_NETWORK_BYTES >> 20} MB for a network file"
        )


def _validate_network(network: SavedNetwork) -> None:
    spec = network.spec
    if spec.frame_side != FRAME_SIZE:
        raise ValueError(f"frame_side must be {FRAME_SIZE}, got {spec.frame_side}")
    if not 0 < spec.num_actions <= _MAX_ACTIONS:
        raise ValueError(f"num_actions must be from 1 to {_MAX_ACTIONS}, got {spec.num_actions}")
    if spec.network in NETWORKS and bool(NETWORKS[spec.network].builder) != spec.is_custom:
        raise ValueError(f"network={spec.network!r} cannot have trunk={spec.trunk!r}")
    trunk_shapes = [] if spec.is_custom else spec.get_trunk_parameter_shapes()
    shapes = [array.shape for array in network.weights[: len(trunk_shapes)]]
    if shapes != trunk_shapes:
        raise ValueError(
            f"the convolutions have shapes {shapes}, but the {spec.trunk} trunk has {trunk_shapes}"
        )
    for index, array in enumerate(network.weights):
        if not np.isfinite(array).all():
            raise ValueError(f"parameter_{index} contains NaN or infinity")
