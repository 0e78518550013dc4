"""Collect new ONNX nodes, with their branches and loops. Their results are `Tensor`s."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike, DTypeLike

from halfpixel.arrays import Array, is_known, quotient
from halfpixel.graph.tensor import Tensor

# The opset from which `axes` is an input and not an attribute.
_AXES_AS_INPUT = {"Squeeze": 13, "Unsqueeze": 13, "ReduceSum": 13, "ReduceMax": 18, "ReduceMean": 18}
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
                self._return(branches[name], [result])
        return self.node("If", [condition.value], result.dtype, **branches)

    def stack(self, count: Array, step: Callable[[Tensor], Tensor]) -> Tensor:
        """A Loop node: the results of `step(i)` for `i in range(count)`, stacked along a new first axis."""
        number, goes_on = self._counters()
        with self._subgraph("body", [number, goes_on]) as body:
            result = step(self.tensor(number))
            self._return(body, [self.tensor(goes_on), result])
        return self.op_with_outputs("Loop", [self.typed(count, np.int64), np.True_], [result.dtype], body=body)[0]

    def repeat(
        self, step: Callable[..., Sequence[Tensor]], state: Sequence[Tensor], goes_on: Callable[..., Tensor]
    ) -> list[Tensor]:
        """A Loop node: `while goes_on(*state): state = step(*state)`. The state must keep its shapes."""
        dtypes = [each.dtype for each in state]
        counters = self._counters()
        carried = [self.tensor(self._value(self._fresh_name("state"), dtype)) for dtype in dtypes]
        with self._subgraph("body", [*counters, *(each.value for each in carried)]) as body:
            updated = step(*carried)
            self._return(body, [goes_on(*updated), *updated])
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

    def _counters(self) -> list[ir.Value]:
        """The first two inputs of a Loop's body: the number of the iteration, and whether it goes on."""
        return [self._value(self._fresh_name("counter"), dtype, ir.Shape([])) for dtype in (np.int64, np.bool_)]

    def _return(self, graph: ir.Graph, results: Sequence[Tensor]) -> None:
        graph.outputs.extend([self.node("Identity", [result.value], result.dtype).value for result in results])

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
