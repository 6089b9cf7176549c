"""Times the batcher and `tenon serve` on a text model with a pooled output.

By default that is BERT-base in float16 on a GPU. With --overload it is MiniLM on the CPU, at twice
the rate that the server can answer.
"""

import argparse
import json
import re
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import exports
from servers import Server, running

TOKENS, CLIENTS, BATCH, SECONDS = 128, 64, 32, 3
NAMES = ("input_ids", "attention_mask")


def export(name: str, path: Path) -> None:
    module = exports.SUBJECTS[name](True).module
    subject = exports.Subject(
        module, lambda m, ids, mask: [m(ids, mask).pooler_output], exports.text
    )
    exports.export(subject, "legacy", path)


def write_request(path: Path) -> None:
    ones = (1).to_bytes(8, "little") * TOKENS
    like = {
        "datatype": "INT64",
        "shape": [1, TOKENS],
        "parameters": {"binary_data_size": len(ones)},
    }
    head = json.dumps(
        {
            "inputs": [{"name": name, **like} for name in NAMES],
            "parameters": {"binary_data_output": True},
        }
    )
    body = head.encode() + ones * len(NAMES)
    lines = [
        "POST /v2/models/model/infer HTTP/1.1",
        "Host: localhost",
        f"Content-Length: {len(body)}",
        f"Inference-Header-Content-Length: {len(head)}",
    ]
    path.write_bytes("\r\n".join([*lines, "", ""]).encode() + body)


def ask(*command: Any) -> Any:
    return json.loads(
        subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout
    )


def over_http(programs: Path, server: Server, request: Path, *load: float) -> Any:
    return ask(
        programs / "tests/bench/serve_traffic", *load, "http", server.address.split(":")[1], request
    )


def time_gpu(programs: Path, model: Path, request: Path) -> None:
    tenon, settings = programs / "cli/tenon", ("--device=cuda", "--precision=fp16")
    alone, batched = (
        ask(
            tenon,
            "bench",
            model,
            *settings,
            "--json",
            "--runs=300",
            *(f"--shape={name}={rows}x{TOKENS}" for name in NAMES),
        )["median_us"]
        for rows in (1, BATCH)
    )
    print(f"tenon bench: {alone:.0f} µs at batch 1, and {batched:.0f} µs at batch {BATCH}")

    def report(title: str, crowd: Any, lone: Any) -> None:
        rate, latency = crowd["answered"]["per_second"], lone["answered"]["median_us"]
        print(
            f"{title}: {rate:,.0f} a second for {CLIENTS} clients",
            f"({rate * batched / BATCH / 1e6:.0%}); {latency} µs for one ({latency - alone:+.0f})",
            flush=True,
        )

    loads = ((CLIENTS, SECONDS, 0), (1, 1, 0))
    report(
        "batcher",
        *(
            ask(programs / "tests/bench/serve_traffic", *load, "batcher", model, "fp16", TOKENS)
            for load in loads
        ),
    )
    with running(tenon, "serve", model, *settings) as server:
        report("HTTP", *(over_http(programs, server, request, *load) for load in loads))


def overload(programs: Path, model: Path, request: Path, seconds: int) -> None:
    with (
        running(programs / "cli/tenon", "serve", model, "--device=cpu") as server,
        ThreadPoolExecutor() as pool,
    ):
        capacity = over_http(programs, server, request, CLIENTS, 60, 0)["answered"]["per_second"]
        flood = pool.submit(
            over_http, programs, server, request, 4 * CLIENTS, seconds, 2 * capacity
        )
        for tenth in range(1, 11):
            time.sleep(seconds / 10)
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            print(
                f"after {tenth * seconds // 10} s:",
                f"{int(re.findall(r'VmRSS:(.*)kB', status)[0]) // 1024} MiB",
                flush=True,
            )
        share = flood.result()["answered"]["per_second"] / capacity
        print(f"capacity {capacity} a second; at twice that, {share:.0%} of it: {flood.result()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "programs", type=Path, help="bazel-bin, or the folder that tests/gpu/run packs"
    )
    parser.add_argument("--overload", type=int, metavar="SECONDS")
    parser.add_argument(
        "--keep", type=Path, help="a folder that keeps the export for the next time"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model, request = Path(arguments.keep or folder, "model.onnx"), Path(folder, "request")
        if not model.exists():
            export("minilm" if arguments.overload else "bert", model)
        write_request(request)
        if arguments.overload:
            overload(arguments.programs, model, request, arguments.overload)
        else:
            time_gpu(arguments.programs, model, request)


if __name__ == "__main__":
    main()
