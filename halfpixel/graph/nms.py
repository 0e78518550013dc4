"""Greedy non-maximum suppression with fixed shapes, from operators that every TensorRT has.

A loop takes the best candidates that are left, a round at a time. It drops those that overlap a box which is already
kept, settles the others among themselves, and ends when no candidate is left or the result is full. So the cost follows
the number of candidates that matter, and none is cut off.
"""

from dataclasses import dataclass

import numpy as np

from halfpixel.arrays import Array
from halfpixel.graph.shaping import (
    clip,
    concat,
    full,
    gather,
    gather_rows,
    narrow,
    pad,
    positions,
    squeeze,
    top_k,
    unsqueeze,
)
from halfpixel.graph.tensor import Tensor

# The candidates of one round. Their overlaps cost the square of this.
ROUND = 128


@dataclass(frozen=True)
class Selection:
    """The rows that are kept of each image, best first: their `indices` [B,D], which are zero past `count` [B]."""

    indices: Tensor
    count: Tensor


def non_max_suppression(
    boxes: Tensor, scores: Tensor, classes: Tensor | None, iou: float, most_kept: int, most_read: int | None = None
) -> Selection:
    """What `torchvision.ops.batched_nms` keeps of each image.

    Args:
        boxes: Their corners, [B,N,4].
        scores: [B,N]. A box whose score is minus infinity is no candidate.
        classes: [B,N]. Only boxes of one class suppress each other. Without it, all do.
        iou: A box is dropped if it overlaps a better one by more than this.
        most_kept: The length of the result.
        most_read: If it is given, only so many of the best boxes are candidates.
    """
    builder = scores.builder
    batch = builder.length(scores, 0)
    columns = [boxes] if classes is None else [boxes, unsqueeze(classes.astype(np.float32), -1)]
    # Each round must find enough rows, however few boxes there are.
    rows = pad(concat(columns, 2), 3, {1: (0, ROUND)})
    scores = pad(scores, 2, {1: (0, ROUND)}, -np.inf)
    ranks, slots = positions(builder, ROUND), positions(builder, most_kept)

    def overlaps(better: Tensor, worse: Tensor) -> Tensor:
        return _overlaps(better, worse, iou, has_classes=classes is not None)

    def take_round(left: Tensor, kept: Tensor, count: Tensor, read: Tensor) -> list[Tensor]:
        best, indices = top_k(left, ROUND)
        is_candidate = best > -np.inf
        if most_read is not None:
            is_candidate = is_candidate & (read + ranks < most_read)
        candidates = gather_rows(rows, indices)

        is_filled = (slots < count).astype(np.float32)
        earlier = gather_rows(rows, narrow(kept, 1, 0, most_kept))
        is_free = is_candidate & ~_is_suppressed(is_filled, overlaps(earlier, candidates))
        is_better = (unsqueeze(ranks, -1) < ranks).astype(np.float32)
        keeps = _settled(is_free, overlaps(candidates, candidates) * is_better)

        # What is dropped, or finds no room, goes behind the result.
        places = count + np.cumsum(keeps.astype(np.int64), axis=1)
        targets = np.where(keeps & (places <= most_kept), places - 1, most_kept + ranks)
        return [
            builder.op("ScatterElements", left, indices, full(builder, [batch, ROUND], -np.inf, np.float32), axis=1),
            builder.op("ScatterElements", kept, targets, indices, axis=1),
            clip(narrow(places, 1, ROUND - 1, ROUND), 0, most_kept),
            read + ROUND,
        ]

    def goes_on(left: Tensor, kept: Tensor, count: Tensor, read: Tensor) -> Tensor:
        has_more = _any((np.max(left, axis=1, keepdims=True) > -np.inf) & (count < most_kept))
        return has_more if most_read is None else has_more & (read < most_read)

    nothing = [full(builder, [batch, length], 0, np.int64) for length in (most_kept + ROUND, 1)]
    _, kept, count, _ = builder.repeat(take_round, [scores, *nothing, builder.constant(np.int64(0))], goes_on)
    return Selection(narrow(kept, 1, 0, most_kept), squeeze(count, 1))


def _settled(is_free: Tensor, suppresses: Tensor) -> Tensor:
    """The free boxes that no kept one suppresses. Each step settles at least the next box, and most settle many."""

    def step(keeps: Tensor, _: Tensor) -> list[Tensor]:
        return [(is_free & ~_is_suppressed(keeps, suppresses)).astype(np.float32), keeps]

    everything = is_free.astype(np.float32)
    keeps, _ = is_free.builder.repeat(step, [everything, everything * 0], lambda now, before: _any(now != before))
    is_kept: Tensor = keeps > 0
    return is_kept


def _is_suppressed(is_kept: Tensor, suppresses: Tensor) -> Array:
    """For each column of the matrix: whether a row that is kept has a one there."""
    return squeeze(is_kept.builder.op("MatMul", unsqueeze(is_kept, 1), suppresses), 1) > 0


def _overlaps(better: Tensor, worse: Tensor, iou: float, *, has_classes: bool) -> Tensor:
    """A one where a better box would suppress a worse, in the order of roundings of torchvision's kernel."""
    width = 5 if has_classes else 4
    a = [unsqueeze(gather(better, np.int64(column), 2), 2) for column in range(width)]
    b = [unsqueeze(gather(worse, np.int64(column), 2), 1) for column in range(width)]
    across = np.maximum(np.minimum(a[2], b[2]) - np.maximum(a[0], b[0]), 0)
    down = np.maximum(np.minimum(a[3], b[3]) - np.maximum(a[1], b[1]), 0)
    shared = across * down
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    is_above = shared / union > _at_most(iou)
    ones: Tensor = (is_above & (a[4] == b[4]) if has_classes else is_above).astype(np.float32)
    return ones


def _at_most(threshold: float) -> np.float32:
    """The largest float32 that is not above it. torchvision compares a float32 with a float64."""
    nearest = np.float32(threshold)
    return nearest if float(nearest) <= threshold else np.nextafter(nearest, np.float32(0))


def _any(truths: Tensor) -> Tensor:
    found: Tensor = np.max(truths.astype(np.float32)) > 0
    return found
