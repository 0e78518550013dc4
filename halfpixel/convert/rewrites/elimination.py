"""Det, and ONNX Runtime's Inverse, by Gauss-Jordan elimination with LAPACK's choice of pivots."""

import numpy as np

from halfpixel.arrays import Array
from halfpixel.convert.rewrites.base import Match, NoFormError, Rule
from halfpixel.graph.builder import Tensor
from halfpixel.graph.shaping import concat, expand, narrow, reshape

LARGEST = 16


def _write(match: Match) -> Tensor:
    builder, x = match.builder, match.input(0)
    shape, size = match.shape(x), match.fixed_length(x, -1)
    if size > LARGEST:
        raise NoFormError(f"its matrices have {size} rows, and {LARGEST} is the limit")
    is_inverse = match.node.op_type == "Inverse"
    matrices = reshape(x.astype(np.promote_types(x.dtype, np.float32)), [-1, size, size])
    if is_inverse:
        identity = builder.constant(np.eye(size), matrices.dtype)
        matrices = concat([matrices, expand(identity, [builder.length(matrices, 0), 1, 1])], 2)

    rows = np.arange(size)[:, None]
    determinant: Array = 1
    for step in range(size):
        magnitudes = np.where(rows >= step, abs(narrow(matrices, 2, step, step + 1)), -1)
        best = builder.op("ArgMax", magnitudes, dtype=np.int64, axis=1)
        swapped: Array = np.where(rows == step, best, np.where(best == rows, step, rows))
        matrices = builder.op("GatherElements", matrices, expand(swapped, [1, 1, size + size * is_inverse]), axis=1)

        row, column = narrow(matrices, 1, step, step + 1), narrow(matrices, 2, step, step + 1)
        pivot = narrow(row, 2, step, step + 1)
        determinant = np.where(best == step, pivot, -pivot) * determinant
        # A singular matrix has a determinant of 0, and an inverse that is not finite.
        row = row / (pivot if is_inverse else np.where(pivot == 0, 1, pivot))
        matrices = np.where(rows == step, row, matrices - column * row)

    result = reshape(narrow(matrices, 2, size, 2 * size), shape) if is_inverse else reshape(determinant, shape[:-2])
    return result.astype(x.dtype)


RULE = Rule(
    operators=["Det", "Inverse"],
    form="Gauss-Jordan elimination",
    cost=f"each row takes 20 nodes, up to {LARGEST}×{LARGEST}",
    write=_write,
)
