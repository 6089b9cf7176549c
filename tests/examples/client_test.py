"""NVIDIA's own client drives the server."""

import numpy as np
import pytest
import torch
import tritonclient.http as triton
from serving import LINES, serving
from tritonclient.utils import InferenceServerException, np_to_triton_dtype


@pytest.fixture(scope="module")
def client(device, random_resnet):
    with (
        serving("--resnet", random_resnet[1], device=device) as server,
        triton.InferenceServerClient(server.address, concurrency=4) as connected,
    ):
        yield connected


def given(name, values, binary=True):
    tensor = triton.InferInput(name, list(values.shape), np_to_triton_dtype(values.dtype))
    return [tensor.set_data_from_numpy(values, binary_data=binary)]


def test_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("resnet18", "1") and not client.is_model_ready("resnet50")
    assert client.get_server_metadata()["name"] == "tenon"
    assert client.get_model_metadata("resnet18")["outputs"][0]["shape"] == [-1, 1000]


def test_digits_in_binary_json_and_a_mixture(client):
    truth, pixels = min(LINES.items())
    result = client.infer(
        "digits", given("image", pixels), request_id="7", parameters={"profile": "ops"}
    )
    assert result.as_numpy("text").tolist() == [truth.encode()]
    assert result.get_response()["id"] == "7" and result.get_response()["parameters"]["trace_id"]
    wanted = [
        triton.InferRequestedOutput("confidence"),
        triton.InferRequestedOutput("text", binary_data=False),
    ]
    mixed = client.infer("digits", given("image", pixels, False), outputs=wanted)
    assert mixed.as_numpy("text").tolist() == [truth]
    assert mixed.as_numpy("confidence") == result.as_numpy("confidence")


def test_many_at_once(client):
    pending = {
        truth: client.async_infer("digits", given("image", pixels))
        for truth, pixels in LINES.items()
    }
    right = sum(
        asked.get_result().as_numpy("text")[0] == truth.encode() for truth, asked in pending.items()
    )
    assert right >= 0.97 * len(LINES)


@pytest.mark.parametrize("batch, binary", [(0, True), (1, False), (5, True)])
def test_resnet(client, random_resnet, batch, binary):
    images = torch.randn(batch, 3, 224, 224)
    logits = client.infer("resnet18", given("images", images.numpy(), binary)).as_numpy("logits")
    np.testing.assert_allclose(logits, random_resnet[0](images), atol=1e-3)


def test_an_error_reaches_the_client(client):
    with pytest.raises(InferenceServerException, match=r"\[N, 3, 224, 224\]"):
        client.infer("resnet18", given("images", np.zeros((1, 3, 8, 8), np.float32)))
