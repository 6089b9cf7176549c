"""Times whole models on the CPU, in Tenon and in ONNX Runtime, from the same ONNX files.

docs/performance.md describes the method. It fails if a result is wrong.
"""

import argparse
import multiprocessing
import os
import re
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import geometric_mean

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import exports
import onnxruntime
import report
import torch
from timing import medians_in_turn
from torch import Tensor

import tenon

MODELS = {
    "resnet50": "ResNet-50",
    "mobilenetv2": "MobileNetV2",
    "minilm": "MiniLM",
    "vit": "ViT-B/16",
    "wav2vec2": "wav2vec2",
}
TOKENS, SAMPLES = 128, 80_000
BATCHES, THREADS = (1, 8), (1, 2)
# As a share of the largest output.
TOLERANCES = {"fp32": 1e-4, "bf16": 5e-2}

Inputs = dict[str, Tensor]
Engine = Callable[[Inputs], Tensor]


def inputs_for(name: str, batch: int) -> Inputs:
    if name == "minilm":
        ids = torch.randint(999, 9999, (batch, TOKENS))
        return {
            "input_ids": ids,
            "attention_mask": torch.ones_like(ids),
            "token_type_ids": torch.zeros_like(ids),
        }
    return (
        {"sound": torch.randn(batch, SAMPLES)} if name == "wav2vec2" else exports.pictures(batch, 0)
    )


def load(engine: str, path: Path, threads: int) -> Engine:
    if engine != "peer":
        model = tenon.Model(path, threads=threads, precision=engine, switches=("cpu_only",))
        return lambda inputs: next(iter(model.run(inputs).values()))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Otherwise its idle threads would spin through Tenon's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda inputs: torch.from_numpy(
        session.run(None, {k: x.numpy() for k, x in inputs.items()})[0]
    )


def time_model(name: str, path: Path, threads: int) -> list[report.Row]:
    engines = {engine: load(engine, path, threads) for engine in ("peer", *TOLERANCES)}
    rows = []
    for batch in BATCHES:
        inputs = inputs_for(name, batch)
        expected = engines["peer"](inputs)
        for precision, tolerance in TOLERANCES.items():
            error = (engines[precision](inputs) - expected).abs().max() / expected.abs().max()
            assert error <= tolerance, f"{name} in {precision} is off by {error}"
        times = medians_in_turn({key: partial(engine, inputs) for key, engine in engines.items()})
        rows.append({"model": MODELS[name], "batch": batch, "threads": threads, **times})
    return rows


def resident_mib(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) // 1024


def footprint(engine: str, name: str, path: Path) -> list[str]:
    """The time to load, and what that and three runs add to the peak. Needs a new process."""
    inputs = inputs_for(name, 1)
    tenon.library()
    Path("/proc/self/clear_refs").write_text("5")
    before, start = resident_mib("VmRSS"), time.perf_counter()
    run = load(engine, path, max(THREADS))
    loaded = time.perf_counter()
    for _ in range(3):
        run(inputs)
    return [f"{1e3 * (loaded - start):,.0f}", f"{resident_mib('VmHWM') - before:,}"]


def crowded_share(name: str, path: Path) -> float:
    """Throughput with four requests to a core: with the pool, over that with one thread each."""
    inputs, requests = inputs_for(name, 1), 4 * len(os.sched_getaffinity(0))
    with ThreadPoolExecutor(requests) as clients:

        def serve(engine: Engine) -> None:
            list(clients.map(engine, [inputs] * 3 * requests))

        times = medians_in_turn(
            {str(threads): partial(serve, load("fp32", path, threads)) for threads in (0, 1)}
        )
    return times["1"] / times["0"]


def speed_table(rows: list[report.Row]) -> str:
    lines = [
        [row["model"], str(row["batch"]), str(row["threads"]), f"{row['peer'] / 1e3:,.1f}"]
        + [f"{row[p] / 1e3:,.1f} ({row['peer'] / row[p]:.2f}x)" for p in TOLERANCES]
        for row in rows
    ]
    means = [f"**{geometric_mean(row['peer'] / row[p] for row in rows):.2f}x**" for p in TOLERANCES]
    header = ["Model", "Batch", "Threads", "ONNX Runtime ms", "Tenon ms", "Tenon in bf16 ms"]
    return report.markdown(header, [*lines, ["**Mean**", "", "", "", *means]])


def footprint_table(paths: dict[str, Path]) -> str:
    lines = []
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name, path in paths.items():
            peer, ours = (
                pool.apply(footprint, (engine, name, path)) for engine in ("peer", "fp32")
            )
            lines.append(
                [
                    MODELS[name],
                    peer[0],
                    ours[0],
                    peer[1],
                    ours[1],
                    f"{crowded_share(name, path):.0%}",
                ]
            )
    header = [
        "Model",
        "ONNX Runtime's load, ms",
        "Tenon's",
        "ONNX Runtime's peak, MiB",
        "Tenon's",
        "Crowded throughput",
    ]
    return report.markdown(header, lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=MODELS)
    parser.add_argument(
        "--keep", type=Path, help="a folder that keeps the exports for the next time"
    )
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)  # Its idle threads spin too.
    with tempfile.TemporaryDirectory() as folder:
        paths = {name: Path(arguments.keep or folder, f"{name}.onnx") for name in arguments.names}
        for name, path in paths.items():
            if not path.exists():
                exports.export(exports.SUBJECTS[name](True), "dynamo", path)
        print(f"ONNX Runtime {onnxruntime.__version__}\n")
        print(
            speed_table(
                [
                    row
                    for item in paths.items()
                    for threads in THREADS
                    for row in time_model(*item, threads)
                ]
            ),
            flush=True,
        )
        print(footprint_table(paths))


if __name__ == "__main__":
    main()
