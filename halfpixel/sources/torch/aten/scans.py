"""Rules for cumulative operators that ONNX lacks. Each step doubles how far back an element has looked."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from halfpixel.sizes.formulas import bounds_of
from halfpixel.sources.torch.aten.recorder import Rule
from halfpixel.sources.torch.internals.dispatch import Operator
from halfpixel.sources.torch.internals.sym_nodes import size_of

aten = torch.ops.aten

# No axis of a TensorRT tensor is longer.
_LONGEST = 2**31 - 1


def doublings(length: Any) -> list[int]:
    """1, 2, 4, … for as long as that is less than the largest value of a length."""
    largest = min(bounds_of(size_of(length))[1], _LONGEST)
    return [1 << power for power in range(math.ceil(math.log2(max(largest, 1))))]


def positions_along(x: torch.Tensor, dim: int) -> torch.Tensor:
    """0, 1, … in a shape that broadcasts along this axis of `x`."""
    return torch.arange(x.shape[dim], device=x.device).view(-1, *[1] * (x.ndim - 1 - dim % x.ndim))


def _steps(x: torch.Tensor, dim: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """For each step: the index so far before each element, and whether there is one."""
    positions = positions_along(x, dim)
    for distance in doublings(x.shape[dim]):
        yield (positions.flatten() - distance).clamp(min=0), positions >= distance


def _scan(combine: Callable[..., torch.Tensor], x: torch.Tensor, dim: int) -> Any:
    if x.ndim:
        for earlier, has_earlier in _steps(x, dim):
            x = torch.where(has_earlier, combine(x.index_select(dim, earlier), x), x)
    return x.clone()


def _cumprod(x: torch.Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Any:
    return _scan(torch.mul, x.to(dtype or (x.dtype if x.is_floating_point() else torch.int64)), dim)


def _running_extreme(beats: Callable[..., torch.Tensor], x: torch.Tensor, dim: int) -> Any:
    """The values and their indices. The last of a tie wins, and a NaN wins over any number."""
    if x.ndim == 0:
        return x.clone(), torch.zeros_like(x, dtype=torch.int64)
    indices = positions_along(x, dim).expand(x.shape)
    for earlier, _ in _steps(x, dim):
        other = x.index_select(dim, earlier)
        is_better = beats(other, x) | ((other != other) & (x == x))
        x, indices = (
            torch.where(is_better, other, x),
            torch.where(is_better, indices.index_select(dim, earlier), indices),
        )
    return x.clone(), indices.clone()


RULES: dict[Operator, Rule] = {
    aten.cumprod.default: _cumprod,
    # Its translation takes out the largest value of the whole axis, and the sums in front of that underflow.
    aten.logcumsumexp.default: partial(_scan, torch.logaddexp),
    aten.cummax.default: partial(_running_extreme, torch.gt),
    aten.cummin.default: partial(_running_extreme, torch.lt),
}
