"""What can be known about each element of a Resize's scales or sizes, when the graph computes them."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import onnx_ir as ir

from halfpixel.graph.constants import constant_of

_DEEPEST = 32
_KEEPS_WHOLE_NUMBERS = (ir.DataType.INT32, ir.DataType.INT64, ir.DataType.FLOAT, ir.DataType.DOUBLE)


@dataclass(frozen=True)
class LengthOf:
    """A whole multiple of the length of one axis of a tensor."""

    tensor: ir.Value
    axis: int
    multiple: int = 1

    def ratio_to(self, tensor: ir.Value, axis: int) -> Fraction | None:
        own, other = (
            value.shape[at] if value.shape is not None else None
            for value, at in ((self.tensor, self.axis), (tensor, axis))
        )
        is_same_symbol = isinstance(own, ir.SymbolicDim) and own.value is not None and own == other
        return Fraction(self.multiple) if is_same_symbol or (self.tensor, self.axis) == (tensor, axis) else None


Amount = float | LengthOf | None


def amounts(value: ir.Value | None, depth: int = 0) -> list[Amount] | None:
    """None where not even the number of elements is known."""
    if value is None:
        return None
    if (constant := constant_of(value)) is not None:
        return list(constant.ravel().tolist())
    node = value.producer()
    traced = _traced(node, depth + 1) if node is not None and node.domain == "" and depth < _DEEPEST else None
    if traced is None and value.shape is not None and value.shape.is_static() and len(value.shape) <= 1:
        return [None] * int(np.prod(value.shape.numpy()))
    return traced


def _traced(node: ir.Node, depth: int) -> list[Amount] | None:
    first = node.inputs[0] if node.inputs else None
    if node.op_type == "Shape":
        if first is None or first.shape is None:
            return None
        lengths: list[Amount] = [
            n if isinstance(n, int) and n > 0 else LengthOf(first, axis) for axis, n in enumerate(first.shape)
        ]
        return lengths[node.attributes.get_int("start") : node.attributes.get_int("end")]
    if node.op_type not in (
        "Identity",
        "Unsqueeze",
        "Squeeze",
        "Reshape",
        "Floor",
        "Cast",
        "Concat",
        "Gather",
        "Slice",
        "Mul",
    ):
        return None
    parts = [amounts(given, depth) for given in (node.inputs if node.op_type in ("Concat", "Mul") else [first])]
    if parts[0] is None or None in parts:
        return None
    known = [constant_of(given) for given in node.inputs[1:]]
    match node.op_type:
        case "Concat":
            return [amount for part in parts for amount in part or ()]
        case "Mul":
            return [_product(*pair) for pair in np.broadcast(*(np.array(part, object) for part in parts))]
        case "Gather":
            return None if known[0] is None else [parts[0][index] for index in known[0].ravel()]
        case "Slice":
            bounds = known or [np.array(node.attributes[name].value) for name in ("starts", "ends")]
            is_plain = all(bound is not None for bound in bounds) and (len(bounds) < 4 or bounds[3] == 1)
            return parts[0][bounds[0][0] : bounds[1][0]] if is_plain else None  # type: ignore[index]
        case "Cast" if node.attributes.get_int("to") not in _KEEPS_WHOLE_NUMBERS:
            return None
        case "Cast" | "Floor":
            return [None if isinstance(amount, float) and amount % 1 else amount for amount in parts[0]]
    return parts[0]


def _product(a: Amount, b: Amount) -> Amount:
    if isinstance(b, LengthOf):
        a, b = b, a
    if a is None or b is None or isinstance(b, LengthOf) or b % 1:
        return None
    if isinstance(a, LengthOf):
        return LengthOf(a.tensor, a.axis, a.multiple * int(b))
    return None if a % 1 else a * b
