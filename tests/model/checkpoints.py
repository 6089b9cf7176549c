"""Real checkpoints, from their inputs to their answers, beside their peers.

    checkpoints.py [--device cuda] [NAME...]

The recordings are those of pocketsphinx-testdata, in the folder that TENON_RECORDINGS names.
"""

import argparse
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from exports import SUBJECTS, Subject, export
from graphs import Array, feed, run_peer
from huggingface_hub import hf_hub_download

import tenon

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
WORDS = "this is a test of the speech system"
PHONEMES = "ðɪs ɪz ɐ tˈɛst ʌvðə spˈiːtʃ sˈɪstəm."  # noqa: RUF001


def load(subject: Subject, device: str, exporter: str = "dynamo") -> tenon.Model:
    with tempfile.TemporaryDirectory() as folder:
        export(subject, exporter, path := Path(folder, "model.onnx"))
        return tenon.Model(path, device)


def generate(model: tenon.Model, prompt: torch.Tensor, count: int) -> list[int]:
    """Greedy tokens. Each step's cache goes to the next from where it lies."""
    ids, cache = prompt, [torch.zeros(1, 12, 0, 64)] * 12
    tokens: list[int] = []
    while len(tokens) < count:
        mask = torch.ones(1, prompt.shape[1] + len(tokens), dtype=torch.int64)
        past = {f"past{i}": x for i, x in enumerate(cache)}
        logits, *cache = model.run({"input_ids": ids, "attention_mask": mask} | past).values()
        ids = logits[:, -1:].argmax(-1)
        tokens.append(int(ids))
    return tokens


def distilgpt2(device: str) -> str:
    subject = SUBJECTS["distilgpt2_past"](False)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    prompt = tokenizer("The carpenter cut a mortise, and then", return_tensors="pt").input_ids
    wanted = subject.module.generate(prompt, max_new_tokens=50, do_sample=False)[0, -50:].tolist()
    for exporter in ("dynamo", "legacy"):
        assert generate(load(subject, device, exporter), prompt, 50) == wanted
    return f"the same 50 tokens: {tokenizer.decode(wanted)!r}"


def transcriber(device: str) -> Callable[[Array], str]:
    """Whisper tiny, which must hear what transformers does."""
    processor = transformers.WhisperProcessor.from_pretrained("openai/whisper-tiny")
    subject = SUBJECTS["whisper_decoder"](False)
    encoder, decoder = load(SUBJECTS["whisper_encoder"](False), device), load(subject, device)
    config = subject.module.generation_config
    start = [config.decoder_start_token_id, config.lang_to_id["<|en|>"]]
    start += [config.task_to_id["transcribe"], config.no_timestamps_token_id]

    def transcribe(sound: Array) -> str:
        features = processor(sound, sampling_rate=16000, return_tensors="pt").input_features
        (heard,), tokens = encoder.run({"features": features}).values(), list(start)
        while tokens[-1] != config.eos_token_id and len(tokens) < config.max_length:
            ids = torch.tensor([tokens])
            inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "heard": heard}
            scores = next(iter(decoder.run(inputs).values()))[0, -1]
            scores[config.suppress_tokens] = -torch.inf
            tokens.append(int(scores.argmax()))
        wanted = subject.module.generate(features, language="en")[0].tolist()
        ours, theirs = (processor.decode(x, skip_special_tokens=True) for x in (tokens, wanted))
        assert ours == theirs, (ours, theirs)
        return str(ours)

    return transcribe


def whisper(device: str) -> str:
    import soundfile

    transcribe, files = transcriber(device), Path(os.environ["TENON_RECORDINGS"]).glob("*.wav")
    lines = [transcribe(soundfile.read(file)[0]) for file in sorted(files)]
    assert len(lines) == 5
    return f"the same words:{''.join(lines)}"


def detr(device: str) -> str:
    from sklearn.datasets import load_sample_image

    name = "facebook/detr-resnet-50"
    processor: Any = transformers.DetrImageProcessor.from_pretrained(name)
    pixels = processor(load_sample_image("china.jpg"), return_tensors="pt").pixel_values
    module = transformers.DetrForObjectDetection.from_pretrained(name)
    subject = Subject(
        module,
        lambda m, x: m(x).to_tuple()[:2],
        lambda b, n: {"pixels": torch.randn(b, 3, 20 * n, 30 * n)},
    )
    with torch.no_grad():
        wanted = module(pixels)
    for exporter in ("dynamo", "legacy"):
        logits, boxes = (
            y.cpu() for y in load(subject, device, exporter).run({"pixels": pixels}).values()
        )
        torch.testing.assert_close(boxes, wanted.pred_boxes, rtol=0, atol=1e-3)
        assert logits.argmax(-1).equal(wanted.logits.argmax(-1))
    scores, classes = logits.softmax(-1)[0, :, :-1].max(-1)
    found = [module.config.id2label[int(i)] for i in classes[scores > 0.5]]
    return f"boxes within {(boxes - wanted.pred_boxes).abs().max():.0e} of the picture: {found}"


def voice_inputs(noise: float) -> dict[str, Array]:
    config = Path(hf_hub_download("rhasspy/piper-voices", VOICE + ".json")).read_text("utf-8")
    numbers = json.loads(config)["phoneme_id_map"]
    ids = [number for letter in f"^{'_'.join(PHONEMES)}_$" for number in numbers[letter]]
    scales = np.array([0.667 * noise, 1, 0.8 * noise], np.float32)
    return {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": scales}


def piper(device: str) -> str:
    path = hf_hub_download("rhasspy/piper-voices", VOICE)
    model, inputs = tenon.Model(path, device), voice_inputs(noise=0)
    (ours,), (wanted,) = feed(model, inputs), run_peer(path, inputs)
    np.testing.assert_allclose(ours, wanted, atol=1e-3, strict=True)
    first, second = (feed(model, voice_inputs(noise=1))[0] for _ in range(2))
    assert not np.array_equal(first, second)
    return f"{ours.size} samples within {np.abs(ours - wanted).max():.0e}"


def piper_to_whisper(device: str) -> str:
    from scipy.signal import resample_poly

    model = tenon.Model(hf_hub_download("rhasspy/piper-voices", VOICE), device)
    heard = transcriber(device)(
        resample_poly(feed(model, voice_inputs(1))[0].ravel(), 16000, 22050)
    )
    assert len(set(heard.lower().rstrip(".").split()) & set(WORDS.split())) >= 6, heard
    return f"with its noise on, Whisper hears:{heard}"


def quantized_minilm(device: str) -> str:
    """A last place can change a rounding, so the peer is held to the unquantized model as well."""
    name = "Xenova/all-MiniLM-L6-v2"
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    inputs = dict(tokenizer([WORDS, "A tenon fits a mortise."], padding=True, return_tensors="np"))
    path, plain = (hf_hub_download(name, f"onnx/model{end}.onnx") for end in ("_quantized", ""))
    results = (
        feed(tenon.Model(path, device), inputs),
        run_peer(path, inputs),
        run_peer(plain, inputs),
    )
    ours, peer, exact = (
        torch.from_numpy(y[0] * inputs["attention_mask"][..., None]).sum(1) for y in results
    )
    to_peer, to_exact, peer_to_exact = (
        float(torch.cosine_similarity(a, b).min())
        for a, b in ((ours, peer), (ours, exact), (peer, exact))
    )
    assert to_peer > 0.99 and to_exact > peer_to_exact - 0.002, (to_peer, to_exact, peer_to_exact)
    return f"cosine {to_peer:.4f} to the peer, {to_exact:.4f} to float32 (peer {peer_to_exact:.4f})"


CHECKS = {
    f.__name__: f for f in (distilgpt2, whisper, detr, piper, piper_to_whisper, quantized_minilm)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=CHECKS)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    for check in arguments.names:
        print(f"{check}: {CHECKS[check](arguments.device)}", flush=True)
