"""Clients that are idle, slow, gone or too many, and a server that is told to stop."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import numpy as np
import onnx
import pytest
import tritonclient.http as triton
from repositories import (
    FOREVER,
    answer,
    failures,
    infer_path,
    queued,
    request,
    same,
    save,
    serve,
    slow,
)
from servers import until
from tritonclient.utils import InferenceServerException

MIB = 2**20
ENDLESS = request([[0] * FOREVER])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    save(folder, "quick", same)
    save(folder, "slow", slow)
    save(folder, "wide", lambda g, x: g.Tile(x, [1, 4 * MIB]))
    return folder


def send(server, name, body):
    """Returns the connection, without reading the reply."""
    connection = server.connect()
    connection.request("POST", infer_path(name), json.dumps(body))
    return closing(connection)


def occupy(server, stack):
    """Gives the slow model's only worker endless work, and returns that connection."""
    first = stack.enter_context(send(server, "slow", ENDLESS))
    until(lambda: server.metrics()["tenon_memory_live_bytes"] > 4 * FOREVER**2)
    return first


def open_socket(server, start=b""):
    host, port = server.address.split(":")
    connection = socket.create_connection((host, int(port)))
    connection.sendall(start)
    return connection


def head(length):
    return b"POST /v2/models/quick/infer HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % length


@pytest.mark.parametrize("start", [b"", b"GET /v2 HT", head(99) + b"{"])
def test_idle_and_trickling_connections_keep_nobody_out(folder, start):
    with serve(folder, "--max-connections=8") as server, ExitStack() as stack:
        for _ in range(600):
            stack.enter_context(open_socket(server, start))
        assert server.ask("/v2/health/live")[0] == 200
        assert server.metrics()["tenon_connections"] <= 8 + 256
        assert answer(server, "quick", [[1]]) == [1]


@pytest.mark.parametrize("start", [b"GET /v2 HTTP/1.1\r\nX: ", head(MIB)])
def test_trickled_headers_and_bodies_have_a_deadline(folder, start):
    with (
        serve(folder, "--idle-timeout=1") as server,
        open_socket(server, start) as trickler,
        pytest.raises(ConnectionError),
    ):
        until(lambda: trickler.sendall(b"a"))


def test_a_slow_reader_has_a_deadline(folder):
    with (
        serve(folder, "--idle-timeout=1") as server,
        send(server, "wide", request([[1, 2]], parameters={"binary_data_output": True})) as reader,
    ):
        until(lambda: server.metrics()["tenon_buffered_bytes"] > 32 * MIB)
        received = []
        with suppress(ConnectionError):
            until(lambda: received.append(len(reader.sock.recv(1 << 16))) or not received[-1])
        assert sum(received) < 32 * MIB and server.metrics()["tenon_buffered_bytes"] == 0


def test_bodies_and_unread_replies_share_one_limit(folder):
    large = request([[1]], parameters={"binary_data_output": True})
    with serve(folder, "--buffer-limit=40") as server:
        with ExitStack() as stack:
            for count in (1, 2):
                stack.enter_context(send(server, "wide", large))
                until(
                    lambda count=count: (
                        server.metrics()['tenon_infer_seconds_count{model="wide"}'] == count
                    )
                )
            for name, body in (("wide", large), ("quick", b" " * 9 * MIB)):
                status, reply = server.ask(infer_path(name), body)
                assert status == 503 and "40 MiB for bodies and replies" in reply["error"]
            assert failures(server, "quick", "overload") == 1 and answer(
                server, "quick", [[1]]
            ) == [1]
        until(lambda: server.metrics()["tenon_buffered_bytes"] == 0)
        assert server.ask(infer_path("wide"), large)[0] == 200


def test_work_stops_when_its_client_hangs_up(folder):
    with serve(folder, "--workers=1") as server:
        with ExitStack() as stack:
            occupy(server, stack)
            for _ in range(5):
                stack.enter_context(send(server, "slow", ENDLESS))
            until(lambda: queued(server, "slow") == 5)
            assert answer(server, "quick", [[1]]) == [1]  # Each model has its own queue.
        until(lambda: failures(server, "slow", "hang_up") == 6)
        assert answer(server, "slow", [[7]]) == [7]
        assert server.ask("/v2/models/slow/stats")[1]["model_stats"][0]["inference_count"] == 1


def test_timeouts_hold_in_the_queue_and_in_the_run(folder):
    x = triton.InferInput("x", [1, FOREVER], "FP32").set_data_from_numpy(
        np.zeros((1, FOREVER), "f4")
    )
    with (
        serve(folder, "--workers=1") as server,
        triton.InferenceServerClient(server.address) as client,
        ExitStack() as stack,
    ):
        for is_queued in (False, True):
            if is_queued:
                occupy(server, stack)
            with pytest.raises(InferenceServerException, match="time is up"):
                client.infer("slow", [x], timeout=50_000)
        assert failures(server, "slow", "timeout") == 2


def test_a_full_queue_refuses_the_lowest_priority_and_the_rest_are_joined(folder):
    with serve(folder, "--workers=1", "--max-queue=3") as server, ExitStack() as stack:
        first, waiting = occupy(server, stack), []
        for priority in (0, 9, 2):
            waiting.append(
                stack.enter_context(
                    send(server, "slow", request([[priority]], parameters={"priority": priority}))
                )
            )
            until(lambda: queued(server, "slow") == len(waiting))
        assert server.ask(infer_path("slow"), request([[1]])) == (
            503,
            {"error": "the model's queue is full"},
        )
        waiting.append(
            stack.enter_context(send(server, "slow", request([[1]], parameters={"priority": 1})))
        )
        assert waiting[0].getresponse().status == 503
        first.close()
        assert [json.load(each.getresponse())["outputs"][0]["data"] for each in waiting[1:]] == [
            [9],
            [2],
            [1],
        ]
        stats = server.ask("/v2/models/slow/stats")[1]["model_stats"][0]
        assert (stats["inference_count"], stats["execution_count"]) == (3, 1)


def test_health_is_answered_while_the_server_is_full(folder):
    with serve(folder, "--max-connections=1") as server, ExitStack() as stack:
        occupy(server, stack)
        assert server.ask(infer_path("quick"), request([[1]]))[0] == 503
        assert server.ask("/v2/health/ready")[0] == 200


def test_sigterm_answers_the_requests_that_it_cannot_wait_for(folder):
    with (
        serve(folder, "--idle-timeout=1", "--max-batch=1", "--workers=2") as server,
        ThreadPoolExecutor(6) as pool,
    ):
        replies = [pool.submit(server.ask, infer_path("slow"), ENDLESS) for _ in range(6)]
        until(lambda: queued(server, "slow") == 4)
        server.process.terminate()
        assert [reply.result() for reply in replies] == [
            (503, {"error": "the server is stopping"})
        ] * 6
        assert server.process.wait(60) == 0


def test_sigterm_answers_for_an_op_that_never_returns(tmp_path):
    text = """<ir_version: 9, opset_import: ["": 17, "mine": 1]>
        g (float[1, 1] x) => (float[1, 1] y) { y = mine.stuck(x) }"""
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "m.onnx")
    flags = ("--idle-timeout=1", "--workers=1", "--plugin=tests/server/libstuck.so")
    with serve(path, *flags) as server, ThreadPoolExecutor(2) as pool:
        replies = [pool.submit(server.ask, infer_path("m"), request([[1]])) for _ in range(2)]
        until(lambda: queued(server, "m") == 1)
        server.process.terminate()
        for reply in replies:
            assert reply.result() == (503, {"error": "the server is stopping"})
        assert server.process.wait(60) == 0
