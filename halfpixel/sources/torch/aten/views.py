"""Rules for the operators that give a view. PyTorch's own hold for some sizes only, or take long."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import torch

from halfpixel.sizes.formulas import Formula, Op, Size, bounds_of, is_data_dependent
from halfpixel.sources.torch import decisions
from halfpixel.sources.torch.aten.recorder import Rule, record
from halfpixel.sources.torch.functions import Function
from halfpixel.sources.torch.internals.dispatch import Operator
from halfpixel.sources.torch.internals.sym_nodes import size_of, symbolic
from halfpixel.sources.torch.trees import END
from halfpixel.sources.torch.values import TensorMeta, TracedTensor

aten = torch.ops.aten


def _view(x: TracedTensor, shape: Sequence[Any]) -> Any:
    """Any tensor may be viewed. Its real strides can differ from ours, and the eager model shows if they allow it."""
    meta = x.value.meta
    lengths = _resolved(meta, shape)
    strides = _view_strides(meta, lengths) or meta.resized(lengths).strides
    return record(aten.view.default, x, list(shape), result=replace(meta, shape=lengths, strides=strides))


def _reshape(x: TracedTensor, shape: Sequence[Any]) -> Any:
    meta = x.value.meta
    needs_copy = _view_strides(meta, _resolved(meta, shape)) is None
    return _view(x.clone(memory_format=torch.contiguous_format) if needs_copy else x, shape)


def _resolved(meta: TensorMeta, shape: Sequence[Any]) -> tuple[Size, ...]:
    """The shape with a length in place of its -1."""
    lengths, count = list(map(size_of, shape)), math.prod(meta.shape)
    if -1 in lengths:
        axis = lengths.index(-1)
        lengths[axis] = count // math.prod(lengths[:axis] + lengths[axis + 1 :])
    if not decisions.current().expect(Op.EQUAL(math.prod(lengths), count)):
        raise RuntimeError("the shape has another number of elements than the tensor")
    return tuple(lengths)


def _view_strides(meta: TensorMeta, shape: Sequence[Size]) -> tuple[Size, ...] | None:
    """The strides with which the tensor's memory has this shape, if there are any."""
    known = decisions.current().known
    # The evenly spaced runs of elements, innermost first, each with its count and its stride.
    runs: list[tuple[Size, Size]] = []
    for length, stride in zip(meta.shape[::-1], meta.strides[::-1], strict=True):
        if length == 1:
            continue
        if runs and known(Op.EQUAL(stride, math.prod(runs[-1]))):
            runs[-1] = runs[-1][0] * length, runs[-1][1]
        else:
            runs.append((length, stride))

    (count, stride), *later = runs or [(1, 1)]
    strides: list[Size] = []
    filled: Size = 1
    for length in shape[::-1]:
        if later and length != 1 and known(Op.EQUAL(filled, count)):
            (count, stride), *later = later
            filled = 1
        strides.append(filled * stride)
        filled = filled * length
    return None if later else tuple(strides[::-1])


def _slice(x: TracedTensor, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Any:
    """Python's slice, whose ends may be negative or lie past the axis. ONNX's Slice reads them in the same way."""
    meta, step = x.value.meta, int(step)
    length = meta.shape[dim]
    first = 0 if start is None else _position(size_of(start), length)
    last = length if end is None else _position(size_of(end), length)
    count = Op.MAX(last - first, 0)
    sliced = _with_axis(meta, dim, (count + step - 1) // step if step > 1 else count, meta.strides[dim] * step)
    return record(aten.slice.Tensor, x, dim % x.ndim, start, end, step, result=sliced)


def _position(index: Size, length: Size) -> Size:
    if bounds_of(index)[0] >= END:
        return length
    from_start = Op.WHERE(index < 0, Op.MAX(index + length, 0), index)
    return Op.MIN(from_start, length)  # type: ignore[no-any-return]


def _with_axis(meta: TensorMeta, axis: int, length: Size, stride: Size) -> TensorMeta:
    shape, strides = list(meta.shape), list(meta.strides)
    shape[axis], strides[axis] = length, stride
    return replace(meta, shape=tuple(shape), strides=tuple(strides))


def _select(x: TracedTensor, dim: int, index: Any) -> Any:
    meta, position = x.value.meta, size_of(index)
    if not decisions.current().expect(Op.AND(position >= -meta.shape[dim], position < meta.shape[dim])):
        raise IndexError("the index lies past the end of the axis")
    return record(aten.select.int, x, dim % x.ndim, index, result=_without_axis(meta, dim % x.ndim))


def _without_axis(meta: TensorMeta, axis: int) -> TensorMeta:
    shape, strides = (each[:axis] + each[axis + 1 :] for each in (meta.shape, meta.strides))
    return replace(meta, shape=shape, strides=strides)


def _narrow(x: TracedTensor, dim: int, start: Any, length: Any) -> Any:
    meta, first, count = x.value.meta, size_of(start), size_of(length)
    first = Op.WHERE(first < 0, first + meta.shape[dim], first)
    if not decisions.current().expect(Op.AND(count >= 0, first + count <= meta.shape[dim])):
        raise RuntimeError("the piece reaches past the end of the axis")
    narrowed = _with_axis(meta, dim, count, meta.strides[dim])
    return record(aten.slice.Tensor, x, dim % x.ndim, symbolic(first), symbolic(first + count), 1, result=narrowed)


def _split_with_sizes(x: TracedTensor, sizes: Sequence[Any], dim: int = 0) -> list[Any]:
    """A split as slices. Its translation writes a sequence, which TensorRT lacks."""
    *starts, total = accumulate([0, *sizes])
    if not decisions.current().expect(Op.EQUAL(size_of(total), x.value.meta.shape[dim])):
        raise RuntimeError("the sizes of the pieces don't add up to the length of the axis")
    return [_narrow(x, dim, start, length) for start, length in zip(starts, sizes, strict=True)]


def _split(x: TracedTensor, size: Any, dim: int = 0) -> list[Any]:
    length = x.shape[dim]
    whole = max(int((length + size - 1) // size) - 1, 0) if size != 0 else 0
    return _split_with_sizes(x, [*[size] * whole, length - whole * size], dim)


def _chunk(x: TracedTensor, chunks: int, dim: int = 0) -> list[Any]:
    if isinstance(x.shape[dim], int) and x.shape[dim] == 0:
        return _split_with_sizes(x, [0] * chunks, dim)
    return _split(x, (x.shape[dim] + chunks - 1) // chunks, dim)


def _unbind(x: TracedTensor, dim: int = 0) -> list[Any]:
    return [x.select(dim, index) for index in range(x.shape[dim])]


def _squeeze(x: TracedTensor, dims: int | Sequence[int] | None = None) -> Any:
    """Decide of each axis whether its length is 1. PyTorch would assume that one that varies is not."""
    if x.ndim == 0:
        return aten.alias(x)
    axes = range(x.ndim) if dims is None else [dims] if isinstance(dims, int) else dims
    squeezed = aten.alias(x)
    for axis in sorted((axis % x.ndim for axis in axes), reverse=True):
        meta = squeezed.value.meta
        length = meta.shape[axis]
        if not is_data_dependent(length) and decisions.current().decide(Op.EQUAL(length, 1)):
            squeezed = record(aten.squeeze.dim, squeezed, axis, result=_without_axis(meta, axis))
    return squeezed


def _alias(x: TracedTensor) -> Any:
    return record(aten.alias.default, x, result=x.value.meta)


def _contiguous(x: TracedTensor, memory_format: torch.memory_format = torch.contiguous_format) -> Any:
    """A step even where it does nothing, since the tensor may have other strides in a merged trace."""
    meta = x.value.meta
    has_format = meta.is_contiguous if memory_format is torch.contiguous_format else meta.is_channels_last
    return _alias(x) if has_format else x.clone(memory_format=memory_format)


def _as_strided(x: TracedTensor, shape: Sequence[Any], strides: Sequence[Any], offset: Any = None) -> Any:
    """Its translation reads the tensor's own elements in order, which is right only if those are all of the memory."""
    if x.value.base is not None or not x.value.meta.is_contiguous:
        raise NotImplementedError("as_strided on a view has no ONNX form; call contiguous().clone() first")
    return NotImplemented


def varies(*numbers: Any) -> bool:
    """Whether any of these is a size that varies."""
    return any(isinstance(size_of(number), Formula) for number in numbers)


RULES: dict[Operator, Rule] = {
    aten.view.default: _view,
    aten._unsafe_view.default: _view,
    aten.reshape.default: _reshape,
    aten.slice.Tensor: _slice,
    aten.select.int: _select,
    aten.narrow.default: _narrow,
    aten.split_with_sizes.default: _split_with_sizes,
    aten.unsafe_split_with_sizes.default: _split_with_sizes,
    aten.split.Tensor: _split,
    aten.unsafe_split.Tensor: _split,
    aten.chunk.default: _chunk,
    aten.unbind.int: _unbind,
    aten.squeeze.default: _squeeze,
    aten.squeeze.dim: _squeeze,
    aten.squeeze.dims: _squeeze,
    aten.contiguous.default: _contiguous,
    aten.alias.default: _alias,
    aten.detach.default: _alias,
    aten.as_strided.default: _as_strided,
}
FUNCTION_RULES: dict[Function, Rule] = {torch.Tensor.contiguous: _contiguous, torch.Tensor.resolve_conj: _alias}
