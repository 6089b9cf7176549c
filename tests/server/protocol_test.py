"""Requests as clients send them, and what NVIDIA's own client asks of `tenon serve`."""

import gzip
import json
import math
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.http as triton
from repositories import PLUGIN, answer, centred, infer_path, request, same, save, serve, times
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

TYPES = ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]
ODD_NAME = 'a "b\\ é'


@pytest.fixture(scope="module")
def server(device, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    save(folder, "double", times(2), version=3)
    save(folder, "centred", centred)
    save(folder, "gelu", lambda g, x: g.bias_gelu(x, [1.0, 1.0]))
    save(folder, ODD_NAME, same)
    for dtype in TYPES:
        save(folder, np_to_triton_dtype(np.dtype(dtype)), same, dtype=dtype)
    config = {
        "labels": ["cat", "dog", "émeu"],
        "max_batch": 8,
        "workers": 1,
        "warm_up": [{"x": [2, 3]}],
    }
    (folder / "double/config.json").write_text(json.dumps(config))
    with serve(folder, "--plugin", PLUGIN, device=device) as running:
        yield running


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.address) as connected:
        yield connected


def given(values, binary=True):
    tensor = triton.InferInput("x", list(values.shape), np_to_triton_dtype(values.dtype))
    return [tensor.set_data_from_numpy(values, binary_data=binary)]


def test_metadata_config_and_index(client):
    port = {"datatype": "FP32", "shape": [-1, -1]}
    assert client.get_model_metadata("double", "3") == {
        "name": "double",
        "versions": ["3"],
        "platform": "tenon",
        "inputs": [{"name": "x", **port}],
        "outputs": [{"name": "y", **port}],
    }
    assert client.is_model_ready("double", "3") and not client.is_model_ready("double", "1")
    config = client.get_model_config("double")
    assert config["input"] == [{"name": "x", "data_type": "TYPE_FP32", "dims": [-1, -1]}]
    assert config["dynamic_batching"]["preferred_batch_size"] == [8]
    assert {
        "name": "double",
        "version": "3",
        "state": "READY",
    } in client.get_model_repository_index()
    with pytest.raises(InferenceServerException, match="--allow-loading"):
        client.unload_model("double")


def test_statistics_and_metrics_count_rows_and_runs(server, client):
    client.infer(ODD_NAME, given(np.ones((3, 2), "f4")))
    with pytest.raises(InferenceServerException, match="must be FP32"):
        client.infer(ODD_NAME, given(np.ones((3, 2), "f8")))
    (stats,) = client.get_inference_statistics(ODD_NAME)["model_stats"]
    assert stats in client.get_inference_statistics()["model_stats"]
    assert (
        stats["inference_count"],
        stats["execution_count"],
        stats["batch_stats"][0]["batch_size"],
    ) == (3, 1, 3)
    assert [stats["inference_stats"][key]["count"] for key in ("success", "fail", "queue")] == [
        1,
        1,
        1,
    ]
    metrics, label = server.metrics(), r'model="a \"b\\ é"'
    assert [metrics[f'tenon_batch_size_bucket{{{label},le="{end}"}}'] for end in (2, 4)] == [0, 1]
    assert metrics[f"tenon_queue_seconds_count{{{label}}}"] == 1
    assert metrics[f'tenon_infer_failures_by_cause_total{{{label},cause="bad_request"}}'] == 1


@pytest.mark.parametrize("dtype", TYPES)
def test_every_type_keeps_its_extremes(server, client, dtype):
    kind = np.dtype(dtype).kind
    ends = None if kind == "b" else np.finfo(dtype) if kind == "f" else np.iinfo(dtype)
    values = np.array([[ends.min, ends.max] if ends else [False, True]], dtype)
    name = np_to_triton_dtype(values.dtype)
    for binary in (True,) if dtype == "f2" else (True, False):
        wanted = [triton.InferRequestedOutput("y", binary_data=binary)]
        np.testing.assert_array_equal(
            client.infer(name, given(values, binary), outputs=wanted).as_numpy("y"), values
        )
    for beyond in (int(ends.min) - 1, int(ends.max) + 1) if kind in "iu" else ():
        assert server.ask(infer_path(name), request([[beyond]], name))[0] == 400


def test_numbers_as_python_writes_them(server):
    values = answer(server, "FP32", [[math.nan, -math.inf, 100000000000000000000, -0.0]])
    np.testing.assert_array_equal(values, np.float32([math.nan, -math.inf, 1e20, 0]))
    assert "not a FP32" in server.ask(infer_path("FP32"), request([[1e39]]))[1]["error"]
    assert "as binary" in server.ask(infer_path("FP16"), request([[1]], "FP16"))[1]["error"]


def test_bodies_as_editors_save_them(server):
    text = json.dumps(request([[1]]), indent=1).replace("\n", "\r\n")
    assert server.ask(infer_path("double"), text.encode("utf-8-sig"))[0] == 200
    assert "UTF-16" in server.ask(infer_path("double"), text.encode("utf-16"))[1]["error"]


@pytest.mark.parametrize(
    "encoding, compress", [("gzip", gzip.compress), ("deflate", zlib.compress)]
)
def test_compressed_bodies(server, client, encoding, compress):
    values = np.arange(60_000, dtype="f4").reshape(2, -1)
    result = client.infer(
        "double",
        given(values),
        request_compression_algorithm=encoding,
        response_compression_algorithm=encoding,
    )
    np.testing.assert_array_equal(result.as_numpy("y"), 2 * values)
    body = compress(json.dumps(request([[1]])).encode())
    for damaged, status, words in [
        (compress(b" " * (2**25 + 1)), 413, "a body may have"),
        (body[:-3], 400, "cut short"),
        (b"{}", 400, "cannot be inflated"),
    ]:
        refusal = server.ask(infer_path("double"), damaged, Content_Encoding=encoding)
        assert refusal[0] == status and words in refusal[1]["error"]


@pytest.mark.parametrize("binary", [True, False])
def test_classes_are_spelt_as_triton_does(client, binary):
    scores = np.float32([[0.5, 2, 1, 4], [math.nan, -1, 3, -1]])
    wanted = [triton.InferRequestedOutput("y", binary, class_count=3)]
    found = client.infer("double", given(scores), outputs=wanted).as_numpy("y")
    assert [[text.decode() if binary else text for text in row] for row in found] == [
        ["8.000000:3", "4.000000:1:dog", "2.000000:2:émeu"],
        ["6.000000:2:émeu", "-2.000000:1:dog", "-2.000000:3"],
    ]


def test_names_are_checked_and_foreign_parameters_ignored(server):
    outputs = [{"name": "y", "parameters": {"content_type": "np"}}]
    assert answer(server, "double", [[1]], outputs=outputs, parameters={"content_type": "np"}) == [
        2
    ]
    assert (
        "'y' is named twice"
        in server.ask(infer_path("double"), request([[1]], outputs=outputs * 8))[1]["error"]
    )
    wrong = request([[1]])
    wrong["inputs"][0]["name"] = "pixels"
    assert server.ask(infer_path("double"), wrong) == (
        400,
        {"error": "the model has no input named 'pixels'; it has one named 'x'"},
    )


def test_a_custom_op_in_a_model_and_a_trace_with_its_queue(server):
    _, reply = server.ask(infer_path("gelu"), request([[9, -11]], parameters={"profile": True}))
    assert reply["outputs"][0]["data"] == pytest.approx([10, 0], abs=1e-5)
    events = server.ask(f"/v2/traces/{reply['parameters']['trace_id']}")[1]["traceEvents"]
    assert {"queue", "bias_gelu"} <= {event["name"] for event in events}


def test_each_of_many_clients_gets_its_own_answer(server):
    def check(i):
        assert answer(server, "double", [[i, 1]]) == [2 * i, 2]
        assert answer(server, "centred", [[i], [i + 2]]) == [-1, 1]

    with ThreadPoolExecutor(32) as pool:
        list(pool.map(check, range(600)))
