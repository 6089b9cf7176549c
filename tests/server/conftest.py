import os
import sys

import pytest
import torch

sys.path.append("tests/model")  # For graphs.py.


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        assert os.environ.get("TENON_REQUIRE_GPU") != "1", "no GPU"
        pytest.skip("no GPU")
    return request.param
