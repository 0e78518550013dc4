"""AffineGrid. ONNX's own function body has Ifs whose branches differ in rank, which TensorRT refuses."""

import numpy as np

from halfpixel.arrays import cast
from halfpixel.convert.rewrites.base import Match, Rule
from halfpixel.graph.shaping import concat, expand, full, leading, positions, reshape, transpose
from halfpixel.graph.tensor import Tensor


def _write(match: Match) -> Tensor:
    theta = match.input(0)
    count = match.fixed_length(match.input(1), 0) - 2
    lengths = match.numbers(match.input(1), count + 2)[2:]

    coordinates = []
    for axis, length in enumerate(lengths):
        span = np.maximum(length - 1, 1) if match.attribute("align_corners", 0) else length
        # With aligned corners, ONNX Runtime puts a lone pixel at 1.
        first = 2 * (length - 1) - span if match.attribute("align_corners", 0) else length - 1
        centres = cast(positions(match.builder, length) * 2 - first, np.float32) / cast(span, np.float32)
        coordinates.append(expand(leading(centres, count - 1 - axis), [1, *lengths]))
    # The matrix's columns are x, y and z, which are the axes in reverse, and then the shift.
    ones = full(match.builder, [1, *lengths], 1, np.float32)
    points = reshape(concat([*coordinates[::-1], ones], 0), [count + 1, -1])
    grid = transpose(match.builder.op("MatMul", theta.astype(np.float32), points), [0, 2, 1])
    return reshape(grid, [-1, *lengths, count]).astype(theta.dtype)


RULE = Rule(operators=["AffineGrid"], form="MatMul", write=_write)
