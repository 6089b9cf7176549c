"""Each spelling is fused, near misses are not, and no pass changes a random graph's results."""

import math
import random

import numpy as np
import pytest
from graphs import Graph, feed
from numpy.testing import assert_allclose

ROOT_2, SLOPE, BEND = math.sqrt(2), math.sqrt(2 / math.pi), 0.044715


class Writer:
    """Spells patterns in randomly chosen ways. With `flaws`, some are only near misses."""

    def __init__(self, seed, flaws=0.0, opset=18):
        self.g, self.flaws, self.random = Graph(opset), flaws, random.Random(seed)
        self.numbers, self.inner = np.random.default_rng(seed), []

    def normal(self, *shape):
        return self.numbers.standard_normal(shape, np.float32)

    def pick(self, *ways):
        self.inner.append(self.random.choice(ways)())
        return self.inner[-1]

    def unless_flawed(self, right, *wrong):
        return self.random.choice(wrong) if self.random.random() < self.flaws else right

    def number(self, value):
        return self.unless_flawed(float(value), value * 1.01)

    def mul(self, a, b):
        return self.pick(lambda: self.g.Mul(a, b), lambda: self.g.Mul(b, a))

    def add(self, a, b):
        return self.pick(lambda: self.g.Add(a, b), lambda: self.g.Add(b, a))

    def gelu(self, x, shape):
        g, mul, add, number = self.g, self.mul, self.add, self.number

        def cube():
            return self.pick(lambda: g.Pow(x, 3.0), lambda: mul(mul(x, x), x))

        curve = self.pick(
            lambda: g.Erf(g.Div(x, number(ROOT_2))),
            lambda: g.Erf(mul(x, number(1 / ROOT_2))),
            lambda: g.Tanh(mul(add(x, mul(cube(), number(BEND))), number(SLOPE))),
            lambda: g.Tanh(mul(mul(x, SLOPE), add(mul(mul(x, number(BEND)), x), 1.0))),
        )
        rise, other = add(curve, number(1)), self.unless_flawed(x, g.Tanh(x))
        return self.pick(
            lambda: mul(mul(other, rise), number(0.5)),
            lambda: mul(mul(other, number(0.5)), rise),
            lambda: mul(other, g.Div(rise, number(2))),
        ), shape

    def layer_norm(self, x, shape):
        g, count = self.g, self.random.randint(1, 2)
        last = self.random.choice([range(-count, 0), range(len(shape) - count, len(shape))])
        axes = self.unless_flawed(list(last), [1], [0, -1])
        mean = g.ReduceMean(x, axes)
        centered = g.Sub(x, mean)
        square = self.pick(lambda: g.Pow(centered, 2.0), lambda: g.Mul(centered, g.Sub(x, mean)))
        spread = g.Sqrt(self.add(g.ReduceMean(square, self.unless_flawed(axes, [0])), 0.1))
        y = self.pick(
            lambda: g.Div(centered, spread), lambda: self.mul(centered, g.Div(1.0, spread))
        )
        sizes = self.unless_flawed(shape[-count:], [shape[-2], 1], [])
        return self.add(self.mul(y, self.normal(*sizes)), self.normal(*sizes)), shape

    def attention(self, x, shape):
        g, mul = self.g, self.mul
        q, k = (
            self.pick(lambda y=y: y, lambda y=y: mul(y, 0.6))
            for y in (x, g.Transpose(x, perm=[0, 2, 1]))
        )
        product = g.MatMul(q, k)
        scale = self.unless_flawed(3.0, 1 + self.normal(shape[1]) ** 2)
        scores = self.pick(
            lambda: product, lambda: mul(product, scale), lambda: g.Div(product, scale)
        )
        masked = self.pick(lambda: scores, lambda: self.add(scores, self.normal(shape[1])))
        weights = g.Softmax(masked, axis=self.unless_flawed(self.random.choice([-1, 2]), 1))
        guarded = self.pick(lambda: weights, lambda: g.Where(g.IsNaN(weights), [0.0], weights))
        return g.MatMul(guarded, g.Tanh(x)), shape

    def bias(self, x, shape):
        width = self.random.choice([1, 5, 40])
        if self.random.random() < 0.5:
            y = self.g.MatMul(x, self.weight(shape[2], width))
            sizes = self.unless_flawed([width], [shape[1], 1])
            return self.add(y, self.normal(*sizes)), [*shape[:2], width]
        y = self.g.Conv(x, self.g.Unsqueeze(self.weight(width, shape[1]), [2]))
        sizes = self.unless_flawed([width, 1], [shape[2]])
        return self.add(y, self.normal(*sizes)), [shape[0], width, shape[2]]

    def weight(self, rows, columns):
        g, values = self.g, self.normal(rows, columns) / 4
        return self.pick(
            lambda: g.constant(values),
            lambda: g.Transpose(values.T),
            lambda: g.Mul(g.Reshape(g.Transpose(values), [rows, -1]), 0.5),
            lambda: g.Div(values, g.Add(g.ReduceL2(values, [0]), 1.0)),
        )

    def bounds_from_data(self, length):
        start = self.g.Sub(self.g.input([3]), 3)
        return start, self.g.Add(start, length)

    def view(self, x, shape):
        g, order = self.g, self.random.sample(range(3), 3)
        turned = [shape[i] for i in order]
        ways = [
            lambda: (g.Transpose(x, perm=order), turned),
            lambda: (g.Reshape(x, g.Gather(g.Shape(x), order)), turned),
            lambda: (
                g.Slice(x, [-1], [-1000], [1], [-2]),
                [shape[0], (shape[1] + 1) // 2, shape[2]],
            ),
            lambda: (g.Slice(x, *self.bounds_from_data(shape[2]), [2]), shape),
            lambda: (g.Expand(g.ReduceMean(x, [1]), g.Shape(x)), shape),
            lambda: (
                g.Split(g.Concat(x, g.Relu(x), axis=2), axis=2, num_outputs=2, outputs=2)[1],
                shape,
            ),
            lambda: (g.Sub(g.Tanh(x), g.Mul(g.Tanh(x), g.ConstantOfShape(g.Shape(x)))), shape),
        ]
        return self.random.choice(ways)()


@pytest.mark.parametrize("kind", ["gelu", "layer_norm", "attention", "bias"])
def test_every_spelling_is_fused(kind, device):
    for seed in range(60):
        w, shape = Writer(seed), [2, 3, 4]
        y, _ = getattr(w, kind)(w.g.input(w.normal(*shape)), shape)
        model = w.g.load(y, device=device)
        left = set(model.tally("ops")) - {"transpose", "unsqueeze"}
        allowed = [
            {"gelu"},
            {"gelu_tanh"},
            {"layer_norm"},
            {"attention", "tanh"},
            {"matmul"},
            {"conv"},
        ]
        assert left in allowed, seed
        assert_allclose(feed(model, w.g.inputs)[0], w.g.peer(y)[0], atol=1e-5, err_msg=f"{seed}")


def test_a_constant_of_higher_rank_still_widens_the_result(run):
    g = Graph()
    x = g.input([1.0, 2.0])
    gelu = g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, ROOT_2)), 1.0)), [[0.5]])
    biased = g.Add(g.MatMul(x, [[1.0], [1.0]]), [[[2.0]]])
    assert [y.shape for y in run(g, gelu, biased)] == [(1, 2), (1, 1, 1)]


@pytest.mark.parametrize("first_seed", range(0, 400, 100))
def test_random_graphs_agree_with_the_passes_off_and_with_the_peer(first_seed, device):
    fused = 0
    for seed in range(first_seed, first_seed + 100):
        w = Writer(seed, flaws=0.1)
        shape = [w.random.randint(1, 9) for _ in range(3)]
        values = [(w.g.input(w.normal(*shape), w.random.choice([None, shape])), shape)]
        for _ in range(8):
            step = w.random.choice([w.gelu, w.layer_norm, w.attention, w.bias, w.view, w.view])
            values.append(step(*w.random.choice(values[-2:])))
            same = [name for name, sizes in values if sizes == values[-1][1]]
            values.append((w.g.Tanh(w.add(same[-1], w.random.choice(same))), values[-1][1]))
        outputs = dict.fromkeys([values[-1][0], *w.random.sample(w.inner, 2)])
        model = w.g.load(*outputs, device=device)
        fused += sum(count for name, count in model.tally("passes").items() if "fuse" in name)
        plain = w.g.run(*outputs, device=device, disabled="all")
        for on, off, peer in zip(feed(model, w.g.inputs), plain, w.g.peer(*outputs), strict=True):
            assert on.shape == off.shape == peer.shape, seed
            assert_allclose(on, off, rtol=1e-3, atol=1e-3, err_msg=f"{seed}")
            assert_allclose(off, peer, rtol=1e-3, atol=1e-3, err_msg=f"{seed}")
    assert fused > 200


def test_random_windows_agree_with_the_peer(device):
    for seed in range(300):
        w = Writer(seed)
        between, rank, groups = w.random.randint, w.random.randint(1, 3), w.random.randint(1, 3)
        kernel, strides = ([between(1, 3) for _ in range(rank)] for _ in range(2))
        window = {"kernel_shape": kernel, "strides": strides}
        if seed % 3:
            window["dilations"] = [between(1, 2) for _ in kernel]
            window["pads"] = [between(0, size - 1) for size in 2 * kernel]
        else:
            window["auto_pad"] = w.random.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
            window["strides"] = [min(pair) for pair in zip(kernel, strides, strict=True)]
        x = w.g.input(w.normal(2, 2 * groups, *(between(5, 8) for _ in kernel)))
        weight, bias = w.normal(3 * groups, 2, *kernel), w.normal(3 * groups)
        order = {"storage_order": between(0, 1), "ceil_mode": between(0, 1) * (seed % 3 > 0)}
        outputs = [
            w.g.Conv(x, weight, bias, group=groups, **window),
            *w.g.MaxPool(x, outputs=2, **window, **order),
        ]
        for ours, peer in zip(w.g.run(*outputs, device=device), w.g.peer(*outputs), strict=True):
            assert_allclose(ours, peer, atol=1e-4, err_msg=f"{seed}", strict=True)


def test_a_huge_constant_is_not_folded():
    g = Graph()
    huge = g.Expand(1.0, [1 << 20, 1 << 20])
    model = g.load(
        g.Add(huge, 1.0), g.ReduceSum(huge), g.Reshape(g.Expand([1.0, 2.0], [1 << 39, 2]), [-1])
    )
    assert model.tally("passes")["fold_constants"] == 0


def test_work_that_grows_with_the_square_is_not_done_at_load():
    g = Graph()
    line = g.Reshape(g.Range(0.0, 200000.0, 1.0), [1, 1, -1])
    model = g.load(g.MaxPool(line, kernel_shape=[100000]), g.Conv(line, line, pads=[99999, 0]))
    assert {"max_pool", "conv"} <= set(model.tally("ops"))


def test_a_pass_can_be_turned_off_by_name():
    w = Writer(0)
    y, _ = w.gelu(w.g.input(w.normal(3)), [3])
    assert "fuse_gelu" not in w.g.load(y, disabled="fuse_bias,fuse_gelu").tally("passes")
    with pytest.raises(RuntimeError, match="no pass 'gelu'; choose from all, remove_dead"):
        w.g.load(y, disabled="gelu")


@pytest.mark.parametrize("wide", [False, True])
def test_a_long_graph(wide):
    g, count = Graph(), 20000
    y = x = g.input([1.0])
    branches = [g.Add(x, float(i % 7)) if wide else x for i in range(count)]
    for branch in branches:
        y = g.Add(branch, y)
    g.proto.graph.node.reverse()
    wanted = 1 + count + wide * sum(i % 7 for i in range(count))
    assert g.run(y, disabled="remove_duplicates")[0] == wanted
