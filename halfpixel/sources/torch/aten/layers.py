"""Rules for convolutions, normalisation and recurrent layers."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from halfpixel.sizes.formulas import bounds_of
from halfpixel.sources.torch.aten.pooling import for_each_axis, require_output
from halfpixel.sources.torch.aten.recorder import Rule, record
from halfpixel.sources.torch.aten.views import varies
from halfpixel.sources.torch.internals.dispatch import Operator, bound_arguments
from halfpixel.sources.torch.internals.sym_nodes import size_of, symbolic
from halfpixel.sources.torch.values import TracedTensor

aten = torch.ops.aten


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
    stride, padding, dilation = (list(map(int, for_each_axis(each, count))) for each in (stride, padding, dilation))
    if varies(groups) and count < 3:
        return _by_patches(x, weight, bias, stride, padding, dilation, transposed, output_padding, groups)
    extra = list(map(size_of, for_each_axis(output_padding, count)))
    # ONNX takes the output's padding as an attribute. Where `output_size=` makes it vary, the most is cut back.
    most = [int(min(bounds_of(amount)[1], max(s, d) - 1)) for amount, s, d in zip(extra, stride, dilation, strict=True)]

    # ONNX Runtime takes no output padding as long as the stride, which a dilation allows.
    if any(amount >= s for amount, s in zip(most, stride, strict=True)):
        y = aten.convolution(x, weight, None, stride, [0], dilation, transposed, [0], groups)
        y = functional.pad(
            y, [n for p, more in zip(padding[::-1], extra[::-1], strict=True) for n in (-p, symbolic(more - p))]
        )
        return y if bias is None else y + bias.view(-1, *[1] * count)

    lengths = []
    for axis, length in enumerate(meta.shape[2:]):
        reach = dilation[axis] * (kernel[2 + axis] - 1) + 1 - 2 * padding[axis]
        if transposed:
            lengths.append((length - 1) * stride[axis] + reach + most[axis])
        else:
            lengths.append((length - reach) // stride[axis] + 1)
    require_output(lengths)
    channels = kernel[1] * int(groups) if transposed else kernel[0]
    is_channels_last = meta.is_channels_last or weight.value.meta.is_channels_last
    result = meta.resized([meta.shape[0], channels, *lengths], channels_last=is_channels_last)
    settings = stride, padding, dilation, transposed, most, int(groups)
    y = record(aten.convolution.default, x, weight, bias, *settings, result=result)
    for axis, amount in enumerate(extra):
        if varies(amount):
            y = y.narrow(2 + axis, 0, symbolic(lengths[axis] - most[axis] + amount))
    return y


def _by_patches(x: Any, weight: Any, bias: Any, *settings: Any) -> Any:
    """A convolution whose groups vary, as where each image has its own kernel. ONNX takes them as an attribute."""
    stride, padding, dilation, transposed, output_padding, groups = settings
    if x.ndim == 3:
        settings = [1, *stride], [0, *padding], [1, *dilation], transposed, [0, *output_padding], groups
        return _by_patches(x.unsqueeze(2), weight.unsqueeze(2), bias, *settings).select(2, 0)
    window = weight.shape[2:], dilation, padding, stride
    reaches = [d * (k - 1) + 1 - 2 * p for k, d, p, _ in zip(*window, strict=True)]
    axes = list(zip(x.shape[2:], reaches, stride, for_each_axis(output_padding, 2), strict=True))
    matrices = weight.reshape(groups, weight.shape[0] // groups, math.prod(weight.shape[1:]))
    if transposed:
        patches = matrices.transpose(1, 2) @ x.reshape(x.shape[0], groups, matrices.shape[1], math.prod(x.shape[2:]))
        y = aten.col2im(patches.flatten(1, 2), [(n - 1) * s + reach + more for n, reach, s, more in axes], *window)
    else:
        patches = aten.im2col(x, *window).unflatten(1, (groups, matrices.shape[2]))
        y = (matrices @ patches).reshape(
            x.shape[0], weight.shape[0], *((n - reach) // s + 1 for n, reach, s, _ in axes)
        )
    return y if bias is None else y + bias[:, None, None]


def _batch_norm(x: TracedTensor, *others: Any) -> Any:
    weight, bias, mean, variance, training, momentum, epsilon, _ = others
    if training:
        return _batch_statistics(x, *others[:-1])[0]
    meta = x.value.meta
    results = meta.resized(meta.shape, channels_last=meta.is_channels_last), mean.value.meta, mean.value.meta
    operator = aten._native_batch_norm_legit_no_training.default
    return record(operator, x, weight, bias, mean, variance, momentum, epsilon, result=results)[0]


def _batch_statistics(x: TracedTensor, *others: Any) -> Any:
    """In training the batch's own statistics count. The translation would take the running ones."""
    weight, bias, _, _, training, _, epsilon = others
    if not training:
        return NotImplemented
    variance, mean = torch.var_mean(x, [0, *range(2, x.ndim)], correction=0, keepdim=True)
    scale = (variance + epsilon).rsqrt()
    y = (x - mean) * (scale if weight is None else scale * weight.view(mean.shape))
    return y if bias is None else y + bias.view(mean.shape), mean.flatten(), scale.flatten()


def _cross_entropy(*args: Any, **kwargs: Any) -> Any:
    """Its translation takes class numbers only, and ignores smoothing."""
    operator = aten.cross_entropy_loss.default
    given = bound_arguments(operator, args, kwargs)
    is_plain = not (given["target"].is_floating_point() or given["label_smoothing"])
    return NotImplemented if is_plain else operator.decompose(*args, **kwargs)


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


RULES: dict[Operator, Rule] = {
    aten.convolution.default: _convolution,
    **{conv.default: conv.default.decompose for conv in (aten.conv1d, aten.conv2d, aten.conv3d)},
    aten.batch_norm.default: _batch_norm,
    aten.native_batch_norm.default: _batch_statistics,
    aten.grid_sampler_3d.default: aten.grid_sampler.default,
    aten.cross_entropy_loss.default: _cross_entropy,
    aten.lstm.input: partial(_recurrent, aten.lstm.input),
    aten.gru.input: partial(_recurrent, aten.gru.input),
}
