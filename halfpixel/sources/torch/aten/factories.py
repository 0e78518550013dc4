"""Rules for the calls that make a tensor from sizes."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from halfpixel.sizes.formulas import Op, type_of
from halfpixel.sources.torch.aten.recorder import Rule, record
from halfpixel.sources.torch.aten.views import varies
from halfpixel.sources.torch.functions import Function
from halfpixel.sources.torch.internals.dispatch import Operator
from halfpixel.sources.torch.internals.sym_nodes import size_of, symbolic
from halfpixel.sources.torch.trees import leaves_of
from halfpixel.sources.torch.values import TensorMeta, TracedTensor

aten = torch.ops.aten


def _arange(*ends: Any, dtype: torch.dtype | None = None, device: torch.device | None = None, **options: Any) -> Any:
    """PyTorch counts the elements in float64. ONNX's Range would count them in float32, and at times find one more."""
    start, end, step = map(size_of, (0, *ends, 1) if len(ends) == 1 else (*ends, 1)[:3])
    device = device or torch.get_default_device()
    if float not in map(type_of, (start, end, step)):
        whole = TensorMeta.dense([Op.MAX(-((start - end) // step), 0)], torch.int64, device)
        return record(aten.arange.start_step, *map(symbolic, (start, end, step)), result=whole).to(dtype or torch.int64)
    count = torch.arange(symbolic(math.ceil((end - start) / step)), device=device)
    wide = torch.float64 if dtype is torch.float64 else torch.float32
    return (count.to(wide) * symbolic(step) + symbolic(start)).to(dtype or torch.get_default_dtype())


def _linspace(start: Any, end: Any, steps: Any, *, dtype: torch.dtype | None = None, **options: Any) -> Any:
    """As ATen's kernel, which counts the first half up from the start and the second down from the end."""
    dtype = dtype or torch.get_default_dtype()
    if not (varies(start, end, steps) and dtype.is_floating_point):
        return NotImplemented
    count = torch.arange(steps, dtype=torch.promote_types(dtype, torch.float32), device=options.get("device"))
    step = (end - start) / torch.sym_max(steps - 1, 1)
    is_first_half = count < torch.sym_max(steps // 2, 1)
    return torch.where(is_first_half, count * step + start, (count - (steps - 1)) * step + end).to(dtype)


def _affine_grid(theta: TracedTensor, size: Sequence[Any], align_corners: bool | None = None) -> Any:
    """The pixels' centres, from -1 to 1 and with a 1 behind their coordinates, times each matrix."""
    batch, _, *lengths = size
    coordinates = []
    for axis, length in enumerate(lengths):
        indices = torch.arange(length, dtype=theta.dtype, device=theta.device)
        span = torch.sym_max(length - 1, 1) if align_corners else length
        along = (indices * 2 - (length - 1)) / span
        coordinates.append(along.view(-1, *[1] * (len(lengths) - 1 - axis)).expand(lengths))
    points = torch.stack([*coordinates[::-1], torch.ones_like(coordinates[0])], -1)
    return (points.view(1, -1, len(lengths) + 1) @ theta.transpose(1, 2)).view(batch, *lengths, len(lengths))


def _tensor(data: Any, dtype: torch.dtype | None = None, device: Any = None, **options: Any) -> Any:
    """A tensor from nested lists that hold sizes or tensors. PyTorch would ask for each one's value."""
    leaves = list(leaves_of(data).values())
    if torch.is_tensor(data) or not (varies(*leaves) or any(map(torch.is_tensor, leaves))):
        return NotImplemented
    if dtype is None:
        dtype = torch.bool
        for leaf in leaves:
            own = leaf.dtype if torch.is_tensor(leaf) else torch.tensor(type_of(size_of(leaf))()).dtype
            dtype = torch.promote_types(dtype, own)
    return _stacked(data, dtype, device)


def _stacked(data: Any, dtype: torch.dtype, device: Any) -> Any:
    if isinstance(data, Sequence):
        return torch.stack([_stacked(item, dtype, device) for item in data])
    return data.reshape(()).to(dtype) if torch.is_tensor(data) else aten.scalar_tensor(data, dtype=dtype, device=device)


def _new_tensor(x: TracedTensor, data: Any, **options: Any) -> Any:
    return _tensor(data, options.get("dtype") or x.dtype, options.get("device") or x.device)


RULES: dict[Operator, Rule] = dict.fromkeys((aten.arange.default, aten.arange.start, aten.arange.start_step), _arange)
FUNCTION_RULES: dict[Function, Rule] = {
    torch.linspace: _linspace,
    torch.nn.functional.affine_grid: _affine_grid,
    torch.tensor: _tensor,
    torch.as_tensor: _tensor,
    torch.asarray: _tensor,
    torch.Tensor.new_tensor: _new_tensor,
}
