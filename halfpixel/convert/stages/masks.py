"""The mask of each detection, as YOLO has it: a weighted sum of prototypes, resized and cut to the box."""

from collections.abc import Sequence

import numpy as np

from halfpixel.arrays import Array
from halfpixel.convert.stages import frames
from halfpixel.convert.stages.writer import StageWriter
from halfpixel.graph.shaping import (
    full,
    gather,
    leading,
    positions,
    reshape,
    squeeze,
    top_k,
    transpose,
    unsqueeze,
    where,
)
from halfpixel.graph.tensor import Tensor
from halfpixel.sources.preprocessing.pipeline import Placement


def instance_masks(
    writer: StageWriter,
    coefficients: Tensor,
    prototypes: Tensor,
    boxes: Tensor,
    is_kept: Tensor,
    placements: Sequence[Placement],
    most: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """The masks [B,D,H,W], the detection that each row now holds, and whether it holds one.

    A detection whose mask is empty is dropped, and the others move up.
    """
    assert writer.pipeline is not None
    builder, is_cropped = writer.builder, bool(writer.pipeline.steps.window)
    batch, channels, height, width = (builder.length(prototypes, axis) for axis in range(4))
    flat, shape = reshape(prototypes, [batch, channels, -1]), [each.raw for each in placements]

    def mask_of(row: Tensor) -> list[Tensor]:
        logits = builder.op("MatMul", gather(coefficients, unsqueeze(row, 0), 1), flat)
        logits = frames.resized(
            writer, reshape(logits, [batch, 1, height, width]), 1, [each.size for each in placements]
        )
        logits = frames.resized(writer, frames.window(logits, placements, is_cropped=is_cropped), 1, shape)
        left, top, right, bottom = (leading(gather(gather(boxes, row, 1), np.int64(i), 1), 1) for i in range(4))
        rows = _is_between(positions(builder, shape[0]), top, bottom) & leading(gather(is_kept, row, 1), 1)
        columns = _is_between(positions(builder, shape[1]), left, right)
        logits = squeeze(logits, 1) * unsqueeze(rows.astype(np.float32), 2) * unsqueeze(columns.astype(np.float32), 1)
        return [logits > 0, builder.along("ReduceMax", logits, [1, 2], keepdims=0)]

    def nothing() -> list[Tensor]:
        return [full(builder, [batch, *shape], False, np.bool_), full(builder, [batch], 0, np.float32)]

    # One row at a time takes little memory, and a row past the last detection takes no work.
    needed = np.max(is_kept.astype(np.float32), axis=0) > 0
    masks, peaks = builder.stack(
        most, lambda row: builder.choose_several(gather(needed, row), lambda: mask_of(row), nothing)
    )

    ranks = (most - positions(builder, most)).astype(np.float32)
    keys, order = top_k(where(transpose(peaks, [1, 0]) > 0, ranks, -ranks), most)
    places = order * batch + unsqueeze(positions(builder, batch), -1)
    return gather(reshape(masks, [-1, *shape]), places), order, keys > 0


def _is_between(pixels: Tensor, start: Tensor, end: Tensor) -> Array:
    places = pixels.astype(np.float32)
    return (places >= start) & (places < end)
