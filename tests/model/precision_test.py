"""The `precision` option: what it narrows, what it leaves alone, and overflow."""

import numpy as np
import pytest
from graphs import Graph, feed
from numpy.testing import assert_allclose

import tenon

NUMBERS = np.random.default_rng(0)


def normal(*shape):
    return NUMBERS.standard_normal(shape, np.float32)


def weight(*shape):
    return normal(*shape) / np.float32(np.sqrt(shape[0]))


def network(g):
    """A convolution, a pool and a layer of a transformer, whose mask no half holds."""
    x = g.Relu(g.Conv(g.input(normal(2, 3, 8, 8)), normal(32, 3, 3, 3) / 5, normal(32)))
    x = g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    x = g.Transpose(g.Reshape(x, [2, 32, 9]), perm=[0, 2, 1])
    q, k, v = (g.MatMul(x, weight(32, 32)) for _ in range(3))
    mask = g.Where(g.input(np.arange(9) < 7), 0.0, -3.4e38)
    scores = g.Add(g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 2, 1])), 0.05), mask)
    x = g.LayerNormalization(
        g.Add(g.MatMul(g.Softmax(scores), v), x), 1 + normal(32) / 9, normal(32)
    )
    return g.Tanh(g.MatMul(g.Gelu(g.MatMul(x, weight(32, 64))), weight(64, 8)))


@pytest.mark.parametrize("disabled", ["", "fuse_attention,fuse_epilogues,fuse_pointwise"])
@pytest.mark.parametrize(
    ("precision", "error"), [("fp32", 1e-5), ("tf32", 1e-2), ("fp16", 1e-2), ("bf16", 8e-2)]
)
def test_each_precision_keeps_the_files_types(precision, error, disabled, device):
    g = Graph()
    y = network(g)
    model = g.load(y, device=device, disabled=disabled, precision=precision)
    ours, peer = feed(model, g.inputs)[0], g.peer(y)[0]
    assert_allclose(ours, peer, atol=error, strict=True)
    if precision in ("fp16", "bf16"):
        assert np.abs(ours - peer).max() > 1e-5
        assert model.weight_bytes < 0.6 * g.load(y).weight_bytes


def test_an_unknown_precision_is_refused():
    g = Graph()
    with pytest.raises(
        tenon.Error, match="precision is 'half', but must be fp32, tf32, fp16 or bf16"
    ):
        g.load(g.Relu(g.input([1.0])), precision="half")


@pytest.mark.parametrize("place", ["input", "product", "residual", "norm"])
def test_overflow_names_its_node_and_bf16_has_the_range(place, device):
    g = Graph()
    size = {
        name: np.float32(1e5 if name == place else 1)
        for name in ("input", "product", "residual", "norm")
    }
    x = g.LayerNormalization(g.input(normal(4, 16)), np.full(16, size["norm"]), name="norm")
    x = g.MatMul(
        g.Mul(x, size["input"], name="input"),
        np.where(np.eye(16), 0.6, 0.001).astype(np.float32) * size["product"],
        name="product",
    )
    y = g.Tanh(g.Div(g.Add(x, g.input(normal(4, 16) * size["residual"]), name="residual"), 1e5))
    with pytest.raises(tenon.Error, match=f"node '[^']*{place}.*float16.*bf16"):
        feed(g.load(y, device=device, precision="fp16"), g.inputs)
    assert_allclose(
        feed(g.load(y, device=device, precision="bf16"), g.inputs)[0], g.peer(y)[0], atol=0.1
    )


def test_a_weight_out_of_range_is_refused_at_load():
    g = Graph()
    y = g.MatMul(g.input(normal(4, 40)), normal(40, 40) * 1e6, name="dense")
    with pytest.raises(tenon.Error, match=r"node 'dense'.*float16.*bf16"):
        g.load(y, precision="fp16")


def test_elementwise_ops_and_products_of_positions_stay_in_float32(device):
    g = Graph()
    positions = g.input(np.arange(70000, 70008, dtype=np.float32)[None])
    angles = g.MatMul(g.Expand(normal(4, 1), g.input(np.array([4, 1]))), positions)
    hidden = g.MatMul(g.input(np.full((2, 8), 100, np.float32)), np.ones((8, 8), np.float32))
    squares = g.ReduceMean(g.Pow(hidden, 2.0))
    ours = feed(g.load(angles, squares, device=device, precision="fp16"), g.inputs)
    for result, peer in zip(ours, g.peer(angles, squares), strict=True):
        assert_allclose(result, peer, rtol=1e-6)
