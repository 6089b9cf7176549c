"""Real architectures, through both of PyTorch's exporters, held to PyTorch at other sizes.

    exports.py [--device cuda] [--random] [NAME...]

Without --random, the weights are downloaded. An error over 1e-4 of the largest output fails, and so
does a model whose requests could not be joined.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import tenon

TOLERANCE = 1e-4
EXPORTERS = ("dynamo", "legacy")
Inputs = dict[str, Tensor]


@dataclass
class Subject:
    module: Any
    forward: Callable[..., Any]  # From the module and the inputs, in order, to a list of outputs.
    inputs: Callable[[int, int], Inputs]  # For a batch and a length. Sizes that follow those vary.


class Exported(torch.nn.Module):
    def __init__(self, subject: Subject) -> None:
        super().__init__()
        self.module, self.call = subject.module, subject.forward

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.call(self.module, *inputs))


def transformer(kind: str, repository: str, is_random: bool, **config: Any) -> Any:
    import transformers

    model = getattr(transformers, kind)
    return model(model.config_class(**config)) if is_random else model.from_pretrained(repository)


def text(batch: int, length: int, past: int = 0) -> Inputs:
    mask = torch.ones(batch, past + length, dtype=torch.int64)
    mask[0, 1] = 0
    return {"input_ids": torch.randint(999, 9999, (batch, length)), "attention_mask": mask}


def pictures(batch: int, _: int) -> Inputs:
    return {"pixels": torch.randn(batch, 3, 224, 224)}


def minilm(is_random: bool) -> Subject:
    sizes = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
    return Subject(
        transformer("BertModel", "sentence-transformers/all-MiniLM-L6-v2", is_random, **sizes),
        lambda m, ids, mask, kinds: [m(ids, mask, kinds).last_hidden_state],
        lambda b, n: text(b, n) | {"token_type_ids": torch.randint(2, (b, n))},
    )


def bert(is_random: bool) -> Subject:
    """Without token types, as most people export it."""
    module = transformer("BertModel", "google-bert/bert-base-uncased", is_random)
    return Subject(module, lambda m, ids, mask: [m(ids, mask).last_hidden_state], text)


def wav2vec2(is_random: bool) -> Subject:
    return Subject(
        transformer("Wav2Vec2ForCTC", "facebook/wav2vec2-base-960h", is_random),
        lambda m, sound: [m(sound).logits],
        lambda b, n: {"sound": torch.randn(b, 1001 * n)},
    )


def classifier(name: str, **options: Any) -> Callable[[bool], Subject]:
    def make(is_random: bool) -> Subject:
        import timm

        module = timm.create_model(name, pretrained=not is_random, **options)
        return Subject(module, lambda m, pixels: [m(pixels)], pictures)

    return make


def vit(is_random: bool) -> Subject:
    module = transformer(
        "ViTForImageClassification", "google/vit-base-patch16-224", is_random, num_labels=1000
    )
    return Subject(module, lambda m, pixels: [m(pixels).logits], pictures)


def distilgpt2(is_random: bool) -> Subject:
    return Subject(
        transformer("GPT2LMHeadModel", "distilbert/distilgpt2", is_random, n_layer=6),
        lambda m, ids, mask: [m(ids, attention_mask=mask, use_cache=False).logits],
        text,
    )


def distilgpt2_past(is_random: bool) -> Subject:
    from transformers import DynamicCache

    def forward(module: Any, ids: Tensor, mask: Tensor, *past: Tensor) -> list[Tensor]:
        cache = DynamicCache()
        for layer, pair in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(*pair, layer)
        outputs = [module(ids, attention_mask=mask, past_key_values=cache).logits]
        for kept in cache.layers:
            outputs += [kept.keys, kept.values]
        return outputs

    def inputs(batch: int, length: int) -> Inputs:
        past = {f"past{i}": torch.randn(batch, 12, length + 6, 64) for i in range(12)}
        return text(batch, length, length + 6) | past

    return Subject(distilgpt2(is_random).module, forward, inputs)


def whisper(is_random: bool) -> Any:
    return transformer("WhisperForConditionalGeneration", "openai/whisper-tiny", is_random)


def whisper_encoder(is_random: bool) -> Subject:
    return Subject(
        whisper(is_random).model.encoder,
        lambda m, features: [m(features).last_hidden_state],
        lambda b, _: {"features": torch.randn(b, 80, 3000)},
    )


def whisper_decoder(is_random: bool) -> Subject:
    def forward(module: Any, ids: Tensor, mask: Tensor, heard: Tensor) -> list[Tensor]:
        states = module.model.decoder(ids, mask, heard, use_cache=False).last_hidden_state
        return [module.proj_out(states)]

    return Subject(
        whisper(is_random), forward, lambda b, n: text(b, n) | {"heard": torch.randn(b, 1500, 384)}
    )


SUBJECTS = {
    f.__name__: f
    for f in (
        minilm,
        bert,
        wav2vec2,
        vit,
        distilgpt2,
        distilgpt2_past,
        whisper_encoder,
        whisper_decoder,
    )
} | {
    "resnet18": classifier("resnet18.a1_in1k", zero_init_last=False),
    "resnet50": classifier("resnet50.a1_in1k", zero_init_last=False),
    "mobilenetv2": classifier("mobilenetv2_100.ra_in1k"),
}


def export(subject: Subject, exporter: str, path: Path, varies: bool = True) -> None:
    traced = subject.inputs(2, 8)
    other = subject.inputs(3, 13) if varies else traced
    free = {
        name: [dim for dim in range(x.dim()) if x.shape[dim] != other[name].shape[dim]]
        for name, x in traced.items()
    }
    shapes = tuple(dict.fromkeys(dims, torch.export.Dim.DYNAMIC) for dims in free.values())
    options: dict[str, Any] = {
        "dynamo": True,
        "dynamic_shapes": {"inputs": shapes},
        "verbose": False,
    }
    if exporter == "legacy":
        options = {"dynamo": False, "dynamic_axes": free}
    module = Exported(subject).eval()
    torch.onnx.export(module, tuple(traced.values()), path, input_names=list(traced), **options)


def error_of(subject: Subject, model: tenon.Model) -> float:
    """The greatest, as a share of the largest output, over two sizes that were not traced."""
    errors = []
    for inputs in (subject.inputs(3, 13), subject.inputs(1, 5)):
        assert not (why := model.why_rows_mix(inputs)), why
        with torch.no_grad():
            expected = Exported(subject).eval()(*inputs.values())
        for ours, wanted in zip(model.run(inputs).values(), expected, strict=True):
            assert ours.shape == wanted.shape
            errors.append((ours.cpu() - wanted).abs().max() / wanted.abs().max())
    return float(torch.stack(errors).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=SUBJECTS)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--random", action="store_true")
    parser.add_argument("--list", action="store_true", help="only print the names")
    arguments = parser.parse_args()
    if arguments.list:
        print(*SUBJECTS)
        return
    torch.manual_seed(0)
    errors = []
    for name in arguments.names:
        subject = SUBJECTS[name](arguments.random)
        for exporter in EXPORTERS:
            with tempfile.TemporaryDirectory() as folder:
                export(subject, exporter, path := Path(folder, "model.onnx"))
                errors.append(error_of(subject, tenon.Model(path, arguments.device)))
            print(f"{name}, {exporter}: error {errors[-1]:.1e}", flush=True)
    sys.exit(not all(error <= TOLERANCE for error in errors))


if __name__ == "__main__":
    main()
