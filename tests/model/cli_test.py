"""The `tenon` program, as a user runs it."""

import json
import os
import subprocess

import numpy as np
import onnx
import pytest
from graphs import Graph

PROGRAM, PLUGIN = map(os.path.abspath, ("cli/tenon", "examples/custom_op/libbias_gelu.so"))
X, WEIGHTS = np.arange(6, dtype=np.float32).reshape(2, 3), np.ones((3, 100), np.float32)
LAYER = "/encoder/layers.0/feed_forward/output/MatMul"


@pytest.fixture
def tenon(tmp_path, monkeypatch):
    g = Graph()
    product = g.MatMul(g.input(X, ["batch", 3], "x"), WEIGHTS, name=LAYER)
    y = g.Mul(g.Add(product, WEIGHTS[0]), g.input(X[:, :1], ["batch", 1], "scale"), name="scaling")
    g.proto.graph.node.append(onnx.helper.make_node("Shape", [y], ["../size\x1b"]))
    onnx.save(g.model(y, "../size\x1b"), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "scale.npy", X[:, :1])
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BUILD_WORKING_DIRECTORY", raising=False)

    def run(command, status=0):
        done = subprocess.run([PROGRAM, *command.split()], capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        assert "\x1b" not in done.stdout + done.stderr
        return done.stderr if status else done.stdout

    run.output = y
    return run


def test_inspect(tenon):
    text = tenon("inspect m.onnx --shape batch=8192 --device cpu")
    for words in ("x      float32[batch, 3]", "MatMul 1, Add 1", "fuse_bias 1", "outputs  3.1 MiB"):
        assert words in text
    dump = tenon("inspect m.onnx --dump").split("== ")
    assert " = add(" in dump[1] and " = add(" not in dump[-1]


@pytest.mark.parametrize("stored", [X, np.asfortranarray(X), X.astype(">f4")])
def test_run(tenon, device, stored):
    np.save("x.npy", stored)
    tenon(f"run m.onnx --input scale=scale.npy x.npy --output out --device {device}")
    assert sorted(os.listdir("out")) == ["_._size_.npy", f"{tenon.output}.npy"]
    assert (np.load(f"out/{tenon.output}.npy") == (X @ WEIGHTS + 1) * X[:, :1]).all()
    assert np.load("out/_._size_.npy").tolist() == [2, 100]


def test_bench(tenon, device):
    figures = json.loads(tenon(f"bench m.onnx --shape x=64x3 --runs 20 --json --device {device}"))
    assert 0 < figures["median_us"] <= figures["p99_us"]
    assert figures["first_answer_ms"] > 0 and figures["peak_bytes"] >= 64 * 100 * 4


def test_profile(tenon, device):
    table = tenon(f"profile m.onnx --trace trace.json --device {device}")
    with open("trace.json") as file:
        names = " ".join(event["name"] for event in json.load(file)["traceEvents"])
    assert all(name in text for name in (LAYER, "scaling") for text in (table, names))


def test_a_plugin(tenon):
    g = Graph()
    onnx.save(g.model(g.bias_gelu(g.input(X), X[0])), "custom.onnx")
    assert "bias_gelu (domain tenon" in tenon("run custom.onnx x.npy", 1)
    assert "float32[2, 3]" in tenon(f"run custom.onnx x.npy --plugin {PLUGIN}")


def test_mistakes_are_named(tenon):
    np.savez("x.npz", x=X)
    np.save("wide.npy", X.astype(np.float64))
    np.save("words.npy", ["a"])
    with open("x.npy", "rb") as whole, open("short.npy", "wb") as short:
        short.write(whole.read()[:-1])
    for command, status, words in [
        ("", 2, "usage:"),
        ("train m.onnx", 2, "no command 'train'"),
        ("bench m.onnx --fast", 2, "no flag '--fast'"),
        ("bench m.onnx --device gpu", 2, "cpu, cuda or cuda:N"),
        ("bench m.onnx --precision int8", 1, "'int8'"),
        ("bench m.onnx --shape y=1", 1, "which are: x, scale"),
        ("bench m.onnx --shape x=1x-3", 1, "such as 1x128"),
        ("bench m.onnx --shape x=1x4", 1, "must be float32[batch, 3]"),
        ("bench m.onnx --shape batch=999999999999", 1, "memory"),
        ("run x.npy", 1, "not an ONNX model"),
        ("run m.onnx x.npy", 1, "'scale' is missing"),
        ("run m.onnx x.npz", 1, "x.npz: this is an .npz"),
        ("run m.onnx short.npy", 1, "truncated"),
        ("run m.onnx words.npy", 1, "dtype is '<U1'"),
        ("run m.onnx wide.npy scale.npy", 1, "'x' is float64[2, 3]"),
        ("run m.onnx x.npy scale.npy --output x.npy", 1, "cannot write"),
    ]:
        assert words in tenon(command, status), command
