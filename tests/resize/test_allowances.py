"""`levels_off`, against the table "How exact uint8 is" in docs/preprocessing.md."""

import pytest

from halfpixel.mappings.descriptors import parse_descriptor
from halfpixel.resize.allowances import levels_off
from halfpixel.resize.sizes import Fit, FitRounding, KeepAspect

# The input's height: one size, a range whose tables can be stored, and a range whose tables are past the limit.
HEIGHTS = ("300", "200..400", "32..16384")


def pillow(resample):
    return {"framework": "pillow", "input": "{}[{},300]", "size": [224, 224], "resample": resample}


def opencv(flag, width=224):
    return {"framework": "opencv", "input": "{}[{},300]", "dsize": [width, 224], "interpolation": flag}


def torch(mode, antialias=False):
    return {"framework": "torch", "input": "{}[1,3,{},300]", "size": [224, 224], "mode": mode, "antialias": antialias}


def onnx(mode):
    return {"framework": "onnx", "input": "{}[1,3,{},300]", "sizes": [1, 3, 224, 224], "mode": mode}


def tvm(method):
    return {"framework": "tvm", "input": "{}[1,3,{},300]", "size": [224, 224], "method": method}


def tensorflow(method):
    return {"framework": "tensorflow", "input": "{}[{},300,3]", "size": [224, 224], "method": method}


def call_on(case, dtype, height):
    return parse_descriptor(case | {"input": case["input"].format(dtype, height)})


# The levels at each of the heights.
PROMISES = {
    "Pillow BILINEAR": (pillow("BILINEAR"), [0, 0, 0]),
    "Pillow BICUBIC": (pillow("BICUBIC"), [0, 0, 0]),
    "PyTorch antialiased bilinear": (torch("bilinear", antialias=True), [0, 0, 1]),
    "PyTorch antialiased bicubic": (torch("bicubic", antialias=True), [0, 0, 1]),
    "Pillow HAMMING": (pillow("HAMMING"), [0, 0, 1]),
    "Pillow LANCZOS": (pillow("LANCZOS"), [0, 0, 1]),
    "PyTorch bilinear": (torch("bilinear"), [0, 0, 1]),
    "PyTorch bicubic": (torch("bicubic"), [0, 0, 1]),
    "PyTorch lanczos": (torch("lanczos", antialias=True), [0, 0, 1]),
    "OpenCV INTER_LINEAR": (opencv("INTER_LINEAR"), [0, 0, 1]),
    "OpenCV INTER_LINEAR_EXACT": (opencv("INTER_LINEAR_EXACT"), [0, 0, 1]),
    "OpenCV INTER_LANCZOS4": (opencv("INTER_LANCZOS4"), [0, 0, 1]),
    # These three are refused where their tables can't be stored, and never approximated.
    "Pillow NEAREST": (pillow("NEAREST"), [0, 0, 0]),
    "Pillow BOX": (pillow("BOX"), [0, 0, 0]),
    "OpenCV INTER_NEAREST": (opencv("INTER_NEAREST"), [0, 0, 0]),
    "PyTorch nearest": (torch("nearest"), [0, 0, 0]),
    "PyTorch nearest-exact": (torch("nearest-exact"), [0, 0, 0]),
    "TensorFlow nearest": (tensorflow("nearest"), [0, 0, 0]),
    "OpenCV INTER_CUBIC": (opencv("INTER_CUBIC"), [1, 1, 1]),
    "OpenCV INTER_AREA that may shrink": (opencv("INTER_AREA"), [1, 1, 1]),
    "OpenCV INTER_AREA that widens": (opencv("INTER_AREA", width=400), [0, 0, 0]),
    "ONNX linear": (onnx("linear"), [1, 1, 1]),
    "ONNX cubic": (onnx("cubic"), [1, 1, 1]),
    "TVM linear": (tvm("linear"), [1, 1, 1]),
    "TVM cubic": (tvm("cubic"), [1, 1, 1]),
}


@pytest.mark.parametrize("name", PROMISES)
def test_uint8_is_allowed_what_the_manual_promises(name):
    case, promised = PROMISES[name]
    assert [levels_off(call_on(case, "u8", height).resize()) for height in HEIGHTS] == promised


@pytest.mark.parametrize("case", [opencv("INTER_CUBIC"), pillow("LANCZOS"), onnx("linear")])
def test_floats_are_allowed_no_level(case):
    assert levels_off(call_on(case, "f32", HEIGHTS[-1]).resize()) == 0


def test_uint8_that_comes_out_as_floats_is_allowed_no_level():
    assert levels_off(call_on(tensorflow("bilinear"), "u8", "300").resize()) == 0


@pytest.mark.parametrize(("resample", "promised"), [("BICUBIC", 0), ("LANCZOS", 1)])
def test_shortest_edge_has_no_stored_tables_however_small_the_range(resample, promised):
    shortest_edge = KeepAspect(((0, 224), (1, 224)), Fit.AROUND, FitRounding.TENSORFLOW)
    resize = call_on(pillow(resample), "u8", "290..310").resize_to([shortest_edge] * 2)
    assert levels_off(resize) == promised
