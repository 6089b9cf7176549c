"""ResNet-18 against timm with the real checkpoint, and against torchvision with random weights."""

import os
import subprocess

import numpy as np
import timm
import torch
from PIL import Image
from serving import serving

PREPARE = timm.data.create_transform(224, crop_pct=0.95, interpolation="bicubic")


def resnet(*arguments, status=0, **environment):
    command = ["examples/resnet/resnet", *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, env={**os.environ, **environment}
    )
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr * status


def assert_matches(model, paths, *flags):
    expected = model(torch.stack([PREPARE(Image.open(path).convert("RGB")) for path in paths]))
    found = np.loadtxt(resnet("--logits", *flags, *paths).splitlines())
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3)


def variants(picture, folder):
    with_alpha = picture.convert("RGBA")
    with_alpha.putalpha(picture.convert("L"))
    kinds = {
        "grey.png": (picture.convert("L"), {}),
        "grey_alpha.png": (with_alpha.convert("LA"), {}),
        "one_bit.png": (picture.convert("1"), {}),
        "palette.png": (picture.quantize(13), {"transparency": 0}),
        "alpha.png": (with_alpha, {}),
        "upright_and_small.png": (picture.rotate(90, expand=True).resize((61, 100)), {}),
        "one_pixel.png": (picture.resize((1, 1)), {}),
        "grey.jpg": (picture.convert("L"), {}),
        "progressive.jpg": (picture, {"progressive": True}),
    }
    for name, (variant, options) in kinds.items():
        variant.save(folder / name, **options)
    return [folder / name for name in kinds]


def test_downloaded_weights_match_timm_on_photographs(tmp_path, monkeypatch):
    from safetensors.torch import load_file
    from sklearn.datasets import load_sample_images

    monkeypatch.setenv("TENON_CACHE", str(tmp_path))
    photographs = load_sample_images().filenames
    assert "daisy" in resnet("--cpu", photographs[1])
    model = timm.create_model("resnet18.a1_in1k").eval().requires_grad_(False)
    model.load_state_dict(load_file(tmp_path / "models/timm/resnet18.a1_in1k/model.safetensors"))
    assert_matches(model, photographs + variants(Image.open(photographs[0]), tmp_path), "--cpu")


def test_random_weights_match_torchvision(device, random_resnet, tmp_path):
    model, folder = random_resnet
    noise = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint8)
    paths = variants(Image.fromarray(noise).resize((400, 301)), tmp_path)
    assert_matches(model, paths, "--weights", folder, *(["--cpu"] if device == "cpu" else []))


def test_batches_match_torchvision(device, random_resnet):
    model, folder = random_resnet
    with serving("--resnet", folder, device=device) as server:
        for batch in (2, 2, 32 if device == "cuda" else 5):
            images = torch.randn(batch, 3, 224, 224)
            head = (
                f'{{"inputs":[{{"name":"images","datatype":"FP32","shape":{list(images.shape)},'
                f'"parameters":{{"binary_data_size":{images.nbytes}}}}}]}}'
            ).encode()
            _, reply = server.ask(
                "/v2/models/resnet18/infer",
                head + images.numpy().tobytes(),
                Inference_Header_Content_Length=str(len(head)),
            )
            np.testing.assert_allclose(
                reply["outputs"][0]["data"], model(images).ravel(), atol=1e-3
            )


def test_bad_files_are_named_and_the_others_are_still_read(random_resnet, tmp_path):
    from safetensors.torch import save_file

    picture = Image.effect_noise((300, 300), 50)
    for name in ("whole.png", "cut.png", "cut.jpg"):
        picture.save(tmp_path / name)
    for name in ("cut.png", "cut.jpg"):
        os.truncate(tmp_path / name, 2000)
    (tmp_path / "text.png").write_text("hello")
    names = ["cut.png", "cut.jpg", "text.png", "absent.png", "whole.png"]
    said = resnet(
        "--cpu", "--weights", random_resnet[1], *(tmp_path / name for name in names), status=1
    )
    assert said.count("%") == 5 and all(f"{name}: " in said for name in names[:-1])

    save_file(
        {**random_resnet[0].state_dict(), "fc.bias": torch.zeros(10)},
        tmp_path / "model.safetensors",
    )
    assert "fc.bias is float32 [10]" in resnet("--cpu", "--weights", tmp_path, "x", status=1)
    nowhere = {"TENON_CACHE": str(tmp_path), "HF_ENDPOINT": f"file://{tmp_path}"}
    assert "could not download" in resnet("x", status=1, **nowhere)
