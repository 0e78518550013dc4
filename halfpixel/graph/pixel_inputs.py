"""Find the inputs that a graph normalises itself, and which may therefore get pixels from 0 to 255."""

import numpy as np
import onnx_ir as ir

from halfpixel.graph.constants import constant_of
from halfpixel.graph.precision import LEARNED, data_values
from halfpixel.graph.values import real_inputs

# A mean or a divisor of this size is in a byte's levels. ImageNet's smallest standard deviation is 57.
_FEWEST_LEVELS, _MOST_LEVELS = 30, 257
_NORMALISATIONS = ("InstanceNormalization", "LayerNormalization", "GroupNormalization", "MeanVarianceNormalization")


def pixel_inputs(graph: ir.Graph) -> list[str]:
    """The names of the float images that are normalised before they reach a learned layer."""
    data = data_values(graph)
    floats = [x for x in real_inputs(graph) if x.dtype is not None and x.dtype.is_floating_point()]
    return [str(x.name) for x in floats if len(x.shape or ()) >= 3 and _is_normalised(x, data)]


def _is_normalised(image: ir.Value, data: set[ir.Value | None]) -> bool:
    reached, pending = {image}, [image]
    while pending:
        for node, position in pending.pop().uses():
            if _normalises(node, position, data):
                return True
            if node.op_type not in (*LEARNED, "Shape"):
                pending += [value for value in node.outputs if value not in reached]
                reached.update(node.outputs)
    return False


def _normalises(node: ir.Node, position: int, data: set[ir.Value | None]) -> bool:
    """Whether a node scales or shifts this input by a constant in levels, or by the input's own statistics."""
    if node.op_type in _NORMALISATIONS:
        return True
    if node.op_type == "BatchNormalization":
        return _is_in_levels(_peak(node.inputs[3]))
    if node.op_type not in ("Add", "Sub", "Mul", "Div"):
        return False
    other = node.inputs[1 - position]
    if node.op_type == "Mul":
        return _peak(other) > 0 and _is_in_levels(1 / _peak(other))
    if node.op_type == "Div" and other in data:
        return position == 0 and _is_statistic(other)
    return _is_in_levels(_peak(other))


def _is_in_levels(number: float) -> bool:
    return _FEWEST_LEVELS <= number <= _MOST_LEVELS


def _peak(value: ir.Value | None) -> float:
    """The largest magnitude in a constant, also behind a change of its type or shape. Zero for any other value."""
    while value is not None and (node := value.producer()) and node.op_type in ("Cast", "Reshape", "Unsqueeze"):
        value = node.inputs[0]
    constant = None if value is None else constant_of(value)
    return 0.0 if constant is None else float(np.abs(constant.astype(np.float32)).max(initial=0))


def _is_statistic(value: ir.Value | None) -> bool:
    """Whether a divisor follows from a reduction, with only its first operands between."""
    while value is not None and (node := value.producer()) and node.inputs and node.op_type not in LEARNED:
        if node.op_type.startswith("Reduce"):
            return True
        value = node.inputs[0]
    return False
