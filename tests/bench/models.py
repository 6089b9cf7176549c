"""Times whole models on a GPU: Tenon from the exported ONNX file, and PyTorch at its fastest.

Each model, batch and precision has a process. They export and compile at the same time, but take
turns on the GPU for whatever is timed or tuned.
"""

import argparse
import contextlib
import copy
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import exports
import report
import torch
from torch import Tensor

import tenon

MODELS = {
    "bert": ("BERT-base", (1, 32)),
    "vit": ("ViT-B/16", (1, 32)),
    "resnet50": ("ResNet-50", (1, 32)),
    "wav2vec2": ("wav2vec2", (1, 8)),
}
TOKENS, SAMPLES = 128, 160_000
DTYPES = {"fp32": torch.float32, "fp16": torch.float16}
# For float16, Tenon is also timed as it would run on a GPU before Hopper.
VARIANTS = {
    "tenon": (),
    "portable": ("portable_kernels",),
    "no_cudnn": ("portable_kernels", "no_cudnn"),
}
REPEATS, MOST_ERROR = 41, 2


@dataclass
class Job:
    name: str
    batch: int
    precision: str
    folder: Path
    turn: Any  # A lock on the GPU.
    everyone: Any  # A barrier.


def median_us(run: Callable[[], Any]) -> float:
    """On the host's clock. `run` waits for the GPU."""
    times = []
    for _ in range(5 + REPEATS):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times[5:])


def time_peer(run: Callable[[], Any], as_graph: bool) -> float:
    for _ in range(3):
        run()
    if as_graph:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            run()
        run = graph.replay

    def run_and_wait() -> None:
        run()
        torch.cuda.synchronize()

    return median_us(run_and_wait)


def inputs_for(name: str, batch: int) -> dict[str, Tensor]:
    if name == "bert":
        ids = torch.randint(999, 9999, (batch, TOKENS))
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    return (
        {"sound": torch.randn(batch, SAMPLES)} if name == "wav2vec2" else exports.pictures(batch, 0)
    )


def peer_for(subject: exports.Subject, x: Tensor, dtype: torch.dtype) -> Callable[[], Tensor]:
    """It gets no mask, which would only slow it."""
    module = copy.deepcopy(subject.module).eval().requires_grad_(False).to(x.device, dtype)
    if hasattr(module, "config"):
        from transformers.integrations.sdpa_attention import sdpa_attention_forward
        from transformers.modeling_utils import AttentionInterface

        # For an attention that it does not know, transformers makes no mask of its own either.
        AttentionInterface.register("unmasked", sdpa_attention_forward)
        module.set_attn_implementation("unmasked")
    x = x.to(dtype) if x.is_floating_point() else x
    if x.dim() == 4:
        module, x = (
            module.to(memory_format=torch.channels_last),
            x.to(memory_format=torch.channels_last),
        )
    given = (x,) if x.is_floating_point() else (x, None)
    return lambda: subject.forward(module, *given)[0]


def measure(job: Job) -> report.Row:
    from torch._inductor import config

    config.freezing = torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    subject, path = exports.SUBJECTS[job.name](True), job.folder / f"{job.name}.onnx"
    inputs = {name: x.cuda() for name, x in inputs_for(job.name, job.batch).items()}
    first = next(iter(inputs.values()))
    exact = peer_for(subject, first, torch.float64)()
    peer = peer_for(subject, first, DTYPES[job.precision])
    job.everyone.wait()
    with job.turn:
        peer_error = float((peer() - exact).abs().max())
    job.everyone.wait()
    (compiled := torch.compile(peer, dynamic=False))()
    job.everyone.wait()
    job.everyone.wait()  # For the exports.
    variants = VARIANTS if job.precision == "fp16" else {"tenon": ()}
    models = {
        v: tenon.Model(path, "cuda", precision=job.precision, switches=VARIANTS[v])
        for v in variants
    }
    row: report.Row = {"model": MODELS[job.name][0], "batch": job.batch, "precision": job.precision}
    for variant, model in models.items():
        (result,) = model.run(inputs).values()
        row[f"{variant}_error"] = float((result - exact).abs().max()) / peer_error
    job.everyone.wait()
    with job.turn:
        for variant, model in models.items():
            with model.bound(inputs) as (run, _):
                row[f"{variant}_us"] = median_us(run)
        row["peer_us"] = min(
            time_peer(*way) for way in ((peer, False), (peer, True), (compiled, True))
        )
    return row


def work(job: Job) -> report.Row:
    try:
        return measure(job)
    except Exception:
        job.everyone.abort()
        raise


def export(name: str, folder: Path) -> None:
    torch.manual_seed(0)
    exports.export(exports.SUBJECTS[name](True), "dynamo", folder / f"{name}.onnx")


def table(rows: list[report.Row]) -> str:
    def cell(row: report.Row, variant: str) -> str:
        time = row.get(f"{variant}_us")
        return f"{time:,.0f} ({row['peer_us'] / time:.2f}x)" if time else ""

    lines = []
    for precision in DTYPES:
        group = [row for row in rows if row["precision"] == precision]
        for row in group:
            error = max(row.get(f"{variant}_error", 0) for variant in VARIANTS)
            lines.append(
                [
                    row["model"],
                    str(row["batch"]),
                    precision,
                    f"{row['peer_us']:,.0f}",
                    *(cell(row, v) for v in VARIANTS),
                    f"{error:.2f}x",
                ]
            )
        means = [
            f"**{statistics.geometric_mean(row['peer_us'] / row[key] for row in group):.2f}x**"
            if key in group[0]
            else ""
            for key in (f"{variant}_us" for variant in VARIANTS)
        ]
        lines.append(["**Mean**", "", precision, "", *means, ""])
    header = [
        "Model",
        "Batch",
        "Precision",
        "PyTorch µs",
        "Tenon µs",
        "Portable kernels",
        "And no cuDNN",
        "Error",
    ]
    return report.markdown(header, lines)


def chart(rows: list[report.Row], card: str, path: Path) -> None:
    named = [row | {"work": f"{row['model']}, {row['precision']}"} for row in rows]
    report.chart(named, f"Whole models beside PyTorch, compiled or not, on an {card}", path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(), help="gets models.json and models.svg")
    out, packed = parser.parse_args().out, Path(__file__).parents[2]
    os.environ |= {"OMP_NUM_THREADS": "2", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    context = multiprocessing.get_context("spawn")
    cases = [(name, b, p) for p in DTYPES for name, (_, batches) in MODELS.items() for b in batches]
    with (
        tempfile.TemporaryDirectory() as folder,
        context.Manager() as manager,
        context.Pool(len(cases) + len(MODELS)) as pool,
    ):
        turn, everyone = manager.Lock(), manager.Barrier(len(cases) + 1)
        exported = pool.starmap_async(export, [(name, Path(folder)) for name in MODELS], 1)
        measured = pool.map_async(
            work, [Job(*case, Path(folder), turn, everyone) for case in cases], 1
        )
        with contextlib.suppress(threading.BrokenBarrierError):
            for stage in ("references", "tuning", "compiling", "exporting", "checking"):
                if stage == "exporting":
                    exported.get()
                everyone.wait()
                print(f"{stage}: done", file=sys.stderr)
        rows = measured.get()
        (out / "models.json").write_text(
            json.dumps({"card": torch.cuda.get_device_name(), "rows": rows})
        )
        print(table(rows), flush=True)
        chart(rows, torch.cuda.get_device_name(), out / "models.svg")
        pool.terminate()
        bert = f"{folder}/bert.onnx"
        subprocess.run(
            [
                packed / "cli/tenon",
                "bench",
                bert,
                f"--shape=input_ids=1x{TOKENS}",
                f"--shape=attention_mask=1x{TOKENS}",
                "--runs=100",
            ],
            check=True,
        )
        subprocess.run([packed / "tests/bench/model_traffic", bert, "fp16"], check=True)
    errors = [value for row in rows for key, value in row.items() if key.endswith("_error")]
    sys.exit(not all(error <= MOST_ERROR for error in errors))


if __name__ == "__main__":
    main()
