"""Rules for resizes and adaptive pooling, which become steps of their own."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from halfpixel.sizes.formulas import Size, is_data_dependent
from halfpixel.sources.torch import decisions
from halfpixel.sources.torch.aten.recorder import RECORDER, Rule, record
from halfpixel.sources.torch.aten.steps import ResizeStep
from halfpixel.sources.torch.functions import Function, per_axis
from halfpixel.sources.torch.internals.dispatch import Operator, bound_arguments
from halfpixel.sources.torch.internals.sym_nodes import size_of
from halfpixel.sources.torch.resize_operators import MODES, axes_of
from halfpixel.sources.torch.values import TensorMeta, TracedTensor, Value

aten = torch.ops.aten


def _resize(
    x: TracedTensor,
    mode: str,
    sizes: Sequence[Any] | None,
    scales: Sequence[Any] | None = None,
    *,
    align_corners: bool | None = False,
    antialias: bool = False,
) -> TracedTensor:
    """Resize to these sizes, or without them by these scales."""
    meta, oracle = x.value.meta, decisions.current()
    factors: list[Size | None] = [_number(scale) for scale in scales or [None] * len(sizes or ())]
    if any(map(is_data_dependent, factors)):
        raise oracle.refuse(decisions.DataDependentError())
    lengths = _scaled_lengths(x, factors) if sizes is None else list(map(_number, sizes))
    if not all(oracle.expect(length > 0) for length in lengths):
        raise RuntimeError("the output of the resize is empty")
    channels_last = meta.is_channels_last
    result = Value(meta.resized([*meta.shape[: -len(lengths)], *lengths], channels_last=channels_last))
    step = ResizeStep(
        x.value, result, mode, tuple(factors), sizes is None, bool(align_corners), antialias, channels_last
    )
    RECORDER.get().steps.append(step)
    return TracedTensor.of(result)


def _number(amount: Any) -> Any:
    """A size or a scale, which may have been given as a tensor or as one of NumPy's numbers."""
    return size_of(amount.item() if hasattr(amount, "item") else amount)


def _scaled_lengths(x: TracedTensor, factors: Sequence[Any]) -> list[Size]:
    lengths = x.value.meta.shape[-len(factors) :]
    return [math.floor(length * factor) for length, factor in zip(lengths, factors, strict=True)]


def _interpolate(
    x: TracedTensor,
    size: Sequence[Any] | None = None,
    scale_factor: Sequence[Any] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> TracedTensor:
    """ATen's operators take no scale that varies. The eager model refuses arguments that conflict."""
    if len(size or scale_factor or ()) != x.ndim - 2 or x.ndim < 3:
        raise ValueError("interpolate needs a size or a scale for each axis after the second")
    if scale_factor and (recompute_scale_factor or mode == "area"):
        size, scale_factor = _scaled_lengths(x, list(map(_number, scale_factor))), None
    return _resize(x, mode, size, scale_factor, align_corners=align_corners, antialias=antialias)


def _upsample(operator: Operator, mode: str, *args: Any, **kwargs: Any) -> TracedTensor:
    """One of ATen's own operators. A `.default` overload takes a scale for each axis beside its size."""
    given = bound_arguments(operator, args, kwargs)
    scales = given.get("scale_factors") or [given[name] for name in given if name.startswith("scales")]
    scales = [scale if scale and scale > 0 else None for scale in scales]
    antialias = operator.name().partition(".")[0].endswith("_aa")
    corners = given.get("align_corners")
    return _resize(args[0], mode, given["output_size"], scales, align_corners=corners, antialias=antialias)


def _pool(mode: str, axes: int, input: TracedTensor, output_size: Any) -> TracedTensor:
    wanted = zip(input.shape[-axes:], per_axis(output_size, axes), strict=True)
    return _resize(input, mode, [length if size is None else size for length, size in wanted])


def _max_pool(axes: int, input: TracedTensor, output_size: Any, return_indices: bool = False) -> TracedTensor:
    return _pool("max", axes, input, output_size)


def _max_pool_with_indices(axes: int, input: TracedTensor, output_size: Any, return_indices: bool = True) -> Any:
    """Mostly nothing reads the indices. The step that gives them has no translation, and is then dropped."""
    maxima = _max_pool(axes, input, output_size)
    indices = TensorMeta.dense(maxima.value.meta.shape, torch.int64, maxima.device)
    return maxima, record(aten.adaptive_max_pool2d.default, input, result=indices)


def _operator_rules() -> dict[Operator, Rule]:
    rules: dict[Operator, Rule] = {}
    for name, mode in MODES.items():
        packet = getattr(aten, name, None)
        for overload in {"default", "vec"}.intersection(packet.overloads() if packet else ()):
            operator = getattr(packet, overload)
            rules[operator] = (
                partial(_pool, mode, axes_of(name)) if mode == "area" else partial(_upsample, operator, mode)
            )
    for axes in (1, 2, 3):
        rules[getattr(aten, f"adaptive_max_pool{axes}d").default] = partial(_max_pool_with_indices, axes)
    return rules


def _function_rules() -> dict[Function, Rule]:
    """Python's bindings of these take no size that varies."""
    rules: dict[Function, Rule] = {functional.interpolate: _interpolate}
    for axes in (1, 2, 3):
        rules[getattr(functional, f"adaptive_avg_pool{axes}d")] = partial(_pool, "area", axes)
        rules[getattr(functional, f"adaptive_max_pool{axes}d")] = partial(_max_pool, axes)
        rules[getattr(functional, f"adaptive_max_pool{axes}d_with_indices")] = partial(_max_pool_with_indices, axes)
    return rules


RULES, FUNCTION_RULES = _operator_rules(), _function_rules()
