"""DeformConv in two dimensions: for each place of the kernel, sample the image and multiply by its weights."""

from functools import reduce
from operator import add

import numpy as np

from halfpixel.arrays import Array, arange, cast, quotient
from halfpixel.convert.rewrites.base import Match, NoFormError, Rule
from halfpixel.convert.rewrites.bilinear import Tap, corners, taps_around, weighted
from halfpixel.graph.shaping import clip, gather, leading, pad, reshape, transpose
from halfpixel.graph.tensor import Tensor


def _write(match: Match) -> Tensor:
    x, weight, offset = match.input(0), match.input(1), match.input(2)
    if match.rank(weight) != 4:
        raise NoFormError("only an image of two dimensions has a form")
    batch, channels, height, width = match.shape(x, rank=4)
    filters, inputs, *kernel = (match.fixed_length(weight, axis) for axis in range(4))
    groups, offset_groups = match.attribute("group", 1), match.attribute("offset_group", 1)
    lengths = match.shape(offset, rank=4)[2:]

    # Each offset group is an image of its own, with a border of zeros for the samples outside.
    images = transpose(reshape(x, [batch * offset_groups, -1, height, width]), [0, 2, 3, 1])
    pixels = reshape(pad(images, 4, {1: (1, 1), 2: (1, 1)}), [-1, quotient(channels, offset_groups)])
    numbers = leading(arange(batch) * offset_groups, 3) + np.arange(offset_groups)
    first_pixel = numbers * ((height + 2) * (width + 2))

    def by_place(values: Tensor, count: int) -> Tensor:
        """As places × images × rows × columns × offset groups."""
        return transpose(reshape(values.astype(np.float32), [batch, offset_groups, count, *lengths]), [2, 0, 3, 4, 1])

    count = kernel[0] * kernel[1]
    offsets = by_place(offset, 2 * count)
    masks = by_place(match.input(4), count) if match.has_input(4) else None
    matrices = transpose(reshape(weight, [groups, filters // groups, inputs, count]), [3, 0, 2, 1])

    def product(number: int, place: tuple[int, ...]) -> Array:
        rows = _taps(match, 0, place[0], gather(offsets, np.int64(2 * number)), height, lengths[0])
        columns = _taps(match, 1, place[1], gather(offsets, np.int64(2 * number + 1)), width, lengths[1])
        if masks is not None:
            rows = [Tap(row.index, row.weight * gather(masks, np.int64(number))) for row in rows]
        samples = reduce(add, (weighted(pixels, tap) for tap in corners(rows, columns, width + 2, first_pixel)))
        grouped = transpose(reshape(samples, [batch, -1, groups, inputs]), [0, 2, 1, 3])
        return match.builder.op("MatMul", grouped, gather(matrices, np.int64(number)))

    total = reduce(add, (product(number, place) for number, place in enumerate(np.ndindex(*kernel))))
    y = reshape(transpose(total, [0, 1, 3, 2]), [batch, filters, *lengths])
    return y + leading(match.input(3), 2) if match.has_input(3) else y


def _taps(match: Match, axis: int, place: int, offsets: Tensor, length: Array, count: Array) -> list[Tap]:
    """Along one axis of the image with its border, for one place of the kernel."""
    stride, dilation = (match.attribute(name, [1, 1])[axis] for name in ("strides", "dilations"))
    grid = arange(count) * stride + (place * dilation - match.attribute("pads", [0, 0])[axis])
    coordinates = clip(leading(cast(grid, np.float32), 2 - axis) + offsets, -1, cast(length, np.float32))
    return taps_around(coordinates, length + 2, origin=1)


RULE = Rule(operators=["DeformConv"], reason="TensorRT has {} only as a plugin", form="Gather + MatMul", write=_write)
