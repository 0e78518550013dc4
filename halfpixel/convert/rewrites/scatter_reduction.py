"""A scatter with a reduction: sort the updates by their targets, reduce each run, and gather each target's total."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from halfpixel.arrays import Array, arange, cast, quotient, remainder
from halfpixel.convert.rewrites.base import Match, NoFormError, Rule
from halfpixel.graph.shaping import full, gather, highest, leading, lowest, narrow, pad, positions, reshape
from halfpixel.graph.tensor import Tensor


@dataclass(frozen=True)
class _Reduction:
    combine: np.ufunc
    identity: Callable[[np.dtype], Array]


_REDUCTIONS = {
    "add": _Reduction(np.add, lambda dtype: 0),
    "mul": _Reduction(np.multiply, lambda dtype: 1),
    "max": _Reduction(np.maximum, lowest),
    "min": _Reduction(np.minimum, highest),
}


def _write(match: Match) -> Array:
    data, updates = match.input(0), match.input(2)
    if data.dtype == np.bool_:
        raise NoFormError("a reduction of booleans has no form; scatter integers")
    shape = match.shape(data)
    is_nd = match.node.op_type == "ScatterND"
    depth = match.fixed_length(match.input(1), -1) if is_nd else len(shape)
    targets: Array = 0
    for index, length in zip(_rows(match, depth) if is_nd else _elements(match, depth), shape, strict=False):
        targets = targets * length + index + cast(index < 0, np.int64) * length
    targets = reshape(targets, [-1])

    count, width = math.prod(shape[:depth]), math.prod(shape[depth:])
    reduction = _REDUCTIONS[match.attribute("reduction")]
    wide = np.float32 if data.dtype.itemsize == 2 and data.dtype.kind not in "iu" else data.dtype
    rows = reshape(updates.astype(wide), [match.builder.length(targets, 0), width])
    totals = reshape(_totals(targets, rows, count, reduction), shape)
    return reduction.combine(data, totals.astype(data.dtype))


def _rows(match: Match, depth: int) -> list[Array]:
    """ScatterND's index along each leading axis."""
    return [gather(match.input(1), np.int64(axis), -1) for axis in range(depth)]


def _elements(match: Match, rank: int) -> list[Array]:
    """ScatterElements's index along each axis: the given one, and else the update's own."""
    given = match.input(1)
    indices = [leading(arange(length), rank - 1 - axis) for axis, length in enumerate(match.shape(given, rank))]
    indices[match.attribute("axis", 0)] = given.astype(np.int64)
    return indices


def _totals(targets: Tensor, rows: Tensor, count: Array, reduction: _Reduction) -> Tensor:
    """For each of `count` targets, the reduction of its rows."""
    builder = targets.builder
    # One more row holds the identity. Its target is behind all others, so it stays last.
    spare = builder.length(targets, 0)
    targets = pad(targets, 1, {0: (0, 1)}, count).astype(np.int32)
    numbers = positions(builder, spare + 1).astype(np.int32)
    spare, count = spare.astype(np.int32), cast(count, np.int32)
    order = _sorting_order(targets, numbers, count)
    targets = gather(targets, order)
    rows = gather(pad(rows, 2, {0: (0, 1)}, reduction.identity(rows.dtype)), order)

    def partners(distance: Tensor) -> Array:
        """The row so far before each, if that has the same target, and else the spare one."""
        earlier = numbers - distance
        return np.where((earlier >= 0) & (gather(targets, np.maximum(earlier, 0)) == targets), earlier, spare)

    def double(distance: Tensor, earlier: Tensor, totals: Tensor) -> list[Array]:
        return [2 * distance, partners(2 * distance), reduction.combine(totals, gather(totals, earlier))]

    def has_partner(distance: Tensor, earlier: Tensor, totals: Tensor) -> Array:
        return np.max(cast(earlier < spare, np.int32)) > 0

    one = builder.constant(np.int32(1))
    *_, totals = builder.repeat(double, [one, partners(one), rows], has_partner)
    ends_run = gather(targets, np.minimum(numbers + 1, spare)) != targets
    slots, places = cast(count, np.int64), cast(np.where(ends_run, targets, count), np.int64)
    ends = builder.op("ScatterND", full(builder, [slots + 1], spare, np.int32), places[..., None], numbers)
    return gather(totals, narrow(ends, 0, 0, slots))


def _sorting_order(keys: Tensor, numbers: Tensor, largest: Array) -> Tensor:
    """A radix sort, one bit at a time. TopK would cost the square of the count."""
    builder = keys.builder

    def by_next_bit(rest: Tensor, keys: Tensor, order: Tensor) -> list[Array]:
        bits = remainder(keys, 2)
        ones = builder.op("CumSum", bits, np.int64(0))
        zeros = numbers - ones
        places = np.where(bits > 0, gather(zeros, np.int64(-1)) + ones, zeros)
        moved = [builder.op("ScatterElements", x, places, x) for x in (quotient(keys, 2), order)]
        return [quotient(rest, 2), *moved]

    return builder.repeat(by_next_bit, [builder.typed(largest, np.int32), keys, numbers], lambda rest, *_: rest > 0)[-1]


RULE = Rule(
    operators=["ScatterElements", "ScatterND"],
    applies=lambda match: match.attribute("reduction", "none") != "none",
    reason="TensorRT's {} has no reduction without a plugin",
    form="radix sort + scan, in two Loops",
    cost="it costs n log n for n updates or targets, which may be up to 2³⁰",
    write=_write,
)
