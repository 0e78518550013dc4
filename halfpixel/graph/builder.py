"""Write ONNX nodes with NumPy's own operators.

A `Tensor` is a deferred array: an operation on it adds a node to its `NodeBuilder`. Each operation gives the type and
the values that NumPy would, or raises `TypeError`. There is one exception, which the planner reckons with: for a target
without float64, whatever NumPy would compute in float64 is computed in float32.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike, DTypeLike

from halfpixel.arrays import Array, Deferred, is_known, quotient
from halfpixel.errors import HalfpixelError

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

# The opset from which `axes` is an input and not an attribute.
_AXES_AS_INPUT = {"Squeeze": 13, "Unsqueeze": 13, "ReduceSum": 13, "ReduceMax": 18, "ReduceMean": 18}
RANGE_OPSET = 11
_INTEGER_MIN_OPSET = 12
_FLOAT32_BITS = 24
_LIMB = 1 << 12


class NodeBuilder:
    """Collects new nodes, in the order in which they must run.

    Args:
        prefix: What each node's name starts with.
        opset: The opset to write for.
        has_float64: Whether the target computes in float64. If not, float32 stands in for it.
        has_if: Whether an If may stand where the nodes go. If not, both of its branches are computed.
        taken: Names to avoid. New names are added to it, so that several builders can share one graph.
    """

    def __init__(
        self, prefix: str, opset: int, *, has_float64: bool = False, has_if: bool = True, taken: set[str] | None = None
    ) -> None:
        self.prefix = prefix
        self.opset = opset
        self.has_float64 = has_float64
        self.has_if = has_if
        self.nodes: list[ir.Node] = []
        self._taken = taken if taken is not None else set()
        self._numbers: Iterator[int] = count()
        self._written: dict[Hashable, Tensor] = {}

    def tensor(self, value: ir.Value, dtype: DTypeLike | None = None) -> Tensor:
        """A value of the graph as a deferred array. Without `dtype` it has the value's own type, or else float32."""
        if dtype is None:
            dtype = (value.dtype or ir.DataType.FLOAT).numpy()
        return Tensor(self, value, np.dtype(dtype))

    def constant(self, content: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
        """A Constant node. Equal constants are written once."""
        array = np.asarray(content)
        array = array.astype(self.supported(dtype or array.dtype), order="C")
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._written:
            self._written[key] = self.node("Constant", [], array.dtype, value=ir.AttrTensor("value", ir.Tensor(array)))
        return self._written[key]

    def op(self, op_type: str, *inputs: Array, dtype: DTypeLike | None = None, **attributes: Any) -> Tensor:
        """A node on known or deferred inputs, written once. Without `dtype` its result has the first input's type."""
        tensors = [None if given is None else self._deferred(given) for given in inputs]
        values = [None if tensor is None else tensor.value for tensor in tensors]
        key = (op_type, *values, repr(attributes))
        if key not in self._written:
            result_type = dtype or self._deferred(inputs[0]).dtype
            self._written[key] = self.node(op_type, values, result_type, **attributes)
        return self._written[key]

    def along(self, op_type: str, x: Array, axes: Sequence[int], **attributes: Any) -> Tensor:
        """A node that takes `axes`, as an input or as an attribute, whichever the opset wants."""
        if self.opset >= _AXES_AS_INPUT[op_type]:
            return self.op(op_type, x, np.array(axes, np.int64), **attributes)
        return self.op(op_type, x, axes=list(axes), **attributes)

    def integer_sum(self, x: Tensor, axes: Sequence[int], *, keepdims: int) -> Tensor:
        """A ReduceSum of integers, in parts that are exact on a runtime that takes each in float32.

        That holds for up to 4,096 terms, whose magnitudes add up to no more than their type holds.
        """
        high = quotient(x, _LIMB)
        total = self.along("ReduceSum", x - high * _LIMB, axes, keepdims=keepdims)
        place = _LIMB
        while place << _FLOAT32_BITS <= np.iinfo(x.dtype).max:
            x, high = high, quotient(high, _LIMB)
            total = total + self.along("ReduceSum", x - high * _LIMB, axes, keepdims=keepdims) * place
            place *= _LIMB
        return self.typed(total + self.along("ReduceSum", high, axes, keepdims=keepdims) * place, x.dtype)

    def op_with_outputs(
        self, op_type: str, inputs: Sequence[Array], dtypes: Sequence[DTypeLike], **attributes: Any
    ) -> list[Tensor]:
        """A new node on known or deferred inputs, with a result of each of these types."""
        values = [None if given is None else self._deferred(given).value for given in inputs]
        return self._append(op_type, values, dtypes, attributes)

    def node(self, op_type: str, inputs: Sequence[ir.Value | None], dtype: DTypeLike, **attributes: Any) -> Tensor:
        """A new node, even if an equal one is there."""
        return self._append(op_type, inputs, [dtype], attributes)[0]

    def length(self, x: Tensor, axis: int) -> Tensor:
        """The length of one of `x`'s axes, as a scalar."""
        return self.op("Gather", self.op("Shape", x, dtype=np.int64), np.int64(axis))

    def vector(self, scalars: Sequence[Array]) -> Array:
        """Lengths, some known and some not, as a shape."""
        if all(map(is_known, scalars)):
            return np.array(scalars, np.int64)
        parts = [np.array([s], np.int64) if is_known(s) else self.along("Unsqueeze", s, [0]) for s in scalars]
        return self.op("Concat", *parts, axis=0)

    def choose(self, condition: Tensor, then: Callable[[], Tensor], otherwise: Callable[[], Tensor]) -> Tensor:
        """An If node. Each function writes one branch."""
        if not self.has_if:
            chosen = then()
            return self.op("Where", condition, chosen, otherwise(), dtype=chosen.dtype)
        branches = {}
        for name, write in (("then_branch", then), ("else_branch", otherwise)):
            with self._subgraph(name, []) as branches[name]:
                result = write()
                branches[name].outputs.append(self.node("Identity", [result.value], result.dtype).value)
        return self.node("If", [condition.value], result.dtype, **branches)

    def repeat(
        self, step: Callable[..., Sequence[Tensor]], state: Sequence[Tensor], goes_on: Callable[..., Tensor]
    ) -> list[Tensor]:
        """A Loop node: `while goes_on(*state): state = step(*state)`. The state must keep its shapes."""
        dtypes = [each.dtype for each in state]
        counters = [self._value(self._fresh_name("counter"), dtype, ir.Shape([])) for dtype in (np.int64, np.bool_)]
        carried = [self.tensor(self._value(self._fresh_name("state"), dtype)) for dtype in dtypes]
        with self._subgraph("body", [*counters, *(each.value for each in carried)]) as body:
            updated = step(*carried)
            for result in (goes_on(*updated), *updated):
                body.outputs.append(self.node("Identity", [result.value], result.dtype).value)
        return self.op_with_outputs("Loop", [None, goes_on(*state), *state], dtypes, body=body)

    def supported(self, dtype: DTypeLike) -> np.dtype[Any]:
        """The type in which the target computes `dtype`."""
        return np.dtype(np.float32 if dtype == np.float64 and not self.has_float64 else dtype)

    def typed(self, operand: Array, dtype: DTypeLike) -> Tensor:
        """A known or a deferred array as a tensor of this type."""
        if isinstance(operand, Tensor):
            return operand.astype(dtype)
        if isinstance(operand, int):
            # This raises on a number that the type can't hold, as NumPy's operators do.
            operand = np.array(operand, dtype)
        return self.constant(operand, dtype)

    @contextmanager
    def _subgraph(self, stem: str, inputs: Sequence[ir.Value]) -> Iterator[ir.Graph]:
        """A graph that gets the nodes written meanwhile. It may read outer values, and not the other way round."""
        graph, outer = ir.Graph(inputs, [], nodes=[], name=self._fresh_name(stem)), (self.nodes, self._written)
        self.nodes, self._written = [], dict(self._written)
        yield graph
        graph.extend(self.nodes)
        self.nodes, self._written = outer

    def _append(
        self, op_type: str, inputs: Sequence[ir.Value | None], dtypes: Sequence[DTypeLike], attributes: dict[str, Any]
    ) -> list[Tensor]:
        name = self._fresh_name(op_type)
        outputs = [self._value(f"{name}_output{number or ''}", dtype) for number, dtype in enumerate(dtypes)]
        self.nodes.append(ir.node(op_type, inputs, attributes, outputs=outputs, name=name))
        return [Tensor(self, value, np.dtype(dtype)) for value, dtype in zip(outputs, dtypes, strict=True)]

    @staticmethod
    def _value(name: str, dtype: DTypeLike, shape: ir.Shape | None = None) -> ir.Value:
        return ir.Value(name=name, type=ir.TensorType(ir.DataType.from_numpy(np.dtype(dtype))), shape=shape)

    def _deferred(self, array: Array) -> Tensor:
        return array if isinstance(array, Tensor) else self.constant(array)

    def _fresh_name(self, stem: str) -> str:
        while True:
            name = f"{self.prefix}/{stem}_{next(self._numbers)}"
            if name not in self._taken and f"{name}_output" not in self._taken:
                self._taken.add(name)
                return name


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
