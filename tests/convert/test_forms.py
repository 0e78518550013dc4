"""What the planner picks, and what holds for every form."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest

import halfpixel
from tests.support import ANTIALIAS, assert_matches_framework

TORCH = {"framework": "torch", "input": "f32[1,8,60,60]"}
# Each is a kind of fault that users of other exporters have reported.
REPORTED = {
    "to one pixel": TORCH | {"size": 1, "mode": "bilinear"},
    "cubic to one pixel": TORCH | {"input": "f32[1,1,4,4]", "size": 1, "mode": "bicubic"},
    "antialias at the border": TORCH | {"input": "f32[1,2,7,4]", "size": [3, 6], "mode": "bilinear", "antialias": True},
    "antialias with a scale": TORCH
    | {"input": "f32[1,2,14,19]", "scale_factor": 0.6, "mode": "bilinear", "antialias": True},
    "antialias over a range": ANTIALIAS | {"input": "f32[1,1,100..400,100..400]", "size": 112},
    "position grid with an offset scale": ANTIALIAS | {"size": None, "scale_factor": 16.1 / 37},
    "even area": TORCH | {"scale_factor": 0.5, "mode": "area"},
    "uneven area": TORCH | {"input": "f32[1,2,7,7]", "size": 3, "mode": "area"},
    "nearest tie": TORCH | {"input": "f32[1,1,2,2,26]", "size": [2, 2, 64]},
    "doubling": TORCH | {"scale_factor": 2, "mode": "bilinear"},
    "corners with a scale": TORCH
    | {"input": "f32[1,2,9,11]", "scale_factor": 1.5, "mode": "bilinear", "align_corners": True},
    "corners in a volume": TORCH | {"input": "f32[1,2,6,6,6]", "size": 9, "mode": "trilinear", "align_corners": True},
    "tie that rounds up": {
        "framework": "onnx",
        "input": "f32[1,20]",
        "sizes": [1, 6],
        "nearest_mode": "round_prefer_ceil",
    },
    "antialias in ONNX": {
        "framework": "onnx",
        "input": "f32[1,1,45,60]",
        "sizes": [1, 1, 16, 16],
        "mode": "linear",
        "antialias": 1,
    },
    "nearest by a fractional scale": {"framework": "onnx", "input": "f32[5,5]", "scales": [2.5, 2.5]},
    "linear by a fractional scale": {"framework": "onnx", "input": "f32[5,5]", "scales": [2.5, 2.5], "mode": "linear"},
    "lone pixel in ONNX": {
        "framework": "onnx",
        "input": "f32[5,5]",
        "sizes": [1, 1],
        "mode": "cubic",
        "coordinate_transformation_mode": "pytorch_half_pixel",
    },
    "legacy nearest": {
        "framework": "onnx",
        "opset": 11,
        "input": "f32[1,1,9,9]",
        "roi": [],
        "scales": [],
        "sizes": [1, 1, 18, 18],
        "coordinate_transformation_mode": "tf_half_pixel_for_nn",
        "nearest_mode": "floor",
    },
    "TensorFlow's antialias": {
        "framework": "tensorflow",
        "input": "f32[1,100,129,1]",
        "size": [64, 64],
        "antialias": True,
    },
    "TensorFlow 1's corners": {"framework": "tensorflow-v1", "input": "f32[1,5,7,3]", "size": [40, 56]},
    "JAX's cubic": {"framework": "jax", "input": "f32[1,7,7,3]", "shape": [1, 12, 12, 3], "method": "cubic"},
    "Pillow's text line": {"framework": "pillow", "input": "u8[41,150,3]", "size": [100, 32]},
    "OpenCV's text line": {
        "framework": "opencv",
        "input": "f32[41,150,3]",
        "dsize": [100, 32],
        "interpolation": "INTER_CUBIC",
    },
    "OpenCV before a detector": {"framework": "opencv", "input": "u8[120,160,3]", "dsize": [96, 96]},
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", REPORTED)
def test_reported_fault_has_the_right_value_and_builds(kind):
    assert halfpixel.to_tensorrt(assert_matches_framework(REPORTED[kind])).path.stat().st_size


@pytest.mark.parametrize(
    ("arguments", "target", "form"),
    [
        ({"size": 60, "mode": "bicubic"}, "tensorrt", "Identity"),
        ({"size": 120, "mode": "bicubic"}, "tensorrt", "Resize"),
        ({"size": 120, "mode": "bicubic"}, "onnxruntime", "Gather + weighted sum"),
        ({"size": 120, "mode": "bilinear", "antialias": True}, "tensorrt", "Resize"),
        ({"size": 30, "mode": "area"}, "tensorrt", "Resize"),
        ({"size": 12, "mode": "area"}, "tensorrt", "AveragePool"),
        ({"size": 1, "mode": "area"}, "tensorrt", "ReduceMean"),
        ({"scale_factor": 1.33, "mode": "bilinear"}, "tensorrt", "Gather + weighted sum"),
        ({"scale_factor": 1.33, "mode": "bilinear"}, "onnxruntime", "Resize"),
        ({"input": "f32[1,8,26,260]", "size": [22, 520]}, "tensorrt", "Gather, Resize"),
    ],
)
def test_form(arguments, target, form):
    assert assert_matches_framework(TORCH | arguments, target).resizes[0].form == form


@pytest.mark.parametrize("dtype", ["f16", "bf16", "u8"])
def test_graph_for_tensorrt_has_no_float64_and_builds(dtype):
    model = halfpixel.to_tensorrt(ANTIALIAS | {"input": f"{dtype}[1,3,32..64,32..4096]"}).onnx.model
    typed = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph.value_info
    assert onnx.TensorProto.DOUBLE not in {value.type.tensor_type.elem_type for value in typed}


@pytest.mark.parametrize("opset", [13, 17, 21, 23])
def test_other_opsets(opset):
    from halfpixel.testing import assert_parity

    case = ANTIALIAS | {"input": "f32[1,3,20..40,37]"}
    result = halfpixel.to_onnx(case, opset=opset)
    onnx.checker.check_model(result.model, full_check=True)
    assert result.model.opset_import[0].version == opset
    assert_parity(case, result, target="onnxruntime")


def test_long_axis_takes_linear_memory():
    case = {"framework": "torch", "input": "f32[1,1,2,40000]", "size": [2, 30001], "mode": "bicubic", "antialias": True}
    tracemalloc.start()
    result = halfpixel.to_onnx(case)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.model.ByteSize() < 30001 * 7 * 8 * 1.1
    assert peak < 100e6
    assert_matches_framework(case)


def test_same_input_gives_the_same_bytes_in_any_thread(tmp_path):
    cases = [ANTIALIAS | {"input": f"f32[1,3,20..{40 + i % 2},37]"} for i in range(8)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: halfpixel.to_onnx(cases[i]).save(tmp_path / f"{i}.onnx"), range(8)))
    assert len({path.read_bytes() for path in tmp_path.iterdir()}) == 2


def test_explain_gives_the_settings_or_the_closest():
    (exact,) = halfpixel.explain(TORCH | {"size": [1, 90], "mode": "bilinear", "align_corners": True})
    assert exact.tensorrt.exact
    assert exact.tensorrt.settings == {
        "resize_mode": "LINEAR",
        "coordinate_transformation": "ALIGN_CORNERS",
        "selector_for_single_pixel": "FORMULA",
        "shape": [1, 8, 1, 90],
    }
    (inexact,) = halfpixel.explain(ANTIALIAS)
    assert (inexact.onnx.exact, inexact.tensorrt.exact) == (True, False)
    pasted = {"framework": "onnx", "input": ANTIALIAS["input"], **inexact.onnx.settings}
    assert halfpixel.check(ANTIALIAS, halfpixel.to_onnx(pasted), target="onnxruntime").passed
    closest = halfpixel.to_onnx({"framework": "tensorrt", "input": ANTIALIAS["input"], **inexact.tensorrt.settings})
    measured = halfpixel.check(ANTIALIAS, closest, target="onnxruntime").backends[0].resizes[0].error
    assert measured == pytest.approx(inexact.tensorrt.error, rel=1e-3)


@pytest.mark.parametrize("input", ["f32[20,30]", "f32[20,30,1]", "f32[20,30,3]", "f32[10..20,30,3]"])
def test_shrinking_cubic_on_channels_last_is_native_and_runs(input):
    case = {"framework": "opencv", "input": input, "dsize": [7, 9], "interpolation": "INTER_CUBIC"}
    assert assert_matches_framework(case).resizes[0].form == "Resize"
