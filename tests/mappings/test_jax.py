import pytest

from tests.support import assert_matches_framework, cases, lengths, shape

pytestmark = pytest.mark.slow
METHODS = ["nearest", "linear", "cubic", "lanczos3", "lanczos5", "area", "cubic-pytorch"]


def resize(rng):
    rank = rng.choice([1, 2, 2, 3])
    largest = 12 if rank == 3 else 70
    case = {
        "framework": "jax",
        "input": shape("f32", 2, *lengths(rng, rank, largest), 2),
        "method": rng.choice(METHODS),
    }
    return case | {"shape": [2, *lengths(rng, rank, largest), rng.choice([2, 2, 3])], "antialias": rng.random() < 0.6}


def test_matches():
    for case in cases(resize, 60):
        assert_matches_framework(case)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_one_graph_matches_over_a_range(method):
    assert_matches_framework(
        {"framework": "jax", "input": "f32[1..2,8..40,8..40,2]", "shape": [None, 22, 29, 2], "method": method}
    )


def test_float64_matches_to_its_own_precision():
    case = {"framework": "jax", "input": "f64[20,31]", "shape": [13, 47], "method": "cubic"}
    assert_matches_framework(case, "onnxruntime", tolerance=1e-13)
