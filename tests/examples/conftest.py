import os
import subprocess

import pytest


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        listed = subprocess.run(
            ["examples/server/server", "--list-ops"], capture_output=True, text=True
        )
        if "no GPU" in listed.stderr:
            assert os.environ.get("TENON_REQUIRE_GPU") != "1", listed.stderr
            pytest.skip("no GPU")
    return request.param


@pytest.fixture(scope="session")
def random_resnet(tmp_path_factory):
    """torchvision's ResNet-18 with random weights and statistics, and a folder that holds them."""
    import torch
    import torchvision
    from safetensors.torch import save_file

    torch.manual_seed(0)
    model = torchvision.models.resnet18().eval().requires_grad_(False)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            for values in (module.weight, module.running_var):
                values.uniform_(0.5, 1.5)
            for values in (module.bias, module.running_mean):
                values.normal_(0, 0.2)
    folder = tmp_path_factory.mktemp("resnet")
    save_file(model.state_dict(), folder / "model.safetensors")
    return model, folder
