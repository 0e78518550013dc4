"""Rules for order statistics and searches, which ONNX lacks."""

import math
from functools import partial
from typing import Any

import torch

from halfpixel.sources.torch.aten.recorder import Rule
from halfpixel.sources.torch.aten.scans import doublings
from halfpixel.sources.torch.internals.dispatch import Operator

aten = torch.ops.aten


def _stable_sort(x: torch.Tensor, *, stable: bool | None, dim: int = -1, descending: bool = False) -> Any:
    """ONNX's TopK is stable."""
    return aten.sort.default(x, dim, descending)


def _nan_last(x: torch.Tensor) -> torch.Tensor:
    """Keys that order a NaN behind all numbers, as PyTorch does. TopK gives it no place."""
    return x.masked_fill(x.isnan(), math.inf) if x.is_floating_point() else x


def _taken(x: torch.Tensor, index: torch.Tensor, dim: int, keepdim: bool) -> tuple[torch.Tensor, torch.Tensor]:
    values = x.gather(dim, index)
    return (values, index) if keepdim else (values.select(dim, 0), index.select(dim, 0))


def _kth_value(x: torch.Tensor, k: Any, dim: int = -1, keepdim: bool = False) -> Any:
    if x.ndim == 0:
        return x.clone(), torch.zeros_like(x, dtype=torch.int64)
    _, smallest = _nan_last(x).topk(k, dim, largest=False)
    return _taken(x, smallest.narrow(dim, k - 1, 1), dim, keepdim)


def _median(x: torch.Tensor, dim: int, keepdim: bool = False, *, skips_nan: bool) -> Any:
    """The lower of two in the middle. Unless NaNs are skipped, the first of them is the result."""
    half = (x.shape[dim] + 1) // 2 if x.ndim else 1
    if x.ndim == 0 or not x.is_floating_point():
        return _kth_value(x, half, dim, keepdim)
    _, smallest = _nan_last(x).topk(half, dim, largest=False)
    if skips_nan:
        count = (~x.isnan()).sum(dim, keepdim=True)
        return _taken(x, smallest.gather(dim, (count - 1).clamp(min=0) // 2), dim, keepdim)
    has_nan, first_nan = x.isnan().to(x.dtype).max(dim, keepdim=True)
    return _taken(x, torch.where(has_nan > 0, first_nan, smallest.narrow(dim, half - 1, 1)), dim, keepdim)


def _median_of_all(x: torch.Tensor, *, skips_nan: bool) -> Any:
    return _median(x.reshape(-1), 0, skips_nan=skips_nan)[0]


def _search_sorted(
    sequence: torch.Tensor,
    values: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: torch.Tensor | None = None,
) -> Any:
    """A binary search, which settles one bit of each position at a time."""
    if not torch.is_tensor(values):
        values = aten.scalar_tensor(values, dtype=torch.result_type(sequence, values), device=sequence.device)
    if sorter is not None:
        sequence = sequence.gather(-1, sorter)
    length, wanted = sequence.shape[-1], values.reshape(-1) if sequence.ndim == 1 else values
    found = torch.zeros_like(wanted, dtype=torch.int64)
    for step in reversed(doublings(length + 1)):
        further = (found + step).clamp(max=length)
        element = sequence.gather(-1, further - 1)
        # Asked in this way round, a NaN goes behind all numbers.
        is_past = element > wanted if right or side == "right" else element >= wanted
        found = torch.where(is_past, found, further)
    return found.reshape(values.shape).to(torch.int32 if out_int32 else torch.int64)


def _bucketize(values: Any, boundaries: torch.Tensor, **options: Any) -> Any:
    return _search_sorted(boundaries, values, **options)


RULES: dict[Operator, Rule] = {
    aten.sort.stable: _stable_sort,
    aten.kthvalue.default: _kth_value,
    aten.median.dim: partial(_median, skips_nan=False),
    aten.median.default: partial(_median_of_all, skips_nan=False),
    aten.nanmedian.dim: partial(_median, skips_nan=True),
    aten.nanmedian.default: partial(_median_of_all, skips_nan=True),
    aten.searchsorted.Tensor: _search_sorted,
    aten.searchsorted.Scalar: _search_sorted,
    aten.bucketize.Tensor: _bucketize,
    aten.bucketize.Scalar: _bucketize,
}
