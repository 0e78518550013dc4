"""A TopK or a sort of more elements than TensorRT's layer gives, in rounds that each take the best of those left."""

import math

import numpy as np

from halfpixel.arrays import Array, is_known
from halfpixel.convert.rewrites.base import Match, NoFormError, Rule
from halfpixel.graph.shaping import concat, expand, full, highest, lowest, move_axis, narrow, pad, positions, reshape
from halfpixel.graph.tensor import Tensor

LAYER_LIMIT = 3840
LONGEST = 1 << 18


def _largest_count(match: Match) -> int:
    count = match.number(match.input(1)) if match.has_input(1) else match.attribute("k")
    if is_known(count):
        return int(count)
    stated = match.shapes.largest(match.node.outputs[0], match.attribute("axis", -1))
    return stated or match.shapes.largest_number(match.input(1).value) or 0


def _write(match: Match) -> list[Tensor]:
    builder, x, count = match.builder, match.input(0), match.number(match.input(1))
    if (most := _largest_count(match)) > LONGEST:
        raise NoFormError(f"it takes up to {most} elements, and {LONGEST} is the limit; sort a subsample")
    shape, axis, is_largest = match.shape(x), match.attribute("axis", -1), match.attribute("largest", 1)
    rank, length = len(shape), shape.pop(axis)
    rows = math.prod(shape)
    values = reshape(move_axis(x, rank, axis, -1), [rows, length])

    # At a small size the rounds before the last still need their elements, so the worst value is added.
    rounds = math.ceil(most / LAYER_LIMIT)
    last_count = np.maximum(count - (rounds - 1) * LAYER_LIMIT, 1)
    width = np.maximum(length, (rounds - 1) * LAYER_LIMIT + 1)
    keys = pad(values, 2, {1: (0, width - length)}, lowest(x.dtype) if is_largest else highest(x.dtype))
    places, found = expand(positions(builder, width), [rows, width]), []
    for number in range(rounds):
        taken = LAYER_LIMIT if number < rounds - 1 else last_count
        _, best = builder.op_with_outputs(
            "TopK", [keys, builder.vector([taken])], [x.dtype, np.int64], axis=1, largest=is_largest
        )
        found.append(_along_rows(places, best))
        if number < rounds - 1:
            others = _others(best, rows, width - number * LAYER_LIMIT)
            keys, places = _along_rows(keys, others), _along_rows(places, others)

    # A NaN has no order, so it may come behind the added values.
    indices = np.minimum(narrow(concat(found, 1), 1, 0, count), length - 1)
    results = _along_rows(values, indices), indices
    return [move_axis(reshape(result, [*shape, count]), rank, -1, axis) for result in results]


def _along_rows(x: Tensor, indices: Tensor) -> Tensor:
    return x.builder.op("GatherElements", x, indices, axis=1)


def _others(taken: Tensor, rows: Array, width: Array) -> Tensor:
    """In each row, the positions that are not taken, in order. Masking them would tie with an infinity in the data."""
    builder, left = taken.builder, width - LAYER_LIMIT
    ones, zeros = full(builder, [rows, width], 1, np.int64), full(builder, [rows, LAYER_LIMIT], 0, np.int64)
    is_left = builder.op("ScatterElements", ones, taken, zeros, axis=1)
    # All that are taken go to column 0, which is dropped.
    columns = np.cumsum(is_left, axis=1) * is_left
    sources = expand(positions(builder, width), [rows, width])
    # TensorRT scatters into nothing shorter than the indices.
    packed = builder.op("ScatterElements", ones, columns, sources, axis=1)
    return narrow(packed, 1, 1, left + 1)


RULE = Rule(
    operators=["TopK"],
    applies=lambda match: _largest_count(match) > LAYER_LIMIT,
    reason=f"TensorRT's {{}} gives at most {LAYER_LIMIT:,} elements",
    form="rounds of TopK",
    cost=f"each {LAYER_LIMIT:,} cost a pass over the axis, up to {LONGEST:,} in all",
    write=_write,
)
