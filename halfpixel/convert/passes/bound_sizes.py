"""Show TensorRT that a Resize's output lengths are not negative. It refuses to build where it can't prove that.

It loses track of a length behind a remainder or a table, as with padding to a multiple. A plain Max doesn't help: the
builder's first stage proves it needless and drops it, and a later one can't repeat the proof.
"""

import numpy as np
import onnx_ir as ir

from halfpixel.arrays import Array, quotient
from halfpixel.convert.passes.base import Pass, markers_are_lowered
from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.constants import constant_of
from halfpixel.graph.size_inputs import size_inputs
from halfpixel.graph.traversal import all_nodes, bodies_of, is_resize, upstream
from halfpixel.graph.values import label, names_in

# Which of a Resize's inputs has its sizes.
_SIZES = 3
_SUBTRACTING = ("Sub", "Neg", "Mod")
_FILLING = ("ConstantOfShape", "Expand", "Range", "Tile")
# More than any length, and small enough that its products stay in range.
_FAR = 1 << 20
# On the nodes that this pass writes, so that a second run leaves them alone.
_BOUND_KEY = "halfpixel.bound"


class BoundSizesPass(Pass):
    """State the lower bound of each such step in front of a Resize, and of its sizes, in a form that stays."""

    needs = (markers_are_lowered,)

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        steps, taken = _steps_on_lengths(model), names_in(all_nodes(model))
        doubtful = [node for node in steps if node.op_type in _SUBTRACTING or _table_of(node) is not None]
        resizes = _resizes_behind(doubtful, model)
        # A length may be that of a tensor that was padded, so both searches go on through Shape.
        before = upstream((x for resize in resizes for x in resize.inputs), stops_at=lambda node: False)
        bounds = {node.outputs[0]: low for node in steps if node in before and (low := _lower_bound(node)) is not None}
        for resize in resizes:
            sizes = resize.inputs[_SIZES] if len(resize.inputs) > _SIZES else None
            if sizes is not None and sizes.producer() in steps:
                bounds.setdefault(sizes, 0)
        fresh = {value: low for value, low in bounds.items() if not _is_bounded(value)}
        for value, low in fresh.items():
            _bound(value, low, model.opset_imports[""], taken)
        return ir.passes.PassResult(model, modified=bool(fresh))


def _steps_on_lengths(model: ir.Model) -> dict[ir.Node, None]:
    """The nodes that compute with varying lengths alone, in the model's order."""
    sizes = size_inputs(model)
    lengths = {value for value in model.graph.inputs if value.name in sizes}
    constants: set[ir.Value] = set()
    steps: dict[ir.Node, None] = {}
    for node in all_nodes(model):
        varying = [x for x in node.inputs if x is not None and x not in constants and not x.is_initializer()]
        if bodies_of(node):
            continue
        if not varying or (node.op_type == "Shape" and constant_of(node.outputs[0]) is not None):
            constants.update(node.outputs)
        # What is as long as an axis is a tensor like any other.
        elif node.op_type == "Shape" or (lengths.issuperset(varying) and node.op_type not in _FILLING):
            lengths.update(node.outputs)
            steps[node] = None
    return steps


def _resizes_behind(nodes: list[ir.Node], model: ir.Model) -> list[ir.Node]:
    """The resizes that follow from any of these nodes, in the model's order."""
    owners = {output: [node] for node in all_nodes(model) for body in bodies_of(node) for output in body.outputs}
    reached: set[ir.Node] = set()
    pending = list(nodes)
    while pending:
        for value in pending.pop().outputs:
            readers = {*value.consumers(), *owners.get(value, [])} - reached
            reached |= readers
            pending += readers
    return [node for node in all_nodes(model) if is_resize(node) and node in reached]


def _table_of(node: ir.Node) -> np.ndarray | None:
    return constant_of(node.inputs[0]) if node.op_type == "Gather" else None


def _lower_bound(node: ir.Node) -> np.ndarray | int | None:
    """What the node's result is never below, where its operator and a constant in int64 show that."""
    known = _table_of(node) if node.op_type == "Gather" else constant_of(node.inputs[-1])
    if known is None or known.dtype != np.int64:
        return None
    match node.op_type:
        case "Gather":
            return int(known.min())
        case "Max":
            return known
        case "Mod" if known.min() > 0 and not node.attributes.get_int("fmod"):
            return 0
    return None


def _is_bounded(value: ir.Value) -> bool:
    return any(
        node is not None and _BOUND_KEY in node.metadata_props for node in (value.producer(), *value.consumers())
    )


def _bound(value: ir.Value, low: np.ndarray | int, opset: int, taken: set[str]) -> None:
    """Give the value's readers the larger of it and `low`."""
    node, readers = value.producer(), value.uses()
    assert node is not None
    builder = NodeBuilder(f"{label(node)}/bound", opset, taken=taken)
    size = builder.tensor(value, np.int64)
    bounded = builder.typed(np.maximum(size + _hidden_zero(size - (low - 1)), low), np.int64)
    for new in builder.nodes:
        new.metadata_props[_BOUND_KEY] = "1"
    node.append(builder.nodes)
    for reader, position in readers:
        reader.replace_input_with(position, bounded.value)


def _hidden_zero(positive: Array) -> Array:
    """Zero, which by the ranges of its parts could be far below zero."""
    # It must not seem far above zero too, or the builder takes a fused attention for too large to index.
    return np.minimum((quotient(positive * positive, positive) - positive) * _FAR, 0)
