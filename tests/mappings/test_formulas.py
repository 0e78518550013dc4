"""baracuda and TensorRT need a GPU, so they are held to values worked out from their formulas."""

import math
import random
from fractions import Fraction

import numpy as np
import pytest

import halfpixel
from tests.support import assert_close, run

# On a ramp, a linear resize gives back the very positions that it samples.
RAMP = np.arange(4, dtype=np.float32).reshape(1, 1, 1, 4)
BARACUDA = {"framework": "baracuda", "n": 1, "c": 1, "ih": 1, "iw": 4, "oh": 1, "mode": "Bilinear2d", "element": "F32"}
LAYER = {"framework": "tensorrt", "input": "f32[1,1,1,4]"}


def resized(descriptor, x=RAMP):
    return run(halfpixel.to_onnx(descriptor), x).ravel()


@pytest.mark.parametrize(
    ("fields", "positions"),
    [
        ({"ow": 8}, [0, 0.25, 0.75, 1.25, 1.75, 2.25, 2.75, 3]),
        ({"ow": 3, "align_corners": True}, [0, 1.5, 3]),
        ({"ow": 1, "align_corners": True}, [0]),
        ({"ow": 2, "scale_w": 0.6}, [1 / 3, 2]),
        ({"ow": 3, "scale_w": 0.8, "align_corners": True}, [0, 1.25, 2.5]),
        ({"ow": 4, "scale_w": 2.0}, [0, 0.25, 0.75, 1.25]),
    ],
)
def test_baracuda(fields, positions):
    assert_close(resized(BARACUDA | fields), np.float32(positions))


@pytest.mark.parametrize(
    ("fields", "values"),
    [
        ({"shape": [1, 1, 1, 6]}, [0, 0, 1, 2, 2, 3]),
        ({"scales": [1, 1, 1, 0.6], "resize_mode": "kLINEAR", "coordinate_transformation": 2}, [0.5, 2.5]),
        ({"shape": [1, 1, 1, 1], "resize_mode": 1, "coordinate_transformation": "HALF_PIXEL"}, [1.5]),
        (
            {
                "shape": [1, 1, 1, 1],
                "resize_mode": 1,
                "coordinate_transformation": 2,
                "selector_for_single_pixel": "UPPER",
            },
            [0],
        ),
        # At a half the cubic weights are a/8, (4 − a)/8, (4 − a)/8 and a/8.
        ({"shape": [1, 1, 1, 2], "resize_mode": "CUBIC", "coordinate_transformation": 2}, [13 / 32, 83 / 32]),
        (
            {"shape": [1, 1, 1, 2], "resize_mode": 2, "coordinate_transformation": 2, "cubic_coeff": -0.5},
            [7 / 16, 41 / 16],
        ),
        (
            {"shape": [1, 1, 1, 2], "resize_mode": 2, "coordinate_transformation": 2, "exclude_outside": True},
            [13 / 35, 92 / 35],
        ),
    ],
)
def test_tensorrt(fields, values):
    assert_close(resized(LAYER | fields), np.float32(values))


def test_tensorrt_nearest_decides_ties_in_exact_arithmetic():
    rng, half = random.Random(0), Fraction(1, 2)
    roundings = {
        "FLOOR": math.floor,
        "CEIL": math.ceil,
        "HALF_UP": lambda x: math.floor(x + half),
        "HALF_DOWN": lambda x: math.ceil(x - half),
    }
    for _ in range(200):
        n, o, rounding = rng.randint(1, 60), rng.randint(2, 90), rng.choice(list(roundings))
        name, position = rng.choice(
            [
                ("ALIGN_CORNERS", lambda i, n, o: Fraction(i * (n - 1), o - 1)),
                ("ASYMMETRIC", lambda i, n, o: Fraction(i * n, o)),
                ("HALF_PIXEL", lambda i, n, o: (i + half) * n / o - half),
            ]
        )
        case = {"framework": "tensorrt", "input": f"f32[1,{n}]", "shape": [1, o], "nearest_rounding": rounding}
        wanted = np.clip([roundings[rounding](position(i, n, o)) for i in range(o)], 0, n - 1)
        found = resized(case | {"coordinate_transformation": name}, np.arange(n, dtype=np.float32)[None])
        np.testing.assert_array_equal(found, wanted)
