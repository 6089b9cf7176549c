"""Many more architectures, small and with random weights, through both exporters.

    architectures.py [--device cuda] [--keep FOLDER] [NAME...]

An error over 1e-3 of the largest output fails. What PyTorch cannot export is reported and left out.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
import transformers
from exports import EXPORTERS, Exported, Inputs, Subject, export, text

import tenon

TOLERANCE = 1e-3
SMALL = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
SMALL |= {"intermediate_size": 128}
WORDS = SMALL | {"vocab_size": 10000}
GROUPED = WORDS | {"num_key_value_heads": 2}
TWO_HALVES = {"d_model": 64, "encoder_layers": 2, "decoder_layers": 2, "vocab_size": 10000}
TWO_HALVES |= {"encoder_attention_heads": 4, "decoder_attention_heads": 4}
SOUNDS = SMALL | {"conv_dim": (32,) * 7, "num_conv_pos_embedding_groups": 4}


def pictures(side: int) -> Callable[[int, int], Inputs]:
    return lambda batch, _: {"pixel_values": torch.randn(batch, 3, side, side)}


def sound(batch: int, length: int) -> Inputs:
    return {"input_values": torch.randn(batch, 1001 * length)}


def translation(batch: int, length: int) -> Inputs:
    return text(batch, length) | {"decoder_input_ids": text(batch, length + 2)["input_ids"]}


def from_timm(name: str, side: int = 224, **options: Any) -> Subject:
    return Subject(timm.create_model(name, **options), lambda m, x: [m(x)], pictures(side))


def from_torchvision(name: str, side: int = 224, **options: Any) -> Subject:
    def forward(module: Any, pixels: torch.Tensor) -> list[torch.Tensor]:
        result = module(pixels)
        return [result["out"] if isinstance(result, dict) else result]

    return Subject(torchvision.models.get_model(name, **options), forward, pictures(side))


def from_transformers(kind: str, inputs: Callable[[int, int], Inputs], **config: Any) -> Subject:
    model, names = getattr(transformers, kind), list(inputs(1, 2))
    settings = model.config_class(**config)
    settings.use_cache = False
    return Subject(
        model(settings), lambda m, *xs: [m(**dict(zip(names, xs, strict=True)))[0]], inputs
    )


def recurrent(kind: str) -> Subject:
    module = getattr(torch.nn, kind)(20, 32, 2, batch_first=True, bidirectional=True)
    return Subject(module, lambda m, x: [m(x)[0]], lambda b, n: {"frames": torch.randn(b, n, 20)})


def faster_rcnn() -> Subject:
    module = torchvision.models.detection.fasterrcnn_mobilenet_v3_large_320_fpn(
        weights_backbone=None, num_classes=5, rpn_post_nms_top_n_test=20, rpn_score_thresh=0
    )
    return Subject(module, lambda m, x: [m([x[0]])[0]["scores"]], pictures(128))


def spectrogram() -> Subject:
    def forward(_: Any, x: torch.Tensor) -> list[torch.Tensor]:
        return [torch.stft(x, 400, 160, window=torch.hann_window(400), return_complex=False)]

    return Subject(torch.nn.Identity(), forward, sound)


TIMM = """efficientnet_b0 mobilenetv3_small_100 convnext_atto convnextv2_atto regnety_002
ghostnet_050 mobilevit_xxs levit_128s poolformer_s12 pvt_v2_b0 edgenext_xx_small
xcit_nano_12_p16_224 resnest14d repvgg_a0 efficientvit_b0 nf_regnet_b0 tf_efficientnet_lite0"""
# Tracing these bakes in the sizes.
FIXED_SIZES = {"longformer", "mamba", "faster_rcnn", "spectrogram"}
NO_BACKBONE = {"weights_backbone": None}
SUBJECTS: dict[str, Callable[[], Subject]] = {
    **{name: partial(from_timm, name) for name in TIMM.split()},
    "swin": partial(from_timm, "swin_tiny_patch4_window7_224", depths=(2, 2, 2, 1)),
    "mixer": partial(from_timm, "mixer_s32_224", num_classes=0),
    "eva02": partial(from_timm, "eva02_tiny_patch14_224", depth=2),
    "shufflenet": partial(from_torchvision, "shufflenet_v2_x0_5"),
    "squeezenet": partial(from_torchvision, "squeezenet1_1"),
    "googlenet": partial(from_torchvision, "googlenet", init_weights=True),
    "densenet": partial(from_torchvision, "densenet121", 64),
    "lraspp": partial(from_torchvision, "lraspp_mobilenet_v3_large", 128, **NO_BACKBONE),
    "deeplab": partial(from_torchvision, "deeplabv3_mobilenet_v3_large", 128, **NO_BACKBONE),
    "faster_rcnn": faster_rcnn,
    "spectrogram": spectrogram,
    "lstm": partial(recurrent, "LSTM"),
    "gru": partial(recurrent, "GRU"),
    **{
        kind.lower().removesuffix("model"): partial(from_transformers, kind, inputs, **config)
        for kind, inputs, config in (
            ("RobertaModel", text, WORDS),
            ("DebertaV2Model", text, WORDS | {"relative_attention": True, "pos_att_type": "c2p"}),
            ("MPNetModel", text, WORDS),
            ("ModernBertModel", text, WORDS | {"pad_token_id": 0}),
            ("ConvBertModel", text, WORDS | {"embedding_size": 64}),
            ("CLIPTextModel", text, WORDS),
            ("LlamaForCausalLM", text, GROUPED),
            ("Qwen3ForCausalLM", text, GROUPED | {"head_dim": 16}),
            ("Gemma2ForCausalLM", text, GROUPED | {"head_dim": 16}),
            ("GPTNeoXForCausalLM", text, WORDS),
            ("BloomForCausalLM", text, {"vocab_size": 10000}),
            ("LongformerModel", text, WORDS | {"attention_window": 4}),
            ("MambaModel", text, {"hidden_size": 32, "num_hidden_layers": 2}),
            ("XLNetModel", text, {"d_model": 64, "n_layer": 2, "n_head": 4}),
            ("RTDetrModel", pictures(128), {"decoder_layers": 1, "num_queries": 20}),
            ("T5Model", translation, {"d_model": 64, "num_layers": 2, "vocab_size": 10000}),
            ("BartModel", translation, TWO_HALVES),
            ("Dinov2Model", pictures(112), SMALL),
            ("BeitModel", pictures(224), SMALL | {"use_relative_position_bias": True}),
            ("SegformerForSemanticSegmentation", pictures(128), {}),
            ("YolosForObjectDetection", pictures(128), SMALL),
            ("GLPNForDepthEstimation", pictures(128), {}),
            ("DepthAnythingForDepthEstimation", pictures(126), {}),
            ("Swin2SRForImageSuperResolution", pictures(32), {"depths": [2], "num_heads": [6]}),
            ("HubertModel", sound, SOUNDS),
            ("WavLMModel", sound, SOUNDS),
            ("Wav2Vec2ConformerModel", sound, SOUNDS),
            ("SEWModel", sound, SMALL | {"num_conv_pos_embedding_groups": 4}),
        )
    },
}


def export_with_answers(name: str, exporter: str, path: Path) -> None:
    """Saves PyTorch's answers beside the file, at the traced sizes and, if it can, at others."""
    torch.manual_seed(0)
    subject = SUBJECTS[name]()
    module, given = Exported(subject).eval(), [subject.inputs(2, 8), subject.inputs(3, 13)]
    # With their first statistics, batch norms let the signal die away.
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().momentum = 1
    with torch.no_grad():
        module(*subject.inputs(8, 8).values())
    try:
        export(subject, exporter, path, varies=name not in FIXED_SIZES)
    except torch.onnx.OnnxExporterError:
        export(subject, exporter, path, varies=False)
        given.pop()
    with torch.no_grad():
        kept = given[:1] if name in FIXED_SIZES else given
        answers = [(inputs, module.eval()(*inputs.values())[0]) for inputs in kept]
    torch.save(answers, path.with_suffix(".pt"))


def error_of(path: Path, device: str) -> float:
    model, errors = tenon.Model(path, device), []
    for inputs, wanted in torch.load(path.with_suffix(".pt")):
        ours = next(iter(model.run(inputs).values())).cpu()
        assert ours.shape == wanted.shape
        errors.append((ours - wanted).abs().max() / wanted.abs().max())
    return float(torch.stack(errors).max())


def passes(name: str, exporter: str, folder: Path, device: str) -> bool:
    path = folder / f"{name}-{exporter}.onnx"
    try:
        if not path.with_suffix(".pt").exists():
            export_with_answers(name, exporter, path)
    except RuntimeError as error:
        print(f"{name}, {exporter}: not exported: {str(error).splitlines()[0][:100]}", flush=True)
        return True
    try:
        error_share = error_of(path, device)
    except tenon.Error as error:
        print(f"{name}, {exporter}: FAILED: {error}", flush=True)
        return False
    is_close = error_share <= TOLERANCE
    print(f"{name}, {exporter}: {'error' if is_close else 'FAILED:'} {error_share:.1e}", flush=True)
    return is_close


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=SUBJECTS)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--keep", help="where to keep the exports for the next time")
    parser.add_argument("--list", action="store_true", help="only print the names")
    arguments = parser.parse_args()
    if arguments.list:
        print(*SUBJECTS)
        return
    with tempfile.TemporaryDirectory() as temporary:
        (folder := Path(arguments.keep or temporary)).mkdir(exist_ok=True)
        results = [
            passes(name, exporter, folder, arguments.device)
            for name in arguments.names
            for exporter in EXPORTERS
        ]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
