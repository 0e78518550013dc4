"""Deferred arrays whose NumPy operations become ONNX nodes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx_ir as ir

from halfpixel.errors import HalfpixelError
from halfpixel.resize.arrays import Array, Deferred, is_known

_SAME_TYPE: dict[np.ufunc, str] = {
    np.add: "Add", np.subtract: "Sub", np.multiply: "Mul", np.true_divide: "Div", np.negative: "Neg",
    np.absolute: "Abs", np.floor: "Floor", np.ceil: "Ceil", np.rint: "Round", np.sin: "Sin", np.cos: "Cos",
    np.exp: "Exp", np.minimum: "Min", np.maximum: "Max", np.matmul: "MatMul", np.bitwise_and: "And", np.invert: "Not",
    # ONNX's Div truncates, so `//` is only for operands that are not negative.
    np.floor_divide: "Div",
}  # fmt: skip
_COMPARISONS: dict[np.ufunc, str] = {np.less: "Less", np.greater: "Greater", np.equal: "Equal"}
_NEGATIONS: dict[np.ufunc, np.ufunc] = {np.greater_equal: np.less, np.less_equal: np.greater, np.not_equal: np.equal}
# The opset from which `axes` is an input and not an attribute.
_AXES_AS_INPUT = {"Squeeze": 13, "Unsqueeze": 13, "ReduceSum": 13, "ReduceMax": 18, "ReduceMean": 18}
_RANGE_OPSET, _INTEGER_MIN_OPSET = 11, 12


class OpsetTooOldError(HalfpixelError):
    """A table can't be computed in a graph of this opset."""


class NodeBuilder:
    """Collects nodes, with names that start with `prefix` and avoid those that are `taken`."""

    def __init__(self, prefix: str, opset: int, *, has_doubles: bool = False, taken: set[str] | None = None) -> None:
        self.prefix, self.opset, self.has_doubles = prefix, opset, has_doubles
        self.nodes: list[ir.Node] = []
        self._taken = taken if taken is not None else set()
        self._numbers: Iterator[int] = count()
        self._written: dict[Hashable, Tensor] = {}

    def tensor(self, value: ir.Value, dtype: Any = None) -> Tensor:
        return Tensor(self, value, np.dtype(dtype or (value.dtype or ir.DataType.FLOAT).numpy()))

    def constant(self, array: Any, dtype: Any = None) -> Tensor:
        array = np.asarray(array)
        array = array.astype(self.supported(dtype or array.dtype), order="C")
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._written:
            self._written[key] = self.node("Constant", [], array.dtype, value=ir.AttrTensor("value", ir.Tensor(array)))
        return self._written[key]

    def op(self, op_type: str, *inputs: Array, dtype: Any = None, **attributes: Any) -> Tensor:
        """A node whose result has its first input's type, unless told otherwise. It is written only once."""
        tensors = [given if given is None or isinstance(given, Tensor) else self.constant(given) for given in inputs]
        values = [None if tensor is None else tensor.value for tensor in tensors]
        key = (op_type, *values, repr(attributes))
        if key not in self._written:
            self._written[key] = self.node(op_type, values, dtype or tensors[0].dtype, **attributes)  # type: ignore[union-attr]
        return self._written[key]

    def along(self, op_type: str, x: Array, axes: Sequence[int], **attributes: Any) -> Tensor:
        if self.opset >= _AXES_AS_INPUT[op_type]:
            return self.op(op_type, x, np.array(axes, np.int64), **attributes)
        return self.op(op_type, x, axes=list(axes), **attributes)

    def node(self, op_type: str, inputs: Sequence[ir.Value | None], dtype: Any, **attributes: Any) -> Tensor:
        name = self._fresh(op_type)
        value = ir.Value(name=f"{name}_output", type=ir.TensorType(ir.DataType.from_numpy(np.dtype(dtype))))
        self.nodes.append(ir.node(op_type, inputs, attributes, outputs=[value], name=name))
        return Tensor(self, value, np.dtype(dtype))

    def length(self, x: Tensor, axis: int) -> Tensor:
        return self.op("Gather", self.op("Shape", x, dtype=np.int64), np.int64(axis))

    def vector(self, scalars: Sequence[Array]) -> Array:
        """Lengths, some known and some not, as a shape."""
        if all(map(is_known, scalars)):
            return np.array(scalars, np.int64)
        parts = [np.array([s], np.int64) if is_known(s) else self.along("Unsqueeze", s, [0]) for s in scalars]
        return self.op("Concat", *parts, axis=0)

    def choose(self, condition: Tensor, then: Callable[[], Tensor], otherwise: Callable[[], Tensor]) -> Tensor:
        """An If node. Each function writes one branch."""
        branches = {}
        for name, write in (("then_branch", then), ("else_branch", otherwise)):
            outer = self.nodes, self._written
            self.nodes, self._written = [], dict(self._written)
            result = write()
            result = self.node("Identity", [result.value], result.dtype)
            branches[name] = ir.Graph([], [result.value], nodes=self.nodes, name=self._fresh(name))
            self.nodes, self._written = outer
        return self.node("If", [condition.value], result.dtype, **branches)

    def supported(self, dtype: Any) -> np.dtype[Any]:
        return np.dtype(np.float32 if dtype == np.float64 and not self.has_doubles else dtype)

    def alike(self, operands: Sequence[Array]) -> list[Tensor]:
        """The operands in one type. As in NumPy 2, Python's own numbers adapt to the others."""
        typed = [given.dtype for given in operands if hasattr(given, "dtype")]
        dtype = self.supported(np.result_type(*typed) if typed else np.asarray(operands).dtype)
        return [given.astype(dtype) if isinstance(given, Tensor) else self.constant(given, dtype) for given in operands]

    def _fresh(self, stem: str) -> str:
        names = (f"{self.prefix}/{stem}_{number}" for number in self._numbers)
        name = next(name for name in names if name not in self._taken and f"{name}_output" not in self._taken)
        self._taken.add(name)
        return name


class Tensor(Deferred):
    def __init__(self, builder: NodeBuilder, value: ir.Value, dtype: np.dtype[Any]) -> None:
        self.builder, self.value, self.dtype = builder, value, dtype

    def astype(self, dtype: Any) -> Tensor:
        dtype = self.builder.supported(dtype)
        if dtype == self.dtype:
            return self
        # TensorRT casts uint8 to and from floats only.
        if np.uint8 in (dtype, self.dtype) and {dtype.kind, self.dtype.kind} <= set("iub"):
            return self.astype(np.float32).astype(dtype)
        return self.builder.op("Cast", self, dtype=dtype, to=int(ir.DataType.from_numpy(dtype)))

    def arange(self) -> Tensor:
        if self.builder.opset < _RANGE_OPSET:
            raise OpsetTooOldError(f"a table for varying sizes needs opset {_RANGE_OPSET} or later")
        return self.builder.op("Range", np.int64(0), self, np.int64(1))

    def look_up(self, table: np.ndarray) -> Tensor:
        return self.builder.op("Gather", table, self)

    def __getitem__(self, index: Any) -> Tensor:
        if index != (..., None):
            raise NotImplementedError(f"a deferred array can't be indexed with {index}")
        return self.builder.along("Unsqueeze", self, [-1])

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Array, **options: Any) -> Array:
        builder = self.builder
        if ufunc in _NEGATIONS:
            return ~_NEGATIONS[ufunc](*operands)
        a, *others = builder.alike(operands)
        if ufunc in _COMPARISONS:
            return builder.op(_COMPARISONS[ufunc], a, *others, dtype=np.bool_)
        if ufunc is np.remainder:
            return a - a // others[0] * others[0]
        if ufunc in (np.minimum, np.maximum) and builder.opset < _INTEGER_MIN_OPSET:
            return np.where(a < others[0] if ufunc is np.minimum else a > others[0], a, others[0])
        # ONNX Runtime would turn `x * (1 / y)` into `x / y`, which rounds differently.
        if ufunc is np.true_divide and _is_neutral(ufunc, operands[0]):
            return builder.op("Reciprocal", *others)
        # ONNX Runtime 1.23 has a sine of doubles and no cosine.
        if ufunc is np.cos and a.dtype == np.float64:
            return np.sin(a + np.pi / 2)
        if _is_neutral(ufunc, operands[-1]):
            return a
        return builder.op(_SAME_TYPE[ufunc], a, *others)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: dict[str, Any]) -> Array:
        builder = self.builder
        if function is np.where:
            condition, (then, otherwise) = arguments[0], builder.alike(arguments[1:])
            return builder.op("Where", condition, then, otherwise, dtype=then.dtype)
        if function is np.cumsum:
            return builder.op("CumSum", self, np.int64(options["axis"]))
        op_type = {np.sum: "ReduceSum", np.max: "ReduceMax"}[function]
        if "axis" not in options:
            return builder.op(op_type, self, keepdims=0)
        return builder.along(op_type, self, [options["axis"]], keepdims=int(options.get("keepdims", False)))


def _is_neutral(ufunc: np.ufunc, right: Array) -> bool:
    neutral = {np.add: 0, np.subtract: 0, np.multiply: 1, np.true_divide: 1, np.floor_divide: 1}
    return ufunc in neutral and is_known(right) and np.ndim(right) == 0 and bool(right == neutral[ufunc])
