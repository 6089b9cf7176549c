"""Writing small ONNX graphs as formulas: `g.Add(g.input(x), 1.0)`."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from onnx import ModelProto, helper, numpy_helper

import tenon

Array = np.ndarray[Any, Any]


def to_torch(array: Array) -> torch.Tensor:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.astype(np.float32)).bfloat16()
    return torch.from_numpy(array.copy())


def to_numpy(tensor: torch.Tensor) -> Array:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).cpu().numpy()


def feed(model: tenon.Model, inputs: Mapping[str, Array]) -> list[Array]:
    given = {name: to_torch(array) for name, array in inputs.items()}
    return [to_numpy(tensor) for tensor in model.run(given).values()]


def run_peer(model: bytes | str, inputs: Mapping[str, Array]) -> list[Array]:
    """ONNX Runtime's outputs, without its own rewriting."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    return list(onnxruntime.InferenceSession(model, options).run(None, inputs))


class Graph:
    """A value is its name. Anything else that is given to an op becomes a constant."""

    def __init__(self, opset: int = 20) -> None:
        versions = {"": opset, "tenon": 1, "com.microsoft": 1}
        self.proto = helper.make_model(
            helper.make_graph([], "test", [], []),
            opset_imports=[
                helper.make_opsetid(name, version) for name, version in versions.items()
            ],
            ir_version=10,
        )
        self.inputs: dict[str, Array] = {}
        self.count = 0

    def _name(self) -> str:
        self.count += 1
        return f"v{self.count}"

    @staticmethod
    def _array(value: Any) -> Array:
        array = np.asarray(value)
        is_python_float = array.dtype == np.float64 and not hasattr(value, "dtype")
        return array.astype(np.float32) if is_python_float else array

    def input(self, value: Any, shape: Any = None, name: str = "") -> str:
        """Its sizes are symbols, unless `shape` says otherwise."""
        name, array = name or self._name(), self._array(value)
        sizes = [f"{name}_{i}" for i in range(array.ndim)] if shape is None else shape
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.proto.graph.input.append(helper.make_tensor_value_info(name, kind, sizes))
        self.inputs[name] = array
        return name

    def constant(self, value: Any, name: str = "") -> str:
        name = name or self._name()
        self.proto.graph.initializer.append(numpy_helper.from_array(self._array(value), name))
        return name

    def __getattr__(self, op: str) -> Callable[..., Any]:
        def add(*inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
            names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
            made = [self._name() for _ in range(outputs)]
            domain = attributes.pop("domain", "tenon" if op.islower() else "")
            node = helper.make_node(op, names, made, domain=domain, **attributes)
            self.proto.graph.node.append(node)
            return made[0] if outputs == 1 else made

        return add

    def model(self, *outputs: str) -> ModelProto:
        del self.proto.graph.output[:]
        self.proto.graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
        return self.proto

    def load(
        self, *outputs: str, device: str = "cpu", disabled: str = "", precision: str | None = None
    ) -> tenon.Model:
        data = self.model(*outputs).SerializeToString()
        return tenon.Model(data, device, precision=precision, disabled_passes=disabled)

    def run(self, *outputs: str, device: str = "cpu", disabled: str = "") -> list[Array]:
        return feed(self.load(*outputs, device=device, disabled=disabled), self.inputs)

    def peer(self, *outputs: str) -> list[Array]:
        return run_peer(self.model(*outputs).SerializeToString(), self.inputs)
