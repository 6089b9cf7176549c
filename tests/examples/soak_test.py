"""Mixed sizes, bad requests, dropped connections and 1% profiling, for TENON_SOAK_SECONDS."""

import json
import os
import random
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from serving import LINES, PLUGIN, digits_request, serving

SECONDS = float(os.environ.get("TENON_SOAK_SECONDS", 8))
CLIENTS = WORKERS = 8
ROUNDS = 4
INFER = "/v2/models/digits/infer"
LIVE = "tenon_memory_live_bytes"
MIB = 2**20


def read(server, pixels, **more):
    status, reply = server.ask(INFER, digits_request(pixels, **more))
    assert status == 200, reply
    return [output["data"] for output in reply["outputs"]], reply.get("parameters")


def drop_connection(server, rng, body):
    host, port = server.address.split(":")
    message = (
        f"POST {INFER} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    )
    with socket.create_connection((host, int(port))) as connection:
        connection.setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", rng.randrange(2), 0)
        )
        connection.sendall(message[: rng.choice([len(message), rng.randrange(len(message))])])


def apply_plugin(server, rng):
    x = np.full((rng.randrange(1, 200), 64), rng.randrange(10, 99), np.float32)
    inputs = [
        {
            "name": "x",
            "datatype": "FP32",
            "shape": x.shape,
            "parameters": {"binary_data_size": x.nbytes},
        },
        {"name": "bias", "datatype": "FP32", "shape": [64], "data": [0] * 64},
    ]
    head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    _, reply = server.ask(
        "/v2/models/bias_gelu/infer",
        head + x.tobytes(),
        Inference_Header_Content_Length=str(len(head)),
    )
    assert reply.endswith(x.tobytes())


def act(server, known, seed):
    rng, deadline, count = random.Random(seed), time.monotonic() + SECONDS / ROUNDS, 0
    while time.monotonic() < deadline:
        pixels, expected = rng.choice(known)
        body = json.dumps(digits_request(pixels))
        kind = (count + 13 * seed) % 100
        if kind == 0:
            outputs, parameters = read(
                server, pixels, parameters={"profile": rng.choice(["ops", "kernels"])}
            )
            status, trace = server.ask(f"/v2/traces/{parameters['trace_id']}")
            assert outputs == expected and status == 200 and trace["otherData"]["lost_events"] == 0
        elif kind % 20 == 1:
            assert server.ask(INFER, body[: rng.randrange(len(body))].encode())[0] == 400
        elif kind % 20 == 2:
            drop_connection(server, rng, body)
        elif kind % 10 == 3:
            apply_plugin(server, rng)
        else:
            assert read(server, pixels)[0] == expected
        count += 1
    return count


def levels(server, resting_bytes):
    process = Path(f"/proc/{server.process.pid}")
    while server.metrics()["tenon_cupti_attached"]:
        time.sleep(0.1)
    # A request whose connection was dropped may still be running.
    deadline = time.monotonic() + 10
    while server.metrics()[LIVE] > resting_bytes and time.monotonic() < deadline:
        time.sleep(0.1)
    time.sleep(0.3)  # For the last connections' threads to end.
    return {
        **server.metrics(),
        "descriptors": len(list((process / "fd").iterdir())),
        "threads": len(list((process / "task").iterdir())),
        "resident": int((process / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE"),
    }


def test_answers_stay_right_and_resources_level(device):
    lines = [pixels for _, pixels in sorted(LINES.items())[::10]]
    lines += [np.hstack(lines[:count]) for count in (2, 4, 7)]
    with serving("--plugin", PLUGIN, f"--workers={WORKERS}", device=device) as server:
        known = [(pixels, read(server, pixels)[0]) for pixels in lines]
        graphs, resting_bytes = server.metrics()["tenon_streams"], server.metrics()[LIVE]
        seen, served = [], 0
        for first in range(0, ROUNDS * CLIENTS, CLIENTS):
            with ThreadPoolExecutor(CLIENTS) as pool:
                served += sum(
                    pool.map(lambda seed: act(server, known, seed), range(first, first + CLIENTS))
                )
            seen.append(levels(server, resting_bytes))

    slack = {
        "descriptors": 2,
        "threads": 2,
        "resident": (12 if device == "cuda" else 64) * MIB,
        "tenon_memory_reserved_bytes": 32 * MIB,
        LIVE: 0,
    }
    print(f"{served} requests")
    for name in (
        *slack,
        "tenon_memory_free_bytes",
        "tenon_blas_handles",
        "tenon_cupti_teardowns_total",
    ):
        print(name, [int(level[name]) for level in seen])
    for name, allowed in slack.items():
        assert seen[-1][name] <= seen[1][name] + allowed, name
    # Beside those that are open, the pool keeps up to 16 requests that ended with work in flight.
    assert seen[-1]["tenon_blas_handles"] <= seen[-1]["tenon_streams"] <= graphs + 2 * WORKERS + 16
    if device == "cuda":
        free = "tenon_memory_free_bytes"
        assert seen[-1][free] >= seen[1][free] - 64 * MIB
