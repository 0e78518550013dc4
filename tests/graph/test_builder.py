"""A deferred array gives what NumPy gives, or raises."""

import operator

import numpy as np
import onnx_ir as ir
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from halfpixel.arrays import quotient, remainder
from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.editing import new_model
from halfpixel.graph.tensor import Tensor
from tests.support import run

TYPES = [np.bool_, np.int32, np.int64, np.float32, np.float64]
SHAPE = (2, 3)
BINARY = [
    *(getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "iadd")),
    *(getattr(operator, name) for name in ("and_", "or_", "xor", "lt", "le", "gt", "ge", "eq", "ne")),
    np.minimum,
    np.maximum,
    quotient,
    remainder,
    lambda a, b: np.where(a > 0, a, b),
    lambda a, b: np.where(a, b, 0.5),
]
UNARY = [
    *(np.negative, np.abs, np.invert, np.floor, np.ceil, np.rint, np.sin, np.cos, np.exp, np.sqrt, np.sum, np.mean),
    lambda x: np.sum(x, 1),
    lambda x: np.sum(x, axis=-1, keepdims=True),
    lambda x: np.sum(x, keepdims=True),
    lambda x: np.sum(x, dtype=np.float64),
    lambda x: np.max(np.where(x == x, x, 0), axis=0),
    lambda x: np.cumsum(x, axis=1),
    np.cumsum,
    np.add.reduce,
    lambda x: x[..., None],
    lambda x: x[0],
    lambda x: x.astype(bool),
    lambda x: x.astype(np.float32),
]
# Quarters are exact in every float type, and ties for rint.
NUMBERS = {
    "b": st.booleans(),
    "i": st.integers(-40, 40),
    "f": st.integers(-160, 160).map(lambda n: n / 4) | st.sampled_from([np.nan, np.inf]),
}
ARRAYS = st.sampled_from(TYPES).flatmap(lambda dtype: arrays(dtype, SHAPE, elements=NUMBERS[np.dtype(dtype).kind]))
SCALARS = st.one_of(*NUMBERS.values(), ARRAYS.map(lambda array: array[0, 0]))


def in_a_graph(function, *operands, deferred, opset=18):
    """The function's result where the operands at the `deferred` positions are a graph's inputs."""
    builder, operands, feeds = NodeBuilder("test", opset, has_float64=True), list(operands), {}
    for position in deferred:
        x = operands[position]
        value = ir.val(f"x{position}", ir.DataType.from_numpy(x.dtype), x.shape)
        feeds[value], operands[position] = x, builder.tensor(value)
    result = function(*operands)
    if not isinstance(result, Tensor):
        return np.asarray(result)
    y = builder.node("Identity", [result.value], result.dtype)
    graph = ir.Graph(list(feeds), [y.value], nodes=builder.nodes, opset_imports={"": opset}, name="test")
    return run(ir.to_proto(new_model(graph)), *feeds.values())


def assert_agrees_or_raises(function, *operands, **options):
    try:
        with np.errstate(all="ignore"):
            wanted = np.asarray(function(*(x.copy() if isinstance(x, np.ndarray) else x for x in operands)))
    except (TypeError, ValueError):
        assume(False)
    try:
        found = in_a_graph(function, *operands, **options)
    except TypeError:
        return
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
    # The runtime's sines and exponentials are not NumPy's to the last bit.
    slack = 64 * np.finfo(wanted.dtype).eps if function in (np.sin, np.cos, np.exp) else 0
    np.testing.assert_allclose(found.astype(float), wanted.astype(float), rtol=slack, atol=slack)


@pytest.mark.parametrize("function", BINARY)
@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(a=ARRAYS, b=ARRAYS | SCALARS, is_swapped=st.booleans(), defers_both=st.booleans())
def test_two_operands(function, a, b, is_swapped, defers_both):
    operands = (b, a) if is_swapped else (a, b)
    if function in (quotient, remainder):
        assume(np.all(operands[1] != 0))
    deferred = [0, 1] if defers_both and isinstance(b, np.ndarray) else [int(is_swapped)]
    assert_agrees_or_raises(function, *operands, deferred=deferred)


@pytest.mark.parametrize("function", UNARY)
@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(x=ARRAYS, opset=st.sampled_from([13, 18]))
def test_one_operand(function, x, opset):
    assert_agrees_or_raises(function, x, deferred=[0], opset=opset)


@pytest.mark.parametrize(
    ("function", "x", "wanted"),
    [
        (lambda x: x * 0.5, [1, 3], [0.5, 1.5]),
        (lambda x: x / 2, [1, 3], [0.5, 1.5]),
        (lambda x: x < 1.5, [1, 2], [True, False]),
        (lambda x: x >= 0, [np.nan, 0.0], [False, True]),
        (lambda x: np.where(x > 1, x, 0.5), [1, 3], [0.5, 3]),
        (lambda x: quotient(x, 2), [-3, 3], [-1, 1]),
    ],
)
def test_what_the_mathematics_needs_does_not_raise(function, x, wanted):
    assert in_a_graph(function, np.array(x), deferred=[0]).tolist() == wanted


def test_floor_division_is_refused_since_div_truncates():
    with pytest.raises(TypeError, match="use quotient"):
        in_a_graph(lambda x: x // 2, np.array([-3]), deferred=[0])
