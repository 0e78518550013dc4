"""Rules for the scatters whose translations are wrong or missing."""

import math
from typing import Any

import torch

from halfpixel.sources.torch.aten.recorder import Rule, record
from halfpixel.sources.torch.aten.scans import positions_along
from halfpixel.sources.torch.internals.dispatch import Operator
from halfpixel.sources.torch.values import TracedTensor

aten = torch.ops.aten


def _cut_to(source: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    """PyTorch takes a source that is larger than the index, and ONNX doesn't."""
    for axis, length in enumerate(index.shape):
        if source.value.meta.shape[axis] != index.value.meta.shape[axis]:
            source = source.narrow(axis, 0, length)
    return source


def _scatter(x: TracedTensor, dim: int, index: TracedTensor, source: TracedTensor) -> Any:
    if 0 in (x.ndim, index.ndim, source.ndim):
        return NotImplemented
    result = x.value.meta.resized(x.value.meta.shape)
    return record(aten.scatter.src, x, dim, index, _cut_to(source, index), result=result)


def _scatter_reduce(
    x: TracedTensor, dim: int, index: TracedTensor, source: TracedTensor, reduce: str, *, include_self: bool = True
) -> Any:
    """Its translation takes "mean" for no reduction at all."""
    if 0 in (x.ndim, index.ndim, source.ndim):
        vector, index, source = torch.atleast_1d(x, index, source)
        return _scatter_reduce(vector, dim, index, source, reduce, include_self=include_self).reshape(x.shape)
    source, result = _cut_to(source, index), x.value.meta.resized(x.value.meta.shape)
    if include_self and reduce != "mean":
        return record(aten.scatter_reduce.two, x, dim, index, source, reduce, result=result)

    start = x if include_self else torch.full_like(x, _identity(reduce, x.dtype))
    reduced = start.scatter_reduce(dim, index, source, "sum" if reduce == "mean" else reduce)
    # In integers, since half precision stops counting at 2,048.
    counts = torch.full_like(x, int(include_self), dtype=torch.int32)
    counts = counts.scatter_add(dim, index, torch.ones_like(source, dtype=torch.int32))
    if reduce == "mean":
        reduced = reduced.div(counts.clamp(min=1), rounding_mode=None if x.is_floating_point() else "floor")
    return torch.where(counts > 0, reduced.to(x.dtype), x)


def _identity(reduce: str, dtype: torch.dtype) -> float:
    if reduce not in ("amax", "amin"):
        return int(reduce == "prod")
    if dtype is torch.bool:
        return reduce == "amin"
    low, high = (-math.inf, math.inf) if dtype.is_floating_point else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return low if reduce == "amax" else high


def _scatter_add(x: TracedTensor, dim: int, index: TracedTensor, source: TracedTensor) -> Any:
    return _scatter_reduce(x, dim, index, source, "sum")


def _scatter_with_reduce(x: TracedTensor, dim: int, index: TracedTensor, source: Any, *, reduce: str) -> Any:
    if not torch.is_tensor(source):
        source = torch.full_like(index, source, dtype=x.dtype)
    return _scatter_reduce(x, dim, index, source, "sum" if reduce == "add" else "prod")


def _index_reduce(
    x: TracedTensor, dim: int, index: TracedTensor, source: TracedTensor, *args: Any, **kwargs: Any
) -> Any:
    if source.ndim:
        index = index.reshape(positions_along(source, dim).shape).expand(source.shape)
    return _scatter_reduce(x, dim, index.long(), source, *args, **kwargs)


def _put(x: TracedTensor, index: TracedTensor, source: TracedTensor, accumulate: bool = False) -> Any:
    return x.reshape(-1).index_put([index.reshape(-1)], source.reshape(-1), accumulate).reshape(x.shape)


def _diagonal_scatter(x: TracedTensor, source: TracedTensor, *args: Any, **kwargs: Any) -> Any:
    result = x.clone()
    result.diagonal(*args, **kwargs).copy_(source)
    return result


def _nonzero_static(x: TracedTensor, *, size: Any, fill_value: int = -1) -> Any:
    """The n-th position is where the running count first reaches n."""
    if x.ndim == 0:
        return x.new_zeros((size, 0), dtype=torch.int64)
    counts = x.bool().reshape(-1).cumsum(0)
    flat = torch.searchsorted(counts, torch.arange(1, size + 1, device=x.device))
    columns = [flat // math.prod(x.shape[axis + 1 :]) % length for axis, length in enumerate(x.shape)]
    return torch.where(flat[:, None] < x.numel(), torch.stack(columns, 1), fill_value)


RULES: dict[Operator, Rule] = {
    aten.scatter.src: _scatter,
    aten.scatter_add.default: _scatter_add,
    aten.scatter_reduce.two: _scatter_reduce,
    aten.scatter.reduce: _scatter_with_reduce,
    aten.scatter.value_reduce: _scatter_with_reduce,
    aten.index_reduce.default: _index_reduce,
    aten.put.default: _put,
    aten.diagonal_scatter.default: _diagonal_scatter,
    aten.nonzero_static.default: _nonzero_static,
}
