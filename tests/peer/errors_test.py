"""Calls that PyTorch refuses, which Tenon must refuse too, and the deliberate differences."""

import pytest
import torch
from torch.nn import functional

import tenon


def test_both_refuse(device):
    def ones(*shape):
        return torch.ones(shape, device=device)

    def integers(*values):
        return torch.tensor(values)

    image, stats, scores, two = ones(1, 2, 4, 4), ones(2), ones(4, 1, 3), integers(2)
    labels = integers([1, 2]).to(device)
    peers = {
        "sgemm": lambda a, b, c=None: a @ b if c is None else torch.addmm(c, a, b),
        "ctc_loss": functional.ctc_loss,
        "unique": torch.unique,
        "batch_norm": lambda x, w, b, m, v, **k: functional.batch_norm(x, m, v, w, b, **k),
        "unfold": lambda x, kernel, **k: functional.unfold(x, kernel, **k),
        "fold": lambda x, output_size, kernel: functional.fold(x, output_size, kernel),
    }
    cases = [
        ("sgemm", [ones(2, 3), ones(4, 2)], {}, "inner sizes"),
        ("sgemm", [ones(2, 2, 3), ones(3, 3, 2)], {}, "batch"),
        ("sgemm", [ones(2, 3), ones(3, 2), ones(3)], {}, "c has shape"),
        ("sgemm", [ones(2, 3), ones(3, 2).double()], {}, "b has dtype"),
        ("ctc_loss", [scores, labels, integers(5), two], {}, "input_lengths"),
        ("ctc_loss", [scores, labels, integers(4), integers(3)], {}, "target_lengths"),
        ("ctc_loss", [scores, labels, integers(4), integers(-1)], {}, "target_lengths"),
        ("ctc_loss", [scores, labels[0], integers(4), integers(1)], {}, "add up"),
        ("ctc_loss", [scores, labels, integers(4, 4), two], {}, "input_lengths"),
        ("ctc_loss", [scores, labels, integers(4.0), two], {}, "input_lengths"),
        ("ctc_loss", [scores, labels, integers(4), two], {"blank": 3}, "blank"),
        ("ctc_loss", [scores, labels, integers(4), two], {"reduction": "max"}, "reduction"),
        ("unique", [ones(2, 2)], {"dim": 2}, "dim"),
        ("unique", [ones()], {"dim": 0}, "dim"),
        ("batch_norm", [image, None, None, None, None], {}, "running_mean"),
        ("batch_norm", [image, ones(3), None, stats, stats], {}, "weight"),
        ("batch_norm", [image, None, None, stats, ones(3)], {}, "running_var"),
        ("batch_norm", [ones(1, 2), None, None, None, None], {"training": True}, "more than 1"),
        ("unfold", [image], {"kernel": 5}, "kernel"),
        ("unfold", [image], {"kernel": 2, "stride": 0}, "stride"),
        ("unfold", [image], {"kernel": 2, "padding": -1}, "padding"),
        ("unfold", [image], {"kernel": (1, 2, 3)}, "kernel"),
        ("unfold", [ones(4, 4)], {"kernel": 2}, "rank"),
        ("fold", [ones(1, 5, 9)], {"output_size": 4, "kernel": 2}, "multiple"),
        ("fold", [ones(1, 4, 8)], {"output_size": 4, "kernel": 2}, "windows"),
    ]
    for op, inputs, attributes, words in cases:
        with pytest.raises((RuntimeError, ValueError, IndexError)):
            peers[op](*inputs, **attributes)
        with pytest.raises(tenon.Error, match=f"^{op}: .*{words}"):
            tenon.call(op, *inputs, **attributes)


def test_tenon_takes_empty_shapes_that_pytorch_refuses(device):
    x = torch.ones(3, 0, device=device)
    with pytest.raises(RuntimeError):
        torch.unique(x, dim=0)
    values, counts = tenon.call("unique", x, dim=0, return_counts=True)
    assert values.shape == (1, 0) and counts.tolist() == [3]
    image = torch.ones(1, 0, 2, 2, device=device)
    with pytest.raises(RuntimeError):
        functional.unfold(image, 2)
    assert tenon.call("unfold", image, kernel=2)[0].shape == (1, 0, 1)


def test_an_impossible_class_has_gradient_zero_where_pytorch_gives_nan(device):
    x = torch.tensor([[[0.5, 0.5, 0.0]]], device=device).log().requires_grad_()
    integers = [torch.tensor([[1]], device=device), torch.tensor([1]), torch.tensor([1])]
    assert torch.autograd.grad(functional.ctc_loss(x, *integers), x)[0][0, 0, 2].isnan()
    grad = tenon.call("ctc_loss_backward", x, *integers)[1]
    torch.testing.assert_close(grad.flatten().tolist(), [0.5, -0.5, 0.0])


def test_the_bridge_names_what_it_cannot_pass(device):
    x = torch.ones(2, device=device)
    with pytest.raises(tenon.Error, match="no op is named 'unheard'"):
        tenon.call("unheard", x)
    with pytest.raises(tenon.Error, match="overflows int64"):
        tenon.call("unique", x, dim=2**64)
    with pytest.raises(tenon.Error, match="DLPack code 5"):
        tenon.call("unique", x.cfloat())
