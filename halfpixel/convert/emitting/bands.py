"""One pass of a banded table: gather each output's taps as whole rows, and sum them by weight."""

from itertools import pairwise

import numpy as np

from halfpixel.convert.planning.plan import Band
from halfpixel.graph.builder import Tensor
from halfpixel.resize.arrays import Array, cast, is_known, quotient, remainder
from halfpixel.resize.tables import Table

# The place of each byte of a weight, as a column.
_PLACES = np.array([[1], [1 << 8], [1 << 16]], np.int32)


def weighted_sums(rows: Tensor, table: Table, band: Band, o: Array) -> Array:
    """`rows` is `[before, n, after]`. The result has the elements of `[before, o, after]`."""
    if band.unrolled:
        weights = cast(table.weights, rows.dtype)
        first, *others = (_gather(rows, table.indices[:, k]) * weights[:, k : k + 1] for k in range(table.taps))
        return sum(others, first)
    if not band.bytewise:
        return _in_chunks(rows, table.indices, _as_matrices(cast(table.weights, rows.dtype)), band.chunks, o)
    weights = _as_matrices(table.weights)
    digits = remainder(quotient(np.abs(weights), _PLACES), 256) * np.where(weights < 0, np.int32(-1), 1)
    sums = _in_chunks(rows.astype(np.float32), table.indices, cast(digits, np.float32), band.chunks, o)
    return rows.builder.along("ReduceSum", sums.astype(np.int32) * _PLACES, [2], keepdims=0)


def lane_sums(rows: Tensor, table: Table) -> Array:
    """OpenCV's vertical pass on uint8, which drops low bits before it adds. Nothing here is negative."""
    products = quotient(_gather(quotient(rows, 16), table.indices) * table.weights[..., None], 65536)
    return rows.builder.along("ReduceSum", products, [2], keepdims=0)


def _in_chunks(rows: Tensor, indices: Array, weights: Array, chunks: int, o: Array) -> Tensor:
    if chunks == 1:
        return _product(weights, _gather(rows, indices))
    cuts = pairwise(np.linspace(0, o, chunks + 1, dtype=np.int64))
    parts = [_product(_part(weights, *cut), _gather(rows, _part(indices, *cut))) for cut in cuts]
    return rows.builder.op("Concat", *parts, axis=1)


def _gather(rows: Tensor, indices: Array) -> Tensor:
    return rows.builder.op("Gather", rows, cast(indices, np.int32), axis=1)


def _product(weights: Array, taps: Tensor) -> Tensor:
    builder = taps.builder
    if taps.dtype.kind == "f":
        return builder.op("MatMul", weights, taps)
    # TensorRT has no MatMul on integers.
    columns = weights.swapaxes(1, 2) if is_known(weights) else builder.op("Transpose", weights, perm=[0, 2, 1])
    return builder.along("ReduceSum", taps * columns, [2], keepdims=0)


def _as_matrices(weights: Array) -> Array:
    """Each output's weights as a matrix of one row."""
    return weights[:, None, :] if is_known(weights) else weights.builder.along("Unsqueeze", weights, [1])


def _part(array: Array, start: int, stop: int) -> Array:
    return array[start:stop] if is_known(array) else array.builder.op("Gather", array, np.arange(start, stop))
