"""Which nodes compute in half precision, read from the converted graph by ONNX's own type inference."""

import logging

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import halfpixel
from tests.support import assert_close, noise, parsed, run

HALF, FLOAT = TensorProto.FLOAT16, TensorProto.FLOAT
CHAIN = """g (float[1,1,4,4] x) => (float[1,1,4,4] y) <float[1,1,1,1] w = {0.5}, float k = {%s}> {
    [conv] a = Conv(x, w) [scale] b = Mul(a, k) [relu] y = Relu(b) }"""


def types_in(result):
    """The type that each of the file's own nodes computes in, by its name."""
    graph = onnx.shape_inference.infer_shapes(result.model, check_type=True, strict_mode=True).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.output)}
    return {node.name: types[node.output[0]] for node in graph.node if "/" not in node.name}


def narrowed(text, **options):
    return halfpixel.to_onnx(parsed(text), precision="fp16", **options)


def test_nodes_and_weights_narrow_and_the_ends_stay():
    result = narrowed(CHAIN % 3)
    graph = result.model.graph
    assert types_in(result) == {"conv": HALF, "scale": HALF, "relu": HALF}
    assert [weight.data_type for weight in graph.initializer] == [HALF, HALF]
    assert [node.op_type for node in graph.node].count("Cast") == 2
    assert [(end.name, end.type.tensor_type.elem_type) for end in (*graph.input, *graph.output)] == [
        ("x", FLOAT),
        ("y", FLOAT),
    ]
    assert_close(run(result, x := noise(1, 1, 4, 4)), 1.5 * x, 2e-3)


@pytest.mark.parametrize("constant", ["1e6", "1e-9"])
def test_constant_that_float16_cannot_hold_keeps_its_node_wide(constant):
    result = narrowed(CHAIN % constant)
    assert types_in(result) == {"conv": HALF, "scale": FLOAT, "relu": FLOAT}
    assert_close(run(result, x := noise(1, 1, 4, 4)) / float(constant), 0.5 * x, 1e-3)


@pytest.mark.parametrize("pattern", ["scale", "sc*", "Mul"])
def test_pattern_keeps_a_node_wide(pattern):
    assert types_in(narrowed(CHAIN % 3, keep_fp32=pattern)) == {"conv": HALF, "scale": FLOAT, "relu": HALF}


def test_pattern_that_matches_nothing_is_a_mistake():
    with pytest.raises(halfpixel.HalfpixelError, match="'scael' matches no node"):
        narrowed(CHAIN % 3, keep_fp32=["scael"])


def test_coordinates_stay_wide_from_where_they_are_learned():
    text = """g (float[1,2,4,4] x) => (float[1,2,4,4] y) <float[2,2,1,1] w = {1, 0, 0, 1}, float k = {0.5}> {
        [conv] a = Conv(x, w) [scale] b = Mul(a, k) [turn] grid = Transpose<perm=[0,2,3,1]>(b)
        [sample] y = GridSample(x, grid) }"""
    assert types_in(narrowed(text)) == {"conv": HALF, "scale": FLOAT, "turn": FLOAT, "sample": FLOAT}


def test_sum_with_a_coordinate_stays_wide():
    text = """g (float[1,2,2,2] x, float[1,2,2,2] at) => (float[1,2,2,2] y) <float[2,2,1,1] w = {1, 0, 0, 1}> {
        [start] grid = Neg(at) [sample] a = GridSample(x, grid) [conv] step = Conv(a, w)
        [move] moved = Add(grid, step) [flow] flow = Sub(moved, grid) [relu] y = Relu(flow) }"""
    wide = [name for name, dtype in types_in(narrowed(text)).items() if dtype == FLOAT]
    assert wide == ["start", "sample", "move", "flow"]


def test_arithmetic_on_sizes_stays_wide():
    text = """g (float[N] x) => (float[N] y) <float k = {0.7}> {
        [shape] s = Shape(x) [count] n = Cast<to=1>(s) [share] m = Mul(n, k) [scale] y = Div(x, m) }"""
    types = types_in(narrowed(text, shapes="f32[1..5000]"))
    assert (types["share"], types["scale"]) == (FLOAT, HALF)


def test_bfloat16_needs_a_newer_file():
    with pytest.raises(halfpixel.HalfpixelError, match="bf16 needs opset 22, and the file has 18"):
        halfpixel.to_onnx(parsed(CHAIN % 3), precision="bf16")
    assert set(types_in(halfpixel.to_onnx(parsed(CHAIN % 3, 22), precision="bf16")).values()) == {TensorProto.BFLOAT16}


def test_model_behind_a_pipeline_is_narrowed_to_its_end(caplog):
    steps = {"resize": {"framework": "pillow", "size": [4, 4]}, "scale": 1 / 255, "layout": "NCHW"}
    with caplog.at_level(logging.WARNING):
        result = narrowed(CHAIN % 3, shapes="u8[9,7]", preprocess=steps)
    assert types_in(result) == {"conv": HALF, "scale": HALF, "relu": HALF}
    assert not caplog.records
    assert_close(run(result, np.full((9, 7), 255, np.uint8)), np.full((1, 1, 4, 4), 1.5, np.float32), 0)
