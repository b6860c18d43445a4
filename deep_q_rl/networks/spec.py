"""The identity and sizes of a network. Importing this module does not load Theano."""

from dataclasses import dataclass
from typing import NamedTuple

from deep_q_rl.networks.registry import CUSTOM, get_network_entry

FRAME_SIZE = 84
"""The height and width of a preprocessed frame, in pixels."""
MAX_NETWORK_BYTES = 256 * 2**20
"""The size of the largest network file that is read."""


class ConvSpec(NamedTuple):
    """An unpadded convolution with square kernels."""

    num_filters: int
    kernel_size: int
    stride: int


class TrunkSpec(NamedTuple):
    """The convolutions of a network, and the width of the hidden layer after them."""

    conv_layers: tuple[ConvSpec, ...]
    hidden_units: int


TRUNKS = {
    "nips": TrunkSpec((ConvSpec(16, 8, 4), ConvSpec(32, 4, 2)), 256),
    "nature": TrunkSpec((ConvSpec(32, 8, 4), ConvSpec(64, 4, 2), ConvSpec(64, 3, 1)), 512),
    "linear": TrunkSpec((), 0),
}


@dataclass(frozen=True)
class NetworkSpec:
    """Everything needed to build a network. Network files store these fields by name."""

    network: str
    trunk: str
    num_actions: int
    phi_length: int = 4
    frame_side: int = FRAME_SIZE

    @property
    def is_custom(self) -> bool:
        """Whether a user's builder defines the network. It need not be registered."""
        return self.trunk == CUSTOM

    @property
    def is_recurrent(self) -> bool:
        return get_network_entry(self.network).is_recurrent

    @property
    def is_actor_critic(self) -> bool:
        return get_network_entry(self.network).is_actor_critic

    @property
    def state_shape(self) -> tuple[int, int, int]:
        """The shape of one state: (phi_length, height, width)."""
        return self.phi_length, self.frame_side, self.frame_side

    def get_trunk_parameter_shapes(self) -> list[tuple[int, ...]]:
        """Return the shapes of each convolution's kernels and biases, in Lasagne's order."""
        shapes: list[tuple[int, ...]] = []
        channel_count = self.phi_length
        for num_filters, kernel_size, _ in TRUNKS[self.trunk].conv_layers:
            shapes += (num_filters, channel_count, kernel_size, kernel_size), (num_filters,)
            channel_count = num_filters
        return shapes
