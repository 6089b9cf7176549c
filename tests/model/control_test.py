"""Branches, loops, functions and sequences, and sizes that depend on the data."""

import numpy as np
import onnx
import pytest
from graphs import feed, run_peer
from numpy.testing import assert_allclose

import tenon

HEAD = '<ir_version: 10, opset_import: ["" : 20, "local" : 1]>\n'
FUNCTION = '<domain: "local", opset_import: ["" : 20, "local" : 1]>\n'
X = np.arange(600, dtype="f4").reshape(2, 300) / 600


def parse(text, *functions):
    whole = HEAD + text + "".join(FUNCTION + function for function in functions)
    return onnx.parser.parse_model(whole).SerializeToString()


@pytest.fixture(params=["", "all"], ids=["passes", "no_passes"])
def agrees(request, device):
    """Each set of inputs is run three times, so that a GPU captures and replays."""

    def check(data, *input_sets):
        model = tenon.Model(data, device, disabled_passes=request.param)
        for inputs in 3 * input_sets:
            arrays = {name: np.asarray(value) for name, value in inputs.items()}
            for ours, peer in zip(feed(model, arrays), run_peer(data, arrays), strict=True):
                assert_allclose(ours, peer, rtol=1e-4, atol=1e-5, strict=True)

    return check


BRANCHING = """g (float[n, m] x) => (float[?] y, float[?, ?] z) <float[2] w = {3, 4}> {
        total = ReduceSum<keepdims = 0>(x)  zero = Constant<value_float = 0.0>()
        c = Greater(total, zero)  t = Tanh(x)
        a, z = If(c) <
          then_branch = a () => (float[?] p, float[?, ?] q) { p = MatMul(w, t)  q = Identity(x) },
          else_branch = b () => (float[?] r, float[?, ?] s) {
            r = If(c) <then_branch = c () => (float[?] u) { u = Identity(w) },
                       else_branch = d () => (float[?] v) { v = Mul(w, total) }>
            s = Concat<axis = 0>(t, x) }>
        y = Mul(a, a) }"""


def test_a_branch_captures_values_and_weights(agrees):
    agrees(parse(BRANCHING), {"x": X}, {"x": -X})


def test_a_branch_on_a_shape_may_change_the_rank(agrees):
    data = parse("""g (float[n, m] x) => (float[?] y) <int64[1] one = {1}, int64[1] all = {-1}> {
        rows = Shape<end = 1>(x)  c = Equal(rows, one)
        s = If(c) <then_branch = a () => (float[?] p) { p = Squeeze(x) },
                   else_branch = b () => (float[?, ?] q) { q = Relu(x) }>
        t = Transpose(s)  y = Reshape(t, all) }""")
    agrees(data, {"x": X}, {"x": X[:1]})


GROWING = """g (float[n, m] x, int64 trips, float limit) => (float[?, m] y, float[?] sums) {
    go = Constant<value = bool {1}>()
    y, sums = Loop(trips, go, x) <
    body = b (int64 i, bool c, float[?, ?] s) => (bool d, float[?, ?] t, float e) {
      f = Cast<to = 1>(i)  row = Mul(x, f)  t = Concat<axis = 0>(s, row)
      e = ReduceSum<keepdims = 0>(t)  d = Less(e, limit) }> }"""


def test_a_loop_ends_by_its_count_or_its_condition_and_its_state_may_grow(agrees):
    cases = ((0, 9e9), (1, 9e9), (9, 9e9), (2**62, 5000))
    agrees(parse(GROWING), *({"x": X, "trips": n, "limit": np.float32(top)} for n, top in cases))


def test_loops_nest_and_swap_their_states(agrees):
    data = parse("""g (float[n, m] x, int64 k) => (float[n, m] y, float[n, m] z) {
        neg = Neg(x)  go = Constant<value = bool {1}>()
        y, z = Loop(k, go, x, neg) <body = o (int64 i, bool c, float[?, ?] a, float[?, ?] b)
        => (bool d, float[?, ?] e, float[?, ?] f) {
          d = Identity(c)  e = Identity(b)
          f = Loop(i, c, a) <body = p (int64 j, bool g, float[?, ?] s) => (bool h, float[?, ?] t) {
            h = Identity(g)  u = Add(s, x)  v = Sin(u)  t = Mul(v, b) }> }> }""")
    agrees(data, {"x": X, "k": 4})


SCANNING = """g (float[n, m] x, float[n] first) => (float[n] last, float[n, m] all) {
        last, all = Scan(first, x, x) <num_scan_inputs = 2, scan_input_axes = [1, -1],
          scan_input_directions = [0, 1], scan_output_axes = [1], scan_output_directions = [1],
          body = b (float[?] s, float[?] p, float[?] q) => (float[?] t, float[?] u) {
            v = Mul(s, p)  t = Add(v, q)  u = Tanh(t) }> }"""


def test_a_scan_along_other_axes_and_backwards(agrees):
    agrees(parse(SCANNING), {"x": X[:, :9], "first": X[:, 0]})


ENDLESS = """g (float x) => (float y) { y = Loop(, , x) <
    body = b (int64 i, bool c, float s) => (bool d, float t) {
      d = Identity(c)  t = Identity(s) }> }"""


def test_a_loop_that_never_ends_stops_at_the_limit():
    with pytest.raises(tenon.Error, match="loops may go round at most 1000000 times"):
        feed(tenon.Model(parse(ENDLESS)), {"x": np.array(1, "f4")})


def test_a_long_scan_of_nothing_is_refused_at_once():
    data = parse("""g (float[n, m] x) => (float[n, m] y) { y = Scan(x) <num_scan_inputs = 1,
        body = b (float[?] p) => (float[?] q) { q = Neg(p) }> }""")
    with pytest.raises(tenon.Error, match="scan at most 16000000 steps"):
        feed(tenon.Model(data), {"x": np.zeros((2**40, 0), "f4")})


def test_a_stacked_output_must_keep_its_shape(device):
    data = parse("""g (int64 k) => (int64[?, ?] y) <int64 one = {1}> { y = Loop(k, ) <
        body = b (int64 i, bool c) => (bool d, int64[?] r) {
          d = Identity(c)  r = Range(one, i, one) }> }""")
    with pytest.raises(tenon.Error, match=r"stacked output is \[1\], but was \[0\]"):
        feed(tenon.Model(data, device), {"k": np.array(3)})


def test_functions_pass_attributes_on_and_have_defaults():
    data = parse(
        """g (float[n, m] x) => (float[n, m] y) {
           a = local.outer<slope = 0.5>(x)  b = local.softmax(a)  y = local.outer(b) }""",
        "outer <slope> (x) => (y) { t = local.softmax<alpha: float = @slope>(x)  y = Add(t, x) }",
        """softmax <alpha: float = 0.25> (x) => (y) { k = Constant<value = float[1] {0.4}>()
           t = Sub(x, k)  y = LeakyRelu<alpha: float = @alpha>(t) }""",
    )
    (ours,) = feed(tenon.Model(data), {"x": X})

    def leaky(x, alpha):
        return np.where(x < 0.4, alpha * (x - 0.4), x - 0.4)

    b = leaky(leaky(X, 0.5) + X, 0.25)
    assert_allclose(ours, leaky(b, 0.25) + b, atol=1e-6)


def test_each_call_of_a_function_gets_its_whole_constant(tmp_path):
    data = parse(
        "g (float x) => (float[?] y) { a = local.f(x)  y = local.f(a) }",
        "f (x) => (y) { k = Constant<value = float[1] {1}>()  y = Add(x, k) }",
    )
    model = onnx.ModelProto.FromString(data)
    ones = onnx.numpy_helper.from_array(np.ones(50000, "f4"))
    model.functions[0].node[0].attribute[0].t.CopyFrom(ones)
    onnx.save(model, tmp_path / "model.onnx")
    assert (feed(tenon.Model(tmp_path / "model.onnx"), {"x": np.array(1, "f4")})[0] == 3).all()


DOUBLING = [
    f"f{i} (x) => (y) {{ t = local.f{i + 1}(x)  y = local.f{i + 1}(t) }}" for i in range(40)
]
CALL = "g (float x) => (float y) { y = local.f0(x) }"


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ((CALL, "f0 (x) => (y) { y = local.f0(x) }"), "a function calls itself"),
        ((CALL, *DOUBLING, "f40 (x) => (y) { y = Identity(x) }"), "the graph grows past"),
        ((CALL, "f0 (x) => (y) { y = Det(x) }"), r"unsupported ops: Det \(opset 20"),
        ((ENDLESS.replace("Identity(s)", "Det(s)"),), "unsupported ops: Det"),
        ((ENDLESS.replace("Identity(s)", "Identity(w)"),), "nothing defines 'w'"),
        ((ENDLESS.replace(", , x", ", , x, x"),), "its subgraph has 3 inputs, but is given 4"),
        (("g (float x) => (float y) { s = SequenceConstruct(x)  y = Relu(s) }",), "a sequence can"),
    ],
    ids=range(7),
)
def test_a_faulty_structure_is_named(parts, words):
    with pytest.raises(tenon.Error, match=words):
        tenon.Model(parse(*parts))


SPLITTING = """g (float[n, m] x, int64 i) => (float[?, ?, ?] y, float[?, ?] z, int64 count)
          <int64 step = {7}, int64 zero = {0}> {
        rows = SplitToSequence<keepdims = 0>(x)  a = SequenceAt(rows, i)  b = SequenceAt(rows, zero)
        none = SequenceEmpty()  one = SequenceInsert(none, a)  two = SequenceInsert(one, b, zero)
        pair = ConcatFromSequence<axis = 1, new_axis = 1>(two)
        both = SequenceConstruct(pair, pair)  y = ConcatFromSequence<axis = -1, new_axis = 1>(both)
        parts = SplitToSequence<axis = 1>(x, step)  z = SequenceAt(parts, i)
        count = SequenceLength(parts) }"""


def test_sequences_split_and_join(agrees):
    agrees(parse(SPLITTING), {"x": X, "i": 1}, {"x": X, "i": -1})


def test_sizes_from_the_data_never_reuse_another_runs_plan(agrees):
    data = parse("""g (float[n, m] x, float least) => (float[?] y, float[?] top) {
        above = Greater(x, least)  at = NonZero(above)  pairs = Transpose(at)
        y = GatherND(x, pairs)  count = Shape(y)  two = Constant<value = int64[1] {2}>()
        k = Div(count, two)  top, places = TopK(y, k) }""")
    agrees(data, *({"x": X, "least": np.float32(least)} for least in (-1, 0.5, 0.9, 0.5, 2)))
