import pytest

from tests.support import assert_matches_framework, cases, lengths, shape

pytestmark = pytest.mark.slow
METHODS = ["nearest", "bilinear", "bicubic", "area", "lanczos3", "lanczos5", "gaussian", "mitchellcubic"]


def resize(rng):
    h, w = lengths(rng, 2)
    input = shape(rng.choice(["f32", "f32", "f32", "f16"]), *rng.choice([[], [2]]), h, w, 2)
    case = {"input": input, "size": rng.choice([lengths(rng, 2)] * 5 + [[h, 2 * w], [3 * h, w]])}
    if min(h, w, *case["size"]) > 20:
        case["preserve_aspect_ratio"] = rng.random() < 0.3
    if rng.random() < 0.7:
        return case | {"framework": "tensorflow", "method": rng.choice(METHODS), "antialias": rng.random() < 0.5}
    method = rng.choice(METHODS[:4])
    flags = rng.choice([{}, {"align_corners": True}] + [{"half_pixel_centers": True}] * (method != "area"))
    return case | {"framework": "tensorflow-v1", "method": method, **flags}


def test_matches():
    for case in cases(resize, 400):
        assert_matches_framework(case)


@pytest.mark.slow
def test_one_graph_matches_over_a_range():
    for case in cases(resize, 60, seed=1):
        assert_matches_framework(case | {"input": "f32[1..2,12..50,12..50,2]"}, extra_shapes=6)


@pytest.mark.parametrize("method", ["nearest", "bilinear", "area"])
def test_uint8_becomes_float32_unless_nearest(method):
    assert_matches_framework(
        {"framework": "tensorflow", "input": "u8[20,30,3]", "size": [13, 41], "method": method}, tolerance=2e-3
    )
