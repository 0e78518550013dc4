"""Our graphs stay clear of what ONNX Runtime's CUDA provider computes wrongly."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import halfpixel
from halfpixel.graph.editing import cast_after, cast_before, infer_types
from tests.support import assert_close, noise, parsed, run

TARGETS = pytest.mark.parametrize("target", ["tensorrt", "onnxruntime"])
CHANNELS_LAST = """g (float[1,8,9,3] x) => (float[1,16,18,3] y) <float[4] scales = {1, 2, 2, 1}>
    { y = Resize<mode="linear">(x, "", scales) }"""


@TARGETS
@pytest.mark.parametrize(
    "source", [{"framework": "tensorflow", "input": "f32[1,8,9,3]", "size": [16, 18]}, parsed(CHANNELS_LAST)]
)
def test_only_the_last_two_axes_are_filtered(source, target):
    result = halfpixel.to_onnx(source, target=target)
    for node in ir.from_proto(onnx.shape_inference.infer_shapes(result.model, data_prop=True)).graph:
        if node.op_type == "Resize":
            assert node.inputs[0].shape[:2] == node.outputs[0].shape[:2]
    assert_close(run(result, noise(1, 8, 9, 3)), run(parsed(CHANNELS_LAST), noise(1, 8, 9, 3)))


def with_sums_in_float32(result):
    model = result.graph.clone()
    infer_types(model)
    for node in list(model.graph.all_nodes()):
        if node.op_type == "ReduceSum" and (dtype := node.inputs[0].dtype).is_integer():
            node.replace_input_with(0, cast_before(node, node.inputs[0], ir.DataType.FLOAT, f"{node.name}/given"))
            cast_after(node, node.outputs[0], ir.DataType.FLOAT, dtype)
    return ir.to_proto(model)


@TARGETS
@pytest.mark.parametrize("shape", ["u8[480,640,3]", "u8[200..700,200..700,3]"])
@pytest.mark.parametrize(
    "call",
    [
        {"framework": "pillow", "size": [224, 224]},
        {"framework": "pillow", "size": [3, 224], "resample": "BILINEAR"},
        {"framework": "opencv", "dsize": [224, 224]},
    ],
)
def test_integer_sums_are_exact_in_float32(call, shape, target):
    result, x = halfpixel.to_onnx(call | {"input": shape}, target=target), noise(480, 640, 3, dtype=np.uint8)
    assert_close(run(with_sums_in_float32(result), x), run(result, x), 0)
