"""What the passes after the spelling ones leave of typical layers, and that the results hold."""

import numpy as np
import pytest
from graphs import Graph, feed
from numpy.testing import assert_allclose

NUMBERS = np.random.default_rng(0)
VIEWS = {"reshape", "transpose", "slice", "expand", "unsqueeze", "squeeze", "shape", "range_length"}
LEAST, MOST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


def normal(*shape):
    return NUMBERS.standard_normal(shape, np.float32)


def left_of(g, *outputs, device):
    """The ops that do work. Two more runs take any replay, and must give the same bits."""
    model = g.load(*outputs, device=device)
    first = feed(model, g.inputs)
    for ours, peer in zip(first, g.peer(*outputs), strict=True):
        assert_allclose(ours, peer, rtol=1e-4, atol=1e-4, strict=True)
    for _ in range(2):
        assert all(map(np.array_equal, feed(model, g.inputs), first))
    return {op: count for op, count in model.tally("ops").items() if op not in VIEWS}


@pytest.mark.parametrize("residual", [(5, 24), (24,), (2, 1, 24), ()])
@pytest.mark.parametrize("activation", ["Relu", "Gelu"])
def test_a_product_takes_its_residual_and_activation(residual, activation, device):
    g = Graph()
    product = g.Add(g.MatMul(g.input(normal(5, 16)), normal(16, 24)), normal(24))
    y = getattr(g, activation)(g.Add(g.input(normal(*residual)), product))
    assert left_of(g, y, device=device) == {"matmul": 1}


@pytest.mark.parametrize("residual", [(2, 16, 5, 5), (2, 16, 1, 1), (3, 1, 1, 1, 1)])
def test_a_convolution_takes_its_residual_and_activation(residual, device):
    g = Graph()
    x = g.Conv(g.input(normal(2, 8, 7, 7)), normal(16, 8, 3, 3), normal(16))
    y = g.Relu(g.Add(x, g.input(normal(*residual))))
    assert left_of(g, y, device=device) == {"conv": 1}


def test_nothing_is_moved_in_front_of_an_activation_or_taken_from_another_reader(device):
    g = Graph()
    x = g.input(normal(8, 8))
    shared = g.MatMul(g.Add(g.Relu(g.MatMul(x, normal(8, 8))), x), normal(8, 8))
    assert left_of(g, g.Relu(shared), shared, device=device) == {"matmul": 2, "add": 1, "relu": 1}


def test_a_residual_may_be_the_products_own_input(device):
    g = Graph()
    x = g.Tanh(g.input(normal(300, 64)))
    y = g.Softmax(g.Add(g.MatMul(x, normal(64, 64)), x))
    assert left_of(g, y, device=device) == {"tanh": 1, "matmul": 1, "softmax": 1}


@pytest.mark.parametrize("residual", [(3, 16), (16,), (2, 3, 16)])
def test_a_norm_takes_the_sum_before_it(residual, device):
    g = Graph()
    total = g.Add(g.input(normal(3, 16)), g.input(normal(*residual)))
    y = g.LayerNormalization(total, normal(16), normal(16))
    assert left_of(g, y, device=device) == {"layer_norm": 1}


@pytest.mark.parametrize("transposed", [0, 1])
def test_products_of_one_input_are_merged(transposed, device):
    g = Graph()
    x = g.input(normal(5, 40))
    outputs = [
        g.Gemm(x, normal(*(40, n)[:: -1 if transposed else 1]), *bias, transB=transposed)
        for n, bias in ((8, [normal(8)]), (24, []), (16, [normal(16)]))
    ]
    assert left_of(g, *outputs, device=device) == {"matmul": 1}


def test_a_weight_that_is_shared_or_transposed_is_kept_once(device):
    g = Graph()
    table = g.constant(normal(64, 16) / 8)
    y = g.Gather(table, g.input(np.array([3, 9])))
    for _ in range(3):
        y = g.MatMul(g.Tanh(g.MatMul(y, g.Transpose(table))), table)
    assert left_of(g, y, device=device) == {"gather": 1, "matmul": 6, "tanh": 3}
    assert g.load(y).weight_bytes == 64 * 16 * 4


@pytest.mark.parametrize("is_fixed", [False, True])
@pytest.mark.parametrize("is_swap", [False, True])
def test_a_transposition_spelt_with_reshapes(is_fixed, is_swap, device):
    g = Graph()
    x = g.input(normal(2, 3, 10, 12), [2, 3, 10, 12] if is_fixed else None)
    ends = [(LEAST, -2), (-2, -1), (-1, MOST)]
    batch, rows, columns = (g.Slice(g.Shape(x), [start], [end]) for start, end in ends)
    flat = g.Reshape(x, g.Concat([-1], *(rows, columns)[:: 1 if is_swap else -1], axis=0))
    y = g.Reshape(g.Transpose(flat, perm=[0, 2, 1]), g.Concat(batch, columns, rows, axis=0))
    left_of(g, y, device=device)
    assert g.load(y).tally("passes")["simplify_views"] == is_swap


@pytest.mark.parametrize(("start", "is_all_true"), [(0, True), (-2, False)])
def test_a_mask_stays_small(start, is_all_true, device):
    g = Graph()
    wanted = g.input(NUMBERS.random((1, 600)) < 0.5)
    positions = g.Range(start, g.Gather(g.Shape(wanted), 1), 1)
    seen = g.And(g.Expand(g.GreaterOrEqual(g.Unsqueeze(positions, [1]), 0), [3, 1, 1]), wanted)
    left = left_of(g, g.Where(seen, 0.0, -1e9), device=device)
    assert ("greater_equal" not in left) == is_all_true


def test_a_chain_is_one_program(device):
    g = Graph()
    x, gate = g.input(normal(4, 8)), g.input(normal(8))
    y = g.Div(g.Mul(g.Tanh(g.Sub(1.5, x)), x), g.Sqrt(g.Add(g.Mul(gate, gate), 0.1)))
    assert left_of(g, y, device=device) == {"pointwise": 1}


def test_random_chains_outgrow_a_program(device):
    for _ in range(40):
        g = Graph()
        values = [g.input(normal(*shape)) for shape in ((3, 8), (8,), (3, 1), (), (3, 8))]
        for _ in range(40):
            other = [float(normal()), values[NUMBERS.integers(len(values))], values[-2]][
                NUMBERS.integers(3)
            ]
            operands = (values[-1], other)[:: NUMBERS.choice([1, -1])]
            joined = getattr(g, NUMBERS.choice(["Add", "Sub", "Mul", "Max"]))(*operands)
            values.append(g.Tanh(joined) if NUMBERS.integers(2) else joined)
        assert left_of(g, g.Tanh(values[-1]), device=device)["pointwise"] > 1
