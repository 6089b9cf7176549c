"""Random uses of the ops, and random graphs of them, beside ONNX's evaluator or ONNX Runtime."""

import random

import numpy as np
import pytest
import torch
from graphs import Graph
from numpy.testing import assert_allclose
from onnx.reference import ReferenceEvaluator

import tenon

MICROSOFT = {"domain": "com.microsoft"}


class Dice(random.Random):
    """Makes a graph's inputs, whose sizes are fixed or symbols by chance."""

    def __init__(self, seed):
        super().__init__(seed)
        self.g, self.numbers = Graph(23), np.random.default_rng(seed)

    def sizes(self, rank, least=1, most=5):
        return [self.randint(least, most) for _ in range(rank)]

    def values(self, *shape):
        return self.numbers.standard_normal(shape, np.float32)

    def given(self, array):
        return self.g.input(array, self.choice([None, array.shape]))

    def normal(self, *shape):
        return self.given(self.values(*shape))

    def integers(self, low, high, *shape, dtype="i8"):
        return self.given(self.numbers.integers(low, high, shape).astype(dtype))

    def flags(self, *names):
        return {name: self.randint(0, 1) for name in names}

    def maybe(self, make, *arguments, **options):
        return make(*arguments, **options) if self.randint(0, 1) else ""


def resize(d):
    shape, mode = [2, 3, *d.sizes(2, 2, 9)], d.choice(["nearest", "linear", "cubic"])
    how = d.choice(["half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric"])
    options = {"mode": mode, "coordinate_transformation_mode": how, "axes": [2, 3]}
    options |= d.flags(
        *{"linear": ["antialias"], "cubic": ["antialias", "exclude_outside"]}.get(mode, [])
    )
    # Where a scale gives no whole size, the peer aligns the corners otherwise than ONNX says.
    scales = [d.choice([0.5, 1.0, 2.0, 4.0][how == "align_corners" :]) for _ in range(2)]
    sizes = ("", d.sizes(2, 2, 12)) if mode != "nearest" and d.randint(0, 1) else (scales,)
    # A convolution's result may be channels-last.
    x = d.g.Conv(d.normal(*shape), d.values(8, 3, 1, 1))
    return d.g.Resize(x, "", *sizes, **options)


def conv_transpose(d):
    rank, groups = d.randint(1, 3), d.randint(1, 2)
    kernel, strides = d.sizes(rank, 2, 4), d.sizes(rank, 1, 3)
    options = {"strides": strides, "dilations": d.sizes(rank, 1, 2), "group": groups}
    options |= {
        "pads": d.sizes(2 * rank, 0, 1),
        "output_padding": [d.randrange(s) for s in strides],
    }
    x, weight = d.normal(2, 2 * groups, *d.sizes(rank, 2, 4)), d.values(2 * groups, 3, *kernel)
    return d.g.ConvTranspose(x, weight, d.maybe(d.values, 3 * groups), **options)


def average_pool(d):
    kernel = d.sizes(d.randint(1, 3), 1, 3)
    options = {"strides": d.sizes(len(kernel), 1, 3), "dilations": d.sizes(len(kernel), 1, 2)}
    options |= {"pads": [d.randrange(size) for size in 2 * kernel], "kernel_shape": kernel}
    x = d.normal(2, 3, *d.sizes(len(kernel), 5, 8))
    return d.g.AveragePool(x, **options, **d.flags("ceil_mode", "count_include_pad"))


def einsum(d):
    size = dict(zip("abcDe", d.sizes(5, 1, 4), strict=True))
    terms = ["".join(d.choices("abcDe", k=d.randint(i == 0, 3))) for i in range(d.randint(1, 3))]
    used, dots, batch = sorted(set("".join(terms))), *d.choice([("", []), ("...", [2, 3])])
    result = d.choice(["", "->" + dots + "".join(d.sample(used, d.randint(0, len(used))))])
    operands = [d.normal(*batch[d.randint(0, 1) :], *map(size.get, term)) for term in terms]
    return d.g.Einsum(*operands, equation=" , ".join(dots + term for term in terms) + result + " ")


def scatter(d):
    shape, axis = d.sizes(d.randint(1, 3), 2), d.randint(-1, 0)
    picks = [d.randint(1, size) for size in shape]
    picks[axis] = d.choice([1, 200])
    indices = d.integers(-shape[axis], shape[axis], *picks)
    reduction = d.choice(["none", "add", "max", "min"])
    return d.g.ScatterElements(
        d.normal(*shape), indices, d.normal(*picks), axis=axis, reduction=reduction
    )


def top_k(d):
    length, dtype = d.choice([1, 63, 65, 700]), d.choice(["f4", "i8", "i4"])
    x = d.integers(-20, 20, 2, length, 3, dtype=dtype)
    return d.g.TopK(x, [d.randint(1, length)], axis=1, outputs=2, **d.flags("largest"))


def recurrent(d):
    kind, gates, flags = d.choice(
        [("RNN", 1, []), ("GRU", 3, ["linear_before_reset"]), ("LSTM", 4, ["input_forget"])]
    )
    way = d.choice(["forward", "reverse", "bidirectional"])
    ways, (steps, batch, width, hidden) = 1 + (way == "bidirectional"), d.sizes(4)
    inputs = [d.normal(steps, batch, width), d.values(ways, gates * hidden, width)]
    inputs += [
        d.values(ways, gates * hidden, hidden) / 2,
        d.maybe(d.values, ways, 2 * gates * hidden),
    ]
    inputs += [
        d.maybe(d.integers, 1, steps + 1, batch, dtype="i4"),
        d.maybe(d.normal, ways, batch, hidden),
    ]
    if kind == "LSTM":
        inputs += [d.maybe(d.normal, ways, batch, hidden), d.maybe(d.values, ways, 3 * hidden)]
    options = d.flags(*flags) | d.choice([{}, {"clip": 0.9}])
    return getattr(d.g, kind)(
        *inputs, hidden_size=hidden, direction=way, outputs=2 + (kind == "LSTM"), **options
    )


def non_max_suppression(d):
    count = d.choice([1, 30, 400])
    boxes = d.g.Abs(d.normal(2, count, 4))
    limits = [d.choice([0, 3, 999])], [d.choice([0.0, 0.3, 0.7])], d.maybe(lambda: [0.1])
    return d.g.NonMaxSuppression(
        boxes, d.normal(2, 3, count), *limits, **d.flags("center_point_box")
    )


def roi_align(d):
    d.g = Graph(20)  # The peer has no later one.
    corners = np.sort(d.values(5, 2, 2) * 5 + 4, axis=1).reshape(5, 4)
    options = {"output_height": 2, "output_width": 3, "sampling_ratio": d.randint(0, 2)}
    options["coordinate_transformation_mode"] = d.choice(["half_pixel", "output_half_pixel"])
    return d.g.RoiAlign(d.normal(2, 3, 7, 9), d.given(corners), d.integers(0, 2, 5), **options)


def integer_product(d):
    a, b = d.integers(0, 256, 2, 3, 2000, dtype="u1"), d.integers(0, 256, 2000, 4, dtype="u1")
    exact = d.g.MatMulInteger(a, b, np.uint8(3), d.maybe(np.arange, 4, dtype="u1"))
    return exact, d.g.Cast(exact, to=1)


def fused_attention(d):
    past, mask = d.choice([0, 3]), d.randint(0, 3)
    masks = [
        lambda: "",
        lambda: d.integers(1, 6, 2, dtype="i4"),
        lambda: d.given(np.tri(2, past + 5, 2, dtype="i4")),
        lambda: d.given(np.stack(2 * [np.tri(5, past + 5, 1, dtype="i4")])),
    ]
    inputs = d.normal(2, 5, 8), d.values(8, 24) / 3, d.values(24), masks[mask]()
    inputs += (d.normal(2, 2, 2, past, 4) if past else "",)
    return d.g.Attention(
        *inputs, num_heads=2, outputs=1 + bool(past), **d.flags("unidirectional"), **MICROSOFT
    )


def multi_head_attention(d):
    inputs = [d.normal(2, 5, 8) for _ in range(3)] + [d.maybe(d.values, 24)]
    inputs += [d.maybe(d.given, np.tri(2, 8, 4, dtype="i4")), d.maybe(d.normal, 2, 2, 5, 8)]
    inputs += [d.normal(2, 2, 3, 4) for _ in range(2)]
    return d.g.MultiHeadAttention(
        *inputs, num_heads=2, outputs=3, **d.flags("unidirectional"), **MICROSOFT
    )


def fused_layers(d):
    g, gamma, beta = d.g, d.values(8), d.values(8)
    ids = [d.integers(0, size, 2, 5, dtype="i4") for size in (9, 2)]
    tables = [d.values(size, 8) for size in (9, 7, 2)]
    mask = d.given(np.tri(2, 5, 2, dtype="i4"))
    x, lengths = g.EmbedLayerNormalization(*ids, *tables, gamma, beta, mask, outputs=2, **MICROSOFT)
    y = g.FastGelu(g.BiasGelu(x, beta, **MICROSOFT), d.maybe(d.values, 8), **MICROSOFT)
    y = g.SkipLayerNormalization(x, y, gamma, beta, d.maybe(d.values, 8), **MICROSOFT)
    y = g.SkipSimplifiedLayerNormalization(x, g.QuickGelu(y, **MICROSOFT), gamma, **MICROSOFT)
    weight = d.numbers.integers(0, 256, (8, 3)).astype("u1"), np.float32(0.01), np.uint8(128)
    quantized = g.DynamicQuantizeMatMul(d.normal(2, 8), *weight, d.values(3), **MICROSOFT)
    return (
        g.FusedMatMul(y, g.Gelu(x, **MICROSOFT), transB=1, alpha=0.5, **MICROSOFT),
        lengths,
        quantized,
    )


def fused_conv(d):
    name, parameters = d.choice([("Tanh", []), ("LeakyRelu", [0.3]), ("Clip", [-1.0, 2.0])])
    options = {"activation": name} | ({"activation_params": parameters} if parameters else {})
    inputs = d.normal(2, 3, 5, 5), d.values(4, 3, 3, 3), d.values(4), d.maybe(d.normal, 2, 4, 3, 3)
    return d.g.FusedConv(*inputs, **options, **MICROSOFT)


def any_graph(d):
    """Each step keeps the shape, so that any can follow any other."""
    g, shape = d.g, d.sizes(d.randint(2, 4), 1, 7)
    values = [d.normal(*shape), d.normal(*shape)]
    unary = "Abs Neg Sigmoid Tanh Relu Elu Selu Celu LeakyRelu HardSigmoid HardSwish Mish Softplus"
    unary += " Softsign Sin Cos Atan Asinh Erf Identity Trilu"
    reductions = "ReduceMax ReduceMin ReduceMean ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSumExp"
    for _ in range(10):
        x, y, axis = values[-1], d.choice(values), d.randrange(-len(shape), len(shape))
        size = shape[axis]
        steps = {
            d.choice(unary.split()): lambda op, x=x: op(x),
            d.choice(["Add", "Sub", "Mul", "Max", "Min", "Mean", "PRelu"]): lambda op, x=x, y=y: op(
                x, y
            ),
            d.choice(reductions.split()): lambda op, x=x, y=y, a=axis: g.Sub(y, op(g.Tanh(x), [a])),
            d.choice(["Softmax", "LogSoftmax"]): lambda op, x=x, a=axis: op(x, axis=a),
            "CumSum": lambda op, x=x, a=axis: op(x, a, **d.flags("reverse", "exclusive")),
            "GatherElements": lambda op, x=x, a=axis, n=size: op(
                x, d.integers(0, n, *shape), axis=a % len(shape)
            ),
            "TopK": lambda op, x=x, a=axis, n=size: op(x, [n], axis=a, outputs=2)[0],
            "Where": lambda op, x=x, y=y: op(g.Less(values[0], values[1]), x, y),
            "Slice": lambda op, x=x, y=y, a=axis, n=size: op(
                g.Concat(x, y, axis=a), [-1], [-99], [a], [-2]
            ),
            "MatMul": lambda op, x=x: op(x, d.values(shape[-1], shape[-1]) / 3),
            "RMSNormalization": lambda op, x=x: op(x, d.values(shape[-1]), epsilon=0.1),
        }
        name = d.choice(list(steps))
        values.append(steps[name](getattr(g, name)))
    return values[-1]


def by_evaluator(g, *outputs):
    return ReferenceEvaluator(g.model(*outputs)).run(None, g.inputs)


# The evaluator lacks some ops, and some attributes of the others.
CASES = [(f, by_evaluator, 60) for f in (einsum, top_k)] + [(any_graph, by_evaluator, 300)]
CASES += [
    (f, Graph.peer, 40)
    for f in (
        resize,
        conv_transpose,
        average_pool,
        scatter,
        recurrent,
        non_max_suppression,
        roi_align,
    )
]
CASES += [
    (f, Graph.peer, 20)
    for f in (integer_product, fused_attention, multi_head_attention, fused_layers, fused_conv)
]


@pytest.mark.parametrize(("make", "peer", "count"), CASES, ids=[case[0].__name__ for case in CASES])
def test_random_cases(make, peer, count, run):
    for seed in range(count):
        d = Dice(seed)
        made = make(d)
        outputs = [made] if isinstance(made, str) else made
        for ours, wanted in zip(run(d.g, *outputs), peer(d.g, *outputs), strict=True):
            tolerance = 2e-4 if ours.dtype.kind == "f" else 0
            assert_allclose(ours, wanted, tolerance, tolerance, err_msg=f"{seed}", strict=True)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    ("mode", "rank"), [("bilinear", 2), ("bilinear", 3), ("nearest", 2), ("bicubic", 2)]
)
def test_grid_sample_is_pytorchs(mode, rank, padding, run):
    for corners in (0, 1):
        d = Dice(corners)
        x, grid = d.values(2, 3, *d.sizes(rank)), 2 * d.values(2, *d.sizes(rank), rank)
        options = {"padding_mode": padding, "align_corners": corners}
        y = d.g.GridSample(d.given(x), d.given(grid), mode=mode.removeprefix("bi"), **options)
        wanted = torch.nn.functional.grid_sample(
            torch.tensor(x), torch.tensor(grid), mode, padding, bool(corners)
        )
        assert_allclose(run(d.g, y)[0], wanted, atol=1e-4)


def test_integers_stay_exact_beyond_float64(run):
    g, big = Graph(), 2**62 + 1
    x = g.input(np.array([[big, -big, big - 1], [3, 2**53 + 1, 0]]))
    results = run(g, g.ReduceSum(x, [1]), g.ReduceMax(x, [1]), g.CumSum(x, 1), g.ArgMin(x, axis=1))
    wanted = [big - 1, 2**53 + 4], [big, 2**53 + 1], [big, 0, big - 1, 3, *2 * [2**53 + 4]], [1, 2]
    assert tuple(y.ravel().tolist() for y in results) == wanted


def test_random_numbers_differ_by_run_and_by_node_unless_seeded(device):
    g = Graph()
    x = g.input(np.full(40000, 0.25, "f4"))
    nodes = [g.RandomNormalLike(x, mean=2.0, scale=3.0) for _ in range(2)]
    nodes += [g.RandomUniform(shape=[40000], low=1.0, high=3.0, seed=7.0), g.Bernoulli(x)]
    model = g.load(*nodes, g.Dropout(x, 0.75, True), device=device)
    first, *_, last = (list(model.run({x: torch.full([40000], 0.25)}).values()) for _ in range(4))
    assert [a.equal(b) for a, b in zip(first, last, strict=True)] == [
        False,
        False,
        True,
        False,
        False,
    ]
    assert not first[0].equal(first[1])
    # The bound is six standard errors of the widest.
    moments = [(float(y.mean()), float(y.std())) for y in first]
    assert_allclose(moments, [(2, 3), (2, 3), (2, 3**-0.5), *2 * [(0.25, 0.1875**0.5)]], atol=0.09)


@pytest.mark.parametrize("equation", ["ab,bc", "ab->c", "ab->aa", "a", "a1", "ab->a,b", "......"])
def test_a_bad_equation_is_named(equation):
    g = Graph()
    with pytest.raises(tenon.Error, match="the equation '.*' does not suit its inputs"):
        g.load(g.Einsum(g.input([[1.0]]), equation=equation))


def test_older_opsets_have_attributes_where_newer_have_inputs(run):
    g = Graph(9)
    x = g.input(np.arange(24, dtype="f4").reshape(1, 2, 3, 4))
    y = g.Pad(g.Clip(x, max=20.0), pads=[0, 0, 1, 0, 0, 0, 0, 1], value=5.0)
    y = g.Slice(g.Upsample(y, [1.0, 1.0, 2.0, 1.5], mode="linear"), starts=[1], ends=[-1], axes=[2])
    outputs = (
        g.TopK(g.Dropout(y, ratio=0.5), k=2, outputs=2)[0],
        g.LogSoftmax(g.ReduceMax(y, axes=[1])),
    )
    for ours, wanted in zip(run(g, *outputs), g.peer(*outputs), strict=True):
        assert_allclose(ours, wanted, atol=1e-5, strict=True)


def test_elements_are_picked_and_placed_where_no_rank_is_known(run):
    d = Dice(0)
    x = d.g.Squeeze(d.g.input(d.values(3, 1, 5, 4)))
    indices = d.g.Squeeze(d.g.input(d.numbers.integers(-5, 5, (2, 1, 7, 4))))
    picked = d.g.GatherElements(x, indices, axis=-2)
    outputs = picked, d.g.ScatterElements(x, indices, picked, axis=1, reduction="add")
    for ours, wanted in zip(run(d.g, *outputs), d.g.peer(*outputs), strict=True):
        assert_allclose(ours, wanted, rtol=1e-6, strict=True)


def test_causal_queries_are_the_last_in_a_cache_of_fixed_size(run):
    g, zeros = Graph(24), np.zeros((1, 1, 5, 8), "f4")
    v = g.input(zeros + np.arange(5, dtype="f4")[:, None])
    y = g.Attention(g.input(zeros[:, :, :2]), zeros, v, "", "", "", g.input([4]), is_causal=1)
    assert_allclose(run(g, y)[0][0, 0, :, 0], [1, 1.5], rtol=1e-6)
