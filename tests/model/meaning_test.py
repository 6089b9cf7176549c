"""Corners of the specification and the graph's edges, on each device with the passes on and off."""

import ml_dtypes
import numpy as np
import pytest
import torch
from graphs import Graph, feed
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper

import tenon

RANDOM = np.random.default_rng(0)
LEAST = np.iinfo(np.int64).min


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def test_a_mask_keeps_its_own_fill(run):
    g = Graph()
    scores = g.MatMul(g.input([[1.0]]), g.input([[30000.0, 1.0]]))
    weights = g.Softmax(g.Add(scores, g.input([-3.4e38, 0.0])))
    assert run(g, g.MatMul(weights, g.input([[7.0], [2.0]])))[0] == 2


@pytest.mark.parametrize("guarded", [True, False])
def test_a_row_that_is_all_masked(run, guarded):
    g = Graph()
    scores = g.MatMul(g.input(normal(2, 3)), g.input(normal(3, 2)))
    weights = g.Softmax(g.Add(scores, g.input([[-np.inf, -np.inf], [0.0, -np.inf]])))
    weights = g.Where(g.IsNaN(weights), 0.0, weights) if guarded else weights
    out = run(g, g.MatMul(weights, g.input([[7.0], [2.0]])))[0]
    assert_array_equal(out, [[0 if guarded else np.nan], [7]])


def test_a_spelt_out_norm_over_the_channels(run):
    g, x = Graph(11), normal(2, 4, 4, 4)
    name = g.input(x)
    centered = g.Sub(name, g.ReduceMean(name, axes=[1]))
    y = g.Div(centered, g.Sqrt(g.Add(g.ReduceMean(g.Pow(centered, 2.0), axes=[1]), 1e-5)))
    wanted = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    assert_allclose(run(g, y)[0], wanted, atol=1e-5)


def test_attention_weights_that_are_an_output(run):
    g, (q, k, v) = Graph(), normal(3, 4, 4)
    weights = g.Softmax(g.MatMul(g.input(q), g.input(k)))
    out, returned = run(g, g.MatMul(weights, g.input(v)), weights)
    assert_allclose(returned, torch.tensor(q @ k).softmax(-1), atol=1e-6)
    assert_allclose(out, returned @ v, atol=1e-6)


def test_zero_padding_counts_in_a_pool_that_follows(run):
    g = Graph()
    padded = g.Pad(g.input(-np.ones((1, 1, 3, 3), np.float32)), [0, 0, 1, 1, 0, 0, 1, 1])
    out = run(g, g.MaxPool(padded, kernel_shape=[3, 3]))[0]
    assert_array_equal(out[0, 0], [[0, 0, 0], [0, -1, 0], [0, 0, 0]])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_layer_norm_of_halves_near_2000(run, dtype):
    g, x = Graph(), (2000 + 30 * normal(3, 700)).astype(dtype)
    out = run(g, g.LayerNormalization(g.input(x), np.ones(700, dtype)))[0]
    wanted = torch.layer_norm(torch.tensor(x.astype(np.float32)), [700])
    assert_allclose(out, wanted, rtol=float(ml_dtypes.finfo(dtype).eps), atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_weights_of_other_float_types(run, dtype):
    g = Graph(22)
    x, kernel, matrix = (normal(*s).astype(dtype) for s in ((2, 3, 9), (4, 3, 2), (8, 300)))
    y = g.Gelu(g.MatMul(g.Conv(g.input(x), kernel), matrix))
    x, kernel, matrix = (torch.tensor(t.astype(np.float64)) for t in (x, kernel, matrix))
    wanted = torch.nn.functional.gelu(torch.conv1d(x, kernel) @ matrix)
    assert_allclose(run(g, y)[0], wanted, atol=32 * float(ml_dtypes.finfo(dtype).eps))


def test_corners_of_the_specification(run):
    g = Graph(11)
    a, b = g.input([-7]), g.input([2])
    sliced, pooled, softened, *divided = run(
        g,
        g.Slice(g.input(np.arange(6)), [-1], [LEAST], [0], [-3]),
        g.MaxPool(
            g.input(normal(1, 1, 5, 5)),
            kernel_shape=[2, 2],
            strides=[2, 2],
            pads=[1] * 4,
            ceil_mode=1,
        ),
        g.Softmax(g.input(np.zeros((1, 2, 3), np.float32))),
        g.Div(a, b),
        g.Mod(a, b),
        g.Mod(a, b, fmod=1),
    )
    assert (sliced.tolist(), pooled.shape) == ([5, 2], (1, 1, 3, 3))
    assert_allclose(softened, np.full((1, 2, 3), 1 / 6))
    assert np.concatenate(divided).tolist() == [-3, 1, -1]


@pytest.mark.parametrize("keeps", [0, 1])
@pytest.mark.parametrize("axes", [[], [0], [-1, 1]])
def test_axes_whose_number_only_the_run_tells(run, axes, keeps):
    g, x = Graph(), normal(2, 3, 4)
    y = g.ReduceL2(g.input(x), g.input(np.int64(axes)), keepdims=keeps, noop_with_empty_axes=1)
    wanted = np.sqrt((x * x).sum(tuple(axes), keepdims=bool(keeps)))
    assert_allclose(run(g, y)[0], wanted, rtol=1e-6, strict=True)


def test_every_spelling_of_a_constant(run):
    g = Graph()
    values, places = numpy_helper.from_array(np.int8([5, 6])), np.array([[0, 1], [1, 0]])
    sparse = [
        helper.make_sparse_tensor(values, numpy_helper.from_array(at), [2, 2])
        for at in (places, np.array([1, 2]))
    ]
    typed = helper.make_tensor("", 10, [2], [1.5, -2.0])
    results = run(
        g,
        g.Constant(value_int=3),
        g.Constant(value_ints=[3, 4]),
        g.Constant(value_float=0.5),
        g.Constant(value_floats=[0.5]),
        g.Constant(value=typed),
        *(g.Constant(sparse_value=tensor) for tensor in sparse),
    )
    assert [x.tolist() for x in results] == [
        3,
        [3, 4],
        0.5,
        [0.5],
        [1.5, -2],
        *[[[0, 5], [6, 0]]] * 2,
    ]


@pytest.mark.parametrize("disabled", ["", "all"])
def test_three_rows_and_then_none(device, disabled):
    g = Graph()
    rows = g.Reshape(
        g.MatMul(g.input(normal(3, 4), name="x"), np.ones((4, 6), np.float32)), [0, -1, 2]
    )
    model = g.load(g.ReduceSum(rows, [0], keepdims=0), device=device, disabled=disabled)
    for count in (3, 0, 3):
        out = feed(model, {"x": np.ones((count, 4), np.float32)})[0]
        assert_array_equal(out, np.full((3, 2), 4 * count))


@pytest.mark.parametrize("disabled", ["", "all"])
@pytest.mark.parametrize("length", [2, 1000])
def test_an_initializer_that_is_also_an_input(device, disabled, length):
    g = Graph()
    bias, shape = g.input(normal(length), name="bias"), g.input([0, 0], name="shape")
    g.constant(np.ones(length, np.float32), bias), g.constant([2, -1], shape)
    y = g.Reshape(g.Add(g.input(normal(1), name="x"), g.Mul(bias, 2.0)), shape)
    model, x = g.load(y, bias, device=device, disabled=disabled), {"x": np.float32([1])}
    fed = {"bias": np.full(length, 5, np.float32), "shape": np.array([-1, 1])}
    for given, value, size in (
        ({}, 1, (2, length // 2)),
        (fed, 5, (length, 1)),
        ({}, 1, (2, length // 2)),
    ):
        out, echoed = feed(model, x | given)
        assert_array_equal(out, np.full(size, 1 + 2 * value), strict=False)
        assert out.shape == size and echoed.tolist() == [value] * length


@pytest.mark.parametrize("disabled", ["", "all"])
def test_outputs_share_nothing_with_inputs_weights_or_each_other(device, disabled):
    g, weights = Graph(), normal(1000)
    x, constant = g.input(normal(3), name="x"), g.constant(weights)
    y = g.Relu(x)
    outputs = (x, constant, g.Reshape(constant, [2, -1]), g.Shape(x), y, g.Identity(y), g.Relu(x))
    model, given = g.load(*outputs, device=device, disabled=disabled), torch.ones(3, device=device)
    for _ in range(2):
        results = list(model.run({"x": given}).values())
        for result, wanted in zip(results, [1, weights, weights, 3, 1, 1, 1], strict=True):
            assert (result.cpu().numpy().ravel() == wanted).all()
            result.fill_(-1)
        assert given.tolist() == [1, 1, 1]


def test_sizes_that_depend_on_the_data(run):
    g = Graph()
    x = g.input([3, 1, 3, 7, 1, 3])
    values, _, inverse, counts = g.Unique(x, outputs=4, sorted=0)
    steps = g.Range(0, g.ReduceSum(values, keepdims=0), g.Squeeze(g.Shape(counts)))
    results = run(g, steps, g.Gather(values, inverse), g.Tile(values, g.Slice(counts, [1], [2])))
    assert [r.tolist() for r in results] == [[0, 3, 6, 9], [3, 1, 3, 7, 1, 3], [3, 1, 7] * 2]


def test_a_bound_that_the_device_computes_is_not_overwritten(run):
    g = Graph()
    starts = g.Div(g.input([4]), 2)
    assert run(g, g.Slice(np.arange(9), starts, g.Add(starts, 3)))[0].tolist() == [2, 3, 4]


def test_a_bad_index_fails_one_run(device):
    g = Graph()
    model = g.load(g.Gather(normal(300, 2), g.input([0], name="ids")), device=device)
    with pytest.raises(tenon.Error, match="has 300, but must be -300 to 299"):
        feed(model, {"ids": np.array([300])})
    assert feed(model, {"ids": np.array([299])})[0].shape == (1, 2)


def test_wrong_inputs_are_named():
    g, good = Graph(), {"a": normal(2, 3), "b": normal(2)}
    y = g.Add(g.input(good["a"], ["batch", 3], "a"), g.input(good["b"], name="b"), name="sum")
    for inputs, words in [
        (
            good | {"a": np.zeros((2, 3))},
            r"'a' is float64\[2, 3\], but must be float32\[batch, 3\]",
        ),
        (good | {"a": normal(2, 4)}, r"'a' is float32\[2, 4\], but must be float32\[batch, 3\]"),
        ({"a": good["a"]}, "input 'b' is missing"),
        (good | {"c": normal(1)}, "no input 'c'; it has 'a', 'b'"),
        (good, r"node 'sum': add: .* do not broadcast; the inputs are 'a' \[2, 3\], 'b' \[2\]"),
    ]:
        with pytest.raises(tenon.Error, match=words):
            feed(g.load(y), inputs)


def test_a_plugins_op_with_its_attribute(run, bias_gelu):
    g, x, bias = Graph(), normal(5, 3), normal(3)
    y = g.Softmax(g.bias_gelu(g.Transpose(g.input(x.T)), bias, scale=0.5))
    wanted = torch.nn.functional.gelu(torch.tensor(0.5 * x + bias)).softmax(-1)
    assert_allclose(run(g, y)[0], wanted, atol=1e-6)
    with pytest.raises(tenon.Error, match="unknown attribute 'shift'; it takes scale"):
        run(g, g.bias_gelu(y, bias, shift=1))


@pytest.fixture(scope="module")
def bias_gelu():
    tenon.load_plugin("examples/custom_op/libbias_gelu.so")


def test_ctc_loss_as_a_node(run):
    g, log_probs = Graph(), torch.tensor(normal(9, 2, 5)).log_softmax(-1)
    rest = [torch.tensor(x) for x in ([[0, 1], [2, 2]], [9, 7], [2, 2])]
    names = [g.input(x.numpy()) for x in (log_probs, *rest[:2])]
    loss = g.ctc_loss(*names, rest[2].numpy(), blank=4, reduction="none")
    wanted = torch.nn.functional.ctc_loss(log_probs, *rest, blank=4, reduction="none")
    assert_allclose(run(g, loss)[0], wanted, rtol=1e-5)


def test_a_custom_op_that_writes_an_input_changes_no_weight(device):
    g, ones = Graph(), np.ones(2, np.float32)
    mean = g.constant(ones)
    y = g.batch_norm(g.input(normal(8, 2)), "", "", mean, ones, training=1)
    model = g.load(y, mean, device=device)
    assert [feed(model, g.inputs)[1].tolist() for _ in range(2)] == [[1, 1]] * 2
