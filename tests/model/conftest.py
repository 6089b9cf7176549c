import os

import pytest
import torch


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        assert os.environ.get("TENON_REQUIRE_GPU") != "1", "no GPU"
        pytest.skip("no GPU")
    return request.param


@pytest.fixture(params=["", "all"], ids=["passes", "no_passes"])
def run(request, device):
    """Runs a Graph's outputs, on each device with the passes on and off."""
    return lambda graph, *outputs: graph.run(*outputs, device=device, disabled=request.param)
