"""The server's routes, refusals and limits, over plain HTTP."""

import json
import socket
import subprocess
import time
from contextlib import closing

import numpy as np
import pytest
from serving import LINES, PLUGIN, digits_request, serving

TRUTH, PIXELS = min(LINES.items())
INFER = "/v2/models/digits/infer"


@pytest.fixture(scope="module")
def server(device):
    with serving("--plugin", PLUGIN, device=device) as running:
        yield running


def with_image(**changes):
    image = {**digits_request(PIXELS)["inputs"][0], **changes}
    return {"inputs": [{key: value for key, value in image.items() if value is not None}]}


def test_it_listens_on_loopback_and_describes_itself(server):
    assert server.address.startswith("127.0.0.1:")
    assert server.ask("/v2/health/live") == (200, {"live": True})
    assert server.ask("/v2/health/ready") == (200, {"ready": True})
    assert "binary_tensor_data" in server.ask("/v2")[1]["extensions"]
    assert server.ask("/v2/models/digits/versions/1/ready")[0] == 200
    assert server.ask("/v2/models/digits")[1]["inputs"] == [
        {"name": "image", "datatype": "UINT8", "shape": [8, -1]}
    ]


def test_json_may_be_nested_or_flat(server):
    for request in (digits_request(PIXELS), with_image(data=PIXELS.ravel().tolist())):
        status, reply = server.ask(INFER, {**request, "id": "é1"})
        assert (status, reply["id"], reply["outputs"][0]["data"]) == (200, "é1", [TRUTH])


def test_a_plugins_op_is_a_model_and_its_tensors_may_be_unaligned(server):
    x = np.arange(-3, 3, dtype="<f4")
    inputs = [
        {"name": "bias", "datatype": "FP32", "shape": [3], "data": [0, 0.0, 10]},
        {"name": "x", "datatype": "FP32", "shape": [2, 3], "parameters": {"binary_data_size": 24}},
    ]
    for padding in range(4):
        head = json.dumps({"inputs": inputs, "parameters": {"scale": 10}}).encode() + b" " * padding
        _, reply = server.ask(
            "/v2/models/bias_gelu/infer",
            head + x.tobytes(),
            Inference_Header_Content_Length=str(len(head)),
        )
        assert reply["outputs"][0]["data"] == pytest.approx([0, 0, 0, 0, 10, 30], abs=1e-5)


BAD_BODIES = [
    (b"", "empty"),
    (b"{\xff", "not valid JSON"),
    (b"[]", "JSON object"),
    (b"[" * 100_000, "nested more than 16"),
    (b'{"inputs":[' + b"0," * 3_000_000, "send binary"),
    ({}, "'inputs' is missing"),
    ({"inputs": [7]}, "'name' is missing"),
    ({"inputs": digits_request(PIXELS)["inputs"] * 2}, "two inputs"),
    (with_image(name="picture"), "named 'image'"),
    (with_image(datatype="INT16"), "must be UINT8"),
    (with_image(datatype="BYTES"), "not supported"),
    (with_image(shape=[8, -1]), "not negative"),
    (with_image(shape=[2**40, 2**40, 0]), "more than 33554432 elements"),
    (with_image(shape=[1] * 9), "more than 8"),
    (with_image(shape=[8, 2]), "but 'shape' has 16"),
    (with_image(shape=[PIXELS.size]), "[8, width]"),
    (with_image(shape=[8, 0], data=[]), "0 pixels wide"),
    (with_image(shape=[8, 1], data=[0] * 7 + [256]), "element 7 is not a UINT8"),
    (with_image(shape=[8, 1], data=[-1] + [0] * 7), "element 0"),
    (with_image(shape=[8, 1], data=[0.5] * 8), "element 0"),
    (with_image(data=None, parameters={"binary_data_size": 3}), "'binary_data_size' is 3"),
    (with_image(data=None, parameters={"binary_data_size": PIXELS.size}), "has 0 left"),
    (digits_request(PIXELS, outputs=[{"name": "logits"}]), "no output named 'logits'"),
    (digits_request(PIXELS, parameters={"profile": "all"}), "'profile' must be"),
    (digits_request(PIXELS, id=7), "'id' must be a string"),
]


def test_bad_requests_are_refused_by_name_and_the_next_is_served(server):
    for body, words in BAD_BODIES:
        status, reply = server.ask(INFER, body)
        assert status == 400 and words in reply["error"], (words, reply)
    for length in ("-1", "1x", "3"):
        assert server.ask(INFER, b"{}", Inference_Header_Content_Length=length)[0] == 400
    for path in (
        "/",
        "/v2/models/digit",
        "/v2/models/%ff/infer",
        "/v2/models/digits/versions/2",
        "/v2/traces/0",
        "/v2/traces",
    ):
        status, reply = server.ask(path)
        assert status == 404 and reply["error"]
    assert server.ask(INFER)[0] == server.ask("/v2", b"{}")[0] == 405
    assert server.ask(INFER, b"{}", Content_Encoding="br")[0] == 415
    assert server.ask(INFER, digits_request(PIXELS))[0] == 200


def test_a_large_body_is_refused_before_it_is_sent_or_once_it_grows(server):
    assert server.ask(INFER, b"", Content_Length=str(2**40)) == (
        413,
        {"error": "a body may have 33554432 bytes"},
    )
    assert server.ask(INFER, iter([b" " * 2**20] * 33))[0] == 413


def test_a_request_is_profiled_alone_and_old_traces_go(server, device):
    def profile(level):
        return server.ask(INFER, digits_request(PIXELS, parameters={"profile": level}))[1].get(
            "parameters"
        )

    assert profile(False) is None
    for level in ("ops", "kernels", "cupti", True):
        has_kernels = device == "cuda" and level != "ops"
        parameters = profile(level)
        assert parameters["profile"] == ("kernels" if has_kernels else "ops")
        path = f"/v2/traces/{parameters['trace_id']}"
        kinds = {event.get("cat") for event in server.ask(path)[1]["traceEvents"]}
        assert "op" in kinds and ("kernel" in kinds) == has_kernels
        assert b"ctc_loss" in server.ask(path + "?format=table")[1]
    for _ in range(32):
        profile("ops")
    assert server.ask(path)[0] == 404


def test_cupti_is_used_only_where_the_server_allows_it(device):
    with serving("--cupti", device=device) as server:
        _, reply = server.ask(INFER, digits_request(PIXELS, parameters={"profile": "cupti"}))
        assert reply["parameters"]["profile"] == ("cupti" if device == "cuda" else "ops")
        assert server.metrics()["tenon_cupti_attaches_total"] == (device == "cuda")


def test_metrics_count_requests(server):
    before = server.metrics()
    server.ask(INFER, digits_request(PIXELS))
    server.ask(INFER, {})
    after = server.metrics()
    grown = {name: after[name] - before[name] for name in after}
    assert grown['tenon_infer_seconds_bucket{model="digits",le="+Inf"}'] == 2
    assert grown['tenon_infer_failures_total{model="digits"}'] == 1
    assert after["tenon_memory_live_bytes"] > 0 and after["tenon_cupti_open_traces"] == 0


def test_profiling_can_be_forbidden_and_memory_is_budgeted():
    with serving("--no-profiling", "--memory-budget=1") as server:
        assert server.ask(INFER, digits_request(PIXELS, parameters={"profile": True}))[0] == 403
        status, reply = server.ask(INFER, digits_request(np.zeros((8, 4096), np.uint8)))
        assert status == 503 and "budget" in reply["error"]
        assert server.ask(INFER, digits_request(PIXELS))[0] == 200


def test_sigterm_lets_a_request_that_has_begun_finish():
    body = json.dumps(digits_request(PIXELS)).encode()
    with serving() as server, closing(server.connect()) as slow:
        slow.request(
            "POST", INFER, None, {"Content-Length": str(len(body)), "Expect": "100-continue"}
        )
        assert b"100" in slow.sock.recv(100)
        server.process.terminate()
        with pytest.raises((ConnectionRefusedError, ConnectionResetError)):
            while True:
                socket.create_connection((slow.host, slow.port)).close()
                time.sleep(0.01)
        slow.send(body)
        assert json.load(slow.getresponse())["outputs"][0]["data"] == [TRUTH]


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_the_health_routes_fail_after_a_sticky_error(device):
    with serving("--plugin", "tests/examples/libfaulting.so", device=device) as server:
        assert server.ask(INFER, digits_request(PIXELS, parameters={"profile": True}))[0] == 200
        request = {
            "inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}],
            "parameters": {"profile": True},
        }
        assert server.ask("/v2/models/fault/infer", request)[0] == 503
        for path in ("/v2/health/live", "/v2/health/ready", "/v2/models/digits/ready"):
            status, reply = server.ask(path)
            assert status == 503 and "lost" in reply["error"]
        assert server.ask(INFER, digits_request(PIXELS))[0] == 503
        assert b"tenon_device_healthy 0" in server.ask("/metrics")[1]


def test_bad_flags_are_named(server):
    for flags, status, words in [
        (["--help"], 0, "--plugin"),
        (["--port=99999"], 1, "--port is '99999'"),
        (["--host=nowhere"], 1, "not an IP address"),
        (["--port", server.address.partition(":")[2]], 1, "cannot listen"),
        (["--plugin=absent.so"], 1, "absent.so"),
        (["--resnet=absent"], 1, "absent/model.safetensors"),
        (["--list-ops", "--plugin", PLUGIN], 0, "bias_gelu(x, bias; scale=1) -> y"),
    ]:
        done = subprocess.run(
            ["examples/server/server", "--cpu", *flags], capture_output=True, text=True, timeout=60
        )
        assert done.returncode == status and words in done.stdout + done.stderr
