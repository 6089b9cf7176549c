"""ONNX's own test cases, for each op that Tenon has."""

import warnings

import numpy as np
import onnx
import pytest
from graphs import feed
from onnx.backend.test.case.node import collect_testcases

import tenon

NAMES = """Add And BatchNormalization Cast Clip Col2Im Concat Constant ConstantOfShape Conv Div
Equal Erf Expand Flatten Gather GatherElements GatherND Gelu Gemm GlobalAveragePool GreaterOrEqual
Identity InstanceNormalization IsNaN LayerNormalization LessOrEqual MatMul Max MaxPool Min Mod Mul
Pad Pow Range ReduceL2 ReduceMean ReduceSum Relu Reshape Shape Slice Softmax Split Sqrt Squeeze Sub
Tanh Tile Transpose Unique Unsqueeze Where"""
TYPES = set(NAMES.split())
NEWEST_OPSET = 27
DTYPES = {*range(1, 8), *range(9, 14), onnx.TensorProto.BFLOAT16}


def is_covered(case):
    graph = case.model.graph
    return (
        all(node.op_type in TYPES and not node.domain for node in graph.node)
        and all(x.type.tensor_type.elem_type in DTYPES for x in (*graph.input, *graph.output))
        and all(x.version <= NEWEST_OPSET for x in case.model.opset_import)
    )


with warnings.catch_warnings(action="ignore"):
    CASES = [case for case in collect_testcases(None) if is_covered(case)]
for case in CASES:
    # A case names the opset in which its op last changed.
    for opset in case.model.opset_import:
        opset.version = max(opset.version, 11)


def as_array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


@pytest.mark.skipif(onnx.defs.onnx_opset_version() > NEWEST_OPSET, reason="its cases are too new")
def test_every_type_has_a_case():
    found = {node.op_type for case in CASES for node in case.model.graph.node}
    assert found == TYPES


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_as_given_and_with_all_inputs_but_the_first_constant(case, device):
    inputs, expected = ([as_array(x) for x in side] for side in case.data_sets[0])
    given = dict(zip((x.name for x in case.model.graph.input), inputs, strict=True))
    fixed = onnx.ModelProto.FromString(case.model.SerializeToString())
    del fixed.graph.input[1:]
    for name in list(given)[1:]:
        fixed.graph.initializer.append(onnx.numpy_helper.from_array(given[name], name))
    for proto, fed in ((case.model, given), (fixed, dict(list(given.items())[:1]))):
        results = feed(tenon.Model(proto.SerializeToString(), device), fed)
        for result, wanted in zip(results, expected, strict=True):
            wanted = wanted.astype(np.float32) if wanted.dtype.name == "bfloat16" else wanted
            assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
            np.testing.assert_allclose(result, wanted, case.rtol, max(case.atol, 1e-6))
