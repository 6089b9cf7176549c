"""Files that are damaged, hostile or something else, and external data as people store it."""

import gzip
import random
import shutil

import numpy as np
import onnx
import pytest
import safetensors.numpy
from graphs import Graph, feed

import tenon

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + 64 * b"0" + b"\nsize 9\n"
WEIGHTS = np.arange(2000, dtype=np.float32)


def sample():
    g = Graph()
    return g.model(g.Relu(g.Add(g.input([1.0], name="x"), g.constant(WEIGHTS, "w"), name="sum")))


def assert_works(path):
    assert (feed(tenon.Model(path), {"x": np.float32([1])})[0] == WEIGHTS + 1).all()


def refused(model, words):
    with pytest.raises(tenon.Error, match=words):
        tenon.Model(model.SerializeToString() if isinstance(model, onnx.ModelProto) else model)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (POINTER, "Git LFS pointer"),
        (safetensors.numpy.save({"w": WEIGHTS}), "safetensors"),
        (b"PK\3\4" + bytes(40), "zip archive"),
        (gzip.compress(sample().SerializeToString()), "gzip"),
        (b"<!DOCTYPE html><title>model.onnx</title>", "web page"),
        (b"hello, world\n", "not an ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_kind_of_file_is_named(tmp_path, content, words):
    (tmp_path / "model.onnx").write_bytes(content)
    refused(tmp_path / "model.onnx", f"model.onnx: .*{words}")
    refused(content, words)


def test_a_path_that_is_no_file(tmp_path):
    refused(tmp_path / "missing.onnx", "missing.onnx: cannot open")
    refused(tmp_path, "not a regular file")


def test_every_truncation_says_so():
    g = Graph()
    del g.proto.opset_import[1:]
    data = g.model(g.Add(g.input([1.0]), [2.0])).SerializeToString()
    for length in range(1, len(data)):
        refused(data[:length], "truncated")


def test_damaged_bytes_load_or_are_refused():
    g, chance = Graph(), random.Random(0)
    x = g.input(np.ones((1, 2, 6), np.float32), [1, 2, 6])
    y = g.Conv(x, np.ones((2, 1, 2), np.float32), group=2, pads=[1, 0])
    y = g.Softmax(g.Reshape(g.Slice(g.Transpose(y), [1], [5]), g.Concat([-1], [2], axis=0)))
    data, loaded = g.model(y).SerializeToString(), 0
    for _ in range(3000):
        damaged = bytearray(data)
        damaged[chance.randrange(len(data))] = chance.randrange(256)
        try:
            tenon.Model(bytes(damaged))
            loaded += 1
        except tenon.Error as error:
            assert str(error).isprintable() or not str(error).isascii()
    assert 100 < loaded < 2900


def test_every_unsupported_op_is_named_at_once():
    g = Graph(17)
    x = g.input([1.0])
    types = [f"Unheard{letter}" for letter in "ABCDEFGHIJKLMNOPQRST"]
    outputs = [getattr(g, op)(x, name=f"/a/long/path/to/{op}\n") for op in 2 * types]
    with pytest.raises(tenon.Error) as error:
        g.load(*outputs, g.Gelu(x), g.missing(x))
    for op in types:
        assert str(error.value).count(f"{op} (opset 17, node '/a/long/path/to/{op}?')") == 1
    assert "Gelu (opset 17, node 'Gelu #40'), missing (domain tenon" in str(error.value)


def nest(model):
    node = model.graph.node[0]
    for _ in range(40):
        node = node.attribute.add(name="body").g.node.add()


SPOILERS = {
    "cycle through": lambda m: m.graph.node[0].input.__setitem__(0, m.graph.node[1].output[0]),
    "nothing defines its input 'y'": lambda m: m.graph.node[0].input.__setitem__(0, "y"),
    "'w' is defined twice": lambda m: m.graph.node[1].output.__setitem__(0, "w"),
    "output 'y': nothing defines it": lambda m: setattr(m.graph.output[0], "name", "y"),
    r"unsupported ops: Add \(opset 6": lambda m: setattr(m.opset_import[0], "version", 6),
    "opset is 28, but Tenon reads 1 to 27": lambda m: setattr(m.opset_import[0], "version", 28),
    "'w': it has 8000 bytes, but": lambda m: m.graph.initializer[0].dims.append(1 << 30),
    "negative or too large": lambda m: m.graph.initializer[0].dims.append(-1),
    "rank 9, but the most is 8": lambda m: m.graph.initializer[0].dims.extend([1] * 8),
    "'w': Tenon has no type float8e4m3fn": lambda m: setattr(
        m.graph.initializer[0], "data_type", 17
    ),
    "'sum': Add does not take attribute 'axis'": lambda m: m.graph.node[0].attribute.add(
        name="axis"
    ),
    "'sum': input 1 of Add is missing": lambda m: m.graph.node[0].input.pop(),
    "nested more than 100 deep": nest,
}


@pytest.mark.parametrize("words", SPOILERS)
def test_a_faulty_graph_is_named(words):
    model = sample()
    SPOILERS[words](model)
    refused(model, words)


def test_too_many_nodes_are_refused():
    nodes = b"\x0a\x00" * 1_000_001
    refused(sample().SerializeToString() + b"\x3a\x82\x89\x7a" + nodes, "the most is 1000000")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model").mkdir()
    onnx.save(sample(), tmp_path / "model/m.onnx", save_as_external_data=True, location="m.data")
    return tmp_path / "model"


def relocate(folder, location):
    model = onnx.load(folder / "m.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = str(location)
    (folder / "m.onnx").write_bytes(model.SerializeToString())


def test_external_data_beside_below_and_by_a_relative_path(folder, monkeypatch):
    monkeypatch.chdir(folder)
    assert_works("m.onnx")
    (folder / "weights").mkdir()
    (folder / "m.data").rename(folder / "weights/m..data")
    relocate(folder, "./weights/m..data")
    (folder.parent / "link").symlink_to(folder)
    assert_works(folder.parent / "link/m.onnx")


def test_a_hugging_face_cache(folder):
    snapshot = folder.parent / "snapshots/main/onnx"
    snapshot.mkdir(parents=True)
    blobs = folder.rename(folder.parent / "blobs")
    for name, blob in (("m.onnx", "1a"), ("m.data", "2b")):
        (blobs / name).rename(blobs / blob)
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
    assert_works(snapshot / "m.onnx")


def test_external_data_outside_the_folder_is_refused(folder):
    outside = shutil.copy(folder / "m.data", folder.parent / "model-secret")
    (folder / "link").symlink_to(outside)
    (folder / "up").symlink_to(folder.parent)
    for location in (outside, "../model-secret", "link", "up/model-secret", "../missing"):
        relocate(folder, location)
        refused(folder / "m.onnx", "outside the model's folder")


def test_external_data_that_is_missing_short_or_a_pointer(folder):
    refused((folder / "m.onnx").read_bytes(), "needs data_folder")
    for content, words in ((bytes(100), "truncated"), (POINTER, "Git LFS pointer")):
        (folder / "m.data").write_bytes(content)
        refused(folder / "m.onnx", f"external data 'm.data': .*{words}")
    (folder / "m.data").unlink()
    refused(folder / "m.onnx", "external data 'm.data': it is missing")
