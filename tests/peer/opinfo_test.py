"""PyTorch's own test inputs: every OpInfo sample and error input, and those of the nn modules."""

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db

import compare
import tenon

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]


def product(a, b):
    compare.check_sgemm(lambda a, b, _: a @ b, a, b)


def add_product(c, a, b, **scales):
    peer = torch.addmm if a.dim() == 2 else torch.baddbmm
    compare.check_sgemm(lambda a, b, c: peer(c, a, b, **scales), a, b, c, **scales)


def add(a, b, alpha=1):
    """Tenon has no alpha, Python numbers or promotion, so those samples are left out."""
    kinds = {(x.dtype, x.device) if torch.is_tensor(x) else None for x in (a, b)}
    if alpha == 1 and len(kinds) == 1 and None not in kinds:
        torch.testing.assert_close(tenon.call("add", a, b)[0], a + b, equal_nan=True)


def relu(x):
    torch.testing.assert_close(tenon.call("relu", x)[0], x.relu(), equal_nan=True)


def total(x, dim=None, keepdim=False):
    exact = x.double().sum(dim or ([0] if dim == 0 else []), keepdim)
    (result,) = tenon.call("sum", x, dims=dim, keepdim=keepdim)
    torch.testing.assert_close(result, exact.to(x.dtype))


OPS = {
    "add": (add, FLOATS),
    "nn.functional.relu": (relu, FLOATS),
    "sum": (total, FLOATS),
    "addmm": (add_product, [torch.float32]),
    "baddbmm": (add_product, [torch.float32]),
    "mm": (product, [torch.float32]),
    "bmm": (product, [torch.float32]),
    "nn.functional.ctc_loss": (compare.check_ctc_loss, [torch.float32, torch.float64]),
    "unique": (lambda x, **k: compare.check_unique(x, False, **k), FLOATS + INTEGERS),
    "unique_consecutive": (lambda x, **k: compare.check_unique(x, True, **k), FLOATS + INTEGERS),
    "nn.functional.batch_norm": (compare.check_batch_norm, FLOATS),
    "nn.functional.unfold": (compare.check_unfold_and_fold, FLOATS),
}


@pytest.mark.parametrize(
    ("name", "dtype"), [(name, dtype) for name in OPS for dtype in OPS[name][1]], ids=str
)
def test_samples(name, dtype, device):
    check = OPS[name][0]
    infos = [info for info in op_db if info.name == name]
    samples = [sample for info in infos for sample in info.reference_inputs(device, dtype)]
    assert samples
    for sample in samples + [sample.noncontiguous() for sample in samples]:
        try:
            check(sample.input, *sample.args, **sample.kwargs)
        except Exception as failure:
            failure.add_note(sample.summary())
            raise


@pytest.mark.parametrize("name", OPS)
def test_error_inputs(name, device):
    """PyTorch lists none for most of these ops; errors_test.py has Tenon's own."""
    infos = [info for info in op_db if info.name == name and info.error_inputs_func]
    samples = [error.sample_input for info in infos for error in info.error_inputs(device)]
    if not samples:
        pytest.skip(f"PyTorch {torch.__version__} lists no error inputs for {name}")
    for sample in samples:
        with pytest.raises(tenon.Error):
            OPS[name][0](sample.input, *sample.args, **sample.kwargs)


def test_ctc_loss_module_samples(device):
    (info,) = [info for info in module_db if info.module_cls is torch.nn.CTCLoss]
    samples = info.module_inputs_func(info, device, torch.float32, False, False)
    assert samples
    for sample in samples:
        compare.check_ctc_loss(*sample.forward_input.args, **sample.constructor_input.kwargs)
