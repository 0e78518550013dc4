"""What reads a sequence, written on the tensors that the sequence was made of."""

import numpy as np
import onnx_ir as ir

from halfpixel.arrays import Array, cast, is_known, quotient
from halfpixel.convert.rewrites.base import Match, NoFormError, Rule
from halfpixel.graph.shaping import concat, gather, narrow, unsqueeze
from halfpixel.graph.tensor import Tensor


def _write(match: Match) -> Tensor:
    maker = _maker(match, match.node.inputs[0])
    is_split = maker.node.op_type == "SplitToSequence"
    if match.node.op_type == "SequenceLength":
        return match.builder.typed(_count(maker) if is_split else len(_items(maker)), np.int64)
    if match.node.op_type == "SequenceAt":
        if is_split:
            return _piece(maker, match.number(match.input(1)))
        return _items(maker)[int(match.constant(match.input(1)).item())]
    axis, items = match.attribute("axis"), _items(maker)
    return concat([unsqueeze(item, axis) for item in items] if match.attribute("new_axis", 0) else items, axis)


def _maker(match: Match, sequence: ir.Value | None) -> Match:
    node = None if sequence is None else sequence.producer()
    if node is None:
        raise NoFormError("its sequence is an input; give each tensor on its own")
    return _maker(match, node.inputs[0]) if node.op_type == "Identity" else Match(node, match.shapes, match.builder)


def _items(maker: Match) -> list[Tensor]:
    node = maker.node
    if node.op_type in ("SequenceEmpty", "SequenceConstruct"):
        return list(map(maker.tensor, node.inputs))
    if node.op_type == "SplitToSequence" and is_known(count := _count(maker)):
        return [_piece(maker, position) for position in range(count)]
    if node.op_type not in ("SequenceInsert", "SequenceErase"):
        raise NoFormError(f"its sequence comes from {node.op_type} and has no fixed length; stack the tensors")
    items = _items(_maker(maker, node.inputs[0]))
    if node.op_type == "SequenceInsert":
        items.insert(maker.constant(maker.input(2)).item() if maker.has_input(2) else len(items), maker.input(1))
    else:
        del items[maker.constant(maker.input(1)).item() if maker.has_input(1) else -1]
    return items


def _count(split: Match) -> Array:
    """How many pieces a SplitToSequence makes."""
    if split.has_input(1) and split.rank(split.input(1)) == 1:
        return split.shape(split.input(1))[0]
    size = split.number(split.input(1)) if split.has_input(1) else 1
    return quotient(split.shape(split.input(0))[split.attribute("axis", 0)] + size - 1, size)


def _piece(split: Match, position: Array) -> Tensor:
    x, axis = split.input(0), split.attribute("axis", 0)
    if not split.has_input(1):
        return gather(x, unsqueeze(position, 0) if split.attribute("keepdims", 1) else position, axis)
    if not is_known(position) or position < 0:
        position = position + cast(position < 0, np.int64) * _count(split)
    if split.rank(split.input(1)) == 0:
        size = split.number(split.input(1))
        return narrow(x, axis, position * size, (position + 1) * size)
    sizes = split.numbers(split.input(1), split.fixed_length(split.input(1), 0))
    start = sum(size * cast(position > number, np.int64) for number, size in enumerate(sizes))
    stop = sum(size * cast(position >= number, np.int64) for number, size in enumerate(sizes))
    return narrow(x, axis, start, stop)


RULE = Rule(
    operators=["ConcatFromSequence", "SequenceAt", "SequenceLength"],
    reason="TensorRT has no sequences",
    form="Slice or Concat",
    write=_write,
)
