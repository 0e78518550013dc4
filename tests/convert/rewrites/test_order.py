"""A long TopK, and scatters with a reduction."""

import numpy as np
import pytest

import halfpixel
from tests.rewriting import normal, one_node, rewritten
from tests.support import operators, parsed

F32, S64 = np.float32, np.int64


def sorting(largest, length="N"):
    return parsed(f"""g (float[2,{length},3] x) => (float[2,?,3] y, int64[2,?,3] i) {{
        k = Shape<start=1, end=2>(x)
        y, i = TopK<axis=1, largest={largest}>(x, k)
    }}""")


@pytest.mark.parametrize("largest", [0, 1])
def test_sort_keeps_ties_and_infinities_in_order(largest):
    rng = np.random.default_rng(largest)
    trials = []
    for length in (1, 3840, 3841, 7681, 9000):
        x = (3 * normal(rng, 2, length, 3)).round()
        trials.append((np.where(abs(x) > 2, np.copysign(np.inf, x), x),))
    result = rewritten(sorting(largest), trials, shapes="f32[2,1..9000,3]", tolerance=0)
    assert operators(result).count("TopK") == 3


def test_top_5000_of_integers():
    model = one_node("TopK", {"x": (S64, ["N"])}, [(S64, 1), (S64, 1)], constants={"k": [5000]})
    trials = [(np.random.default_rng(0).integers(-(2**40), 2**40, n),) for n in (5000, 30000)]
    rewritten(model, trials, shapes="s64[5000..30000]")


def test_short_sort_is_left_alone():
    assert not halfpixel.to_onnx(sorting(1), shapes="f32[2,1..3840,3]").rewrites


def test_too_long_a_sort_stays_with_the_cause():
    result = halfpixel.to_onnx(sorting(1, 300_000))
    assert "262144 is the limit" in result.notes[0]


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
@pytest.mark.parametrize(("dtype", "axis"), [(F32, 0), (F32, -1), (S64, 1)])
def test_scatter_elements(reduction, dtype, axis):
    rng = np.random.default_rng(0)
    inputs = {"x": (dtype, ["A", "B"]), "i": (S64, ["C", "D"]), "u": (dtype, ["C", "D"])}
    model = one_node("ScatterElements", inputs, [(dtype, 2)], axis=axis, reduction=reduction)

    def trial(data, updates):
        indices = rng.integers(-data[axis], data[axis], updates)
        return (2 * normal(rng, *data)).astype(dtype), indices, (1 + normal(rng, *updates)).astype(dtype)

    trials = [trial((1, 1), (1, 1)), trial((7, 9), (5, 8)), trial((3, 3), (40, 2)[:: -1 if axis else 1])]
    shapes = ["f32[1..40,1..40]", "s64[C=1..40,D=1..40]", "f32[C,D]"] if (reduction, axis) == ("add", 0) else None
    result = rewritten(model, trials, shapes=shapes)
    assert not any("reduction" in node.attributes for node in result.graph.graph.all_nodes())


@pytest.mark.parametrize("reduction", ["add", "max"])
@pytest.mark.parametrize("depth", [1, 2])
def test_scatter_nd(reduction, depth):
    rng = np.random.default_rng(0)
    inputs = {"x": (F32, ["A", 4, 3]), "i": (S64, ["U", depth]), "u": (F32, ["U", *[4, 3][depth - 1 :]])}
    model = one_node("ScatterND", inputs, [(F32, 3)], reduction=reduction)
    trials = [
        (normal(rng, rows, 4, 3), rng.integers(0, spread, (count, depth)), normal(rng, count, *[4, 3][depth - 1 :]))
        for rows, count, spread in [(4, 0, 4), (5, 1, 4), (64, 50, 4), (4, 1025, 1)]
    ]
    rewritten(model, trials)
