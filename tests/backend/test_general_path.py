"""Checks stock Lasagne layers against the float64 reference, on both backends."""

import functools

import numpy as np
import pytest

from deep_q_rl.backend import create_backend
from deep_q_rl.backend.general import layout
from deep_q_rl.backend.linker import GENERAL_PATH, UnsupportedGraphError, get_execution_path
from deep_q_rl.backend.ops import conv2d
from deep_q_rl.backend.rewrites import fuse_convolutions
from deep_q_rl.backend.theano_compat import T, lasagne, theano

from helpers.layer_reference import compute_output_and_gradients

pytestmark = pytest.mark.usefixtures("unoptimized_xla")
layers, nonlinearities = lasagne.layers, lasagne.nonlinearities
BIAS = lasagne.init.Normal(0.1)
Conv = functools.partial(layers.Conv2DLayer, b=BIAS)
IMAGE_SHAPE = 3, 2, 13, 11


def build_convolutions(x):
    x = Conv(x, 5, (3, 2), stride=(1, 2), pad="full")
    x = Conv(x, 3, (4, 3), pad="same", nonlinearity=nonlinearities.leaky_rectify)
    x = Conv(x, 9, (2, 3), stride=(3, 1), pad=(2, 1), untie_biases=True, convolution=conv2d)
    return Conv(x, 2, 3, stride=2, pad="same", b=None, nonlinearity=None)


def build_pools(x):
    x = layers.MaxPool2DLayer(Conv(x, 3, 1, nonlinearity=None), 3, stride=(1, 2), pad=1)
    x = layers.Pool2DLayer(x, (3, 2), stride=1, pad=1, mode="average_inc_pad")
    x = layers.Pool2DLayer(x, (2, 3), stride=1, pad=1, mode="average_exc_pad")
    x = layers.Pool2DLayer(x, 3, stride=2, ignore_border=False, mode="average_inc_pad")
    return layers.MaxPool2DLayer(x, 2, stride=(3, 2), ignore_border=False)


def build_feature_layers(x):
    x = layers.LocalResponseNormalization2DLayer(Conv(x, 8, 5), alpha=0.3, n=3)
    x = layers.NINLayer(x, 12, b=BIAS, nonlinearity=nonlinearities.tanh)
    x = layers.FeatureWTALayer(layers.FeaturePoolLayer(x, 2), 3)
    x = layers.DenseLayer(layers.GlobalPoolLayer(x), 7, nonlinearity=T.nnet.softplus)
    return layers.DenseLayer(x, 5, nonlinearity=nonlinearities.softmax)


def build_merges_and_reshapes(x):
    a, b = (
        Conv(x, 2, 3, pad=1, nonlinearity=T.nnet.elu),
        layers.SliceLayer(x, slice(None, None, -1)),
    )
    merged = [layers.ElemwiseMergeLayer([a, b], function) for function in (T.mul, T.maximum)]
    x = layers.ConcatLayer([layers.ElemwiseSumLayer([a, x], [2, -1]), *merged])
    x = layers.DimshuffleLayer(layers.PadLayer(x, [(1, 0), (0, 2)], val=0.5), (0, 2, 1, 3))
    x = layers.Conv1DLayer(layers.ReshapeLayer(x, ([0], 7, -1)), 4, 3, stride=2, pad="same")
    x = layers.NonlinearityLayer(layers.MaxPool1DLayer(x, 3), nonlinearities.sigmoid)
    return layers.FlattenLayer(layers.SliceLayer(x, 1, axis=1))


def compile_output_and_gradients(backend, output_layer):
    images = T.ftensor4()
    (output,) = fuse_convolutions([layers.get_output(output_layer, images)])
    output_grad = output.type()
    variables = [images, *layers.get_all_params(output_layer)]
    gradients = theano.grad(None, variables, known_grads={output: output_grad})
    return backend.compile_function([images, output_grad], [output, *gradients])


@functools.cache
def make_case(build_fn):
    """Return a network, its arguments, and the reference's results."""
    rng, previous_rng = np.random.RandomState(0), lasagne.random.get_rng()
    lasagne.random.set_rng(rng)
    output_layer = build_fn(layers.InputLayer((None, *IMAGE_SHAPE[1:])))
    lasagne.random.set_rng(previous_rng)
    shapes = IMAGE_SHAPE, (IMAGE_SHAPE[0], *output_layer.output_shape[1:])
    arguments = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
    return output_layer, arguments, compute_output_and_gradients(output_layer, *arguments)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "build_fn", [build_convolutions, build_pools, build_feature_layers, build_merges_and_reshapes]
)
def test_outputs_and_gradients_match_float64_reference(backend, build_fn):
    output_layer, arguments, expected_results = make_case(build_fn)
    function = compile_output_and_gradients(backend, output_layer)
    assert get_execution_path(function) == GENERAL_PATH
    for actual, expected in zip(function(*arguments), expected_results, strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, np.float32)
        assert np.linalg.norm(actual - expected) < 1e-5 * np.linalg.norm(expected)


@pytest.mark.parametrize("build_fn", [build_convolutions, build_pools])
def test_results_are_identical_for_any_thread_count(build_fn, monkeypatch):
    monkeypatch.setattr(layout, "CHUNK_ELEMENTS", 1)  # One image per chunk.
    output_layer, arguments, expected_results = make_case(build_fn)
    serial_results, parallel_results = (
        compile_output_and_gradients(create_backend("cpu", num_threads), output_layer)(*arguments)
        for num_threads in (1, 2)
    )
    np.testing.assert_equal(parallel_results, serial_results)
    for actual, expected in zip(parallel_results, expected_results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def test_max_pool_gradient_goes_to_first_of_tied_maxima(backend):
    pool = layers.MaxPool2DLayer(layers.InputLayer((None, 1, 2, 4)), 2)
    images, output_grad = np.float32([[[[1, 1, 0, 2], [1, 1, 2, 2]]]]), np.float32([[[[5, 7]]]])
    _, input_grad = compile_output_and_gradients(backend, pool)(images, output_grad)
    assert input_grad.tolist() == [[[[5, 0, 0, 7], [0, 0, 0, 0]]]]


def test_op_without_lowering_runs_its_perform_method(cpu):
    x = T.fvector()
    function = cpu.compile_function([x], [x.cumsum(), x.argsort()])
    assert [result.tolist() for result in function(np.float32([3, 1, 2]))] == [[3, 4, 6], [1, 2, 0]]


class Relu(theano.graph.op.Op):
    """A leaky ReLU whose class name is that of a built-in Op."""

    itypes = otypes = (T.fvector,)

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = np.maximum(inputs[0], inputs[0] / 2)


def test_custom_op_does_not_use_lowering_of_same_name(cpu):
    x = T.fvector()
    assert cpu.compile_function([x], [Relu()(x)])(np.float32([-4, 3]))[0].tolist() == [-2, 3]


def test_sum_of_masks_is_computed_in_output_dtype(backend):
    x = T.fvector()
    function = backend.compile_function([x], [T.add(x > 0, x > 1, x)])
    assert function(np.float32([-1, 1, 2]))[0].tolist() == [-1, 2, 4]


def test_integer_arithmetic_is_exact(backend):
    counter = theano.shared(np.int32(2**24))
    function = backend.compile_function([], [counter + 1], {counter: counter + 2})
    assert [int(function()[0]) for _ in range(2)] == [2**24 + 1, 2**24 + 3]


def test_scan_is_rejected_with_alternative():
    with pytest.raises(NotImplementedError, match="unroll_scan=True"):
        layers.get_output(layers.GRULayer(layers.InputLayer((None, 2, 3)), 4))


def sample_from_theano_stream(x):
    from theano.sandbox.rng_mrg import MRG_RandomStream

    stream = MRG_RandomStream(1)
    stream.uniform(x.shape, nstreams=1)
    return stream.state_updates[0][1].owner.outputs[1]


class OpWithoutImplementation(theano.graph.op._NoPythonOp):
    itypes = otypes = (T.ftensor4,)


@pytest.mark.parametrize(
    ("build_fn", "message"),
    [
        (OpWithoutImplementation(), "OpWithoutImplementation"),
        (lambda x: T.nnet.conv2d(x, x, num_groups=2), "grouped"),
        (lambda x: T.signal.pool.pool_3d(x, (2, 2, 2), True), "last two axes"),
        (sample_from_theano_stream, "checkpointed"),
    ],
)
def test_unsupported_op_is_reported_at_compile_time(backend, build_fn, message):
    x = T.ftensor4()
    output = build_fn(x)
    output.name = "unsupported"
    with pytest.raises(UnsupportedGraphError, match=message) as error_info:
        backend.compile_function([x], [output + 1])
    assert error_info.value.variable.name == "unsupported"


@pytest.mark.parametrize("build_fn", [T.add, T.dot, lambda *inputs: T.concatenate(inputs)])
def test_mismatched_shapes_are_rejected(backend, build_fn):
    matrices = T.fmatrices(2)
    function = backend.compile_function(matrices, [build_fn(*matrices)])
    with pytest.raises(UnsupportedGraphError, match=r"shapes.* \(4, 1\), \(4, 3\)"):
        function(np.ones((4, 1), np.float32), np.ones((4, 3), np.float32))
