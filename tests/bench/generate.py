"""DistilGPT-2's greedy tokens a second in float32, beside transformers' `generate`.

    generate.py PROGRAMS [--random]

PROGRAMS is bazel-bin, or the folder that tests/gpu/run packed. Both use the GPU if there is one,
and must give the same tokens.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import exports
import torch

PROMPT, COUNT, ROUNDS = [464, 1097, 26419, 2005, 257, 5596, 786, 11], 50, 9


def time_peer(module: Any) -> tuple[list[float], list[int]]:
    prompt, seconds = torch.tensor([PROMPT], device=module.device), []
    module.generation_config.eos_token_id = None
    for _ in range(ROUNDS):
        start = time.perf_counter()
        tokens = module.generate(prompt, max_new_tokens=COUNT, do_sample=False)[0].tolist()
        seconds.append(time.perf_counter() - start)
    return seconds, tokens[len(PROMPT) :]


def time_tenon(programs: Path, path: Path) -> tuple[list[float], list[int]]:
    command = [str(x) for x in (programs / "tests/bench/generate", path, COUNT, ROUNDS, *PROMPT)]
    seconds, tokens = subprocess.check_output(command, text=True).splitlines()
    return list(map(float, seconds.split())), list(map(int, tokens.split()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path)
    parser.add_argument("--random", action="store_true", help="do not download the weights")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    subject = exports.SUBJECTS["distilgpt2_past"](arguments.random)
    with tempfile.TemporaryDirectory() as folder:
        exports.export(subject, "dynamo", path := Path(folder, "model.onnx"))
        ours, tokens = time_tenon(arguments.programs.resolve(), path)
    theirs, wanted = time_peer(subject.module.to("cuda" if torch.cuda.is_available() else "cpu"))
    assert tokens == wanted
    warm, peer = statistics.median(ours), statistics.median(theirs)
    print(f"transformers: {COUNT / peer:.0f} tokens a second, and the same {COUNT} tokens")
    for title, seconds in (("new lengths", ours[0]), ("second time", ours[1]), ("warm", warm)):
        print(f"Tenon, {title}: {COUNT / seconds:.0f} tokens a second, {peer / seconds:.2f}x")


if __name__ == "__main__":
    main()
