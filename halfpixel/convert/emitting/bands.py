"""One pass of a banded table: gather each output's taps as whole rows, and sum them by weight."""

from itertools import pairwise

import numpy as np

from halfpixel.convert.emitting.graph import Tensor
from halfpixel.convert.planning.plan import Band
from halfpixel.resize.arrays import Array, cast, is_known
from halfpixel.resize.tables import Table


def weighted_sums(rows: Tensor, table: Table, band: Band, o: Array) -> Tensor:
    """`rows` is `[before, n, after]`. The result has the elements of `[before, o, after]`."""
    builder, weights = rows.builder, cast(table.weights, rows.dtype)
    if band.unrolled:
        first, *others = (_gather(rows, table.indices[:, k]) * weights[:, k : k + 1] for k in range(table.taps))
        return sum(others, first)  # type: ignore[no-any-return]
    if band.chunks == 1:
        return _sum(_gather(rows, table.indices), weights)
    cuts = list(pairwise(np.linspace(0, o, band.chunks + 1, dtype=np.int64)))
    parts = [_sum(_gather(rows, _part(table.indices, *cut)), _part(weights, *cut)) for cut in cuts]
    return builder.op("Concat", *parts, axis=1)


def lane_sums(rows: Tensor, table: Table) -> Tensor:
    """OpenCV's vertical pass on uint8, which drops low bits before it adds. Nothing here is negative."""
    products = _gather(rows // 16, table.indices) * table.weights[..., None] // 65536
    return rows.builder.along("ReduceSum", products, [2], keepdims=0)


def _gather(rows: Tensor, indices: Array) -> Tensor:
    return rows.builder.op("Gather", rows, cast(indices, np.int32), axis=1)


def _sum(taps: Tensor, weights: Array) -> Tensor:
    builder = taps.builder
    # TensorRT has no MatMul on integers.
    if taps.dtype.kind == "i":
        return builder.along("ReduceSum", taps * weights[..., None], [2], keepdims=0)
    return builder.op(
        "MatMul", weights[:, None, :] if is_known(weights) else builder.along("Unsqueeze", weights, [1]), taps
    )


def _part(array: Array, start: int, stop: int) -> Array:
    return array[start:stop] if is_known(array) else array.builder.op("Slice", array, [start], [stop], [0])
