"""The mask of each detection, as YOLO has it: a weighted sum of prototypes, resized and cut to the box.

The resize is a matrix for each axis, which is made once for all masks.
"""

from collections.abc import Callable, Sequence

import numpy as np

from halfpixel.arrays import Array, quotient
from halfpixel.convert.stages import frames
from halfpixel.convert.stages.writer import StageWriter
from halfpixel.graph.shaping import full, gather, positions, reshape, top_k, transpose, unsqueeze, where
from halfpixel.graph.tensor import Tensor
from halfpixel.sources.preprocessing.pipeline import Placement


class InstanceMasks:
    """The masks of a batch of images, with `most` rows for each.

    Args:
        writer: The postprocessing's.
        prototypes: [B,C,h,w].
        placements: Where the raw image lies in the prototypes, once they are upsampled.
        most: The number of rows.
    """

    def __init__(self, writer: StageWriter, prototypes: Tensor, placements: Sequence[Placement], most: int) -> None:
        self._builder = builder = writer.builder
        self._batch, channels, height, width = (builder.length(prototypes, axis) for axis in range(4))
        self._most = most
        self._prototypes = reshape(prototypes, [self._batch, channels, -1])
        self._coarse_shape = builder.vector([height, width])
        self._shape = [each.raw for each in placements]
        self._down = _resizing_matrix(writer, height, placements[0])
        self._across = _resizing_matrix(writer, width, placements[1])
        self._pixels = [positions(builder, length).astype(np.float32) for length in self._shape]

    def without_empty(self, coefficients: Tensor, boxes: Tensor, is_kept: Tensor) -> tuple[Tensor, Tensor]:
        """An order of the rows that puts those with an empty mask last, and which rows then hold a detection."""

        def peak(logits: Tensor) -> Tensor:
            return self._builder.op("ReduceMax", logits, keepdims=0)

        peaks = self._for_each_row(coefficients, boxes, is_kept, peak, self._builder.constant(np.float32(0)))
        ranks = (self._most - positions(self._builder, self._most)).astype(np.float32)
        keys, order = top_k(where(reshape(peaks, [-1, self._most]) > 0, ranks, -ranks), self._most)
        return order, keys > 0

    def pixels(self, coefficients: Tensor, boxes: Tensor, is_kept: Tensor) -> Tensor:
        """The masks, [B,D,H,W]."""
        nothing = full(self._builder, self._shape, False, np.bool_)
        masks = self._for_each_row(coefficients, boxes, is_kept, lambda logits: logits > 0, nothing)
        return reshape(masks, [self._batch, self._most, *self._shape])

    def _for_each_row(
        self, coefficients: Tensor, boxes: Tensor, is_kept: Tensor, result: Callable[[Tensor], Tensor], nothing: Tensor
    ) -> Tensor:
        """A result of each row's logits. One row at a time takes little memory, and a row not kept takes no work."""
        builder, rows = self._builder, self._batch * self._most
        coefficients, boxes = reshape(coefficients, [rows, 1, -1]), reshape(boxes, [rows, 4])
        is_kept = reshape(is_kept, [rows])

        def logits(row: Tensor) -> Tensor:
            prototypes = gather(self._prototypes, quotient(row, self._most))
            coarse = builder.op(
                "Reshape", builder.op("MatMul", gather(coefficients, row), prototypes), self._coarse_shape
            )
            left, top, right, bottom = (gather(gather(boxes, row), np.int64(corner)) for corner in range(4))
            down = self._down * _ones_between(self._pixels[0], top, bottom)
            across = self._across * _ones_between(self._pixels[1], left, right)
            return builder.op("MatMul", transpose(down, [1, 0]), builder.op("MatMul", coarse, across))

        def step(row: Tensor) -> Tensor:
            # A Loop that runs once or not at all, since TensorRT builds no If in a Loop where sizes vary.
            start = [nothing, gather(is_kept, row)]
            return builder.repeat(lambda _, is_due: [result(logits(row)), ~is_due], start, lambda _, is_due: is_due)[0]

        return builder.stack(rows, step)


def _resizing_matrix(writer: StageWriter, length: Tensor, placement: Placement) -> Tensor:
    """Each prototype pixel's weight in each raw pixel along an axis: an identity that is resized as a mask would be."""
    pixels = positions(writer.builder, length)
    identity = reshape((unsqueeze(pixels, -1) == pixels).astype(np.float32), [1, length, length, 1])
    upsampled = frames.resized(writer, identity, length, [placement.size, 1])
    inside = frames.window(upsampled, [placement], is_cropped=writer.is_cropped)
    # With a -1 here, TensorRT's builder crashes.
    return reshape(frames.resized(writer, inside, length, [placement.raw, 1]), [length, placement.raw])


def _ones_between(pixels: Tensor, start: Tensor, end: Tensor) -> Array:
    return ((pixels >= start) & (pixels < end)).astype(np.float32)
