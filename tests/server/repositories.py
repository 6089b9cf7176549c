"""Small models in Triton's layout, each from `x` to `y`, and `tenon serve` over them."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx
from graphs import Graph
from servers import Server, running

PLUGIN = "examples/custom_op/libbias_gelu.so"
Formula = Callable[[Graph, str], str]


def save(folder: Path, name: str, formula: Formula, version: int = 1, dtype: Any = "f4") -> Path:
    g = Graph()
    result = formula(g, g.input(np.zeros((1, 1), dtype), ["rows", "width"], "x"))
    g.proto.graph.node.append(onnx.helper.make_node("Identity", [result], ["y"]))
    g.proto.graph.output.append(g.proto.graph.input[0])
    g.proto.graph.output[0].name = "y"
    path = folder / name / str(version) / "model.onnx"
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(g.proto, path)
    return path


def times(factor: float) -> Formula:
    return lambda g, x: g.Mul(x, float(factor))


def same(_: Graph, x: str) -> str:
    return x


def centred(g: Graph, x: str) -> str:
    return str(g.Sub(x, g.ReduceMean(x, [0])))


def slow(g: Graph, x: str) -> str:
    """Returns x, after work that grows with the cube of its width. FOREVER takes an hour."""
    square = g.MatMul(g.Unsqueeze(x, [2]), g.Unsqueeze(x, [1]))
    for _ in range(1000):
        square = g.Tanh(g.MatMul(square, square))
    return str(g.Add(x, g.Mul(g.ReduceMean(square, [1], keepdims=0), 0.0)))


FOREVER = 4000


def serve(
    path: Path, *flags: Any, device: str = "cpu", log: IO[str] | None = None
) -> AbstractContextManager[Server]:
    return running("cli/tenon", "serve", path, "--device", device, *flags, log=log)


def infer_path(name: str) -> str:
    return f"/v2/models/{name}/infer"


def request(rows: Any, datatype: str = "FP32", **more: Any) -> dict[str, Any]:
    x = {"name": "x", "datatype": datatype, "shape": [len(rows), len(rows[0])], "data": rows}
    return {"inputs": [x], **more}


def answer(server: Server, name: str, rows: Any, **more: Any) -> Any:
    status, reply = server.ask(infer_path(name), request(rows, **more))
    assert status == 200, reply
    return reply["outputs"][0]["data"]


def failures(server: Server, name: str, cause: str) -> float:
    return server.metrics()[
        f'tenon_infer_failures_by_cause_total{{model="{name}",cause="{cause}"}}'
    ]


def queued(server: Server, name: str) -> float:
    return server.metrics()[f'tenon_queued_requests{{model="{name}"}}']
