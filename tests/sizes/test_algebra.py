"""Formulas give what Python gives, in NumPy and as nodes."""

import math
import operator
import random

import numpy as np
import onnx_ir as ir
import pytest

from halfpixel.graph.editing import new_model
from halfpixel.graph.size_nodes import SizeWriter
from halfpixel.graph.values import typed_value
from halfpixel.shapes.declaration import Declaration
from halfpixel.shapes.notation import parse_shape
from halfpixel.sizes.algebra import Algebra
from halfpixel.sizes.formulas import Op
from halfpixel.sizes.paths import BranchPath, PathRecorder, other_paths
from halfpixel.sizes.ranges import UndecidedError
from tests.support import run, session

OF_INTEGERS = {Op.ADD: operator.add, Op.SUBTRACT: operator.sub, Op.MULTIPLY: operator.mul, Op.MIN: min, Op.MAX: max}
DIVISIONS = {Op.FLOOR_DIVIDE: operator.floordiv, Op.MODULO: operator.mod}
ROUNDINGS = {Op.INT: int, Op.ROUND: round, Op.CEIL: math.ceil, Op.FLOOR: math.floor}
SIZES = [{"H": h, "W": w} for h in range(1, 101, 3) for w in (*range(5, 31, 4), 30)] + [{"H": 90, "W": 10}]


def algebra_of(shape):
    return Algebra(Declaration.of({"x": parse_shape(shape)}))


def drawn(rng, algebra, depth):
    """A formula, and its value at each of the sizes by Python's own arithmetic."""
    if depth == 0:
        name = rng.choice("HW")
        return algebra.variables[name], [sizes[name] for sizes in SIZES]
    (a, of_a), (b, of_b) = drawn(rng, algebra, depth - 1), drawn(rng, algebra, 0)
    op = rng.choice([*OF_INTEGERS, *DIVISIONS, *ROUNDINGS])
    if op in OF_INTEGERS:
        return algebra.apply(op, a, b), list(map(OF_INTEGERS[op], of_a, of_b))
    if op in DIVISIONS:
        divisor = rng.choice([-3, 2, 8])
        return algebra.apply(op, a, divisor), [DIVISIONS[op](n, divisor) for n in of_a]
    factor = rng.choice([0.7, 1.1, 24.0])
    scaled = algebra.apply(Op.MULTIPLY, algebra.apply(Op.DIVIDE, a, b), factor)
    return algebra.apply(op, scaled), [ROUNDINGS[op](n / d * factor) for n, d in zip(of_a, of_b, strict=True)]


@pytest.mark.parametrize("seed", range(30))
def test_formula_and_its_nodes_give_what_python_gives(seed):
    algebra = algebra_of("f32[H=1..100,W=5..30]")
    formula, wanted = drawn(random.Random(seed), algebra, depth=3)
    assert [algebra.ranges.value_at(formula, sizes) for sizes in SIZES] == wanted

    graph = ir.Graph([typed_value("x", algebra.declaration.specs["x"])], [], nodes=[], opset_imports={"": 18}, name="g")
    writer = SizeWriter(graph, algebra)
    graph.outputs.append(writer.value_of(formula))
    writer.finish()
    loaded = session(ir.to_proto(new_model(graph)))
    assert [run(loaded, np.zeros((sizes["H"], sizes["W"]), np.float32)) for sizes in SIZES] == wanted


def test_every_path_is_followed_however_few_sizes_take_it():
    algebra = algebra_of("f32[H=1..2000,W=1..2000]")
    height, width = algebra.variables.values()
    outcomes = []

    def code(path):
        recorder = PathRecorder(path, str)
        outcomes.append(recorder.decide(Op.EQUAL(height, 1237)) and recorder.decide(Op.EQUAL(width, 1)))
        return recorder

    start = BranchPath.everywhere(algebra)
    list(other_paths(start, code(start).path, code))
    assert sorted(outcomes) == [False, False, True]


def test_size_beyond_those_that_can_be_tried_is_not_ruled_out():
    algebra = algebra_of("f32[H]")
    with pytest.raises(UndecidedError, match="give H a bound"):
        algebra.apply(Op.EQUAL, algebra.variables["H"], 1_000_003)
