"""Small matrices, vectors, sequences, masks, and the spellings that TensorRT 10.3 takes."""

import numpy as np
import pytest
from onnx import helper

import halfpixel
from tests.rewriting import normal, one_node, rewritten
from tests.support import onnx_model, operators, parsed, run

F32, S64 = np.float32, np.int64


@pytest.mark.parametrize("size", [1, 2, 3, 4, 8])
def test_determinant(size):
    x = normal(np.random.default_rng(size), 6, size, size)
    x[0], x[1], x[2, 0] = 0, np.eye(size)[::-1], 0
    model = one_node("Det", {"x": (F32, ["B", size, size])}, [(F32, 1)])
    rewritten(model, [(x,), (x[:1],)], shapes="f32[1..6,3,3]" if size == 3 else None, gone=["Det"])


def test_inverse_pivots_and_leaves_no_other_domain():
    node = helper.make_node("Inverse", ["x"], ["y"], domain="com.microsoft")
    model = onnx_model([node], {"x": ["B", 3, 3]}, {"y": ["B", 3, 3]}, domains=["com.microsoft"])
    cameras = np.array([[[1200, 0, 960], [0, 1200, 540], [0, 0, 1]], [[1e-9, 1, 0], [1, 1, 0], [0, 0, 2]]], F32)
    result = rewritten(model, [(cameras,)], shapes="f32[1..2,3,3]", gone=["Inverse"], tolerance=1e-6)
    assert [opset.domain for opset in result.model.opset_import] == [""]


@pytest.mark.parametrize("opset", [11, 18])
def test_operators_on_a_vector(opset):
    model = parsed(
        """g (float[N] x) => (float[N] a, float[N] b, int64 c, int64[1] d, float[2] e, int64[2] f)
        <int64[1] k = {2}> {
            a = Softmax<axis=0>(x)
            b = LogSoftmax<axis=-1>(x)
            c = ArgMax<keepdims=0>(x)
            d = ArgMin(x)
            e, f = TopK(x, k)
        }""",
        opset,
    )
    result = rewritten(model, [(normal(np.random.default_rng(0), n),) for n in (2, 9)], shapes="f32[2..9]")
    assert [rewrite.call for rewrite in result.rewrites] == ["Softmax", "LogSoftmax", "ArgMax", "ArgMin", "TopK"]


def test_sequences():
    model = parsed("""g (float[2,N] x) => (float[2,?] a, float[2] b, float[2,?] c, float[?,2,N] d, int64 n)
    <int64 three = {3}, int64 last = {-1}, int64 first = {0}, int64[2] sizes = {1, 1}> {
        pieces = SplitToSequence<axis=1>(x, three)
        a = SequenceAt(pieces, last)
        n = SequenceLength(pieces)
        columns = SplitToSequence<axis=1, keepdims=0>(x)
        b = SequenceAt(columns, last)
        rows = SplitToSequence(x, sizes)
        row = SequenceAt(rows, last)
        c = Mul(x, row)
        pair = SequenceConstruct(x, c)
        minus = Neg(x)
        more = SequenceInsert(pair, minus, last)
        fewer = SequenceErase(more, first)
        d = ConcatFromSequence<axis=0, new_axis=1>(fewer)
    }""")
    result = rewritten(model, [(normal(np.random.default_rng(0), 2, n),) for n in (3, 7)], shapes="f32[2,3..7]")
    assert not any("Sequence" in name for name in operators(result))


MASKED = """g (float[N,4,3] x, float[N,4] m, float[12,3] v) => ({output} y)
<float zero = {{0}}, float two = {{2}}, int64[1] axes = {{0}}> {{
    mask = Greater(m, zero)
    found = NonZero(mask)
    places = Transpose<perm=[1,0]>(found)
    rows = GatherND(x, places)
    roots = Sqrt(rows)
    scaled = Mul(roots, two)
    {end}
}}"""


@pytest.mark.parametrize(
    ("output", "end"),
    [
        ("float", "y = ReduceSum<keepdims=0>(scaled)"),
        ("float[1,3]", "y = ReduceMean(scaled, axes)"),
        ("float[1,3]", "y = ReduceMax(scaled, axes)"),
        ("float[N,4,3]", "y = ScatterND(x, places, scaled)"),
        ("float[N,4,3]", "shape = Shape(scaled) twos = Expand(two, shape) y = ScatterND(x, places, twos)"),
    ],
)
def test_masks_need_no_nonzero(output, end):
    rng, trials = np.random.default_rng(0), []
    for n in (1, 3):
        m = normal(rng, n, 4)
        # The root of a row that is not selected is NaN.
        trials.append((abs(normal(rng, n, 4, 3)) * np.sign(m)[..., None], m, normal(rng, 12, 3)))
    rewritten(parsed(MASKED.format(output=output, end=end)), trials, gone=["NonZero"])


def test_selection_that_is_an_output_keeps_its_nonzero():
    result = halfpixel.to_onnx(parsed(MASKED.format(output="float[?,3]", end="y = Neg(scaled)")))
    assert "NonZero" in operators(result)
    assert not result.rewrites


def test_spellings_for_tensorrt_10_3():
    model = parsed(
        """g (float[N,4,3] x, int64[2] k) => (float[N,4,3] a, float[N,4,4] b, float[N,4,3] c, int64[2] d,
        float[N,4,6] e, float[N,4,3] f)
        <int64[1,1] first = {0}, int64 three = {3}, int64[2] pads = {1, 2}, int64[1] axes = {-1},
        float[4] scale = {1, 2, 3, 4}> {
            row = ReduceSum<keepdims=1>(x, axes)
            zero = Constant<value_ints=[0]>()
            head = Gather(x, zero)
            a = ScatterND<reduction="none">(x, first, head)
            b = Einsum<equation="...ik,...jk">(x, x)
            c = Pow(x, three)
            d = Pow(k, three)
            e = Pad<mode="edge">(x, pads, "", axes)
            f = GroupNormalization<num_groups=2>(x, scale, scale)
        }""",
        21,
    )
    trials = [(normal(np.random.default_rng(0), 2, 4, 3), np.array([-7, 100_001]))]
    result = rewritten(model, trials, shapes=["f32[1..2,4,3]", "s64[2]"], gone=["GroupNormalization"])
    nodes = {node.outputs[0].name: node for node in result.graph.graph}
    assert not nodes["a"].attributes
    assert nodes["b"].attributes.get_string("equation") == "aik,ajk->aij"
    assert (nodes["d"].op_type, len(nodes["e"].inputs)) == ("Mul", 2)


def test_rewrite_inside_a_function_and_a_branch():
    model = parsed("""g (float[N] x, bool c) => (float[N] y) {
        y = If(c) <
            then_branch = t () => (float[N] a) { a = mine.F(x) }, else_branch = e () => (float[N] b) { b = Neg(x) }
        >
    }
    <domain: "mine", opset_import: ["": 18]> F (p) => (q) { q = Softmax(p) }""")
    model.opset_import.append(helper.make_opsetid("mine", 1))
    result, x = halfpixel.to_onnx(model), normal(np.random.default_rng(0), 5)
    assert [rewrite.call for rewrite in result.rewrites] == ["Softmax"]
    np.testing.assert_allclose(run(result, x, True), run(model, x, True))


def test_stale_shapes_in_a_file_are_not_trusted():
    model = parsed("""g (float[N,3,3] x) => (float[N] y) <float[1,3,3] inner> { inner = Neg(x) y = Det(inner) }""")
    x = normal(np.random.default_rng(0), 4, 3, 3)
    np.testing.assert_allclose(run(halfpixel.to_onnx(model), x), np.linalg.det(-x), rtol=1e-5)


def test_onnx_runtime_keeps_its_operators():
    model = one_node("Det", {"x": (F32, [2, 2])}, [(F32, 0)])
    assert operators(halfpixel.to_onnx(model, target="onnxruntime")) == ["Det"]
