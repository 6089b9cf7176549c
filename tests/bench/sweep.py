"""Shapes beside the table's: series up to ten times its sizes, and random ones."""

import random
from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from typing import Any

Shape = dict[str, Any]
# A family, the first and last size, and the shape of a size.
Series = tuple[str, int, int, Callable[[int], Shape]]


def square(fill: str) -> Callable[[int], Shape]:
    return lambda size: {"m": size, "n": size, "k": size, "fill": fill}


def keys(dtype: str, **more: Any) -> Callable[[int], Shape]:
    return lambda count: {"dtype": dtype, "count": count, **more}


def images(*shape: int, **more: Any) -> Callable[[int], Shape]:
    """The size takes the place of each 0."""
    return lambda size: {"shape": [extent or size for extent in shape], **more}


def windows(kernel: Any, stride: Any, padding: Any) -> Shape:
    return {"kernel": kernel, "stride": stride, "padding": padding}


def speech(frames: int, batch: int, classes: int, **more: Any) -> Shape:
    return {"frames": frames, "batch": batch, "classes": classes, "labels": frames // 4, **more}


SERIES: list[Series] = [
    ("sgemm", 60, 17_000, lambda s: {"m": s, "n": s, "k": s, "trans_b": False, "offset": 1}),
    ("sgemm", 2, 4000, lambda s: {"m": s, "n": 4096, "k": 4096}),
    ("sgemm", 30, 100_000, lambda s: {"m": 1024, "n": 1024, "k": s, "fill": "positive"}),
    ("sgemm", 100, 13_000, lambda s: {"m": 4, "n": s, "k": s}),
    ("sgemm", 100, 13_000, lambda s: {"m": 4, "n": s + 1 & ~3, "k": s, "trans_b": False}),
    ("sgemm", 100, 13_000, lambda s: {"m": 1, "n": s, "k": s, "trans_b": False}),
    ("sgemm", 100, 13_000, lambda s: {"m": 8, "n": s, "k": s, "trans_b": False}),
    ("sgemm", 100, 13_000, lambda s: {"m": 1, "n": s, "k": s}),
    ("sgemm", 25, 3000, lambda s: {"m": 16, "n": s, "k": 4 * s}),
    ("sgemm", 9, 500, lambda s: {"m": s, "n": 1000, "k": 1024}),
    ("sgemm", 30, 2000, lambda s: {"m": s, "n": s, "k": 512, "batch": [16]}),
    ("sgemm", 4095, 4095, square("softmax")),
    ("sgemm", 4095, 4095, square("wide")),
    ("sgemm", 4095, 4095, square("an inf in every row")),
    ("ctc_loss", 20, 12_000, lambda s: speech(s, 8, 32, ragged=True)),
    ("ctc_loss", 1, 640, lambda s: speech(400, s, 1024)),
    ("unique", 100, 160_000_000, keys("int64", values=2**62)),
    ("unique", 3000, 160_000_000, keys("float32")),
    ("unique", 3000, 160_000_000, keys("int64", values=10**7, skewed=True)),
    ("unique", 3000, 16_000_000, keys("int64", values=1000, times=0x1234_5678_9ABC_D)),
    ("unique", 3000, 16_000_000, keys("int16", values=30_000)),
    ("unique", 3000, 160_000_000, keys("int32", values=3, consecutive=True)),
    ("unique", 10, 10_000_000, keys("int32", values=40, columns=4)),
    ("unique", 10, 500_000, keys("float32", columns=17)),
    ("unique", 10, 500_000, keys("float32", columns=17, equal_columns=8)),
    ("unique", 10, 500_000, keys("float32", columns=17, equal_columns=2)),
    ("unique", 10, 500_000, keys("float32", columns=17, three_valued_columns=2)),
    ("batch_norm", 1, 320, images(0, 256, 56, 56)),
    ("batch_norm", 1, 320, images(0, 256, 56, 56, channels_last=True)),
    ("batch_norm", 1, 640, images(0, 256, 28, 28, dtype="bfloat16")),
    ("batch_norm", 100, 1_000_000, images(16, 0)),
    ("batch_norm", 1, 640, images(0, 2048, 7, 7)),
    ("batch_norm", 1, 320, images(0, 64, 55, 55, channels_last=True, dtype="float16")),
    ("batch_norm", 100, 2_000_000, images(0, 16)),
    ("batch_norm", 8, 160_000, images(0, 1000)),
    ("batch_norm", 10, 1_000_000, images(4, 32, 0, offset=1)),
    ("unfold", 8, 180, images(32, 64, 0, 0, **windows(3, 1, 1))),
    ("unfold", 16, 700, images(32, 3, 0, 0, **windows(7, 2, 3), offset=1)),
    ("unfold", 32, 700, images(64, 3, 0, 0, **windows(14, 14, 0))),
    ("unfold", 1000, 2_000_000, images(8, 1, 1, 0, **windows([1, 400], [1, 160], 0))),
    ("unfold", 100, 100_000, images(8, 64, 1, 0, **windows([1, 5], 1, [0, 2]), dtype="float16")),
]


def sizes(first: int, last: int, steps: int) -> list[int]:
    """Evenly spaced on a log scale, and odd."""
    return sorted({round(first * (last / first) ** (i / (steps - 1))) | 1 for i in range(steps)})


def series(steps: int) -> Iterator[tuple[str, list[Shape]]]:
    for family, first, last, shape_of in SERIES:
        yield family, [shape_of(size) for size in sizes(first, last, steps)]


def log_uniform(draw: random.Random, least: int, most: int, multiple: int = 1) -> int:
    value = int(least * (most / least) ** draw.random())
    return value if value < multiple else value // multiple * multiple


def random_products(count: int) -> list[Shape]:
    """In any layout, up to where only split float16 competes."""
    draw = random.Random(1)
    size = partial(log_uniform, draw)
    shapes: list[Shape] = []
    while len(shapes) < count:
        multiple = draw.choice([1, 4, 32])
        m, n, k = (size(*limits, multiple) for limits in ((1, 4096), (4, 30_000), (4, 16_000)))
        batch = size(2, 1024) if draw.random() < 0.25 else 1
        if batch * m * n * k > 4e9 or batch * (m * k + n * k + m * n) > 6e7:
            continue
        layout = {
            "batch": [batch] if batch > 1 else None,
            "trans_a": draw.random() < 0.2,
            "offset": int(draw.random() < 0.1),
        }
        given = {name: value for name, value in layout.items() if value}
        shapes.append({"m": m, "n": n, "k": k, "trans_b": draw.random() < 0.5, **given})
    return shapes


def random_norms(count: int) -> list[Shape]:
    """Matrices, short sequences and images, the last mostly channels-last."""
    draw = random.Random(1)
    size = partial(log_uniform, draw)
    shapes: list[Shape] = []
    while len(shapes) < count:
        multiple, plane = draw.choice([1, 8]), draw.choice([0, 1, 2, 2, 2])
        if plane == 2:
            sizes = [size(2, 512), size(2, 2048, multiple), *[size(2, 128)] * 2]
        else:
            sizes = [size(2, 10**6), size(2, 10**6, multiple), *[size(2, 64)] * plane]
        layout = {"channels_last": True} if plane == 2 and draw.random() < 0.7 else {}
        if prod(sizes) <= 5e7:
            shapes.append({"shape": sizes, "dtype": draw.choice(["float32", "float16"]), **layout})
    return shapes
