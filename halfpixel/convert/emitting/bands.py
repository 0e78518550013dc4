"""One pass of a banded table: gather each output's taps as whole rows, and sum them by weight."""

from itertools import pairwise

import numpy as np

from halfpixel.arrays import Array, cast, is_known, quotient, remainder
from halfpixel.convert.plan import Band
from halfpixel.graph.shaping import concat, gather, narrow
from halfpixel.graph.tensor import Tensor
from halfpixel.resize.tables import Table
from halfpixel.runtimes.kernels import SUMS_IN_FLOAT32

# The place value of each byte of a weight, as a column.
_BYTE_PLACES = np.array([[1], [1 << 8], [1 << 16]], np.int32)
# What OpenCV's VResizeLinear shifts off each pixel of a row, and off each product.
_BITS_OFF_ROWS = 4
_BITS_OFF_PRODUCTS = 16
# Larger blocks multiply more zeros, and each block adds nodes.
_BLOCK, _MOST_BLOCKS = 6, 128


def weighted_sums(rows: Tensor, table: Table, band: Band, o: Array) -> Array:
    """Apply the table to `rows`, which is `[before, n, after]`. The result has the elements of `[before, o, after]`."""
    if band.unrolled:
        return _unrolled_sums(rows, table)
    if band.bytewise:
        return _bytewise_sums(rows, table, band, o)
    weights = _as_matrices(cast(table.weights, rows.dtype))
    return _chunked_sums(rows, table.indices, weights, band.chunks, o)


def two_products(rows: Tensor, table: Table) -> list[Tensor]:
    """Each output's two taps times their weights. Adding those is several times as fast as a ReduceSum of integers."""
    indices, weights = (rows.builder.typed(each, np.int32) for each in (table.indices, table.weights))
    # A table whose second taps are all zero has only one.
    weights = concat([weights, weights * 0], 1)
    return [_gather(rows, gather(indices, np.int64(-tap), 1)) * narrow(weights, 1, tap, tap + 1) for tap in (0, 1)]


def lane_sums(rows: Tensor, table: Table) -> Array:
    """Apply the table as OpenCV's vertical pass on uint8 does, which drops low bits before it adds.

    Nothing here is negative, so a quotient is the same as its shift.
    """
    first, second = two_products(quotient(rows, 1 << _BITS_OFF_ROWS), table)
    return quotient(first, 1 << _BITS_OFF_PRODUCTS) + quotient(second, 1 << _BITS_OFF_PRODUCTS)


def _unrolled_sums(rows: Tensor, table: Table) -> Array:
    """A Gather and a Mul for each tap of a constant table, added up."""
    weights = cast(table.weights, rows.dtype)
    terms = [_gather(rows, table.indices[:, k]) * weights[:, k : k + 1] for k in range(table.taps)]
    return sum(terms[1:], start=terms[0])


def _bytewise_sums(rows: Tensor, table: Table, band: Band, o: Array) -> Tensor:
    """Fixed-point sums by a float MatMul: one sum for each byte of the weights, put together in int32.

    float32 would round the sums of whole weights, and holds those of single bytes exactly.
    """
    weights = _as_matrices(table.weights)
    magnitudes = remainder(quotient(np.abs(weights), _BYTE_PLACES), 256)
    signs = np.where(weights < 0, np.int32(-1), 1)
    signed_bytes = cast(magnitudes * signs, np.float32)
    if band.in_blocks:
        sums = _block_sums(rows, table.indices, signed_bytes)
    else:
        sums = _chunked_sums(rows.astype(np.float32), table.indices, signed_bytes, band.chunks, o)
    low, middle, high = (rows.builder.op("Gather", sums, np.int64(byte), axis=2).astype(np.int32) for byte in range(3))
    return rows.builder.typed(low + 256 * (middle + 256 * high), np.int32)


def _block_sums(rows: Tensor, indices: np.ndarray, weights: np.ndarray) -> Tensor:
    """What `_chunked_sums` gives, but each row is read once for a block of outputs, and is widened in the cache."""
    builder, (o, places, _) = rows.builder, weights.shape
    parts = []
    for outputs in np.array_split(np.arange(o), min(-(-o // _BLOCK), _MOST_BLOCKS)):
        taps = indices[outputs]
        read = np.unique(taps)
        dense = weights[outputs] @ (taps[..., None] == read).astype(np.float32)
        # Not a Slice: ONNX Runtime moves a Transpose past one, and then crashes on Transpose, Cast, MatMul.
        block = _gather(rows, read).astype(np.float32)
        parts.append(builder.op("MatMul", dense.reshape(-1, read.size), block))
    return builder.op("Reshape", builder.op("Concat", *parts, axis=1), [0, o, places, -1])


def _chunked_sums(rows: Tensor, indices: Array, weights: Array, chunks: int, o: Array) -> Tensor:
    """Gather and sum the `o` outputs in so many parts of about equal length. `weights` has a matrix for each output."""
    if chunks == 1:
        return _sum_taps(weights, _gather(rows, indices))
    parts = []
    for start, stop in pairwise(np.linspace(0, o, chunks + 1, dtype=np.int64)):
        part_weights = _slice(weights, start, stop)
        part_taps = _gather(rows, _slice(indices, start, stop))
        parts.append(_sum_taps(part_weights, part_taps))
    return rows.builder.op("Concat", *parts, axis=1)


def _gather(rows: Tensor, indices: Array) -> Tensor:
    return rows.builder.op("Gather", rows, cast(indices, np.int32), axis=1)


def _sum_taps(weights: Array, taps: Tensor) -> Tensor:
    """Multiply each output's matrix of weights with its gathered rows. `taps` is `[before, o, tap, after]`."""
    builder = taps.builder
    if taps.dtype.kind == "f":
        return builder.op("MatMul", weights, taps)
    # TensorRT has no MatMul on integers.
    columns = weights.swapaxes(1, 2) if is_known(weights) else builder.op("Transpose", weights, perm=[0, 2, 1])
    if SUMS_IN_FLOAT32:
        return builder.integer_sum(taps * columns, [2], keepdims=0)
    return builder.along("ReduceSum", taps * columns, [2], keepdims=0)


def _as_matrices(weights: Array) -> Array:
    """Each output's weights as a matrix of one row."""
    if is_known(weights):
        return weights[:, None, :]
    return weights.builder.along("Unsqueeze", weights, [1])


def _slice(array: Array, start: int, stop: int) -> Array:
    """`array[start:stop]`, of a known or a deferred array."""
    if is_known(array):
        return array[start:stop]
    return array.builder.op("Gather", array, np.arange(start, stop))
