"""Writes model.onnx and vocab.json of a wav2vec2 model into a folder, for `speech --model`."""

import argparse
import shutil
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModelForCTC

SAMPLES = 16000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repository", default="facebook/wav2vec2-base-960h")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    model = AutoModelForCTC.from_pretrained(arguments.repository).eval()
    torch.onnx.export(
        model,
        (torch.zeros(2, SAMPLES),),  # The exporter would fix a batch of 1.
        arguments.folder / "model.onnx",
        input_names=["input_values"],
        output_names=["logits"],
        dynamic_shapes=({0: "batch", 1: "samples"},),
        external_data=False,
    )
    vocabulary = hf_hub_download(arguments.repository, "vocab.json")
    shutil.copyfile(vocabulary, arguments.folder / "vocab.json")


if __name__ == "__main__":
    main()
