"""Rules for convolutions, pooling, normalisation, attention and recurrent layers."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from halfpixel.sizes.formulas import Op, Size, bounds_of
from halfpixel.sources.torch import decisions
from halfpixel.sources.torch.aten.recorder import Rule, record
from halfpixel.sources.torch.aten.views import varies
from halfpixel.sources.torch.functions import Function
from halfpixel.sources.torch.internals.dispatch import Operator, bound_arguments
from halfpixel.sources.torch.internals.sym_nodes import size_of, symbolic
from halfpixel.sources.torch.values import TracedTensor

aten = torch.ops.aten


def _for_each_axis(amounts: Any, count: int) -> list[Any]:
    """ATen takes one amount for all axes too."""
    listed = list(amounts) if isinstance(amounts, Sequence) else [amounts]
    return listed * count if len(listed) == 1 else listed


def _require_output(lengths: Sequence[Size]) -> None:
    if not all(decisions.current().expect(length > 0) for length in lengths):
        raise RuntimeError("the kernel is larger than the padded input")


def _convolution(
    x: TracedTensor,
    weight: TracedTensor,
    bias: TracedTensor | None,
    stride: Sequence[Any],
    padding: Sequence[Any],
    dilation: Sequence[Any],
    transposed: bool,
    output_padding: Sequence[Any],
    groups: Any,
) -> Any:
    meta, kernel, count = x.value.meta, weight.value.meta.shape, x.ndim - 2
    stride, padding, dilation = (list(map(int, _for_each_axis(each, count))) for each in (stride, padding, dilation))
    extra = list(map(size_of, _for_each_axis(output_padding, count)))
    # ONNX takes the output's padding as an attribute. Where `output_size=` makes it vary, the most is cut back.
    most = [int(min(bounds_of(amount)[1], max(s, d) - 1)) for amount, s, d in zip(extra, stride, dilation, strict=True)]

    lengths = []
    for axis, length in enumerate(meta.shape[2:]):
        reach = dilation[axis] * (kernel[2 + axis] - 1) + 1 - 2 * padding[axis]
        if transposed:
            lengths.append((length - 1) * stride[axis] + reach + most[axis])
        else:
            lengths.append((length - reach) // stride[axis] + 1)
    _require_output(lengths)
    channels = kernel[1] * int(groups) if transposed else kernel[0]
    is_channels_last = meta.is_channels_last or weight.value.meta.is_channels_last
    result = meta.resized([meta.shape[0], channels, *lengths], channels_last=is_channels_last)
    settings = stride, padding, dilation, transposed, most, int(groups)
    y = record(aten.convolution.default, x, weight, bias, *settings, result=result)
    for axis, amount in enumerate(extra):
        if varies(amount):
            y = y.narrow(2 + axis, 0, symbolic(lengths[axis] - most[axis] + amount))
    return y


def _pool(operator: Operator, count: int, *args: Any, **kwargs: Any) -> Any:
    """An average or a maximum over a window."""
    given = bound_arguments(operator, args, kwargs)
    x, kernel = given["self"], _for_each_axis(given["kernel_size"], count)
    stride = _for_each_axis(given["stride"] or kernel, count)
    padding, dilation = (_for_each_axis(given.get(name, 1), count) for name in ("padding", "dilation"))
    meta, lengths, extra = x.value.meta, [], []
    for length, k, s, p, d in zip(meta.shape[-count:], kernel, stride, padding, dilation, strict=True):
        reach = d * (k - 1) + 1
        # With `ceil_mode` a last window may reach past the padding, but may not start in it.
        extra.append(min(s - 1, reach - 1 - p) if given["ceil_mode"] else 0)
        lengths.append((length + 2 * p + extra[-1] - reach) // s + 1)
    _require_output(lengths)
    # ONNX's runtimes disagree on whether such a start counts, so there the input is padded instead.
    if given["ceil_mode"] and any(amount < s - 1 for amount, s in zip(extra, stride, strict=True)):
        return _pool_padded(operator, given | {"ceil_mode": False}, padding, extra)
    result = meta.resized([*meta.shape[:-count], *lengths], channels_last=meta.is_channels_last)
    return record(operator, *args, **kwargs, result=result)


def _pool_padded(operator: Operator, given: dict[str, Any], padding: Sequence[int], extra: Sequence[int]) -> Any:
    """A pooling of the input with so many more elements behind each axis, which count for nothing."""
    x, *settings = given.values()
    behind = [amount for each in reversed(extra) for amount in (0, each)]
    if "dilation" in given:
        return operator(functional.pad(x, behind, value=-math.inf), *settings)
    counted = x.new_ones((*[1] * (x.ndim - len(extra)), *x.shape[-len(extra) :]))
    around = [amount for each in reversed(padding) for amount in (each, each)]
    counted = functional.pad(functional.pad(counted, around, value=float(given["count_include_pad"])), behind)
    x = functional.pad(functional.pad(x, around), behind)
    _, *settings = (given | {"padding": [0]}).values()
    return (
        operator(x, *settings)
        if given.get("divisor_override")
        else operator(x, *settings) / operator(counted, *settings)
    )


def _global_pool(reduction: str, count: int, *args: Any, **kwargs: Any) -> Any:
    """A pooling whose window is the whole of a varying image, as in `avg_pool2d(x, x.shape[2:])`."""
    given = dict(zip(("input", "kernel_size", "stride", "padding"), args, strict=False)) | kwargs
    x, window = given.get("input"), _for_each_axis(given["kernel_size"], count)
    is_plain = len(args) <= 4 and not any(_for_each_axis(given.get("padding", 0), count))
    is_dense = set(_for_each_axis(given.get("dilation", 1), count)) == {1} and not given.get("divisor_override")
    if x is None or not (varies(*window) and is_plain and is_dense):
        return NotImplemented
    known = decisions.current().known
    if not all(known(Op.EQUAL(size_of(k), n)) for k, n in zip(window, x.value.meta.shape[-count:], strict=True)):
        return NotImplemented
    return getattr(x, reduction)(tuple(range(-count, 0)), keepdim=True)


def _batch_norm(x: TracedTensor, *others: Any) -> Any:
    weight, bias, mean, variance, training, momentum, epsilon, _ = others
    if training:
        return NotImplemented
    meta = x.value.meta
    results = meta.resized(meta.shape, channels_last=meta.is_channels_last), mean.value.meta, mean.value.meta
    operator = aten._native_batch_norm_legit_no_training.default
    return record(operator, x, weight, bias, mean, variance, momentum, epsilon, result=results)[0]


def _attention_by_a_size(query: TracedTensor, *args: Any, scale: Any = None, **kwargs: Any) -> Any:
    """Python's binding takes no scale that varies."""
    if not varies(scale):
        return NotImplemented
    return functional.scaled_dot_product_attention(query * scale, *args, scale=1.0, **kwargs)


def _attention_of_any_rank(
    query: TracedTensor, key: TracedTensor, value: TracedTensor, *args: Any, **kwargs: Any
) -> Any:
    """Its translation takes four axes only."""
    if query.ndim == key.ndim == value.ndim == 4:
        return NotImplemented
    given = bound_arguments(aten.scaled_dot_product_attention.default, (query, key, value, *args), kwargs)
    if (mask := given["attn_mask"]) is not None and mask.dtype is torch.bool:
        given["attn_mask"] = torch.zeros_like(mask, dtype=query.dtype).masked_fill(~mask, -math.inf)
    return aten._scaled_dot_product_attention_math.default(**given)[0]


def _recurrent(operator: Operator, x: TracedTensor, state: Any, weights: Sequence[TracedTensor], *settings: Any) -> Any:
    """An LSTM or a GRU as one operator. PyTorch would loop over the sequence."""
    has_biases, layers, _, _, is_bidirectional, _ = settings
    states = list(state) if isinstance(state, Sequence) else [state]
    directions = 2 if is_bidirectional else 1
    has_projections = len(weights) > layers * directions * (4 if has_biases else 2)
    if has_projections:
        return operator.decompose(x, state, weights, *settings)
    meta = x.value.meta
    output = meta.resized([*meta.shape[:2], states[0].value.meta.shape[-1] * directions])
    return record(operator, x, state, weights, *settings, result=(output, *(each.value.meta for each in states)))


_POOLS = {f"{kind}_pool{count}d": count for kind in ("avg", "max") for count in (1, 2, 3)}

RULES: dict[Operator, Rule] = {
    aten.convolution.default: _convolution,
    **{conv.default: conv.default.decompose for conv in (aten.conv1d, aten.conv2d, aten.conv3d)},
    **{getattr(aten, name).default: partial(_pool, getattr(aten, name).default, n) for name, n in _POOLS.items()},
    aten.batch_norm.default: _batch_norm,
    aten.scaled_dot_product_attention.default: _attention_of_any_rank,
    aten.lstm.input: partial(_recurrent, aten.lstm.input),
    aten.gru.input: partial(_recurrent, aten.gru.input),
}
FUNCTION_RULES: dict[Function, Rule] = {functional.scaled_dot_product_attention: _attention_by_a_size}
for _name, _count in _POOLS.items():
    FUNCTION_RULES[getattr(functional, _name)] = partial(_global_pool, "mean" if "avg" in _name else "amax", _count)
