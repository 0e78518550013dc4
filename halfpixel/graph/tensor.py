"""A value of a graph that is being written, with NumPy's own operators.

A `Tensor` is a deferred array: an operation on it adds a node to its `NodeBuilder`. Each operation gives the type and
the values that NumPy would, or raises `TypeError`. There is one exception, which the planner reckons with: for a target
without float64, whatever NumPy would compute in float64 is computed in float32.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir
from numpy.typing import DTypeLike

from halfpixel.arrays import Array, Deferred, is_known
from halfpixel.errors import HalfpixelError

if TYPE_CHECKING:
    from halfpixel.graph.builder import NodeBuilder

# The operator that computes each ufunc, and the kinds of type on which the two agree: bool, integer, unsigned, float.
_OPERATORS: dict[np.ufunc, tuple[str, str]] = {
    np.add: ("Add", "iuf"),
    np.subtract: ("Sub", "iuf"),
    np.multiply: ("Mul", "iuf"),
    np.true_divide: ("Div", "f"),
    np.negative: ("Neg", "if"),
    np.absolute: ("Abs", "iuf"),
    np.floor: ("Floor", "f"),
    np.ceil: ("Ceil", "f"),
    np.rint: ("Round", "f"),
    np.sin: ("Sin", "f"),
    np.cos: ("Cos", "f"),
    np.exp: ("Exp", "f"),
    np.log: ("Log", "f"),
    np.sqrt: ("Sqrt", "f"),
    np.minimum: ("Min", "iuf"),
    np.maximum: ("Max", "iuf"),
    np.bitwise_and: ("And", "b"),
    np.bitwise_or: ("Or", "b"),
    np.invert: ("Not", "b"),
    np.less: ("Less", "iuf"),
    np.greater: ("Greater", "iuf"),
    np.equal: ("Equal", "biuf"),
}
# ONNX has `<=` and `>=` only from opset 12. For each: its strict form, and its opposite.
_OR_EQUAL: dict[np.ufunc, tuple[np.ufunc, np.ufunc]] = {
    np.less_equal: (np.less, np.greater),
    np.greater_equal: (np.greater, np.less),
}
# The right operand that leaves the left one as it is.
_NEUTRAL: dict[np.ufunc, int] = {np.add: 0, np.subtract: 0, np.multiply: 1, np.true_divide: 1}
_REDUCTIONS: dict[object, str] = {np.sum: "ReduceSum", np.max: "ReduceMax"}
RANGE_OPSET = 11
_INTEGER_MIN_OPSET = 12


class Tensor(Deferred):
    """A value of a graph that is being written, with NumPy's operators. It knows its type, but not its shape."""

    def __init__(self, builder: NodeBuilder, value: ir.Value, dtype: np.dtype[Any]) -> None:
        self.builder = builder
        self.value = value
        self.dtype = dtype

    def astype(self, dtype: DTypeLike) -> Tensor:
        """The values in another type, which must be able to hold them."""
        dtype = self.builder.supported(dtype)
        if dtype == self.dtype:
            return self
        # TensorRT casts uint8 to and from floats only.
        if np.uint8 in (dtype, self.dtype) and {dtype.kind, self.dtype.kind} <= set("iub"):
            return self.astype(np.float32).astype(dtype)
        return self.builder.op("Cast", self, dtype=dtype, to=int(ir.DataType.from_numpy(dtype)))

    def arange(self) -> Tensor:
        if self.builder.opset < RANGE_OPSET:
            raise HalfpixelError(f"a table for varying sizes needs opset {RANGE_OPSET} or later")
        return self.builder.op("Range", np.int64(0), self, np.int64(1))

    def look_up(self, table: np.ndarray) -> Tensor:
        return self.builder.op("Gather", table, self)

    def quotient(self, dividend: Array, divisor: Array) -> Tensor:
        a, b = self._operands(np.floor_divide, (dividend, divisor))
        if a.dtype.kind not in "iu":
            raise TypeError(f"a quotient is of integers, not of {a.dtype}")
        return a if _is_scalar(divisor, 1) else self.builder.op("Div", a, b)

    def power(self, base: Array, exponent: Array) -> Tensor:
        return self.builder.op("Pow", *(self.builder.typed(operand, np.float32) for operand in (base, exponent)))

    def __getitem__(self, index: object) -> Tensor:
        if index != (..., None):
            raise TypeError(f"a deferred array can't be indexed with {index}")
        return self.builder.along("Unsqueeze", self, [-1])

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Array, **options: Any) -> Array:
        if method != "__call__" or options:
            raise TypeError(f"a deferred array takes {ufunc.__name__} only as a plain call, and never in place")
        if ufunc is np.not_equal:
            return ~np.equal(*operands)
        if ufunc in _OR_EQUAL:
            return self._or_equal(ufunc, operands)
        if ufunc not in _OPERATORS:
            raise TypeError(f"a deferred array has no {ufunc.__name__}; for // and % use quotient and remainder")
        return self._elementwise(ufunc, operands)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: dict[str, Any]) -> Array:
        if function is np.where and len(arguments) == 3:
            return self._where(*arguments)
        is_plain = len(arguments) == 1 and set(options) <= {"axis", "keepdims"}
        if is_plain and function in _REDUCTIONS:
            return self._reduced(function, options.get("axis"), bool(options.get("keepdims")))
        if is_plain and function is np.cumsum and options.get("axis") is not None:
            return self.builder.op("CumSum", self._for(function), np.int64(options["axis"]))
        raise TypeError(f"a deferred array has no {function.__name__} with these arguments")

    def _elementwise(self, ufunc: np.ufunc, operands: Sequence[Array]) -> Array:
        builder, (op_type, kinds) = self.builder, _OPERATORS[ufunc]
        a, *others = self._operands(ufunc, operands)
        # NumPy doesn't know bfloat16 for a float.
        kind = "f" if a.dtype.name == "bfloat16" else a.dtype.kind
        if kind not in kinds or any(other.dtype != a.dtype for other in others):
            raise TypeError(f"a deferred array has no {ufunc.__name__} on {a.dtype}")
        if ufunc in (np.less, np.greater, np.equal):
            return builder.op(op_type, a, *others, dtype=np.bool_)
        if ufunc in (np.minimum, np.maximum) and builder.opset < _INTEGER_MIN_OPSET and kind != "f":
            keeps_first = a < others[0] if ufunc is np.minimum else a > others[0]
            return np.where(keeps_first, a, others[0])
        # ONNX Runtime would turn `x * (1 / y)` into `x / y`, which rounds differently.
        if ufunc is np.true_divide and _is_scalar(operands[0], 1):
            return builder.op("Reciprocal", *others)
        # ONNX Runtime 1.23 has a sine of doubles and no cosine.
        if ufunc is np.cos and a.dtype == np.float64:
            return np.sin(a + np.pi / 2)
        if ufunc in _NEUTRAL and _is_scalar(operands[-1], _NEUTRAL[ufunc]):
            return a
        return builder.op(op_type, a, *others)

    def _or_equal(self, ufunc: np.ufunc, operands: Sequence[Array]) -> Array:
        strict, opposite = _OR_EQUAL[ufunc]
        # A NaN fails a comparison and its opposite too.
        if np.result_type(*map(_for_promotion, operands)).kind == "f":
            return strict(*operands) | np.equal(*operands)
        return ~opposite(*operands)

    def _where(self, condition: Array, then: Array, otherwise: Array) -> Tensor:
        builder, dtype = self.builder, np.result_type(_for_promotion(then), _for_promotion(otherwise))
        if dtype == np.bool_:
            raise TypeError("a deferred array has no where on booleans, which ONNX Runtime lacks; use & and |")
        choices = builder.typed(then, dtype), builder.typed(otherwise, dtype)
        return builder.op("Where", builder.typed(condition, np.bool_), *choices, dtype=choices[0].dtype)

    def _reduced(self, function: Any, axis: int | None, keepdims: bool) -> Tensor:
        x, op_type = self._for(function), _REDUCTIONS[function]
        if axis is None:
            return self.builder.op(op_type, x, keepdims=int(keepdims))
        if function is np.sum and x.dtype.kind == "i":
            return self.builder.integer_sum(x, [axis], keepdims=int(keepdims))
        return self.builder.along(op_type, x, [axis], keepdims=int(keepdims))

    def _for(self, reduction: Any) -> Tensor:
        """The tensor in the type of a reduction's result. NumPy sums narrow integers in int64."""
        dtype = reduction(np.zeros(1, self.dtype)).dtype
        if dtype.kind not in "iuf":
            raise TypeError(f"a deferred array has no {reduction.__name__} on {self.dtype}")
        return self.astype(dtype)

    def _operands(self, ufunc: np.ufunc, operands: Sequence[Array]) -> list[Tensor]:
        """The operands in the types in which NumPy would compute the ufunc."""
        # Python's own numbers adapt to the other operand, and NumPy is told so by their class.
        given = [type(x) if type(x) in (int, float) else np.result_type(_for_promotion(x)) for x in operands]
        resolved = ufunc.resolve_dtypes((*given, None))
        return [self.builder.typed(operand, dtype) for operand, dtype in zip(operands, resolved, strict=False)]


def _for_promotion(operand: Array) -> Any:
    """What stands for an operand in `np.result_type`: its type, or a Python number itself."""
    if isinstance(operand, Tensor):
        return operand.dtype
    return operand if type(operand) in (bool, int, float) else np.asarray(operand).dtype


def _is_scalar(operand: Array, number: int) -> bool:
    """Whether the operand is known to be this very number."""
    return is_known(operand) and np.ndim(operand) == 0 and bool(operand == number)
