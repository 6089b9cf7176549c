"""tenon_model_check_rows may say that rows stay apart only where they really do."""

import random

import numpy as np
import pytest
from graphs import Graph, feed, to_torch

import tenon

ROWS, SIDE = 4, 4  # Equal, so that no size gives an axis away.
END = 2**62


def size(g, x, axis):
    return g.Gather(g.Shape(x), axis)


def positions(g, x):
    return g.Range(0, size(g, x, 0), 1)


def pick_own(g, x, shift):
    rows = g.Mod(g.Add(positions(g, x), shift), size(g, x, 0))
    return g.GatherND(x, g.Unsqueeze(rows, [1]))


def merged_heads(g, x):
    heads = g.Reshape(x, [-1, 2, 2])
    return g.Reshape(g.Softmax(g.MatMul(heads, heads), axis=1), g.Shape(x))


def time_major(g, x, axis):
    flat = g.Reshape(g.Transpose(x, perm=[1, 0, 2]), [-1, SIDE])
    return g.Transpose(g.Reshape(g.Softmax(flat, axis=axis), [SIDE, -1, SIDE]), perm=[1, 0, 2])


def class_token(g, x):
    shape = g.Concat(g.Shape(x, end=1), [1, 1], axis=0)
    return g.Concat(g.Expand(np.ones((1, 1, SIDE), "f4"), shape), x, axis=1)


WEIGHT = np.arange(SIDE * SIDE, dtype="f4").reshape(SIDE, SIDE) / 16
APART = {
    "product": lambda g, x: g.Relu(g.Add(g.MatMul(x, WEIGHT), WEIGHT[0])),
    "weight on the left": lambda g, x: g.MatMul(WEIGHT, x),
    "vector": lambda g, x: g.MatMul(x, WEIGHT[0]),
    "mean of each": lambda g, x: g.Sub(x, g.ReduceMean(x, [1, -1])),
    "norm": lambda g, x: g.LayerNormalization(x, WEIGHT[0], axis=1),
    "conv and pool": lambda g, x: g.MaxPool(g.Conv(x, WEIGHT[..., None]), kernel_shape=[2]),
    "merged heads": merged_heads,
    "time major": lambda g, x: time_major(g, x, 1),
    "class token": class_token,
    "lookup": lambda g, x: g.GatherND(WEIGHT, g.Unsqueeze(g.Cast(g.Tanh(x), to=7), [3])),
    "first token": lambda g, x: g.Gather(x, 0, axis=1),
    "own rows by index": lambda g, x: pick_own(g, x, 0),
    "scaled by a length": lambda g, x: g.Div(x, g.Cast(size(g, x, 1), to=1)),
    "reversed tokens": lambda g, x: g.Slice(x, [-1], [-END], [1], [-1]),
    "padded tokens": lambda g, x: g.Pad(x, [0, 1, 0, 0, 2, 0]),
    "running sum of each": lambda g, x: g.CumSum(x, 1),
    "best of each": lambda g, x: g.TopK(x, [2], outputs=2)[0],
    "resized by scales": lambda g, x: g.Resize(x, "", [1.0, 1.0, 2.0], mode="linear"),
    "resized to sizes": lambda g, x: g.Resize(x, "", "", g.Concat(g.Shape(x, end=2), [7], axis=0)),
    "several rows for each": lambda g, x: g.Reshape(x, [-1, SIDE]),
}
MIXED = {
    "mean over the batch": lambda g, x: g.Sub(x, g.ReduceMean(x, [0])),
    "range of everything": lambda g, x: g.Div(x, g.ReduceL2(x)),
    "softmax over the batch": lambda g, x: g.Softmax(x, axis=-3),
    "the same once merged": lambda g, x: time_major(g, x, 0),
    "norm over the batch": lambda g, x: g.LayerNormalization(x, WEIGHT[0], axis=0),
    "scaled by the rows": lambda g, x: g.Div(x, g.Cast(size(g, x, 0), to=1)),
    "position in the batch": lambda g, x: g.Add(
        x, g.Unsqueeze(g.Cast(positions(g, x), to=1), [1, 2])
    ),
    "neighbour by index": lambda g, x: pick_own(g, x, 1),
    "first row": lambda g, x: g.Add(x, g.Gather(x, 0)),
    "reversed rows": lambda g, x: g.Slice(x, [-1], [-END], [0], [-1]),
    "shifted rows": lambda g, x: g.Pad(x, [1, 0, 0, -1, 0, 0]),
    "repeated rows": lambda g, x: g.Tile(x, [2, 1, 1]),
    "stacked on itself": lambda g, x: g.Concat(x, x, axis=0),
    "rows dealt out": lambda g, x: g.Reshape(g.Transpose(x, perm=[1, 0, 2]), g.Shape(x)),
    "rows against rows": lambda g, x: g.MatMul(g.Flatten(x), g.Transpose(g.Flatten(x))),
    "rows last": lambda g, x: g.Transpose(x),
    "running sum over the batch": lambda g, x: g.CumSum(x, 0),
    "sorted rows": lambda g, x: g.TopK(x, g.Shape(x, end=1), axis=0, outputs=2)[0],
    "resized rows": lambda g, x: g.Resize(x, "", [2.0, 1.0, 1.0], mode="linear"),
    "a weight resized to the rows": lambda g, x: g.Resize(WEIGHT, "", "", g.Shape(x, end=2)),
    "quantized together": lambda g, x: g.DynamicQuantizeLinear(x, outputs=3)[0],
    "distinct values": lambda g, x: g.Unique(x),
}


def judge(build, disabled):
    """Returns the verdict, and whether one run gives what a run for each row does."""
    g = Graph()
    values = np.random.default_rng(0).normal(size=(ROWS, SIDE, SIDE)).astype("f4")
    model = g.load(build(g, g.input(values, name="x")), disabled=disabled)
    (together,) = feed(model, {"x": values})
    try:
        alone = np.concatenate([feed(model, {"x": row[None]})[0] for row in values])
    except (tenon.Error, ValueError):
        alone = None
    agrees = alone is not None and alone.shape == together.shape
    return not model.why_rows_mix({"x": to_torch(values)}), agrees and np.allclose(
        alone, together, 1e-3, 1e-4, True
    )


@pytest.mark.parametrize("disabled", ["", "all"])
@pytest.mark.parametrize("name", APART | MIXED)
def test_the_verdict_is_the_truth(name, disabled):
    assert judge((APART | MIXED)[name], disabled) == (name in APART, name in APART)


def random_step(rng, g, x, other):
    axis = rng.randrange(3)
    return rng.choice(
        [
            lambda: g.Transpose(x, perm=rng.sample(range(3), 3)),
            lambda: g.Reshape(
                x, rng.choice([[-1, 4, 4], [4, -1, 4], [-1, 2, 4], [2, 8, -1], [0, -1, 2]])
            ),
            lambda: g.Reshape(x, g.Shape(other)),
            lambda: g.Softmax(x, axis=axis),
            lambda: g.CumSum(x, axis),
            lambda: g.Resize(x, "", "", g.Shape(other), mode="linear"),
            lambda: g.Sub(x, g.ReduceMean(x, [axis])),
            lambda: g.Unsqueeze(g.ReduceSum(x, [axis], keepdims=0), [rng.randrange(3)]),
            lambda: g.Add(x, other),
            lambda: g.Mul(x, WEIGHT[0].reshape(np.roll([SIDE, 1, 1], axis))),
            lambda: g.MatMul(x, rng.choice([WEIGHT, other])),
            lambda: g.Concat(x, other, axis=axis),
            lambda: g.Slice(x, [rng.choice([0, 1])], [rng.choice([1, 4, END])], [axis]),
            lambda: g.Gather(x, [0, 0, 0, 0], axis=axis),
            lambda: g.Gather(x, g.Range(0, size(g, other, rng.randrange(3)), 1), axis=axis),
            lambda: g.Tile(x, np.roll([2, 1, 1], axis)),
            lambda: g.Expand(x, g.Shape(other)),
        ]
    )()


def test_no_random_graph_is_wrongly_cleared():
    verdicts = []
    for seed in range(3000):
        rng = random.Random(seed)

        def build(g, x, rng=rng):
            values = [x]
            for _ in range(rng.randint(1, 5)):
                values.append(random_step(rng, g, values[-1], rng.choice(values)))
            return values[-1]

        try:
            is_cleared, agrees = judge(build, rng.choice(["", "all"]))
        except tenon.Error:
            continue  # Its shapes do not fit.
        assert agrees or not is_cleared, seed
        verdicts.append(is_cleared)
    assert 200 < sum(verdicts) < len(verdicts) - 200
