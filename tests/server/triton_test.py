"""libtriton_tenon.so in the real tritonserver. This runs in a network namespace of its own."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from repositories import PLUGIN, centred, same, save, times
from servers import until
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

ADDRESSES = {tritonclient.http: "127.0.0.1:8000", tritonclient.grpc: "127.0.0.1:8001"}
BACKEND = 'backend: "tenon" instance_group { kind: KIND_CPU } '
# Triton waits for exactly four rows, so a test knows which requests come together.
IN_FOURS = "max_batch_size: 4 dynamic_batching { max_queue_delay_microseconds: 100000000 }"
TYPES = ["?", "u2", "i1", "i8", "f2", "f8"]
ENSEMBLE = """platform: "ensemble"
input { name: "x" data_type: TYPE_FP32 dims: [-1, -1] }
output { name: "y" data_type: TYPE_FP32 dims: [-1, -1] }
ensemble_scheduling {
  step { model_name: "double" model_version: -1
         input_map { key: "x" value: "x" } output_map { key: "y" value: "half_way" } }
  step { model_name: "gelu" model_version: -1
         input_map { key: "x" value: "half_way" } output_map { key: "y" value: "y" } }
}"""


def fill(folder):
    def add(name, formula, config="", dtype="f4"):
        save(folder, name, formula, dtype=dtype)
        (folder / name / "config.pbtxt").write_text(BACKEND + config)

    add("double", times(2), 'parameters { key: "precision" value { string_value: "bf16" } }')
    add("gelu", lambda g, x: g.bias_gelu(x, [1.0, 1.0]))
    add("lookup", lambda g, x: g.Gather(np.arange(50, dtype="f4") * 10, g.Cast(x, to=7)), IN_FOURS)
    add("centred", centred, IN_FOURS)
    for dtype in TYPES:
        add(np_to_triton_dtype(np.dtype(dtype)), same, dtype=dtype)
    (folder / "both/1").mkdir(parents=True)
    (folder / "both/config.pbtxt").write_text(ENSEMBLE)


@pytest.fixture(scope="module", autouse=True)
def triton(tmp_path_factory):
    assert os.environ.get("TENON_OFF_NETWORK") == "entered"
    fill(folder := tmp_path_factory.mktemp("models"))
    backends = tmp_path_factory.mktemp("backends")
    (backends / "tenon").symlink_to(Path("server/triton").absolute())
    command = [
        f"{os.environ['TENON_DEPLOYMENT']}/triton/pytriton/tritonserver/bin/tritonserver",
        f"--model-repository={folder}",
        f"--backend-directory={backends}",
        f"--backend-config=tenon,plugins={Path(PLUGIN).absolute()}",
        *("--http-address=127.0.0.1", "--grpc-address=127.0.0.1", "--allow-metrics=false"),
        *("--allow-sagemaker=false", "--allow-vertex-ai=false"),
    ]

    def has_started():
        assert process.poll() is None
        with suppress(OSError), tritonclient.http.InferenceServerClient("127.0.0.1:8000") as client:
            return client.is_server_ready()

    with subprocess.Popen(
        command, env=os.environ | {"AWS_EC2_METADATA_DISABLED": "true"}
    ) as process:
        try:
            until(has_started)
            yield
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()


@pytest.fixture(params=ADDRESSES, ids=["http", "grpc"])
def protocol(request):
    return request.param


def infer(protocol, name, values, dtype="f4", **options):
    values = np.array(values, dtype)
    x = protocol.InferInput("x", list(values.shape), np_to_triton_dtype(values.dtype))
    with protocol.InferenceServerClient(ADDRESSES[protocol]) as client:
        return client.infer(name, [x.set_data_from_numpy(values)], **options)


def together(protocol, name, requests):
    """Returns each one's values or error, and how many runs they took."""

    def runs():
        with tritonclient.http.InferenceServerClient("127.0.0.1:8000") as client:
            return client.get_inference_statistics(name)["model_stats"][0]["execution_count"]

    def attempt(values):
        try:
            return infer(protocol, name, values).as_numpy("y").tolist()
        except InferenceServerException as error:
            return error.message()

    before = runs()
    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(attempt, requests)), runs() - before


def test_the_config_is_completed_from_the_file():
    with tritonclient.http.InferenceServerClient("127.0.0.1:8000") as client:
        for name in ("double", "lookup"):
            assert client.get_model_metadata(name)["inputs"] == [
                {"name": "x", "datatype": "FP32", "shape": [-1, -1]}
            ]


@pytest.mark.parametrize("dtype", TYPES)
def test_types_come_back_as_they_went(protocol, dtype):
    result = infer(protocol, np_to_triton_dtype(np.dtype(dtype)), [[0, 1]], dtype).as_numpy("y")
    assert result.dtype == dtype and result.tolist() == [[0, 1]]


def test_tritons_batch_is_one_run(protocol):
    assert together(protocol, "lookup", [[[1]], [[2], [3]], [[4]]]) == (
        [[[10]], [[20], [30]], [[40]]],
        1,
    )


def test_a_bad_request_fails_alone(protocol):
    answers, _ = together(protocol, "lookup", [[[1]], [[99]], [[3]], [[4]]])
    assert "99" in answers.pop(1) and answers == [[[10]], [[30]], [[40]]]


def test_rows_that_would_mix_are_kept_apart(protocol):
    assert together(protocol, "centred", [[[0], [2]], [[10], [30]]]) == (
        [[[-1], [1]], [[-10], [10]]],
        2,
    )


def test_a_custom_op_in_an_ensemble(protocol):
    np.testing.assert_allclose(
        infer(protocol, "both", [[5, -6]]).as_numpy("y"), [[11, 0]], atol=1e-5
    )


def test_a_profiled_request_gets_its_trace(protocol):
    trace = infer(protocol, "gelu", [[1, 2]], parameters={"profile": True}).get_response()
    text = (
        trace["parameters"]["trace"]
        if isinstance(trace, dict)
        else trace.parameters["trace"].string_param
    )
    assert "bias_gelu" in {event["name"] for event in json.loads(text)["traceEvents"]}
    with pytest.raises(InferenceServerException, match="'profile' must be"):
        infer(protocol, "gelu", [[1, 2]], parameters={"profile": "all"})
