"""Rejects a custom network that cannot be trained or saved, in one line that names the layer."""

import contextlib
import traceback
import weakref
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from deep_q_rl.backend.linker import Backend
from deep_q_rl.backend.theano_compat import T, lasagne, theano
from deep_q_rl.errors import UserError
from deep_q_rl.networks.layers import Layer, RecurrentCellLayer
from deep_q_rl.networks.registry import NetworkBuilder
from deep_q_rl.networks.spec import MAX_NETWORK_BYTES, NetworkSpec

if TYPE_CHECKING:
    from deep_q_rl.networks.network import Network

layers = lasagne.layers
_MAX_PARAMETER_BYTES = MAX_NETWORK_BYTES - 2**20  # The file also holds headers and metadata.
_TRIAL_ROW_COUNT = 2
_used_parameters: weakref.WeakSet[Any] = weakref.WeakSet()


def _make_error(spec: NetworkSpec, problem: str, layer: Layer = None) -> UserError:
    subject = "" if layer is None else f"layer {layer.name!r} ({type(layer).__name__}) "
    return UserError(f"--network {spec.network}: {subject}{problem}")


def _summarize_exception(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0][:300]


@contextlib.contextmanager
def _wrap_layer_errors(spec: NetworkSpec, layer: Layer) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise _make_error(spec, f"cannot run: {_summarize_exception(error)}", layer) from error


@contextlib.contextmanager
def wrap_builder_mismatch(spec: NetworkSpec, source: str) -> Iterator[None]:
    """Attribute a ValueError from restoring a custom network's arrays to a changed builder."""
    try:
        yield
    except ValueError as error:
        if not spec.is_custom:
            raise
        raise UserError(
            f"{source} does not match the builder now registered as {spec.network!r} ({error}); "
            "use the version of the builder that it was trained with"
        ) from None


def call_builder(builder: NetworkBuilder, input_layer: Layer, spec: NetworkSpec) -> Layer:
    """Return the builder's output layer. An exception is reported with the builder's line."""
    try:
        output = builder(input_layer, spec.num_actions)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)[1:]
        location = f" at {frames[0].filename}, line {frames[0].lineno}" if frames else ""
        problem = f"the builder failed{location}: {_summarize_exception(error)}"
        raise _make_error(spec, problem) from error
    if not isinstance(output, layers.Layer):
        problem = f"the builder must return one Lasagne layer, not {type(output).__name__}"
        raise _make_error(spec, problem)
    return output


def validate_layers(network: "Network") -> None:
    """Check the names, shapes, parameters and symbolic outputs of a custom network's layers."""
    spec, output = network.spec, network.output
    all_layers = layers.get_all_layers(output)
    for name, count in Counter(layer.name for layer in all_layers).items():
        if count > 1:
            raise _make_error(spec, f"{count} layers are named {name!r}; names must be unique")
    for layer in all_layers:
        if layer.name == "Q" and layer is not output:
            raise _make_error(spec, "has the name that is reserved for the output layer", layer)
        if isinstance(layer, layers.InputLayer) and layer is not network.input:
            raise _make_error(spec, "is a second input; build on the given input_layer", layer)
        if isinstance(layer, RecurrentCellLayer) and not spec.is_recurrent:
            raise _make_error(spec, "needs register_network(..., recurrent=True)", layer)
        _validate_parameters(spec, layer)
        if layer is not network.input:
            _validate_symbolic_output(spec, layer)
    if spec.is_recurrent and not any(isinstance(layer, RecurrentCellLayer) for layer in all_layers):
        raise _make_error(spec, "recurrent=True needs a RecurrentCellLayer, and there is none")
    if (shape := tuple(output.output_shape)) != (None, spec.num_actions):
        problem = f"has output shape {shape}, but the Q-values need (None, {spec.num_actions})"
        raise _make_error(spec, problem, output)
    if not layers.get_all_params(output, trainable=True):
        raise _make_error(spec, "no layer has a trainable parameter")
    parameters = layers.get_all_params(output)
    byte_count = sum(parameter.get_value(borrow=True).nbytes for parameter in parameters)
    if byte_count > _MAX_PARAMETER_BYTES:
        raise _make_error(
            spec,
            f"its parameters take {byte_count >> 20:,} MB, above the limit of "
            f"{_MAX_PARAMETER_BYTES >> 20} MB for a network file",
        )
    _used_parameters.update(parameters)


def _validate_parameters(spec: NetworkSpec, layer: Layer) -> None:
    for parameter in layer.get_params():
        label = f"has a parameter {parameter.name or 'without a name'}"
        if parameter.dtype != "float32":
            raise _make_error(spec, f"{label} of dtype {parameter.dtype}, not float32", layer)
        if not np.isfinite(parameter.get_value(borrow=True)).all():
            raise _make_error(spec, f"{label} that contains NaN or infinity", layer)
        if parameter in _used_parameters:  # The target network would share it.
            raise _make_error(spec, f"{label} that was created outside the builder", layer)


def _validate_symbolic_output(spec: NetworkSpec, layer: Layer) -> None:
    """Check `layer` alone, on symbolic inputs of the shapes that it declares."""
    is_merge = isinstance(layer, layers.MergeLayer)
    with _wrap_layer_errors(spec, layer):
        if None in (layer.input_layers if is_merge else [layer.input_layer]):
            raise _make_error(spec, "is not connected to input_layer", layer)
        shapes = layer.input_shapes if is_merge else [layer.input_shape]
        inputs = [T.TensorType("float32", [size == 1 for size in shape])() for shape in shapes]
        output = layer.get_output_for(inputs if is_merge else inputs[0], sequence_length=2)
        if output.dtype != "float32":
            raise _make_error(spec, f"outputs {output.dtype}, not float32", layer)
        used_variables = set(theano.graph.basic.ancestors([output]))
    for parameter in layer.get_params(trainable=True):
        if parameter not in used_variables:
            raise _make_error(spec, f"does not use its parameter {parameter.name}", layer)


def validate_execution(network: "Network", backend: Backend) -> None:
    """Run a custom network and its gradient on `backend`. An error names the failing layer."""
    try:
        _run_trial(network, network.output, backend)
    except Exception:
        for layer in layers.get_all_layers(network.output)[1:]:
            with _wrap_layer_errors(network.spec, layer):
                _run_trial(network, layer, backend)
        raise


def _run_trial(network: "Network", layer: Layer, backend: Backend) -> None:
    """Compute the output of `layer` and its gradients, for one batch or sequence of gray states."""
    states = T.tensor4("states", "uint8")
    (output,) = network.get_outputs([layer.name], states, _TRIAL_ROW_COUNT, is_training=True)
    parameters = layers.get_all_params(layer, trainable=True)
    gradients = theano.grad(output.sum(), parameters, disconnected_inputs="ignore")
    trial_fn = backend.compile_function([states], [output, *gradients])
    gray_states = np.full((_TRIAL_ROW_COUNT, *network.spec.state_shape), 128, np.uint8)
    shape, declared_shape = trial_fn(gray_states)[0].shape, tuple(layer.output_shape)
    if layer is network.output:
        declared_shape = _TRIAL_ROW_COUNT, *declared_shape[1:]
    if len(shape) != len(declared_shape) or any(
        declared_size not in (None, size)
        for size, declared_size in zip(shape, declared_shape, strict=True)
    ):
        problem = f"outputs shape {shape}, but get_output_shape_for declares {declared_shape}"
        raise _make_error(network.spec, problem, layer)
