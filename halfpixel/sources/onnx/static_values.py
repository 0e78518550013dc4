"""What can be known about each element of a Resize's scales or sizes, when the graph computes them."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np
import onnx_ir as ir

from halfpixel.graph.constants import constant_of

_DEEPEST = 32
# Operators that leave a short vector's elements as they are.
_RESHAPES = ("Identity", "Unsqueeze", "Squeeze", "Reshape")
_KEEPS_WHOLE_NUMBERS = (ir.DataType.INT32, ir.DataType.INT64, ir.DataType.FLOAT, ir.DataType.DOUBLE)


@dataclass(frozen=True)
class LengthOf:
    """A whole multiple of the length of one axis of a tensor."""

    tensor: ir.Value
    axis: int
    multiple: int = 1

    def ratio_to(self, tensor: ir.Value, axis: int) -> Fraction | None:
        """This length over that of the tensor's axis, if the two are known to rise together."""
        own = None if self.tensor.shape is None else self.tensor.shape[self.axis]
        other = None if tensor.shape is None else tensor.shape[axis]
        is_same_symbol = isinstance(own, ir.SymbolicDim) and own.value is not None and own == other
        return Fraction(self.multiple) if is_same_symbol or (self.tensor, self.axis) == (tensor, axis) else None


# A number, a multiple of a length, or None for what only a run can tell.
Element = float | LengthOf | None
# None where not even the number of elements is known.
Elements = list[Element] | None


def elements_of(value: ir.Value) -> Elements:
    """What is known about each element of a short vector, by following the nodes that compute it."""

    @cache
    def elements(value: ir.Value | None, depth: int) -> Elements:
        if value is None:
            return None
        if (constant := constant_of(value)) is not None:
            return list(constant.ravel().tolist())
        node, traced = value.producer(), None
        if node is not None and node.domain == "" and depth < _DEEPEST:
            traced = _through(node, lambda given: elements(given, depth + 1))
        if traced is None and value.shape is not None and value.shape.is_static() and len(value.shape) <= 1:
            return [None] * int(np.prod(value.shape.numpy()))
        return traced

    return elements(value, 0)


def _through(node: ir.Node, elements: Callable[[ir.Value | None], Elements]) -> Elements:
    """The elements of a node's result, given a way to get those of its inputs."""
    if node.op_type == "Shape":
        return _lengths(node)
    if node.op_type in ("Concat", "Mul"):
        parts = [part for part in map(elements, node.inputs) if part is not None]
        if len(parts) < len(node.inputs):
            return None
        if node.op_type == "Concat":
            return [element for part in parts for element in part]
        return [_product(*pair) for pair in np.broadcast(*(np.array(part, object) for part in parts))]
    if node.op_type not in (*_RESHAPES, "Gather", "Slice", "Cast", "Floor"):
        return None

    first = elements(node.inputs[0])
    if first is None:
        return None
    match node.op_type:
        case "Gather":
            indices = constant_of(node.inputs[1])
            return None if indices is None else [first[index] for index in indices.ravel()]
        case "Slice":
            return _sliced(node, first)
        case "Cast" if node.attributes.get_int("to") not in _KEEPS_WHOLE_NUMBERS:
            return None
        case "Cast" | "Floor":
            return [None if isinstance(element, float) and element % 1 else element for element in first]
    return first


def _lengths(node: ir.Node) -> Elements:
    x = node.inputs[0]
    if x is None or x.shape is None:
        return None
    lengths: list[Element] = [n if isinstance(n, int) and n > 0 else LengthOf(x, i) for i, n in enumerate(x.shape)]
    return lengths[node.attributes.get_int("start") : node.attributes.get_int("end")]


def _sliced(node: ir.Node, whole: list[Element]) -> Elements:
    """A slice with known bounds and a step of one. Before opset 10 the bounds are attributes."""
    if len(node.inputs) == 1:
        return whole[node.attributes["starts"].value[0] : node.attributes["ends"].value[0]]
    bounds = [bound for bound in map(constant_of, node.inputs[1:]) if bound is not None]
    if len(bounds) < len(node.inputs) - 1:
        return None
    starts, ends, *axes_and_steps = bounds
    return whole[starts[0] : ends[0]] if len(axes_and_steps) < 2 or axes_and_steps[1] == 1 else None


def _product(a: Element, b: Element) -> Element:
    """Only products of whole numbers are followed, since those come out the same in any type."""
    if isinstance(b, LengthOf):
        a, b = b, a
    if a is None or b is None or isinstance(b, LengthOf) or b % 1:
        return None
    if isinstance(a, LengthOf):
        return LengthOf(a.tensor, a.axis, a.multiple * int(b))
    return None if a % 1 else a * b
