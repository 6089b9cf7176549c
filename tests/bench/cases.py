"""Turns a workload's shape into a call of Tenon's, its peers, and a check of the results."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Shape = dict[str, Any]
Peer = Callable[[], Any]
aten = torch.ops.aten


@dataclass
class Case:
    work: str
    op: str
    inputs: Sequence[Tensor | None]
    attributes: dict[str, Any]
    peers: dict[str, Peer]
    # Raises if Tenon's results are wrong. May return figures to report.
    check: Callable[[list[Tensor]], dict[str, float] | None]
    least_bytes: int = field(default=0)  # By default, those of the inputs and the results.


def random(*shape: int, like: Shape) -> Tensor:
    """Normal values. `offset` puts them that many elements past a 16-byte boundary."""
    offset, dtype = like.get("offset", 0), getattr(torch, like.get("dtype", "float32"))
    return torch.randn(prod(shape) + offset, device=like["device"], dtype=dtype)[offset:].view(
        shape
    )


def assert_close(results: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float) -> None:
    for result, wanted in zip(results, expected, strict=True):
        scale = max(wanted.abs().max().item(), 1)
        error = (result - wanted).abs().max().item()
        assert error <= tolerance * scale, f"off by {error} in values up to {scale}"


FILLS: dict[str, Callable[[Tensor], Tensor]] = {
    "normal": lambda x: x,
    "positive": torch.Tensor.abs_,
    "softmax": lambda x: (8 * x).softmax(-1),
    "wide": lambda x: x * 10 ** (30 * torch.rand_like(x) - 15),
    "an inf in every row": lambda x: x.index_fill(
        -1, torch.tensor([0], device=x.device), torch.inf
    ),
}


def sgemm(shape: Shape) -> Iterator[Case]:
    m, n, k = shape["m"], shape["n"], shape["k"]
    batch, transposed = shape.get("batch", []), shape.get("trans_b", True)
    fill = shape.get("fill", "normal")
    trans_a = shape.get("trans_a", False)
    a = FILLS[fill](random(*batch, *((k, m) if trans_a else (m, k)), like=shape))
    b = random(*batch, *((n, k) if transposed else (k, n)), like=shape)
    b = FILLS[fill if fill in ("positive", "wide") else "normal"](b)
    left, right = a.mT if trans_a else a, b.mT if transposed else b

    def check(results: list[Tensor]) -> dict[str, float]:
        rows = slice(None, None, max(m // 256, 1))
        sample = left[..., rows, :].double()
        exact, size = sample @ right.double(), sample.abs() @ right.double().abs()
        finite = exact.isfinite()
        ours, theirs = results[0][..., rows, :], (left @ right)[..., rows, :]
        assert torch.equal(ours[~finite], theirs[~finite])
        errors = [((x - exact) / size).where(finite, 0).abs().max().item() for x in (ours, theirs)]
        assert errors[0] <= errors[1] + 2**-22, f"error {errors[0]}, against cuBLAS's {errors[1]}"
        return {"error": errors[0], "peer_error": errors[1]}

    work = "sgemm, up to 8 rows" if m <= 8 else "sgemm"
    options = {"trans_a": trans_a, "trans_b": transposed}
    yield Case(work, "sgemm", [a, b], options, {"cuBLAS": lambda: left @ right}, check)


def ctc_loss(shape: Shape) -> Iterator[Case]:
    frames, batch, classes, labels = (
        shape[key] for key in ("frames", "batch", "classes", "labels")
    )
    log_probs = random(frames, batch, classes, like=shape).log_softmax(-1)
    targets = torch.randint(1, classes, (batch, labels), device=shape["device"])
    share = torch.linspace(1, 0.1 if shape.get("ragged") else 1, batch)
    lengths = [(share * size).long().clamp(min=1) for size in (frames, labels)]
    listed = [length.tolist() for length in lengths]
    ones = torch.ones(batch, device=shape["device"])
    concatenated = torch.cat([row[:size] for row, size in zip(targets, listed[1], strict=True)])
    for_cudnn = concatenated.int().cpu()

    def forward(x: Tensor = log_probs) -> Any:
        return aten._ctc_loss(x, targets, *listed, 0, False)

    def both(x: Tensor = log_probs, seed: Tensor = ones) -> tuple[Tensor, Tensor]:
        loss, table = forward(x)
        return loss, aten._ctc_loss_backward(seed, x, targets, *listed, loss, table, 0, False)

    def cudnn() -> Any:
        return aten._cudnn_ctc_loss(log_probs, for_cudnn, *listed, 0, True, False)

    def check(results: list[Tensor]) -> None:
        assert_close(results, both(log_probs.double(), ones.double())[: len(results)], 1e-4)

    inputs = [log_probs, targets, *(length.to(log_probs.device) for length in lengths)]
    also = {"cuDNN": cudnn} if labels < 256 and not shape.get("ragged") else {}
    options = {"reduction": "none"}
    emissions = frames * batch * min(classes, labels + 1) * log_probs.itemsize
    forwards = {"PyTorch": lambda: forward()[0], **also}
    yield Case("ctc_loss", "ctc_loss", inputs, options, forwards, check, emissions)
    peers = {"PyTorch": both, **also}
    yield Case("ctc_loss with gradient", "ctc_loss_backward", inputs, options, peers, check)


def unique(shape: Shape) -> Iterator[Case]:
    dim = 0 if "columns" in shape else None
    sizes = (shape["count"], shape["columns"]) if dim == 0 else (shape["count"],)
    if "values" not in shape:
        x = random(*sizes, like=shape)
    elif "zipf" in shape:
        uniform = 1 - torch.rand(sizes, device=shape["device"], dtype=torch.float64)
        x = (uniform ** (1 / (1 - shape["zipf"]))).clamp(max=shape["values"]).long()
    elif shape.get("skewed"):
        x = (
            shape["values"] ** torch.rand(sizes, device=shape["device"], dtype=torch.float64) ** 3
        ).long()
    else:
        x = torch.randint(shape["values"], sizes, device=shape["device"])
    x = (x * shape.get("times", 1)).to(getattr(torch, shape["dtype"]))
    if dim == 0:
        x[:, : shape.get("equal_columns", 0)] = 0
        few = shape.get("three_valued_columns", 0)
        x[:, :few] = x[:3, :few][torch.randint(3, sizes[:1], device=shape["device"])]
    consecutive = shape.get("consecutive", False)
    function = torch.unique_consecutive if consecutive else torch.unique
    for work, extras in (("unique", False), ("unique with inverse and counts", True)):
        options = {"dim": dim, "return_inverse": extras, "return_counts": extras}

        def peer(options: Shape = options) -> Any:
            return function(x, **options)

        def check(results: list[Tensor], peer: Peer = peer) -> None:
            expected = peer() if len(results) > 1 else [peer()]
            assert all(torch.equal(*pair) for pair in zip(results, expected, strict=True))

        attributes = {**options, "consecutive": consecutive}
        yield Case(work, "unique", [x], attributes, {"PyTorch": peer}, check)


def batch_norm(shape: Shape) -> Iterator[Case]:
    x, grad = (random(*shape["shape"], like=shape) for _ in range(2))
    if shape.get("channels_last"):
        x, grad = (t.contiguous(memory_format=torch.channels_last) for t in (x, grad))
    weight, bias, mean, variance = (
        torch.rand(x.shape[1], device=shape["device"]) + 0.5 for _ in range(4)
    )
    tolerance = 1e-4 if x.itemsize > 2 else 2e-2
    # cuDNN takes four dimensions, aligned data, and at most 65,535 samples in inference.
    x4, grad4 = (t if t.dim() == 4 else t.view(*t.shape[:2], -1, 1) for t in (x, grad))
    with_cudnn = (
        x.is_cuda and not shape.get("offset") and x.shape[0] <= 65535 and x.dtype != torch.bfloat16
    )

    for work, training in (("batch_norm inference", False), ("batch_norm training", True)):
        rest = (weight, bias, mean, variance, training, 0.1, 1e-5)

        def native(rest: Any = rest) -> Any:
            return aten.native_batch_norm(x, *rest)

        def cudnn(rest: Any = rest) -> Any:
            return aten.cudnn_batch_norm(x4, *rest)

        def check(results: list[Tensor], native: Peer = native) -> None:
            assert_close(results, native()[: len(results)], tolerance)

        peers: dict[str, Peer] = {"PyTorch": native, **({"cuDNN": cudnn} if with_cudnn else {})}
        yield Case(work, "batch_norm", [x, *rest[:4]], {"training": training}, peers, check)

    saved = (mean, variance, *native()[1:])
    reserve = cudnn()[3] if with_cudnn else None

    def native_backward() -> Any:
        return aten.native_batch_norm_backward(grad, x, weight, *saved, True, 1e-5, [True] * 3)

    def cudnn_backward() -> Any:
        return aten.cudnn_batch_norm_backward(x4, grad4, weight, *saved, 1e-5, reserve)

    # In 16-bit types, PyTorch's own sums are too rough to check against.
    def check_backward(results: list[Tensor]) -> None:
        wider = (grad.float(), x.float(), weight, *saved, True, 1e-5, [True] * 3)
        assert_close(results, aten.native_batch_norm_backward(*wider), tolerance)

    yield Case(
        "batch_norm_backward",
        "batch_norm_backward",
        [grad, x, weight, *saved[2:]],
        {},
        {"PyTorch": native_backward, **({"cuDNN": cudnn_backward} if with_cudnn else {})},
        check_backward,
    )


def unfold(shape: Shape) -> Iterator[Case]:
    x = random(*shape["shape"], like=shape)
    options = {key: shape[key] for key in ("kernel", "stride", "padding")}
    window = (shape["kernel"], 1, shape["padding"], shape["stride"])
    size = tuple(x.shape[2:])

    def cut() -> Tensor:
        return functional.unfold(x, *window)

    yield Case(
        "unfold", "unfold", [x], options, {"PyTorch": cut}, lambda r: assert_close(r, [cut()], 0)
    )
    columns = torch.randn_like(cut())

    def join() -> Tensor:
        return functional.fold(columns, size, *window)

    tolerance = 1e-5 if x.itemsize > 2 else 1e-2
    yield Case(
        "fold",
        "fold",
        [columns],
        {**options, "output_size": size},
        {"PyTorch": join},
        lambda results: assert_close(results, [join()], tolerance),
    )


def plain(shape: Shape) -> Iterator[Case]:
    x = random(*shape["shape"], like=shape)
    other, dims = random(*shape["other"], like=shape), shape["dims"]
    tolerance = 1e-5 if x.itemsize > 2 else 1e-2

    def case(op: str, inputs: list[Tensor], attributes: dict[str, Any], peer: Peer) -> Case:
        return Case(
            op,
            op,
            inputs,
            attributes,
            {"PyTorch": peer},
            lambda r: assert_close(r, [peer()], tolerance),
        )

    yield case("relu", [x], {}, x.relu)
    yield case("add", [x, other], {}, lambda: x + other)
    yield case("sum", [x], {"dims": dims}, lambda: x.sum(dims))


FAMILIES = {f.__name__: f for f in (sgemm, ctc_loss, unique, batch_norm, unfold, plain)}
