"""Lowers each supported Theano Op to JAX."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special

from deep_q_rl.backend import linker
from deep_q_rl.backend.array_lowerings import (
    get_array_lowerings,
    get_scalar_functions,
    make_elemwise_lowering,
)
from deep_q_rl.backend.windows import ConvGeometry, PoolGeometry
from deep_q_rl.backend.xla.conv import conv2d_nhwc


def _lower_elemwise(function: Callable[..., Any], node: Any, *operands: Any) -> Any:
    dtype = jax.dtypes.canonicalize_dtype(node.outputs[0].dtype)
    return make_elemwise_lowering(jnp, function, node, dtype)(node, *operands)


def _update_elements(node: Any, value: Any, update: Any, index: Any) -> Any:
    elements = jnp.asarray(value).at[index]
    return elements.set(update) if node.op.set_instead_of_inc else elements.add(update)


def _lower_conv(node: Any, images: Any, filters: Any) -> Any:
    geometry = ConvGeometry.from_node(node, images.shape, filters.shape)
    return jax.lax.conv_general_dilated(
        images,
        filters[:, :, ::-1, ::-1] if node.op.filter_flip else filters,
        geometry.strides,
        geometry.padding,
        rhs_dilation=geometry.dilation,
    )


def _apply_vjp(function: Callable[[Any], Any], primal: Any, output_grad: Any) -> Any:
    return jax.vjp(function, primal)[1](output_grad)[0]


def _lower_conv_input_grad(node: Any, filters: Any, output_grad: Any, size: Any) -> Any:
    shape = len(output_grad), filters.shape[1], *size.tolist()
    return _apply_vjp(lambda x: _lower_conv(node, x, filters), jnp.zeros(shape), output_grad)


def _lower_conv_filter_grad(node: Any, images: Any, output_grad: Any, size: Any) -> Any:
    shape = output_grad.shape[1], images.shape[1], *size.tolist()
    return _apply_vjp(lambda x: _lower_conv(node, images, x), jnp.zeros(shape), output_grad)


def _lower_pool(node: Any, images: Any, *options: Any) -> Any:
    geometry = PoolGeometry.from_node(node, images.shape, *options)
    window = (1, 1, *geometry.size), (1, 1, *geometry.strides), ((0, 0), (0, 0), *geometry.padding)
    if node.op.mode == "max":
        return jax.lax.reduce_window(images, -jnp.inf, jax.lax.max, *window)
    return jax.lax.reduce_window(images, 0.0, jax.lax.add, *window) / geometry.divisors


def _lower_pool_grad(node: Any, images: Any, *arguments: Any) -> Any:
    output_grad, *options = arguments[-4:]  # MaxPoolGrad also has the output, before these.
    return _apply_vjp(lambda x: _lower_pool(node, x, *options), images, output_grad)


def _lower_random_sample(node: Any, state: Any, shape: Any) -> Any:
    key = jax.random.key(0)
    for word in state.astype(jnp.uint32):
        key = jax.random.fold_in(key, word)
    return getattr(jax.random, node.op.distribution)(key, shape.tolist(), jnp.float32)


def _lower_fused_conv(node: Any, images: Any, *parameters: Any) -> list[Any]:
    """Lower FusedConvDense. Its residuals are the vector-Jacobian product function."""

    def forward(*parameters: Any) -> tuple[Any, ...]:
        conv_filters, conv_biases, dense_weights = node.op.split_parameters(parameters)
        features = images.transpose(0, 2, 3, 1).astype(jnp.float32) / node.op.divisor
        for filters, bias, stride in zip(conv_filters, conv_biases, node.op.strides, strict=True):
            features = jax.nn.relu(conv2d_nhwc(features, filters, stride) + bias)
        flat_features = features.transpose(0, 3, 1, 2).reshape(len(features), -1)
        return tuple(jnp.dot(flat_features, weights) for weights in dense_weights)

    outputs, vjp_fn = jax.vjp(forward, *parameters)
    return [vjp_fn, *outputs]


LOWERINGS: dict[str, linker.LoweringRule] = {
    **{
        name: functools.partial(_lower_elemwise, function)
        for name, function in get_scalar_functions(jnp, jax.scipy.special).items()
    },
    **get_array_lowerings(jnp),
    "IncSubtensor": lambda node, value, update, *bounds: _update_elements(
        node, value, update, linker.get_subtensor_index(node, bounds)
    ),
    "AdvancedSubtensor1": lambda _, value, indices: jnp.asarray(value)[indices],
    "AdvancedIncSubtensor1": _update_elements,
    "Dot": lambda _, a, b: jnp.dot(a, b),
    "AbstractConv2d": _lower_conv,
    "AbstractConv2d_gradInputs": _lower_conv_input_grad,
    "AbstractConv2d_gradWeights": _lower_conv_filter_grad,
    "Pool": _lower_pool,
    **dict.fromkeys(("MaxPoolGrad", "AveragePoolGrad"), _lower_pool_grad),
    "RandomSample": _lower_random_sample,
    "FusedConvDense": _lower_fused_conv,
    "FusedConvDenseGrad": lambda _, vjp_fn, *output_grads: list(vjp_fn(output_grads)),
}
