"""The quick part of exports.py, with real weights on the CPU."""

import pytest
import torch
from checkpoints import CHECKS
from exports import EXPORTERS, SUBJECTS, TOLERANCE, Exported, error_of, export
from huggingface_hub import hf_hub_download

import tenon


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", ["minilm", "resnet18"])
def test_downloaded_weights(name, exporter, tmp_path):
    subject = SUBJECTS[name](False)
    export(subject, exporter, tmp_path / "model.onnx")
    model = tenon.Model(tmp_path / "model.onnx")
    assert error_of(subject, model) <= TOLERANCE
    assert model.tally("ops").get("attention", 0) == (6 if name == "minilm" else 0)

    inputs = subject.inputs(3, 13)
    (in_halves,) = tenon.Model(tmp_path / "model.onnx", precision="fp16").run(inputs).values()
    (expected,) = Exported(subject).eval()(*inputs.values())
    assert torch.cosine_similarity(in_halves, expected, dim=-1).min() >= 0.9999


@pytest.mark.parametrize("disabled", ["", "all"])
def test_a_downloaded_file_of_opset_11(disabled):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model = tenon.Model(path, disabled_passes=disabled)
    assert error_of(SUBJECTS["minilm"](False), model) <= TOLERANCE
    fused = [
        model.tally("passes").get(f"fuse_{op}", 0) for op in ("layer_norm", "gelu", "attention")
    ]
    assert fused == ([0, 0, 0] if disabled else [3 * 13, 6, 6])


@pytest.mark.parametrize("name", ["piper", "quantized_minilm"])
def test_a_downloaded_checkpoint_agrees_with_its_peer(name):
    assert CHECKS[name]("cpu")
