import pytest

import halfpixel
from tests.support import assert_matches_framework, cases, shape

pytestmark = pytest.mark.slow
COORDINATES = [
    "half_pixel",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
LAYOUTS = {
    "NCHW": "12HW",
    "NHWC": "1HW2",
    "NCHW4c": "12HW4",
    "NCHW2n4c": "12HW24",
    "NCDHW": "12DHW",
    "NDHWC": "1DHW2",
    "NCDHW4c": "11DHW4",
}


def resize(rng):
    layout, method = rng.choice(list(LAYOUTS)), rng.choice(["nearest_neighbor", "nearest_neighbor", "linear", "cubic"])
    rank = 2 + ("D" in layout)
    largest = 40 if rank == 2 else 11
    dims = [rng.randint(3, largest) if letter.isalpha() else letter for letter in LAYOUTS[layout]]
    case = {"framework": "tvm", "input": shape("f32", *dims), "layout": layout, "method": method}
    case |= {
        "size": [rng.randint(2, largest) for _ in range(rank)],
        "coordinate_transformation_mode": rng.choice(COORDINATES),
    }
    if case["coordinate_transformation_mode"] == "tf_crop_and_resize":
        case |= {"roi": [-0.13, 0.07, -0.21][:rank] + [0.87, 1.13, 1.19][:rank], "extrapolation_value": 3.0}
    if method == "nearest_neighbor" and rng.random() < 0.8:
        case["rounding_method"] = rng.choice(["", "round", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
    if method == "cubic":
        crops = "roi" in case
        case |= {
            "cubic_alpha": rng.choice([-0.75, -0.5]),
            "cubic_exclude": int(rank == 2 and not crops and rng.random() < 0.5),
        }
    return case


def test_matches():
    for case in cases(resize, 120):
        assert_matches_framework(case)


def test_takes_the_live_attrs_object():
    from tvm import relax

    x = relax.Var("x", relax.TensorType([1, 9, 7, 2], "float32"))
    fields = {"layout": "NHWC", "method": "cubic", "cubic_exclude": 1, "coordinate_transformation_mode": "asymmetric"}
    base = {"framework": "tvm", "input": "f32[1,9,7,2]", "size": [5, 12]}
    live = assert_matches_framework(base | {"attrs": relax.op.image.resize2d(x, (5, 12), **fields).attrs})
    assert live.model == halfpixel.to_onnx(base | fields).model == halfpixel.to_onnx(base | {"attrs": fields}).model
