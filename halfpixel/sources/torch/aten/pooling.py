"""Rules for pooling over a window."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from halfpixel.sizes.formulas import Op, Size
from halfpixel.sources.torch import decisions
from halfpixel.sources.torch.aten.recorder import Rule, record
from halfpixel.sources.torch.aten.views import varies
from halfpixel.sources.torch.functions import Function
from halfpixel.sources.torch.internals.dispatch import Operator, bound_arguments
from halfpixel.sources.torch.internals.sym_nodes import size_of

aten = torch.ops.aten

# With the number of axes that each pools.
_WITH_INDICES = {getattr(aten, f"max_pool{count}d_with_indices").default: count for count in (2, 3)}
_POOLS = {f"{kind}_pool{count}d": count for kind in ("avg", "max") for count in (1, 2, 3)}


def for_each_axis(amounts: Any, count: int) -> list[Any]:
    """ATen takes one amount for all axes too."""
    listed = list(amounts) if isinstance(amounts, Sequence) else [amounts]
    return listed * count if len(listed) == 1 else listed


def require_output(lengths: Sequence[Size]) -> None:
    if not all(decisions.current().expect(length > 0) for length in lengths):
        raise RuntimeError("the kernel is larger than the padded input")


def _pool(operator: Operator, count: int, *args: Any, **kwargs: Any) -> Any:
    """An average or a maximum over a window."""
    given = bound_arguments(operator, args, kwargs)
    x, kernel = given["self"], for_each_axis(given["kernel_size"], count)
    stride = for_each_axis(given["stride"] or kernel, count)
    padding, dilation = (for_each_axis(given.get(name, 1), count) for name in ("padding", "dilation"))
    meta, lengths, extra = x.value.meta, [], []
    for length, k, s, p, d in zip(meta.shape[-count:], kernel, stride, padding, dilation, strict=True):
        reach = d * (k - 1) + 1
        # With `ceil_mode` a last window may reach past the padding, but may not start in it.
        extra.append(min(s - 1, reach - 1 - p) if given["ceil_mode"] else 0)
        lengths.append((length + 2 * p + extra[-1] - reach) // s + 1)
    require_output(lengths)
    # ONNX's runtimes disagree on whether such a start counts, so there the input is padded instead.
    # The translation also ignores a divisor.
    is_unclear = given["ceil_mode"] and any(amount < s - 1 for amount, s in zip(extra, stride, strict=True))
    if is_unclear or given.get("divisor_override"):
        return _pool_padded(operator, given | {"ceil_mode": False}, padding, extra)
    result = meta.resized([*meta.shape[:-count], *lengths], channels_last=meta.is_channels_last)
    if operator in _WITH_INDICES:
        return record(operator, *args, **kwargs, result=(result, replace(result, dtype=torch.int64)))
    return record(operator, *args, **kwargs, result=result)


def _pool_padded(operator: Operator, given: dict[str, Any], padding: Sequence[int], extra: Sequence[int]) -> Any:
    """A pooling of the input with so many more elements behind each axis, which count for nothing."""
    x, *settings = given.values()
    behind = [amount for each in reversed(extra) for amount in (0, each)]
    if "dilation" in given:
        pooled = operator(functional.pad(x, behind, value=-math.inf), *settings)
        return (pooled[0], _unpadded(pooled[1], x.shape[-len(extra) :], extra)) if operator in _WITH_INDICES else pooled
    counted = x.new_ones((*[1] * (x.ndim - len(extra)), *x.shape[-len(extra) :]))
    around = [amount for each in reversed(padding) for amount in (each, each)]
    counted = functional.pad(functional.pad(counted, around, value=float(given["count_include_pad"])), behind)
    x = functional.pad(functional.pad(x, around), behind)
    _, *settings = (given | {"padding": [0]}).values()
    if divisor := given.get("divisor_override"):
        return operator(x, *settings[:-1]) * (math.prod(for_each_axis(given["kernel_size"], len(extra))) / divisor)
    return operator(x, *settings) / operator(counted, *settings)


def _unpadded(indices: torch.Tensor, lengths: Sequence[Any], extra: Sequence[int]) -> Any:
    """Flat indices into an image with `extra` elements behind each axis, as indices into the image itself."""
    flat, step = 0, 1
    for length, more in zip(lengths[::-1], extra[::-1], strict=True):
        outer = indices // (length + more)
        flat, step, indices = flat + (indices - outer * (length + more)) * step, step * length, outer
    return flat


def _global_pool(reduction: str, count: int, *args: Any, **kwargs: Any) -> Any:
    """A pooling whose window is the whole of a varying image, as in `avg_pool2d(x, x.shape[2:])`."""
    given = dict(zip(("input", "kernel_size", "stride", "padding"), args, strict=False)) | kwargs
    x, window = given.get("input"), for_each_axis(given["kernel_size"], count)
    is_plain = len(args) <= 4 and not any(for_each_axis(given.get("padding", 0), count))
    is_dense = set(for_each_axis(given.get("dilation", 1), count)) == {1} and not given.get("divisor_override")
    if x is None or not (varies(*window) and is_plain and is_dense):
        return NotImplemented
    known = decisions.current().known
    if not all(known(Op.EQUAL(size_of(k), n)) for k, n in zip(window, x.value.meta.shape[-count:], strict=True)):
        return NotImplemented
    return getattr(x, reduction)(tuple(range(-count, 0)), keepdim=True)


RULES: dict[Operator, Rule] = {
    **{getattr(aten, name).default: partial(_pool, getattr(aten, name).default, n) for name, n in _POOLS.items()},
    **{operator: partial(_pool, operator, count) for operator, count in _WITH_INDICES.items()},
}
FUNCTION_RULES: dict[Function, Rule] = {
    getattr(functional, name): partial(_global_pool, "mean" if "avg" in name else "amax", count)
    for name, count in _POOLS.items()
}
