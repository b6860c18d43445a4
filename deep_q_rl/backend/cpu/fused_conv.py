"""Emits the kernel calls of FusedConvDense and of its gradient.

The kernels require shapes that `FusedConvDense.supports_shapes` accepts.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from deep_q_rl.backend.cpu.array_ops import emit_contiguous_copy, emit_gather, emit_reduction
from deep_q_rl.backend.cpu.execution_plan import EpilogueSite, ExecutionPlan, allocate_aligned
from deep_q_rl.backend.cpu.kernels import conv, dense, patch_dedup
from deep_q_rl.backend.cpu.kernels.patch_dedup import BLOCK_SIZE
from deep_q_rl.backend.cpu.thread_pool import TASK_FIELD_COUNT

HASH_MULTIPLIER = 0x2545F4914F6CDD1D
_MAX_PARTIAL_SUMS = 8  # Each partial sum must be zeroed and reduced, so more give no speedup.
_MAX_BLOCK_FLOATS = 1 << 17  # A (batch_size, block_width) block is about the L2 cache's size.


@dataclass
class FrameView:
    """uint8 frames of `shape` (..., height, width), read from a frame array without copying.

    `descriptor`, int64 (2,), holds that array's address and frame count. `blocks_by_divisor`
    caches the results of `emit_block_dedup`.
    """

    descriptor: np.ndarray
    shape: tuple[int, ...]
    gather_indices: np.ndarray | None = None
    blocks_by_divisor: "dict[int, UniqueActivations]" = field(default_factory=dict)

    @functools.cached_property
    def indices(self) -> np.ndarray:
        """The int32 indices into the frame array: `gather_indices`, or else all of them."""
        if self.gather_indices is not None:
            return self.gather_indices
        return np.arange(math.prod(self.shape[:-2]), dtype=np.int32)


@dataclass
class UniqueActivations:
    """The deduplicated activations of one layer.

    `values`, float32 (ids.size, channel_count), has one row per unique patch, and only its first
    `unique_count` rows are valid. `ids`, int32 (batch_size, height, width), indexes those rows.
    """

    ids: np.ndarray
    unique_count: np.ndarray
    values: np.ndarray


def _get_hash_table_size(max_key_count: int) -> int:
    return 1 << (2 * max_key_count).bit_length()


def emit_block_dedup(plan: ExecutionPlan, frames: FrameView, divisor: int) -> UniqueActivations:
    """Emit the deduplication of the pixel blocks of `frames`, and their division by `divisor`.

    `frames` is (batch_size, channel_count, height, width).
    """
    batch_size, channel_count, height, width = frames.shape
    ids = allocate_aligned((batch_size, height // BLOCK_SIZE, width // BLOCK_SIZE), np.int32)
    unique_count = allocate_aligned((), np.int32)
    values = allocate_aligned((ids.size, channel_count * BLOCK_SIZE * BLOCK_SIZE))
    keys = allocate_aligned((ids.size, channel_count * BLOCK_SIZE), np.int32)
    table_size = _get_hash_table_size(ids.size)
    plan.add_call(
        patch_dedup.deduplicate_blocks, frames.descriptor, frames.indices, batch_size,
        channel_count, *ids.shape[1:], divisor, table_size, HASH_MULTIPLIER, keys, ids, values,
        unique_count,
        writes=[keys, ids, values, unique_count], scratch_size=table_size + 4 * channel_count,
    )  # fmt: skip
    return UniqueActivations(ids, unique_count, values)


class _ConvLayerPlan:
    """Emits one convolution with ReLU. Each input position is a square of side `block_size`."""

    def __init__(
        self,
        plan: ExecutionPlan,
        inputs: UniqueActivations,
        filters: np.ndarray,
        bias: np.ndarray,
        stride: int,
        block_size: int,
    ) -> None:
        filter_count, channel_count, *filter_size = filters.shape
        self._plan, self._inputs, self._filter_count = plan, inputs, filter_count
        window_height, window_width = filter_size[0] // block_size, filter_size[1] // block_size
        grid_stride = stride // block_size
        # Match the layout of the patches: window row, window column, channel, pixel in the block.
        blocked_shape = (
            filter_count, channel_count, window_height, block_size, window_width, block_size
        )  # fmt: skip
        self._axis_order = 2, 4, 1, 3, 5, 0
        self._permuted_filters = filters.reshape(blocked_shape).transpose(self._axis_order)
        self._filter_shape = filters.shape

        batch_size, height, width = inputs.ids.shape
        positions = np.arange(height * width, dtype=np.int32).reshape(height, width)
        patch_origins = positions[
            : height - window_height + 1 : grid_stride, : width - window_width + 1 : grid_stride
        ].copy()
        tap_offsets = positions[:window_height, :window_width].copy()
        ids = allocate_aligned((batch_size, *patch_origins.shape), np.int32)
        unique_count = allocate_aligned((), np.int32)
        self.outputs = UniqueActivations(
            ids, unique_count, allocate_aligned((ids.size, filter_count))
        )
        keys = allocate_aligned((ids.size, tap_offsets.size), np.int32)
        table_size = _get_hash_table_size(ids.size)
        plan.add_call(
            patch_dedup.make_patch_kernel(tap_offsets.size), inputs.ids, batch_size, positions.size,
            patch_origins, patch_origins.size, tap_offsets, table_size, HASH_MULTIPLIER, keys,
            ids, unique_count, writes=[keys, ids, unique_count], scratch_size=table_size,
        )  # fmt: skip

        self._tap_count, self._channel_count = tap_offsets.size, inputs.values.shape[1]
        self._scratch_size = conv.get_scratch_size(len(inputs.values), filter_count)
        self._patch_arguments = (
            inputs.values, inputs.unique_count, keys, self._tap_count, unique_count
        )  # fmt: skip
        num_tasks = plan.choose_task_count(ids.size * filters.size / 64)
        self._weights = emit_contiguous_copy(plan, self._permuted_filters)
        plan.add_call(
            conv.make_forward_kernel(self._channel_count, filter_count), num_tasks,
            *self._patch_arguments, self._weights, bias, self.outputs.values,
            writes=[self.outputs.values], num_tasks=num_tasks, scratch_size=self._scratch_size,
        )  # fmt: skip

    def emit_backward(
        self, output_grad_partials: np.ndarray, num_tasks: int, is_first_layer: bool
    ) -> tuple[np.ndarray, ...]:
        """Return the filter gradient, the bias gradient and the input gradient's partial sums.

        `output_grad_partials` is (partial_count, *outputs.values.shape). The first layer needs no
        input gradient, so its partial sums are empty.
        """
        plan, filter_count = self._plan, self._filter_count
        width = conv.get_panel_width(self._channel_count)
        parameter_grad_partials = allocate_aligned((num_tasks, self._weights.size + filter_count))
        weight_panels = input_grad_partials = allocate_aligned(
            (num_tasks, *(0,) * is_first_layer, *self._inputs.values.shape)
        )
        if not is_first_layer:
            weight_panels = emit_contiguous_copy(
                plan, self._weights.reshape(-1, width, filter_count).mT
            )
        plan.add_call(
            conv.make_backward_kernel(self._channel_count, filter_count, not is_first_layer),
            num_tasks, *self._patch_arguments, weight_panels, self.outputs.values,
            output_grad_partials, len(output_grad_partials), output_grad_partials[0].size,
            parameter_grad_partials, input_grad_partials, input_grad_partials[0].size,
            writes=[parameter_grad_partials, input_grad_partials], num_tasks=num_tasks,
            scratch_size=self._scratch_size,
        )  # fmt: skip
        parameter_grad = emit_reduction(plan, parameter_grad_partials, [0], is_maximum=False)
        # The offset of each filter weight's gradient: undo the panels, then the permutation.
        panel_offsets = np.arange(self._weights.size).reshape(-1, filter_count, width).mT
        offsets = panel_offsets.reshape(self._weights.shape).transpose(np.argsort(self._axis_order))
        filter_grad = emit_gather(plan, parameter_grad, offsets.reshape(self._filter_shape))
        return filter_grad, parameter_grad[-filter_count:], input_grad_partials


class FusedConvDensePlan:
    """Emits the forward pass on construction, and holds the residuals for the backward pass.

    `outputs` has one float32 (batch_size, num_units) buffer per matrix in `dense_weights`.
    """

    def __init__(
        self,
        plan: ExecutionPlan,
        blocks: UniqueActivations,
        strides: Sequence[int],
        conv_filters: Sequence[np.ndarray],
        conv_biases: Sequence[np.ndarray],
        dense_weights: Sequence[np.ndarray],
    ) -> None:
        self._plan, self._dense_weights, self._features = plan, dense_weights, blocks
        self._layers: list[_ConvLayerPlan] = []
        for filters, bias, stride in zip(conv_filters, conv_biases, strides, strict=True):
            block_size = 1 if self._layers else BLOCK_SIZE
            self._layers.append(
                _ConvLayerPlan(plan, self._features, filters, bias, stride, block_size)
            )
            self._features = self._layers[-1].outputs

        features, channel_count = self._features, self._features.values.shape[1]
        batch_size, position_count = len(features.ids), features.ids[0].size
        self._batch_size, self._position_count = batch_size, position_count
        self._feature_arguments = (
            features.values, features.unique_count, channel_count, features.ids, batch_size,
            position_count,
        )  # fmt: skip
        self._num_tasks = min(plan.num_threads, _MAX_PARTIAL_SUMS)
        self.outputs = [self._emit_dense_forward(weights) for weights in dense_weights]

    def _choose_block_width(self, num_units: int) -> int:
        block_width = num_units
        while block_width * self._batch_size > _MAX_BLOCK_FLOATS and block_width % 256 == 0:
            block_width //= 2
        return block_width

    def _get_scratch_size(self, block_width: int) -> int:
        return dense.get_scratch_size(self._batch_size, self._position_count, block_width)

    def _emit_dense_forward(self, weights: np.ndarray) -> np.ndarray:
        num_units, num_tasks = weights.shape[1], self._num_tasks
        block_width = self._choose_block_width(num_units)
        partial_sums = allocate_aligned((num_tasks, self._batch_size, num_units))
        self._plan.add_call(
            dense.forward, num_tasks, *self._feature_arguments, weights, num_units, block_width,
            partial_sums, writes=[partial_sums], num_tasks=num_tasks,
            scratch_size=self._get_scratch_size(block_width),
        )  # fmt: skip
        if num_tasks > 1:
            return emit_reduction(self._plan, partial_sums, [0], is_maximum=False)
        return partial_sums[0]

    def emit_backward(self, output_grads: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Given the gradients of `outputs`, emit those of the parameters, in the Op's order."""
        num_tasks, feature_shape = self._num_tasks, self._features.values.shape
        grad_partials = allocate_aligned((len(self._dense_weights), num_tasks, *feature_shape))
        parameter_grads = list(
            map(self._emit_dense_backward, self._dense_weights, output_grads, grad_partials)
        )
        grad_partials = grad_partials.reshape(-1, *feature_shape)
        for layer in reversed(self._layers):
            filter_grad, bias_grad, grad_partials = layer.emit_backward(
                grad_partials, num_tasks, layer is self._layers[0]
            )
            parameter_grads[:0] = filter_grad, bias_grad
        return parameter_grads

    def _emit_dense_backward(
        self, weights: np.ndarray, output_grad: np.ndarray, input_grad_partials: np.ndarray
    ) -> np.ndarray:
        num_units, num_tasks = weights.shape[1], len(input_grad_partials)
        block_width = self._choose_block_width(num_units)
        weight_grad = allocate_aligned(weights.shape)
        epilogue_task = allocate_aligned([TASK_FIELD_COUNT], np.int64)
        call = self._plan.add_call(
            dense.backward, num_tasks, *self._feature_arguments, weights, num_units, block_width,
            output_grad, input_grad_partials,
            input_grad_partials[0].size, weight_grad, epilogue_task,
            writes=[input_grad_partials, weight_grad], num_tasks=num_tasks,
            scratch_size=self._get_scratch_size(block_width),
        )  # fmt: skip
        prefetch_distance = self._position_count * num_units
        self._plan.epilogue_sites.append(
            EpilogueSite(call, weight_grad, epilogue_task, weights, block_width, prefetch_distance)
        )
        return weight_grad
