"""ONNX's own test cases. Each is right, or else is refused at load by the name of what it needs."""

import re
import warnings

import numpy as np
import onnx
import pytest
from graphs import feed
from onnx.backend.test.case.node import collect_testcases

import tenon

LACKING = """BitCast DeformConv Det ImageDecoder LinearAttention MelWeightMatrix Optional[A-Za-z]*
SequenceMap TfIdfVectorizer"""
REFUSAL = (
    rf"unsupported ops: (Scan \(opset 8|({'|'.join(LACKING.split())}) )|must be 'avg'|a sequence"
)
RANDOM = "test_bernoulli|test_training_dropout(?!_zero)"
NEWEST_OPSET = 27
DTYPES = {*range(1, 8), *range(9, 14), onnx.TensorProto.BFLOAT16}


def is_covered(case):
    graph = case.model.graph
    return (
        not any(node.domain for node in graph.node)
        and all(x.type.tensor_type.elem_type in DTYPES for x in (*graph.input, *graph.output))
        and all(x.version <= NEWEST_OPSET for x in case.model.opset_import)
        and not re.match(RANDOM, case.name)
    )


with warnings.catch_warnings(action="ignore"):
    CASES = [case for case in collect_testcases(None) if is_covered(case)]


def as_array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


def rounding_of(case, dtype):
    """Two last places, where a case allows less than one or its answer was rounded many times."""
    is_stepwise = dtype == np.float16 and case.name.endswith("_expanded")
    return 2**-6 if dtype.name == "bfloat16" else 2**-9 if is_stepwise else 0


def refusal_of(case):
    try:
        tenon.Model(case.model.SerializeToString(), "cpu")
    except tenon.Error as error:
        return str(error)
    return None


REFUSALS = {case.name: refusal for case in CASES if (refusal := refusal_of(case))}
RUNNABLE = [case for case in CASES if case.name not in REFUSALS]


@pytest.mark.skipif(onnx.defs.onnx_opset_version() > NEWEST_OPSET, reason="its cases are too new")
def test_few_are_refused_and_each_of_those_by_name():
    assert {name: why for name, why in REFUSALS.items() if not re.search(REFUSAL, why)} == {}
    assert len(RUNNABLE) >= 1400


@pytest.mark.parametrize("case", RUNNABLE, ids=lambda case: case.name)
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
            rtol = max(case.rtol, rounding_of(case, wanted.dtype))
            wanted = wanted.astype(np.float32) if wanted.dtype.name == "bfloat16" else wanted
            assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
            np.testing.assert_allclose(result, wanted, rtol, max(case.atol, 1e-6))
