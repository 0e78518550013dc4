import numpy as np
import pytest

import halfpixel
from tests.support import SCALES, assert_close, assert_matches_framework, cases, lengths, noise, run, shape

COORDINATES = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "half_pixel_symmetric"]


def resize(rng):
    mode, (h, w) = rng.choice(["nearest", "linear", "cubic"]), [max(n, 4) for n in lengths(rng, 2)]
    coordinates = rng.choice([*COORDINATES, "tf_crop_and_resize", "tf_half_pixel_for_nn"])
    case = {"framework": "onnx", "input": shape("f32", 1, 2, h, w), "axes": [2, 3], "mode": mode}
    case["coordinate_transformation_mode"] = coordinates
    if coordinates == "tf_crop_and_resize":
        case |= {
            "roi": rng.choice([[0, 0, 1, 1], [0.13, -0.21, 0.87, 1.17], [0.9, 0.1, 0.2, 0.7]]),
            "extrapolation_value": 7,
        }
    if rng.random() < 0.5:
        case["scales"] = rng.choices([scale for scale in SCALES if scale != 1.04], k=2)
    else:
        policy = rng.choice(["stretch", "stretch", "not_smaller", "not_larger"])
        case |= {"sizes": lengths(rng, 2) if policy == "stretch" else [71, 80], "keep_aspect_ratio_policy": policy}
    if mode == "nearest":
        return case | {"nearest_mode": rng.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])}
    case["antialias"] = int(rng.random() < 0.4)
    if mode == "cubic" or case["antialias"]:
        case["exclude_outside"] = int(rng.random() < 0.5 and coordinates != "tf_crop_and_resize")
    return case | ({"cubic_coeff_a": rng.choice([-0.75, -0.5, -0.6])} if mode == "cubic" else {})


def legacy(rng):
    opset = rng.choice([7, 9, 10])
    scales = rng.choices([scale for scale in SCALES if scale > 1.1 or (opset == 10 and scale < 1)], k=2)
    case = {
        "framework": "onnx",
        "opset": opset,
        "op_type": "Resize" if opset == 10 else "Upsample",
        "scales": [1, 1, *scales],
    }
    return case | {
        "input": shape("f32", 1, 2, rng.randint(4, 50), rng.randint(4, 50)),
        "mode": rng.choice(["nearest", "linear"]),
    }


def comparable(draw, count):
    """ONNX Runtime is no oracle where it contradicts the specification."""
    return [case for case in cases(draw, count) if not halfpixel.explain(case)[0].notes]


@pytest.mark.parametrize("target", ["tensorrt", "onnxruntime"])
@pytest.mark.slow
def test_resize_matches_onnxruntime(target):
    for case in comparable(resize, 300):
        assert_matches_framework(case, target)


def test_old_opsets_match_onnxruntime():
    for case in comparable(legacy, 60):
        assert_matches_framework(case)


@pytest.mark.slow
def test_one_graph_matches_over_a_range():
    for case in comparable(resize, 80):
        ranged = case | {"input": "f32[1,2,12..40,12..40]"}
        if "sizes" in case:
            ranged["sizes"] = [71, 80] if case["keep_aspect_ratio_policy"] != "stretch" else [9, 50]
        assert_matches_framework(ranged, extra_shapes=4)


@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
def test_symmetric_ties_fall_as_onnxruntimes_doubles_decide(rounding):
    case = {"framework": "onnx", "axes": [2, 3], "scales": [2.5, 1.5], "nearest_mode": rounding}
    case["coordinate_transformation_mode"] = "half_pixel_symmetric"
    for declared in ("f32[1,1,25,53]", "f32[1,1,5,9]", "f32[1,1,2..60,2..60]"):
        assert_matches_framework(case | {"input": declared}, extra_shapes=40)


def test_filtered_uint8_is_within_one_level_and_says_so():
    for antialias in (0, 1):
        case = {
            "framework": "onnx",
            "input": "u8[1,3,40,50]",
            "sizes": [1, 3, 17, 23],
            "mode": "linear",
            "antialias": antialias,
        }
        assert "within one level" in assert_matches_framework(case, levels=1).resizes[0].notes[0]


def test_specification_holds_where_onnxruntime_skips_the_resize():
    case = {"framework": "onnx", "input": "f32[1,4]", "sizes": [1, 4], "mode": "linear"}
    result = halfpixel.to_onnx(case | {"coordinate_transformation_mode": "tf_crop_and_resize", "roi": [0, 0, 1, 0.5]})
    assert_close(run(result, np.float32([[0, 1, 2, 3]])), np.float32([[0, 0.5, 1, 1.5]]))
    assert "specification" in result.resizes[0].notes[0]


def test_negative_axes_mean_the_same_axes():
    case = {"framework": "onnx", "input": "f32[1,2,9,14]", "sizes": [5, 5], "keep_aspect_ratio_policy": "not_larger"}
    x = noise(1, 2, 9, 14)
    assert_close(*(run(halfpixel.to_onnx(case | {"axes": axes}), x) for axes in ([-2, -1], [2, 3])), 0)
