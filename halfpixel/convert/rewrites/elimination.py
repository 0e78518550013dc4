"""Det, and ONNX Runtime's Inverse, by Gauss-Jordan elimination with LAPACK's choice of pivots."""

import numpy as np

from halfpixel.arrays import Array
from halfpixel.convert.rewrites.base import Match, NoFormError, Rule
from halfpixel.graph.shaping import concat, expand, narrow, reshape, transpose
from halfpixel.graph.tensor import Tensor

LARGEST = 16


def _write(match: Match) -> Tensor:
    builder, x = match.builder, match.input(0)
    shape, size = match.shape(x), match.fixed_length(x, -1)
    if size > LARGEST:
        raise NoFormError(f"its matrices have {size} rows, and {LARGEST} is the limit")
    is_inverse = match.node.op_type == "Inverse"
    # Rows × columns × matrices, so that each step runs along the whole batch.
    table = transpose(reshape(x.astype(np.promote_types(x.dtype, np.float32)), [-1, size, size]), [1, 2, 0])
    if is_inverse:
        identity = builder.constant(np.eye(size)[..., None], table.dtype)
        table = concat([table, expand(identity, [1, 1, builder.length(table, 2)])], 1)

    rows, columns = np.arange(size).reshape(-1, 1, 1), size + size * is_inverse
    determinant: Array = 1
    for step in range(size):
        # The column of each earlier step has been dropped.
        candidates = abs(narrow(narrow(table, 1, 0, 1), 0, step, size))
        best = builder.op("ArgMax", candidates, dtype=np.int64, axis=0) + step
        swapped: Array = np.where(rows == step, best, np.where(best == rows, step, rows))
        table = builder.op("GatherElements", table, expand(swapped, [1, columns - step, 1]), axis=0)

        column, table = narrow(table, 1, 0, 1), narrow(table, 1, 1, columns - step)
        pivot = narrow(column, 0, step, step + 1)
        determinant = np.where(best == step, pivot, -pivot) * determinant
        # A singular matrix has a determinant of 0, and an inverse that is not finite.
        row = narrow(table, 0, step, step + 1) / (pivot if is_inverse else np.where(pivot == 0, 1, pivot))
        table = np.where(rows == step, row, table - column * row)

    result = reshape(transpose(table, [2, 0, 1]), shape) if is_inverse else reshape(determinant, shape[:-2])
    return result.astype(x.dtype)


RULE = Rule(
    operators=["Det", "Inverse"],
    form="Gauss-Jordan elimination",
    cost=f"each row takes 20 nodes, up to {LARGEST}×{LARGEST}",
    write=_write,
)
