"""MaxPool with indices or a dilation, one axis at a time. The last axis goes first, so that the first of a tie wins."""

import math

import numpy as np

from halfpixel.arrays import Array, arange, cast, quotient
from halfpixel.convert.rewrites.base import Match, Rule
from halfpixel.graph.builder import Tensor
from halfpixel.graph.shaping import clip, gather, leading


def _applies(match: Match) -> bool:
    return match.has_output(1) or any(dilation > 1 for dilation in match.attribute("dilations", ()))


def _write(match: Match) -> list[Tensor]:
    count = len(match.attribute("kernel_shape"))
    best: Array = match.input(0)
    batch, channels, *lengths = match.shape(best, rank=2 + count)
    is_column_major = match.attribute("storage_order", 0)

    places: Array = None
    for axis in reversed(range(count)):
        x, inner_places = best, places
        step = math.prod(lengths[:axis] if is_column_major else lengths[axis + 1 :])
        for number, taps in enumerate(_taps(match, axis, lengths[axis])):
            candidate = gather(x, taps, 2 + axis)
            place = leading(cast(taps * step, np.int32), count - 1 - axis)
            if inner_places is not None:
                place = gather(inner_places, taps, 2 + axis) + place
            if number == 0:
                best, places = candidate, match.builder.op("Expand", place, _shape_of(candidate))
            else:
                best, places = np.maximum(best, candidate), np.where(candidate > best, place, places)

    planes = leading(arange(batch) * channels, 1) + arange(channels)
    return [best, places.astype(np.int64) + leading(planes * math.prod(lengths), count)]


def _shape_of(x: Tensor) -> Tensor:
    return x.builder.op("Shape", x, dtype=np.int64)


def _taps(match: Match, axis: int, length: Array) -> list[Array]:
    """For each place in the window, its index in every window. One in the padding repeats the nearest inside."""
    count, kernel = len(match.attribute("kernel_shape")), match.attribute("kernel_shape")[axis]
    stride, dilation = (match.attribute(name, [1] * count)[axis] for name in ("strides", "dilations"))
    reach, padding = (kernel - 1) * dilation + 1, match.attribute("auto_pad", "NOTSET")
    if padding.startswith("SAME"):
        windows = quotient(length + stride - 1, stride)
        total = np.maximum((windows - 1) * stride + reach - length, 0)
        before = quotient(total + int(padding == "SAME_LOWER"), 2)
    else:
        before, behind = match.attribute("pads", [0] * 2 * count)[axis::count]
        # With `ceil_mode` a last window may reach past the padding, but may not start in it.
        extra = min(stride - 1, reach - 1 - behind) if match.attribute("ceil_mode", 0) else 0
        windows = quotient(length + before + behind + extra - reach, stride) + 1

    starts = arange(windows) * stride - before
    first = starts + quotient(np.maximum(-starts, 0) + dilation - 1, dilation) * dilation
    last = starts + quotient(length - 1 - starts, dilation) * dilation
    return [clip(starts + place * dilation, first, last) for place in range(kernel)]


RULE = Rule(
    operators=["MaxPool"],
    applies=_applies,
    reason="TensorRT's {} has no indices and no dilation",
    form="Gather + Max",
    write=_write,
)
