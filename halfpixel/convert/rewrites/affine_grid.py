"""AffineGrid. ONNX's own function body has Ifs whose branches differ in rank, which TensorRT refuses."""

import numpy as np

from halfpixel.arrays import arange, cast
from halfpixel.convert.rewrites.base import Match, Rule
from halfpixel.graph.builder import Tensor
from halfpixel.graph.shaping import gather, leading, unsqueeze


def _write(match: Match) -> Tensor:
    theta = match.input(0)
    count = match.fixed_length(match.input(1), 0) - 2
    lengths = match.numbers(match.input(1), count + 2)[2:]
    matrices = unsqueeze(theta.astype(np.float32), *range(1, count + 1))

    grid = gather(matrices, np.int64(count), -1)
    for axis, length in enumerate(lengths):
        span = np.maximum(length - 1, 1) if match.attribute("align_corners", 0) else length
        # With aligned corners, ONNX Runtime puts a lone pixel at 1.
        first = 2 * (length - 1) - span if match.attribute("align_corners", 0) else length - 1
        centres = cast(arange(length) * 2 - first, np.float32) / cast(span, np.float32)
        # The matrix's columns are x, y and z: the axes in reverse.
        grid = grid + gather(matrices, np.int64(count - 1 - axis), -1) * leading(centres, count - axis)
    return grid.astype(theta.dtype)


RULE = Rule(operators=["AffineGrid"], form="Range + Mul + Add", write=_write)
