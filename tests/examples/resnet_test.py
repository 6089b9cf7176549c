"""ResNet-18 against timm with the real checkpoint, and against torchvision with random weights."""

import copy
import json
import os
import re
import subprocess

import numpy as np
import timm
import torch
from PIL import Image, ImageOps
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
    pictures = [ImageOps.exif_transpose(Image.open(path)) for path in paths]
    expected = model(torch.stack([PREPARE(picture.convert("RGB")) for picture in pictures]))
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
        "inks.jpg": (Image.merge("CMYK", (*picture.split(), picture.convert("L"))), {}),
    }
    for orientation in range(10):
        exif = Image.Exif()
        exif[0x0112], exif.endian = orientation, "<>"[orientation % 2]
        for ending in ("jpg", "png"):
            kinds[f"turned{orientation}.{ending}"] = picture, {"exif": exif}
    for name, (variant, options) in kinds.items():
        variant.save(folder / name, **options)
    clean = (folder / "turned6.jpg").read_bytes()
    (folder / "stray.jpg").write_bytes(clean.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1) + b"more")
    return [folder / name for name in (*kinds, "stray.jpg")]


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
    picture.save(tmp_path / "scans.jpg", progressive=True)
    os.truncate(tmp_path / "scans.jpg", (tmp_path / "scans.jpg").read_bytes().rindex(b"\xff\xc4"))
    stray = (tmp_path / "cut.jpg").read_bytes().replace(b"\xff\xdb", b"\0\0\xff\xdb", 1)
    (tmp_path / "stray.jpg").write_bytes(stray)
    for name in ("cut.png", "cut.jpg", "stray.jpg"):
        os.truncate(tmp_path / name, 2000)
    (tmp_path / "text.png").write_text("hello")
    names = ["cut.png", "cut.jpg", "scans.jpg", "stray.jpg", "text.png", "absent.png", "whole.png"]
    said = resnet(
        "--cpu", "--weights", random_resnet[1], *(tmp_path / name for name in names), status=1
    )
    assert said.count("%") == 5 and all(f"{name}: " in said for name in names[:-1])

    save_file(
        {**random_resnet[0].state_dict(), "fc.bias": torch.zeros(10)},
        tmp_path / "model.safetensors",
    )
    assert "fc.bias is float32 [10]" in resnet("--cpu", "--weights", tmp_path, "x", status=1)
    offline = {"TENON_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    assert "could not download" in resnet("x", status=1, **offline)


def test_checkpoints_as_people_save_them(random_resnet, tmp_path):
    from safetensors.torch import save_file

    Image.effect_noise((300, 300), 50).save(picture := tmp_path / "picture.png")
    for dtype in (torch.float16, torch.bfloat16):
        (folder := tmp_path / str(dtype)).mkdir()
        halves = {name: x.to(dtype) for name, x in random_resnet[0].state_dict().items()}
        saved = {f"module._orig_mod.{name}": x for name, x in halves.items()}
        saved["extra"] = torch.ones(2).to(torch.float8_e4m3fn)
        shards = {name: f"part{i % 2}.safetensors" for i, name in enumerate(saved)}
        for shard in set(shards.values()):
            save_file(
                {name: x for name, x in saved.items() if shards[name] == shard}, folder / shard
            )
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
        model = copy.deepcopy(random_resnet[0])
        model.load_state_dict(halves)
        assert_matches(model, [picture, picture], "--cpu", "--weights", folder)


def test_labels_are_read_or_their_fault_is_named(random_resnet, tmp_path):
    (tmp_path / "model.safetensors").symlink_to(random_resnet[1] / "model.safetensors")
    Image.effect_noise((300, 300), 50).save(picture := tmp_path / "picture.png")
    text = json.dumps(
        {"id2label": dict.fromkeys(range(1000), "größe\33")}, indent=1, ensure_ascii=False
    )

    def said(content, status):
        (tmp_path / "labels.json").write_bytes(content)
        return resnet("--cpu", "--weights", tmp_path, picture, status=status)

    assert said(text.replace("\n", "\r\n").encode("utf-8-sig"), 0).count("größe?\n") == 5
    trailing = text.replace('"\n }', '",\n }').encode()
    assert re.search(r"labels.json: .*trailing comma.*line 100[23]", said(trailing, 1))
    assert "UTF-16" in said(text.encode("utf-16"), 1)
    assert "'id2label' is missing" in said(b'{"0": "tench"}', 1)
