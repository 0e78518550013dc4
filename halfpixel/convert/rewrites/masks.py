"""`x[mask].sum()` and `y[mask] = value` without NonZero: compute on all rows, and drop the others at the end."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from halfpixel.arrays import Array, cast
from halfpixel.convert.rewrites.base import Match, NoFormError, Rule
from halfpixel.graph.constants import constant_of
from halfpixel.graph.shaping import clip, gather, highest, leading, lowest, pad, reshape
from halfpixel.graph.tensor import Tensor
from halfpixel.graph.traversal import upstream

_ELEMENTWISE = {
    "Abs", "Add", "And", "Cast", "Ceil", "Clip", "Cos", "Div", "Equal", "Erf", "Exp", "Floor", "Greater",
    "GreaterOrEqual", "Identity", "Less", "LessOrEqual", "Log", "Max", "Min", "Mul", "Neg", "Not", "Or", "Pow",
    "Reciprocal", "Relu", "Round", "Sigmoid", "Sign", "Sin", "Sqrt", "Sub", "Tanh", "Where",
}  # fmt: skip
_IDENTITIES = {"ReduceSum": lambda dtype: 0, "ReduceMean": lambda dtype: 0, "ReduceMax": lowest, "ReduceMin": highest}


@dataclass(frozen=True)
class _Selection:
    """The rows that a mask selects, along the mask's axes taken as one."""

    match: Match
    mask: ir.Value

    @property
    def is_selected(self) -> Tensor:
        return reshape(self.match.tensor(self.mask).astype(np.bool_), [-1])

    def all_rows(self, value: ir.Value) -> Tensor:
        """What a value for which `_mask_of` gives this mask would be, if the mask were true everywhere."""
        match, node = self.match, value.producer()
        assert node is not None
        if node.op_type not in _ELEMENTWISE:
            return self.flattened(match.tensor(node.inputs[0]))
        rank = match.rank(match.tensor(value))
        inputs = [x and (match.tensor(x) if _is_one_row(match, x, rank) else self.all_rows(x)) for x in node.inputs]
        return match.builder.op(node.op_type, *inputs, dtype=match.tensor(value).dtype, **node.attributes)

    def flattened(self, x: Tensor) -> Tensor:
        return reshape(x, [-1, *self.match.shape(x)[self.match.rank(self.match.tensor(self.mask)) :]])

    def where(self, rank: int, selected: Array, others: Array) -> Array:
        is_selected = leading(self.is_selected, rank - 1)
        if selected.dtype == np.bool_:
            return (is_selected & selected) | (~is_selected & others)
        return np.where(is_selected, selected, others)


def _mask_behind(match: Match, positions: ir.Value | None) -> ir.Value | None:
    """The mask, if these are the positions at which one is true, a row for each."""
    node = positions.producer() if positions else None
    while node is not None and node.op_type in ("Cast", "Identity", "Squeeze"):
        node = node.predecessors()[0] if node.inputs[0] and node.inputs[0].producer() else None
    if node is None or node.op_type != "Transpose" or node.attributes.get_ints("perm", (1, 0))[0] == 0:
        return None
    found = node.inputs[0].producer() if node.inputs[0] else None
    return _unreshaped(match, found.inputs[0]) if found and found.op_type == "NonZero" and found.inputs[0] else None


def _mask_of(match: Match, value: ir.Value | None) -> ir.Value | None:
    """The mask, if the value has a row for each place where one is true, and each row follows from that place alone."""
    rank, masks = _rank(match, value), set()
    pending, seen = [value], {value}
    while pending:
        value = pending.pop()
        node = value.producer() if value else None
        if rank is None or node is None or node.domain or _rank(match, value) != rank:
            return None
        if _is_elementwise(match, node):
            varying = {x for x in node.inputs if x is not None and not _is_one_row(match, x, rank)}
            pending += varying - seen
            seen |= varying
        else:
            masks.add(_gathering_mask(match, node))
    return masks.pop() if len(masks) == 1 else None


def _is_elementwise(match: Match, node: ir.Node) -> bool:
    # A row that is not selected may hold a zero.
    divides_integers = node.op_type == "Div" and match.tensor(node.outputs[0]).dtype.kind in "iu"
    return node.op_type in _ELEMENTWISE and not divides_integers


def _unreshaped(match: Match, value: ir.Value) -> ir.Value:
    """The value itself, or the one that it is a needless Expand or Reshape of."""
    node = value.producer()
    source = node.inputs[0] if node is not None and node.op_type in ("Expand", "Reshape") else None
    if node is None or source is None:
        return value
    stays_a_vector = node.op_type == "Reshape" and _rank(match, source) == _rank(match, value) == 1
    return source if stays_a_vector or match.shapes.are_equal(source, value) else value


def _gathering_mask(match: Match, node: ir.Node) -> ir.Value | None:
    """The mask, if the node is `x[mask]`."""
    if node.op_type not in ("Gather", "GatherND"):
        return None
    is_plain = not (node.attributes.get_int("axis", 0) or node.attributes.get_int("batch_dims", 0))
    has_rows = _rank(match, node.inputs[1]) == (1 if node.op_type == "Gather" else 2)
    return _mask_behind(match, node.inputs[1]) if is_plain and has_rows else None


def _rank(match: Match, value: ir.Value | None) -> int | None:
    lengths = match.shapes.lengths(value)
    return None if lengths is None else len(lengths)


def _is_one_row(match: Match, value: ir.Value, rank: int) -> bool:
    """Whether the value is broadcast along the first of so many axes."""
    lengths = match.shapes.lengths(value)
    return lengths is not None and (len(lengths) < rank or lengths[0] == 1)


def _reduces_selection(match: Match) -> bool:
    axes = constant_of(match.node.inputs[1]) if match.has_input(1) else match.attribute("axes", ())
    if axes is None or _mask_of(match, match.node.inputs[0]) is None:
        return False
    if len(axes) == 0:
        return not match.attribute("noop_with_empty_axes", 0)
    return any(axis % match.rank(match.input(0)) == 0 for axis in axes)


def _write_reduction(match: Match) -> Array:
    node, x = match.node, match.input(0)
    mask = _mask_of(match, x.value)
    assert mask is not None
    selection = _Selection(match, mask)
    rows = selection.where(match.rank(x), selection.all_rows(x.value), _IDENTITIES[node.op_type](x.dtype))
    axes = map(match.tensor, filter(None, node.inputs[1:]))
    if node.op_type != "ReduceMean":
        return match.builder.op(node.op_type, rows, *axes, **match.attributes)
    if x.dtype.kind in "iu":
        raise NoFormError("a mean of integers has no form; cast them to floats")
    wide = np.promote_types(x.dtype, np.float32)
    share = match.builder.op("ReduceMean", selection.is_selected.astype(wide), keepdims=0)
    return cast(match.builder.op("ReduceMean", rows.astype(wide), *axes, **match.attributes) / share, x.dtype)


def _updates(match: Match) -> ir.Value:
    """ScatterND's updates, before an exporter has expanded or cut them to the number of selected rows."""
    value = match.input(2).value
    node = value.producer()
    if node is None or node.op_type not in ("Expand", "Slice"):
        return value
    starts = constant_of(node.inputs[1])
    is_cut = _rank(match, value) == 1 and len(node.inputs) <= 4 and starts is not None and not starts.any()
    return _unreshaped(match, node.inputs[0] or value) if node.op_type == "Expand" or is_cut else value


def _assigns_selection(match: Match) -> bool:
    mask = _mask_behind(match, match.node.inputs[1])
    if mask is None or match.attribute("reduction", "none") not in ("none", "add"):
        return False
    updates = _updates(match)
    behind = upstream([updates], stops_at=lambda node: False)
    return _mask_of(match, updates) is mask or not any(n.op_type == "NonZero" and n.inputs[0] is mask for n in behind)


def _write_assignment(match: Match) -> Tensor:
    data, mask, updates = match.input(0), _mask_behind(match, match.node.inputs[1]), match.tensor(_updates(match))
    assert mask is not None
    selection = _Selection(match, mask)
    rank = match.rank(data) - match.rank(match.tensor(mask)) + 1
    if _mask_of(match, updates.value) is mask:
        updates = selection.all_rows(updates.value)
    elif not _is_one_row(match, updates.value, rank):
        # The n-th selected row takes the n-th update. The added row is there for a list without any.
        numbers = np.cumsum(selection.is_selected, axis=0) - 1
        last = np.maximum(match.builder.length(updates, 0) - 1, 0)
        updates = gather(pad(updates, rank, {0: (0, 1)}), clip(numbers, 0, last))
    old = selection.flattened(data)
    new = old + updates if match.attribute("reduction") == "add" else updates
    return reshape(selection.where(rank, new, old), match.shape(data))


_REASON = "NonZero gives a shape that hangs on data, which TensorRT-RTX lacks"
REDUCTION = Rule(
    operators=list(_IDENTITIES),
    behind=["NonZero"],
    applies=_reduces_selection,
    reason=_REASON,
    form="Where",
    write=_write_reduction,
)
ASSIGNMENT = Rule(
    operators=["ScatterND"],
    behind=["NonZero"],
    applies=_assigns_selection,
    reason=_REASON,
    form="Where",
    write=_write_assignment,
)
