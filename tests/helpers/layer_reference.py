"""Lasagne's feed-forward layers in plain float64, differentiated by JAX. It shares no code.

It reads only a layer's public attributes, and indexes windows explicitly.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from deep_q_rl.backend.ops import conv2d
from deep_q_rl.backend.theano_compat import T, lasagne

nonlinearities = lasagne.nonlinearities
FUNCTIONS = {
    nonlinearities.identity: lambda x: x,
    nonlinearities.rectify: jax.nn.relu,
    nonlinearities.leaky_rectify: lambda x: jax.nn.leaky_relu(x, 0.01),
    nonlinearities.very_leaky_rectify: lambda x: jax.nn.leaky_relu(x, 1 / 3),
    nonlinearities.sigmoid: jax.nn.sigmoid,
    nonlinearities.softmax: jax.nn.softmax,
    nonlinearities.tanh: jnp.tanh,
    T.nnet.softplus: jax.nn.softplus,
    T.nnet.elu: jax.nn.elu,
    T.add: jnp.add,
    T.mul: jnp.multiply,
    T.maximum: jnp.maximum,
    T.max: jnp.max,
    T.mean: jnp.mean,
}


def _gather_windows(x, output_size, size, strides, offsets):
    """Return (batch, channel, y, x, window_y, window_x) values, and each one's coordinates."""
    rows, columns = (
        np.arange(count)[:, None] * stride + np.arange(length) - offset
        for count, length, stride, offset in zip(output_size, size, strides, offsets, strict=True)
    )
    rows, columns = np.broadcast_arrays(rows[:, None, :, None], columns[None, :, None, :])
    height, width = x.shape[2:]
    is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    values = x[:, :, rows.clip(0, height - 1), columns.clip(0, width - 1)]
    return values * is_inside, is_inside, rows, columns


def _convolve(layer, x, filters):
    if x.ndim == 3:
        x, filters = x[:, :, None], filters[:, :, None]
    size = filters.shape[2:]
    if layer.pad in ("full", "same"):
        offsets = [length - 1 if layer.pad == "full" else length // 2 for length in size]
    else:
        offsets = (0, *layer.pad)[-2:]
    if layer.convolution is not conv2d:
        filters = filters[:, :, ::-1, ::-1]
    output_size, strides = (1, *layer.output_shape[2:])[-2:], (1, *layer.stride)[-2:]
    windows = _gather_windows(x, output_size, size, strides, offsets)[0]
    return jnp.einsum("ncyxij,fcij->nfyx", windows, filters).reshape(-1, *layer.output_shape[1:])


def _pool(layer, x):
    mode, pad = getattr(layer, "mode", "max"), (0, *layer.pad)[-2:]
    x = x[:, :, None] if x.ndim == 3 else x
    options = layer.output_shape[2:], layer.pool_size, layer.stride
    windows, is_inside, rows, columns = _gather_windows(
        x, *((1, *option)[-2:] for option in options), pad
    )
    if mode == "max":
        candidates = jnp.where(is_inside, windows, -jnp.inf).reshape(*windows.shape[:4], -1)
        result = jnp.take_along_axis(candidates, candidates.argmax(-1, keepdims=True), -1)
    else:
        is_in_padded_image = (rows < x.shape[2] + pad[0]) & (columns < x.shape[3] + pad[1])
        is_counted = is_in_padded_image if mode == "average_inc_pad" else is_inside
        result = windows.sum((4, 5)) / is_counted.sum((2, 3))
    return result.reshape(-1, *layer.output_shape[1:])


def _apply_layer(layer, x, parameters):
    name = type(layer).__name__
    if name in ("Conv1DLayer", "Conv2DLayer", "DenseLayer", "NINLayer"):
        weights = parameters[layer.W]
        if name == "DenseLayer":
            x = x.reshape(len(x), -1) @ weights
        elif name == "NINLayer":
            x = jnp.einsum("nc...,cf->nf...", x, weights)
        else:
            x = _convolve(layer, x, weights)
        if layer.b is not None:
            bias = parameters[layer.b]
            x = x + bias.reshape(*bias.shape, *[1] * (x.ndim - 1 - bias.ndim))
        return FUNCTIONS[layer.nonlinearity](x)
    if name in ("MaxPool1DLayer", "MaxPool2DLayer", "Pool2DLayer"):
        return _pool(layer, x)
    if name in ("FeaturePoolLayer", "FeatureWTALayer"):
        groups = x.reshape(len(x), -1, layer.pool_size, *x.shape[2:])
        if name == "FeaturePoolLayer":
            return FUNCTIONS[layer.pool_function](groups, 2)
        return (groups * jax.nn.one_hot(groups.argmax(2), layer.pool_size, axis=2)).reshape(x.shape)
    if name == "LocalResponseNormalization2DLayer":
        channels = np.arange(x.shape[1])
        is_neighbor = abs(channels[:, None] - channels) <= layer.n // 2
        energy = jnp.einsum("cd,ndyx->ncyx", is_neighbor, x * x)
        return x / (layer.k + layer.alpha * energy) ** layer.beta
    return {
        "GlobalPoolLayer": lambda: FUNCTIONS[layer.pool_function](x, tuple(range(2, x.ndim))),
        "NonlinearityLayer": lambda: FUNCTIONS[layer.nonlinearity](x),
        "FlattenLayer": lambda: x.reshape(-1, *layer.output_shape[1:]),
        "ReshapeLayer": lambda: x.reshape(-1, *layer.output_shape[1:]),
        "DimshuffleLayer": lambda: x.transpose(layer.pattern),
        "SliceLayer": lambda: x.take(np.arange(x.shape[layer.axis])[layer.slice], layer.axis),
        "PadLayer": lambda: jnp.pad(x, [(0, 0), (0, 0), *layer.width], constant_values=layer.val),
        "ConcatLayer": lambda: jnp.concatenate(x, layer.axis),
        "ElemwiseMergeLayer": lambda: functools.reduce(FUNCTIONS[layer.merge_function], x),
        "ElemwiseSumLayer": lambda: sum(map(jnp.multiply, layer.coeffs, x)),
    }[name]()


def compute_output_and_gradients(output_layer, images, output_grad):
    """Return the output, then the gradients of the input and of each parameter, in float64."""
    parameters = lasagne.layers.get_all_params(output_layer)

    def forward(images, *weights):
        values, weights_by_parameter = {}, dict(zip(parameters, weights, strict=True))
        for layer in lasagne.layers.get_all_layers(output_layer):
            if isinstance(layer, lasagne.layers.InputLayer):
                values[layer] = images
            elif isinstance(layer, lasagne.layers.MergeLayer):
                inputs = [values[incoming] for incoming in layer.input_layers]
                values[layer] = _apply_layer(layer, inputs, weights_by_parameter)
            else:
                values[layer] = _apply_layer(layer, values[layer.input_layer], weights_by_parameter)
        return values[output_layer]

    @functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
    def evaluate(output_grad, *primals):
        output, vjp_fn = jax.vjp(forward, *primals)
        return output, *vjp_fn(output_grad)

    arrays = output_grad, images, *(parameter.get_value() for parameter in parameters)
    with jax.enable_x64(True):
        return [np.asarray(result) for result in evaluate(*map(np.float64, arrays))]
