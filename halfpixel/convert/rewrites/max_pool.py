"""MaxPool with indices or a dilation, one axis at a time. The last axis goes first, so that the first of a tie wins."""

import math
from dataclasses import dataclass
from operator import add

import numpy as np

from halfpixel.arrays import Array, arange, cast, quotient
from halfpixel.convert.rewrites.base import Match, Rule
from halfpixel.graph.shaping import clip, leading, lowest, narrow, pad
from halfpixel.graph.tensor import Tensor


def _applies(match: Match) -> bool:
    return match.has_output(1) or any(dilation > 1 for dilation in match.attribute("dilations", ()))


@dataclass(frozen=True)
class _Windows:
    """The windows along one axis of this `length`. The first starts so far `before` the axis."""

    axis: int
    length: Array
    count: Array
    before: Array
    kernel: int
    stride: int
    dilation: int

    def elements(self, x: Tensor, rank: int, fill: Array) -> list[Tensor]:
        """For each place in the window, its element in every window."""
        span = (self.count - 1) * self.stride + 1
        behind = np.maximum(span + (self.kernel - 1) * self.dilation - self.before - self.length, 0)
        padded = pad(x, rank, {self.axis: (self.before, behind)}, fill)
        starts = range(0, self.kernel * self.dilation, self.dilation)
        return [narrow(padded, self.axis, start, start + span, self.stride) for start in starts]

    def indices(self) -> list[Array]:
        """Where those elements are. One in the padding wins only a tie at -inf, and stands for the nearest inside."""
        starts = arange(self.count) * self.stride - self.before
        return [clip(starts + place * self.dilation, 0, self.length - 1) for place in range(self.kernel)]


def _write(match: Match) -> list[Tensor]:
    rank = 2 + len(match.attribute("kernel_shape"))
    best: Array = match.input(0)
    shape = match.shape(best, rank)
    is_column_major = match.attribute("storage_order", 0)

    places: Array = None
    for axis in reversed(range(2, rank)):
        windows = _windows(match, axis, shape[axis])
        step = math.prod(shape[2:axis] if is_column_major else shape[axis + 1 :])
        sources = [leading(cast(index * step, np.int32), rank - 1 - axis) for index in windows.indices()]
        if places is not None:
            sources = list(map(add, windows.elements(places, rank, 0), sources))
        best, *others = windows.elements(best, rank, lowest(best.dtype))
        places = match.builder.op("Expand", sources[0], match.builder.op("Shape", best, dtype=np.int64))
        for other, source in zip(others, sources[1:], strict=True):
            best, places = np.maximum(best, other), np.where(other > best, source, places)

    planes = leading(arange(shape[0]) * shape[1], 1) + arange(shape[1])
    return [best, places.astype(np.int64) + leading(planes * math.prod(shape[2:]), rank - 2)]


def _windows(match: Match, axis: int, length: Array) -> _Windows:
    axes = len(match.attribute("kernel_shape"))
    names = ("kernel_shape", "strides", "dilations")
    kernel, stride, dilation = (match.attribute(name, [1] * axes)[axis - 2] for name in names)
    reach, padding = (kernel - 1) * dilation + 1, match.attribute("auto_pad", "NOTSET")
    if padding.startswith("SAME"):
        count = quotient(length + stride - 1, stride)
        total = np.maximum((count - 1) * stride + reach - length, 0)
        before = quotient(total + int(padding == "SAME_LOWER"), 2)
    else:
        before, behind = match.attribute("pads", [0] * 2 * axes)[axis - 2 :: axes]
        # With `ceil_mode` a last window may reach past the padding, but may not start in it.
        extra = min(stride - 1, reach - 1 - behind) if match.attribute("ceil_mode", 0) else 0
        count = quotient(length + before + behind + extra - reach, stride) + 1
    return _Windows(axis, length, count, before, kernel, stride, dilation)


RULE = Rule(
    operators=["MaxPool"],
    applies=_applies,
    reason="TensorRT's {} has no indices and no dilation",
    form="Slice + Max",
    write=_write,
)
