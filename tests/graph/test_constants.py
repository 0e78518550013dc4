import numpy as np
import onnx_ir as ir

from halfpixel.graph import constants
from halfpixel.graph.constants import constant_of
from tests.support import parsed


def output_of(text):
    return ir.from_proto(parsed(text)).graph.outputs[0]


def doublings(depth, first):
    steps = " ".join(f"v{i + 1} = Add(v{i}, v{i})" for i in range(depth))
    return output_of(f"g (double x) => (double v{depth}) <double w = {{1}}> {{ v0 = Identity({first}) {steps} }}")


def test_shared_values_are_evaluated_once(monkeypatch):
    evaluated, evaluate = [], constants._evaluate
    monkeypatch.setattr(constants, "_evaluate", lambda node, feeds: evaluated.append(node) or evaluate(node, feeds))
    assert constant_of(doublings(60, "w")) == 2.0**60
    assert len(evaluated) == 61
    assert constant_of(doublings(3000, "x")) is None
    assert len(evaluated) == 61


def test_only_the_fixed_part_of_a_shape_is_a_constant():
    text = "g (float[N,3,8] x) => (int64[?] y) <int64 k = {2}> { s = Shape<start=%d>(x) y = Mul(s, k) }"
    np.testing.assert_array_equal(constant_of(output_of(text % 1)), [6, 16])
    assert constant_of(output_of(text % 0)) is None


def test_cycle_in_a_damaged_graph_is_no_constant():
    assert constant_of(output_of("g (float x) => (float y) { y = Identity(z) z = Identity(y) }")) is None
