"""Col2Im, as an overlap-add along each axis.

A block is cut into pieces as long as the stride. The same piece of all blocks then tiles the axis without overlap.
"""

import math
from functools import reduce
from operator import add

from halfpixel.arrays import is_known, quotient
from halfpixel.convert.rewrites.base import Match, Rule
from halfpixel.graph.shaping import dilate, narrow, pad, reshape, transpose
from halfpixel.graph.tensor import Tensor


def _write(match: Match) -> Tensor:
    columns, kernel = match.input(0), match.constant(match.input(2)).tolist()
    count = len(kernel)
    lengths = match.numbers(match.input(1), count)
    strides, dilations = (match.attribute(name, [1] * count) for name in ("strides", "dilations"))
    pads = match.attribute("pads", [0] * 2 * count)
    reaches = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    blocks = [quotient(lengths[i] + pads[i] + pads[count + i] - reaches[i], strides[i]) + 1 for i in range(count)]

    batch, rows, _ = match.shape(columns, rank=3)
    x, rank, covered = reshape(columns, [-1, *kernel, *blocks]), 1 + 2 * count, []
    for axis, stride in enumerate(strides):
        inner, outer, pieces = 1 + axis, 1 + count + axis, math.ceil(reaches[axis] / stride)
        # One more piece of zeros, where the last block may end before the image does.
        reached = (blocks[axis] + pieces - 1) * stride
        spare = 0 if is_known(reached) and reached >= pads[axis] + lengths[axis] else 1
        x = dilate(x, rank, inner, kernel[axis], dilations[axis], pieces * stride)
        parts = [narrow(x, inner, i * stride, (i + 1) * stride) for i in range(pieces)]
        x = reduce(add, (pad(part, rank, {outer: (i, pieces - 1 - i + spare)}) for i, part in enumerate(parts)))
        covered.append(reached + spare * stride)

    interleaved = [0, *(each for axis in range(count) for each in (1 + count + axis, 1 + axis))]
    image = reshape(transpose(x, interleaved), [batch, quotient(rows, math.prod(kernel)), *covered])
    for axis, length in enumerate(lengths):
        image = narrow(image, 2 + axis, pads[axis], pads[axis] + length)
    return image


RULE = Rule(operators=["Col2Im"], form="Pad + Add + Transpose", write=_write)
