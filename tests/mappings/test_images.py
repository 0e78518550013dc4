"""Pillow and OpenCV."""

import numpy as np
import pytest

import halfpixel
from halfpixel.mappings.descriptors import parse_descriptor
from halfpixel.sources.descriptor import oracle
from tests.support import SCALES, assert_matches_framework, cases, lengths, noise, run, shape

FILTERS = ["NEAREST", "BOX", "BILINEAR", "HAMMING", "BICUBIC", "LANCZOS"]
EXACT_FLAGS = ["INTER_NEAREST", "INTER_LINEAR", "INTER_LINEAR_EXACT", "INTER_LANCZOS4"]


def pillow(rng):
    h, w = lengths(rng, 2, 200)
    input = rng.choice([shape("f32", h, w), shape("u8", h, w), *(shape("u8", h, w, c) for c in (2, 3, 4))])
    case = {"framework": "pillow", "input": input, "size": lengths(rng, 2, 200), "resample": rng.choice(FILTERS)}
    if rng.random() < 0.15:
        case["size"][rng.randrange(2)] = rng.choice([w, h])
    return case | ({"box": [0.3, 1.25, w - 0.7, h - 1]} if min(h, w) > 3 and rng.random() < 0.3 else {})


def opencv(rng):
    h, w = (max(n, 4) for n in lengths(rng, 2, 200))
    case = {
        "framework": "opencv",
        "input": shape(rng.choice(["f32", "u8", "u8"]), h, w, *rng.choice([[], [1], [2], [3], [4]])),
    }
    if rng.random() < 0.6:
        case["dsize"] = rng.choice([lengths(rng, 2, 200)] * 4 + [[w // 2, h // 2], [w, h * 2]])
    else:
        case["fx"] = rng.choice(SCALES)
        case["fy"] = rng.choice([case["fx"], rng.choice(SCALES)])
    return case | {"interpolation": rng.choice([*EXACT_FLAGS, "INTER_CUBIC", "INTER_AREA"])}


def opencv_levels(case, height, width):
    """What the manual allows on inputs up to this size: one level for INTER_CUBIC and for a shrinking INTER_AREA."""
    if not case["input"].startswith("u8"):
        return 0
    if case["interpolation"] == "INTER_AREA":
        if "dsize" in case:
            return int(case["dsize"][0] <= width and case["dsize"][1] <= height)
        return int(case["fx"] <= 1 and case["fy"] <= 1)
    return int(case["interpolation"] == "INTER_CUBIC")


@pytest.mark.parametrize("target", ["tensorrt", "onnxruntime"])
@pytest.mark.slow
def test_pillow_matches_bit_for_bit(target):
    for case in cases(pillow, 300):
        assert assert_matches_framework(case, target, tolerance=4e-5).resizes[0].levels_off == 0


@pytest.mark.parametrize("target", ["tensorrt", "onnxruntime"])
@pytest.mark.slow
def test_opencv_matches_bit_for_bit_where_its_builds_agree(target):
    for case in cases(opencv, 400):
        height, width = parse_descriptor(case).input.shape_at({})[:2]
        levels = opencv_levels(case, height, width)
        result = assert_matches_framework(case, target, tolerance=4e-5, levels=levels)
        assert result.resizes[0].levels_off <= levels, case


@pytest.mark.parametrize("target", ["tensorrt", "onnxruntime"])
@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize("resample", FILTERS)
def test_pillow_is_exact_over_a_range(resample, channels, target):
    case = {
        "framework": "pillow",
        "input": shape("u8", "8..90", "8..90", channels),
        "size": [49, 49],
        "resample": resample,
    }
    assert assert_matches_framework(case, target, extra_shapes=20).resizes[0].levels_off == 0


@pytest.mark.parametrize("size", [{"dsize": [31, 48]}, {"fx": 0.7, "fy": 1.04}, {"fx": 0.5, "fy": 0.5}])
@pytest.mark.parametrize("flag", [*EXACT_FLAGS, "INTER_CUBIC", "INTER_AREA"])
@pytest.mark.parametrize("dtype", ["u8", "f32"])
def test_opencv_over_a_range(dtype, flag, size):
    case = {"framework": "opencv", "input": shape(dtype, "8..90", "8..90", 3), "interpolation": flag, **size}
    assert_matches_framework(case, tolerance=4e-5, extra_shapes=20, levels=opencv_levels(case, 90, 90))


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_pytorchs_wide_range_is_exact_through_integers_away_from_ties(mode):
    case = {
        "framework": "torch",
        "input": "u8[1,3,32..4096,32..64]",
        "size": [224, 40],
        "mode": mode,
        "antialias": True,
    }
    result = halfpixel.to_onnx(case)
    for height in (33, 200, 480, 719, 1080, 4095):
        x = noise(1, 3, height, 50, dtype=np.uint8)
        assert np.array_equal(run(result, x), oracle.run(parse_descriptor(case), x))


def test_wide_range_is_exact_through_integers():
    case = {"framework": "pillow", "input": "u8[32..4096,32..64,3]", "size": [40, 224], "resample": "BICUBIC"}
    result = assert_matches_framework(case, extra_shapes=30)
    assert result.resizes[0].levels_off == 0
    assert result.model.ByteSize() < 200_000


def test_range_too_wide_to_store_stays_within_one_level_and_says_so():
    case = {"framework": "pillow", "input": "u8[32..4096,16,3]", "size": [16, 224], "resample": "LANCZOS"}
    assert "within one level" in assert_matches_framework(case, extra_shapes=5, levels=1).resizes[0].notes[0]


def test_pillow_version_sets_the_order_of_the_passes():
    case, x = {"framework": "pillow", "input": "u8[200,20]", "size": [15, 30]}, noise(200, 20, dtype=np.uint8)
    old, new = (run(halfpixel.to_onnx(case | {"version": version}), x) for version in ("12.3", 13))
    from PIL import Image

    by_hand = {"12.3": [(15, 200), (15, 30)], "13": [(20, 30), (15, 30)]}
    for found, (first, second) in zip((old, new), by_hand.values(), strict=True):
        np.testing.assert_array_equal(found, Image.fromarray(x).resize(first).resize(second))
    assert not np.array_equal(old, new)
