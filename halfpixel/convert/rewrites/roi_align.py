"""RoiAlign, in both coordinate modes and with an adaptive ratio."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from halfpixel.arrays import Array, cast, ceil_index, quotient, remainder
from halfpixel.convert.rewrites.base import Match, Rule
from halfpixel.convert.rewrites.bilinear import Tap, corners, taps_around, weighted
from halfpixel.graph.shaping import clip, full, gather, leading, lowest, pad, reshape, transpose, unsqueeze
from halfpixel.graph.tensor import Tensor

# Before this opset there was no `coordinate_transformation_mode`, and no shift by half a pixel.
_HALF_PIXEL_OPSET = 16


@dataclass(frozen=True)
class _Bins:
    """The bins of each box along one axis of the image. The arrays broadcast to boxes × rows × columns."""

    starts: Tensor
    size: Tensor
    samples: Array
    length: Array

    def taps(self, sample: Array) -> list[Tap]:
        """Around this sample of each bin. One that is over a pixel outside takes the zeros behind the image."""
        places = self.starts + (cast(sample, np.float32) + 0.5) * self.size / cast(self.samples, np.float32)
        last = cast(self.length - 1, np.float32)
        is_outside = (places < -1) | (places > last + 1)
        taps = taps_around(clip(places, 0, last), self.length)
        return [Tap(np.where(is_outside, self.length, tap.index), tap.weight) for tap in taps]


def _bins(match: Match, axis: int, count: int, length: Array) -> _Bins:
    default = "half_pixel" if match.builder.opset >= _HALF_PIXEL_OPSET else "output_half_pixel"
    is_aligned = match.attribute("coordinate_transformation_mode", default) == "half_pixel"
    boxes = match.input(1).astype(np.float32) * match.attribute("spatial_scale", 1.0) - (0.5 if is_aligned else 0)
    # A box is x1, y1, x2, y2.
    start, end = (leading(gather(boxes, np.int64(column - axis), 1), 2) for column in (1, 3))
    size = (end - start if is_aligned else np.maximum(end - start, 1)) / count
    ratio = match.attribute("sampling_ratio", 0)
    starts = start + leading(np.arange(count, dtype=np.float32), 1 - axis) * size
    return _Bins(starts, size, ratio if ratio > 0 else np.maximum(ceil_index(size), 0), length)


def _write(match: Match) -> Tensor:
    builder, x = match.builder, match.input(0)
    _, channels, height, width = match.shape(x, rank=4)
    shape = match.attribute("output_height", 1), match.attribute("output_width", 1)
    rows, columns = _bins(match, 0, shape[0], height), _bins(match, 1, shape[1], width)
    pixels = reshape(pad(transpose(x, [0, 2, 3, 1]), 4, {1: (0, 1), 2: (0, 1)}), [-1, channels])
    first_pixel = leading(match.input(2).astype(np.int64), 2) * ((height + 1) * (width + 1))
    is_mean = match.attribute("mode", "avg") == "avg"
    # In "max" mode ONNX takes the largest of the weighted corners, and not of their sums.
    combine = np.add if is_mean else np.maximum

    def sample(row: Array, column: Array) -> Array:
        taps = corners(rows.taps(row), columns.taps(column), width + 1, first_pixel)
        return reduce(combine, (weighted(pixels, tap) for tap in taps))

    counts = rows.samples * columns.samples
    if isinstance(counts, int):
        total = reduce(combine, (sample(*place) for place in np.ndindex(rows.samples, columns.samples)))
        return transpose(total / counts if is_mean else total, [0, 3, 1, 2])

    def add_sample(number: Tensor, total: Tensor) -> list[Array]:
        across = np.maximum(columns.samples, 1)
        combined = combine(total, sample(quotient(number, across), remainder(number, across)))
        return [number + 1, np.where(unsqueeze(number < counts, -1), combined, total)]

    # The zero is there for a list without boxes.
    most = np.max(pad(reshape(counts, [-1]), 1, {0: (0, 1)}).astype(np.float32)).astype(np.int64)
    start = full(builder, [builder.length(counts, 0), *shape, channels], 0 if is_mean else lowest(x.dtype), x.dtype)
    _, total = builder.repeat(add_sample, [builder.constant(np.int64(0)), start], lambda number, _: number < most)
    counts = unsqueeze(counts, -1)
    result = total / np.maximum(counts, 1).astype(x.dtype) if is_mean else np.where(counts > 0, total, 0)
    return transpose(result, [0, 3, 1, 2])


RULE = Rule(
    operators=["RoiAlign"],
    reason="TensorRT has {} only as a plugin",
    form="Gather + weighted sum",
    cost="with an adaptive ratio, each box costs as much as the largest",
    write=_write,
)
