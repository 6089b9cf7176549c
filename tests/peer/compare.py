"""Each op beside its PyTorch counterpart, judged against PyTorch in float64."""

import torch
from torch.nn import functional

import tenon

# Last places of the largest value that are allowed on top of twice PyTorch's own error, which can
# be nothing at all by luck.
SLACK = 2
# For float64 there is nothing finer here to judge by, and PyTorch's own CTC gradient is off by
# about 1e-11. tests/ops holds float64 to long double references.
FLOAT64_TOLERANCE = 1e-10
# A peer that is off by this share of the largest value is broken, and would let any result pass.
BROKEN_PEER = 0.1


def widen(value):
    if isinstance(value, torch.Tensor) and value.is_floating_point():
        return value.to(torch.float64, copy=True)
    return value


def assert_as_accurate(ours, theirs, exact, what, noise):
    assert ours.shape == theirs.shape and ours.dtype == theirs.dtype, what
    assert ours.device == theirs.device, what
    finite = exact.isfinite()
    torch.testing.assert_close(ours[~finite].double(), exact[~finite], equal_nan=True)
    if not finite.any():
        return
    scale = exact[finite].abs().max()
    error = (ours - exact)[finite].abs().max()
    if ours.dtype == torch.float64:
        allowed = FLOAT64_TOLERANCE * scale.clamp(min=1)
    else:
        their_error = (theirs - exact)[finite].abs().max()
        assert their_error <= BROKEN_PEER * scale.clamp(min=1), (
            f"{what}: PyTorch's own error is {their_error:.3g}, so it is no yardstick"
        )
        allowed = 2 * their_error + SLACK * torch.finfo(ours.dtype).eps * scale + noise
    assert error <= allowed, f"{what}: error {error:.3g}, allowed {allowed:.3g}"


def compare(ours, peer, *inputs, noise=None):
    """`ours` is Tenon's outputs, and `peer` computes the same list from `inputs`.

    `noise` gives, by output, an error that rounding the inputs has already caused.
    """
    theirs, exact = peer(*inputs), peer(*map(widen, inputs))
    for index, results in enumerate(zip(ours, theirs, exact, strict=True)):
        assert_as_accurate(*results, f"output {index}", (noise or {}).get(index, 0))


def check_sgemm(peer, a, b, c=None, **attributes):
    compare(tenon.call("sgemm", a, b, c, **attributes), lambda *x: [peer(*x)], a, b, c)


def check_ctc_loss(log_probs, targets, input_lengths, target_lengths, **attributes):
    integers = [targets, torch.as_tensor(input_lengths), torch.as_tensor(target_lengths)]
    (loss,) = tenon.call("ctc_loss", log_probs, *integers, **attributes)
    grad_loss = torch.rand_like(loss) + 0.5

    def peer(x, grad):
        x = x.detach().requires_grad_()
        # PyTorch misreads concatenated targets that are not contiguous, and can crash.
        dense = [i.long().contiguous() for i in integers]
        their_loss = functional.ctc_loss(x, *dense, **attributes)
        their_grad = torch.autograd.grad(their_loss, x, grad)[0]
        return [their_loss.detach(), their_loss.detach(), their_grad]

    backward = tenon.call("ctc_loss_backward", log_probs, *integers, grad_loss, **attributes)
    # The gradient is a difference of two probabilities, each rounded, times the loss's weight.
    weight = grad_loss.max() / (
        len(integers[1].flatten()) if attributes.get("reduction", "mean") == "mean" else 1
    )
    noise = {2: SLACK * torch.finfo(loss.dtype).eps * weight}
    compare([loss, *backward], peer, log_probs, grad_loss, noise=noise)


def check_unique(x, consecutive, **attributes):
    attributes.pop("sorted", None)  # Tenon always sorts, which `sorted=False` allows.
    # The CPU is the peer because PyTorch's CUDA kernels lack some types.
    theirs = (torch.unique_consecutive if consecutive else torch.unique)(x.cpu(), **attributes)
    ours = tenon.call("unique", x, consecutive=consecutive, **attributes)
    for mine, other in zip(ours, theirs if isinstance(theirs, tuple) else [theirs], strict=True):
        torch.testing.assert_close(mine, other.to(x.device), rtol=0, atol=0)


def check_batch_norm(x, mean, var, weight=None, bias=None, training=False, **attributes):
    # The halves take float32 parameters.
    parameter_type = torch.promote_types(x.dtype, torch.float32)
    parameters = [p if p is None else p.to(parameter_type) for p in (mean, var, weight, bias)]
    mean, var, weight, bias = parameters
    if x.numel() == 0:  # PyTorch cannot differentiate all of these.
        y = tenon.call("batch_norm", x, weight, bias, mean, var, training=training, **attributes)[0]
        torch.testing.assert_close(y, functional.batch_norm(x, *parameters, training, **attributes))
        return
    grad_y = torch.randn_like(x)

    def peer(x, grad_y, mean, var, weight, bias):
        running = [p if p is None else p.clone() for p in (mean, var)]
        ones = x.new_ones(x.shape[1], dtype=torch.promote_types(x.dtype, torch.float32))
        given = [x, ones if weight is None else weight, 0 * ones if bias is None else bias]
        # On the CPU, PyTorch's backward reads a strided weight as if it were contiguous.
        leaves = [leaf.detach().contiguous().requires_grad_() for leaf in given]
        y = functional.batch_norm(leaves[0], *running, *leaves[1:], training, **attributes)
        grads = torch.autograd.grad(y, leaves, grad_y.contiguous(), materialize_grads=True)
        return [y.detach(), *grads, *(p for p in running if p is not None)]

    running = [p if p is None else p.clone() for p in (mean, var)]
    y, *saved = tenon.call("batch_norm", x, weight, bias, *running, training=training, **attributes)
    saved = saved or [mean, (var + attributes.get("eps", 1e-5)).rsqrt()]
    grads = tenon.call("batch_norm_backward", grad_y, x, weight, *saved, training=training)
    # grad_x is a difference of terms this large, which know invstd only as it was rounded.
    terms = grad_y.abs().max() * (saved[1] * (1 if weight is None else weight)).abs().max()
    noise = {1: SLACK * torch.finfo(parameter_type).eps * terms}
    ours = [y, *grads, *(p for p in running if p is not None)]
    compare(ours, peer, x, grad_y, *parameters, noise=noise)


def check_unfold_and_fold(x, kernel, dilation=1, padding=0, stride=1):
    window = {"dilation": dilation, "padding": padding, "stride": stride}
    (columns,) = tenon.call("unfold", x, kernel=kernel, **window)
    assert torch.equal(columns, functional.unfold(x, kernel, **window))
    size = tuple(x.shape[-2:])
    columns = torch.randn_like(columns.mT.contiguous()).mT if x.shape[-1] % 2 else columns
    image = tenon.call("fold", columns, output_size=size, kernel=kernel, **window)
    compare(image, lambda c: [functional.fold(c, size, kernel, **window)], columns)
