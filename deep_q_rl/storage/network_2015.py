"""Extracts the network from a 2015 network_file_N.pkl, as docs/2015-networks.md specifies."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from deep_q_rl.errors import UserError
from deep_q_rl.networks.spec import FRAME_SIZE, TRUNKS, NetworkSpec
from deep_q_rl.storage.restricted_unpickler import (
    PickleStub,
    decode_array,
    get_qualified_name,
    load_stubs,
)

_CONV_CLASSES = ("Conv2DLayer", "Conv2DDNNLayer", "Conv2DCCLayer", "Conv2DMMLayer")
_DENSE_CLASS = "DenseLayer"
_INPUT_CLASS = "InputLayer"


class _UnsupportedLayerError(Exception):
    """The pickled network has a layer or a topology that no NetworkSpec describes."""


def read_pickled_network(path: Path) -> tuple[NetworkSpec, list[np.ndarray]]:
    """Return the spec and the weights, in `Network` order and with cross-correlation filters."""
    learner = load_stubs(path.read_bytes())
    if not isinstance(getattr(learner, "state", None), dict) or "l_out" not in learner.state:
        raise ValueError(
            f"the root object is {get_qualified_name(learner)}, not a learner with an l_out"
        )
    try:
        return _parse_network(learner.state["l_out"])
    except _UnsupportedLayerError as error:
        raise UserError(
            f"{path} contains a network that deep_q_rl cannot represent: {error}"
        ) from None


def _parse_network(output_layer: PickleStub) -> tuple[NetworkSpec, list[np.ndarray]]:
    _check_layer_classes([layer for layer in _get_ancestors(output_layer) if _has_weights(layer)])
    streams = [
        _get_layer_chain(layer, [_DENSE_CLASS]) for layer in _get_stream_outputs(output_layer)
    ]
    trunk_output, *other_trunk_outputs = (_get_input_layers(stream[0])[0] for stream in streams)
    conv_layers = _get_layer_chain(trunk_output, _CONV_CLASSES)
    input_layer = _get_input_layers(conv_layers[0])[0] if conv_layers else trunk_output
    _check_layer_classes([input_layer, *other_trunk_outputs])
    if any(layer is not trunk_output for layer in other_trunk_outputs):
        raise _UnsupportedLayerError("the two dueling streams do not share their convolutions")
    if _get_class_name(input_layer) != _INPUT_CLASS:
        raise _UnsupportedLayerError(
            f"the convolutions follow a {_get_class_name(input_layer)}, expected an {_INPUT_CLASS}"
        )
    _, phi_length, *frame_shape = input_layer.state["shape"]
    if frame_shape != [FRAME_SIZE, FRAME_SIZE]:
        raise _UnsupportedLayerError(
            f"the frame size is {'x'.join(map(str, frame_shape))}, "
            f"expected {FRAME_SIZE}x{FRAME_SIZE}"
        )

    weights = [array for layer in conv_layers for array in _read_conv_weights(layer)]
    for stream in streams:
        for layer in stream:
            weights += _read_weights(layer, "linear" if layer is stream[-1] else "rectify")
    network_name = "dueling" if other_trunk_outputs else "dqn"
    num_actions = _get_num_units(streams[-1][-1])
    spec = NetworkSpec(network_name, _identify_trunk(conv_layers, streams), num_actions, phi_length)
    # Each layer has weights and biases, except in the linear model.
    expected_count = 2 * (len(conv_layers) + sum(map(len, streams))) if conv_layers else 1
    if len(weights) != expected_count:
        raise _UnsupportedLayerError(
            f"it has {len(weights)} parameter arrays, expected {expected_count}: "
            "the layers differ in which of them have biases"
        )
    return spec, weights


def _get_class_name(stub: Any) -> str:
    """Return the name of a stub's class or function, without its module."""
    return get_qualified_name(stub).rpartition(".")[2]


def _has_weights(layer: PickleStub) -> bool:
    return any(_get_class_name(value).endswith("SharedVariable") for value in layer.state.values())


def _get_num_units(layer: PickleStub) -> int:
    return int(layer.state["num_units"])


def _get_input_layers(layer: PickleStub) -> list[PickleStub]:
    input_layers = layer.state.get("input_layers") or [layer.state.get("input_layer")]
    return [input_layer for input_layer in input_layers if input_layer is not None]


def _get_ancestors(output_layer: PickleStub, stop_class: str = _INPUT_CLASS) -> list[PickleStub]:
    """List `output_layer` and its ancestors breadth first, up to layers of `stop_class`."""
    layers, visited = [output_layer], {output_layer}
    for layer in layers:
        for input_layer in _get_input_layers(layer) if _get_class_name(layer) != stop_class else []:
            if input_layer not in visited:
                visited.add(input_layer)
                layers.append(input_layer)
    return layers


def _get_layer_chain(last_layer: PickleStub, class_names: Collection[str]) -> list[PickleStub]:
    """List the consecutive layers of `class_names` that end at `last_layer`, in forward order."""
    chain = []
    for layer in _get_ancestors(last_layer):
        if _get_class_name(layer) not in class_names:
            break
        chain.append(layer)
    return chain[::-1]


def _check_layer_classes(layers: list[PickleStub]) -> None:
    for class_name in map(_get_class_name, layers):
        if class_name not in (*_CONV_CLASSES, _DENSE_CLASS, _INPUT_CLASS):
            raise _UnsupportedLayerError(f"layer class {class_name} is not supported")


def _get_stream_outputs(output_layer: PickleStub) -> list[PickleStub]:
    """Return the last dense layer of each stream: [Q], or [value, advantages] if dueling."""
    if _get_class_name(output_layer) == _DENSE_CLASS:
        return [output_layer]
    head_layers = _get_ancestors(output_layer, stop_class=_DENSE_CLASS)
    stream_outputs = sorted(
        (layer for layer in head_layers if _get_class_name(layer) == _DENSE_CLASS),
        key=_get_num_units,
    )
    # A pickle contains no code, so a user-defined merge is assumed to be the report's.
    # No single built-in layer subtracts the mean advantage.
    merge_name = get_qualified_name(output_layer.state.get("merge_function", output_layer))
    is_single_layer = len(head_layers) == len(stream_outputs) + 1
    is_builtin = is_single_layer and merge_name.startswith(("lasagne.", "theano."))
    if is_builtin or len(stream_outputs) != 2 or _get_num_units(stream_outputs[0]) != 1:
        raise _UnsupportedLayerError(
            f"the output layer, of class {_get_class_name(output_layer)}, "
            "is not a dueling aggregation"
        )
    return stream_outputs


def _identify_trunk(conv_layers: list[PickleStub], streams: list[list[PickleStub]]) -> str:
    """Return the name in TRUNKS whose convolutions and hidden units match."""
    conv_specs = tuple(
        (
            layer.state["num_filters"],
            _get_square_size(layer, "filter_size"),
            _get_square_size(layer, "stride"),
        )
        for layer in conv_layers
    )
    hidden_units = [[_get_num_units(layer) for layer in stream[:-1]] for stream in streams]
    for name, trunk in TRUNKS.items():
        expected = [trunk.hidden_units] if trunk.hidden_units else []
        if conv_specs == trunk.conv_layers and all(units == expected for units in hidden_units):
            return name
    raise _UnsupportedLayerError(
        f"no trunk has convolutions (filters, size, stride) {list(conv_specs)} and hidden units "
        + " and ".join(map(str, hidden_units))
    )


def _get_square_size(layer: PickleStub, attribute: str) -> int:
    value = layer.state[attribute]  # An int in cuda-convnet's layer, and a pair in the others.
    height, width = (value, value) if isinstance(value, int) else value
    if height != width:
        raise _UnsupportedLayerError(
            f"a {_get_class_name(layer)} has {attribute} {value}, which is not square"
        )
    return int(height)


def _read_conv_weights(layer: PickleStub) -> list[np.ndarray]:
    """Return the filters, shape (num_filters, channels, size, size), and any biases."""
    supported_values = {
        "pad": (0, (0, 0), "valid"),
        "border_mode": ("valid", None),
        "untie_biases": (False,),
        "dimshuffle": (True,),
    }
    class_name = _get_class_name(layer)
    for attribute, values in supported_values.items():
        if layer.state.get(attribute, values[0]) not in values:
            raise _UnsupportedLayerError(
                f"a {class_name} has {attribute} {layer.state[attribute]}, expected {values[0]}"
            )
    if (conv_fn := layer.state.get("convolution")) and _get_class_name(conv_fn) != "conv2d":
        raise _UnsupportedLayerError(
            f"a {class_name} has convolution {get_qualified_name(conv_fn)}, expected conv2d"
        )
    filters, *biases = _read_weights(layer, "rectify")
    # Lasagne 0.1's Conv2DLayer has no flip_filters attribute, and always flips.
    flip_filters = layer.state.get("flip_filters", True)
    return [filters[:, :, ::-1, ::-1] if flip_filters else filters, *biases]


def _read_weights(layer: PickleStub, expected_nonlinearity: str) -> list[np.ndarray]:
    """Return [W, b], or [W] for a layer without biases."""
    nonlinearity = _get_class_name(layer.state["nonlinearity"])
    if nonlinearity != expected_nonlinearity:
        raise _UnsupportedLayerError(
            f"a {_get_class_name(layer)} has nonlinearity {nonlinearity}, "
            f"expected {expected_nonlinearity}"
        )
    parameters = (layer.state[name] for name in ("W", "b") if layer.state[name] is not None)
    return [
        decode_array(parameter.state["container"].state["storage"][0]) for parameter in parameters
    ]
