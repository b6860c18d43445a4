"""A built-in or custom network: its layers, its weights and its symbolic outputs."""

import itertools
import pkgutil
import re
from collections.abc import Sequence

import numpy as np

from deep_q_rl.backend.ops import Variable, conv2d
from deep_q_rl.backend.rewrites import fuse_convolutions
from deep_q_rl.backend.theano_compat import lasagne
from deep_q_rl.networks import validation
from deep_q_rl.networks.initializers import INITIALIZERS, ZERO_INITIALIZERS, Initializers
from deep_q_rl.networks.layers import Layer, RecurrentCellLayer
from deep_q_rl.networks.registry import get_network_entry
from deep_q_rl.networks.spec import TRUNKS, NetworkSpec

layers = lasagne.layers


def build_conv_trunk(incoming: Layer, trunk: str, initializers: Initializers) -> Layer:
    """Stack the ReLU convolutions of `TRUNKS[trunk]` on `incoming`, and return the last."""
    for conv_spec in TRUNKS[trunk].conv_layers:
        incoming = layers.Conv2DLayer(
            incoming, *conv_spec, W=initializers.relu, b=initializers.bias, convolution=conv2d
        )
    return incoming


def scale_pixels(states: Variable) -> Variable:
    """Map uint8 pixels to float32 values in [0, 1]."""
    return states / np.float32(255)


def _is_relu_convolution(layer: Layer) -> bool:
    is_convolution = isinstance(layer, layers.Conv2DLayer)
    return is_convolution and layer.nonlinearity is lasagne.nonlinearities.rectify


def _name_layers(all_layers: Sequence[Layer]) -> dict[str, Layer]:
    """Name each unnamed layer by its class and a number, as in conv1. Return all by name."""
    used_names = {layer.name for layer in all_layers}
    for layer in all_layers:
        prefix = re.sub(r"(\dD)?Layer$", "", type(layer).__name__).lower() or "layer"
        candidates = (f"{prefix}{number}" for number in itertools.count(1))
        layer.name = layer.name or next(name for name in candidates if name not in used_names)
        used_names.add(layer.name)
    return {layer.name: layer for layer in all_layers}


class Network:
    """Lasagne layers from `input` to `output`. `features` is the last ReLU convolution, or None.

    States are uint8, of shape (batch_size, phi_length, 84, 84). `seed` determines the initial
    weights. Without an `initializer`, a built-in network's are zero, for a caller that sets them
    afterwards. `parameters` are all saved, and only `trainable_parameters` are trained.
    """

    def __init__(self, spec: NetworkSpec, initializer: str | None = "he", seed: int = 0) -> None:
        self.spec = spec
        self.input = layers.InputLayer((None, *spec.state_shape), name="input")
        previous_rng = lasagne.random.get_rng()
        lasagne.random.set_rng(np.random.RandomState(seed))
        try:
            self.output = self._build_output_layer(initializer)
        finally:
            lasagne.random.set_rng(previous_rng)
        all_layers = layers.get_all_layers(self.output)
        if spec.is_custom:
            self.output.name = self.output.name or "Q"
        self.layers_by_name = _name_layers(all_layers)
        if spec.is_custom:
            validation.validate_layers(self)
            self.layers_by_name["Q"] = self.output
        self.parameters: list[Variable] = layers.get_all_params(self.output)
        self.trainable_parameters: list[Variable] = layers.get_all_params(
            self.output, trainable=True
        )
        self.features = next(filter(_is_relu_convolution, reversed(all_layers)), None)
        self.trunk_parameters: list[Variable] = layers.get_all_params(self.features or [])
        self.recurrent_layers = [
            layer for layer in all_layers if isinstance(layer, RecurrentCellLayer)
        ]

    def _build_output_layer(self, initializer: str | None) -> Layer:
        spec, entry = self.spec, get_network_entry(self.spec.network)
        if entry.builder:
            return validation.call_builder(entry.builder, self.input, spec)
        initializers = INITIALIZERS[initializer] if initializer else ZERO_INITIALIZERS
        features = build_conv_trunk(self.input, spec.trunk, initializers)
        if hidden_units := TRUNKS[spec.trunk].hidden_units:
            build_head = pkgutil.resolve_name(entry.head_builder)
            return build_head(features, hidden_units, spec.num_actions, initializers)
        # The 2015 program's linear model: zero initial weights, and no bias.
        return layers.DenseLayer(
            self.input, spec.num_actions, ZERO_INITIALIZERS.linear, None, None, name="Q"
        )

    @property
    def recurrent_state_shape(self) -> tuple[int, int]:
        """(matrix_count, num_units): the state of all recurrent layers, padded to the widest."""
        matrix_count = sum(layer.state_count for layer in self.recurrent_layers)
        return matrix_count, max((layer.num_units for layer in self.recurrent_layers), default=0)

    @property
    def is_dueling(self) -> bool:
        """Whether the network has a "value" layer and an "advantages" layer, of those shapes."""
        shapes = {
            name: tuple(layer.output_shape[1:]) for name, layer in self.layers_by_name.items()
        }
        return (shapes.get("value"), shapes.get("advantages")) == ((1,), (self.spec.num_actions,))

    def get_outputs(
        self,
        names: Sequence[str],
        states: Variable,
        sequence_length: int = 1,
        is_training: bool = False,
    ) -> list[Variable]:
        """Return the named layers' outputs. A recurrent layer reads `sequence_length` rows.

        Dropout and noise apply only if `is_training`.
        """
        outputs = layers.get_output(
            [self.layers_by_name[name] for name in names],
            scale_pixels(states),
            sequence_length=sequence_length,
            deterministic=not is_training,
        )
        return fuse_convolutions(outputs)

    def get_q_values(
        self, states: Variable, sequence_length: int = 1, is_training: bool = False
    ) -> Variable:
        """Return Q(s, a), shape (batch_size, num_actions)."""
        return self.get_outputs(["Q"], states, sequence_length, is_training)[0]

    def get_policy_and_value(self, states: Variable) -> tuple[Variable, Variable]:
        """Return log pi(a | s), shape (batch_size, num_actions), and V(s), shape (batch_size,)."""
        log_probs, values = self.get_outputs(["policy", "value"], states)
        return log_probs, values.reshape((-1,))

    def get_step_outputs(
        self, names: Sequence[str], states: Variable, recurrent_state: Variable
    ) -> tuple[list[Variable], list[Variable]]:
        """Return the named layers' outputs when acting, and the next recurrent state's matrices.

        `recurrent_state` is float32, of shape (batch_size, *recurrent_state_shape).
        """
        indices, recurrent_states = itertools.count(), {}
        for layer in self.recurrent_layers:
            recurrent_states[layer] = [
                recurrent_state[:, next(indices), : layer.num_units]
                for _ in range(layer.state_count)
            ]
        outputs = layers.get_output(
            [self.layers_by_name[name] for name in names],
            scale_pixels(states),
            deterministic=True,
            recurrent_states=recurrent_states,
        )
        outputs = fuse_convolutions([*outputs, *itertools.chain(*recurrent_states.values())])
        return outputs[: len(names)], outputs[len(names) :]

    def get_parameter_shapes(self) -> list[tuple[int, ...]]:
        """Return the shape of each parameter, in Lasagne's order."""
        return [parameter.get_value(borrow=True).shape for parameter in self.parameters]

    def get_weights(self) -> list[np.ndarray]:
        """Return a float32 copy of each parameter, in Lasagne's order."""
        return [np.array(parameter.get_value(borrow=True)) for parameter in self.parameters]

    def set_weights(self, weights: Sequence[np.ndarray]) -> None:
        """Copy `weights` into the parameters. Raises ValueError if their shapes differ."""
        shapes = itertools.zip_longest(map(np.shape, weights), self.get_parameter_shapes())
        for index, (shape, expected_shape) in enumerate(shapes):
            if shape != expected_shape:
                trunk_text = "" if self.spec.is_custom else f", trunk={self.spec.trunk!r}"
                raise ValueError(
                    f"parameter_{index} has shape {shape}, expected {expected_shape} for "
                    f"network={self.spec.network!r}{trunk_text}"
                )
        for parameter, array in zip(self.parameters, weights, strict=True):
            parameter.set_value(np.array(array, np.float32), borrow=True)


def get_parameter_shapes(spec: NetworkSpec) -> list[tuple[int, ...]]:
    """Return the shape of each parameter of the network that `spec` describes."""
    return Network(spec, initializer=None).get_parameter_shapes()
