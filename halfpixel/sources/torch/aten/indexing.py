"""Rules for `x[index]` and `x[index] = value`.

Python's bindings freeze an index that varies, and ask of each leading length of an assigned value whether it is 1.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from halfpixel.sizes.formulas import Op, bounds_of
from halfpixel.sources.torch import decisions
from halfpixel.sources.torch.aten.data_dependent import masked_rows
from halfpixel.sources.torch.aten.recorder import Rule, record
from halfpixel.sources.torch.aten.views import varies
from halfpixel.sources.torch.functions import Function
from halfpixel.sources.torch.internals.dispatch import Operator
from halfpixel.sources.torch.internals.sym_nodes import size_of
from halfpixel.sources.torch.trees import END
from halfpixel.sources.torch.values import TracedTensor

aten = torch.ops.aten

# For each leading axis, a tensor of positions along it, or None for all of them. A mask stands for all its axes.
Indices = list[torch.Tensor | None]


def _get_item(x: TracedTensor, index: Any) -> Any:
    if _is_unusual(index):
        return NotImplemented
    view, indices = _split(x, index)
    return aten.index(view, indices) if indices else view


def _set_item(x: TracedTensor, index: Any, value: Any) -> Any:
    if _is_unusual(index):
        return NotImplemented
    view, indices = _split(x, index)
    if not torch.is_tensor(value):
        value = aten.scalar_tensor(value, dtype=x.dtype, device=x.device)
    while value.ndim > (0 if indices else view.ndim) and not varies(value.shape[0]) and value.shape[0] == 1:
        value = value.squeeze(0)
    if indices:
        aten.index_put_(view, indices, value.to(x.dtype))
    else:
        view.copy_(value)
    return None


def _is_unusual(index: Any) -> bool:
    """Whether the index has a plain truth, or is a list that PyTorch may take for a tuple."""
    if isinstance(index, list):
        return not all(isinstance(item, int | np.integer | torch.SymInt) for item in index)
    items = index if isinstance(index, tuple) else [index]
    return any(isinstance(item, bool | np.bool_) or (_is_mask(item) and item.ndim == 0) for item in items)


def _split(x: TracedTensor, index: Any) -> tuple[torch.Tensor, Indices]:
    """The view that the numbers and slices take, and the tensors that then index it."""
    items = list(map(_as_item, index if isinstance(index, tuple) else [index]))
    named = sum(item.ndim if _is_mask(item) else item is not None and item is not Ellipsis for item in items)
    if named > x.ndim:
        raise IndexError("there are more indices than axes")
    view, axis, unindexed = aten.alias(x), 0, 0
    indices: Indices = []
    for item in items:
        passed = 1
        if item is Ellipsis:
            passed = x.ndim - named
        elif item is None:
            view = view.unsqueeze(axis)
        elif isinstance(item, slice):
            view = _sliced(view, axis, item)
        elif torch.is_tensor(item):
            indices += [*[None] * unindexed, item]
            axis, unindexed, passed = axis + (item.ndim if _is_mask(item) else 1), 0, 0
        else:
            view, passed = view.select(axis, item), 0
        axis, unindexed = axis + passed, unindexed + passed
    return view, indices


def _as_item(item: Any) -> Any:
    """A list or an array as a tensor, and a scalar as a number."""
    if isinstance(item, Sequence) and varies(*item):
        return torch.stack([aten.scalar_tensor(position, dtype=torch.int64) for position in item])
    if isinstance(item, Sequence | np.ndarray):
        item = torch.tensor(item, dtype=None if len(item) else torch.int64)
    is_scalar = isinstance(item, np.integer) or (torch.is_tensor(item) and item.ndim == 0)
    return item.item() if is_scalar else item


def _sliced(x: torch.Tensor, axis: int, piece: slice) -> torch.Tensor:
    start, stop, step = map(_as_item, (piece.start, piece.stop, piece.step))
    if not varies(start, stop, step) and start in (None, 0) and stop in (None, END) and step in (None, 1):
        return x
    return aten.slice.Tensor(x, axis, start, stop, 1 if step is None else step)


def _is_mask(item: Any) -> bool:
    return torch.is_tensor(item) and item.dtype in (torch.bool, torch.uint8)


def _index(x: TracedTensor, indices: Indices) -> Any:
    if len(indices) == 1 and _is_mask(indices[0]):
        return masked_rows(x, _as_mask(x, indices))
    return aten.index(x, _positions(indices)) if any(map(_is_mask, indices)) else NotImplemented


def _index_put(x: TracedTensor, indices: Indices, values: TracedTensor, accumulate: bool = False) -> Any:
    """With one mask, and the same values for every place, this is a `where`."""
    if not any(map(_is_mask, indices)):
        return NotImplemented
    if not (_is_mask(indices[-1]) and all(index is None for index in indices[:-1])):
        return aten.index_put(x, _positions(indices), values, accumulate)
    mask = _as_mask(x, indices)
    trailing = x.ndim - mask.ndim - (len(indices) - 1)
    while values.ndim > trailing and not varies(values.shape[0]) and values.shape[0] == 1:
        values = values.squeeze(0)
    if values.ndim <= trailing:
        return torch.where(mask.view(*mask.shape, *[1] * trailing), x + values if accumulate else values, x)
    if len(indices) > 1:
        return aten.index_put(x, _positions(indices), values, accumulate)
    result = x.value.meta.resized(x.value.meta.shape)
    return record(aten.index_put.default, x, [mask], values, accumulate, result=result)


def _as_mask(x: TracedTensor, indices: Indices) -> Any:
    """The last index as booleans. It must have the lengths of the axes that it stands for."""
    mask: Any = indices[-1]
    lengths = zip(mask.value.meta.shape, x.value.meta.shape[len(indices) - 1 :], strict=False)
    if not all(decisions.current().expect(Op.EQUAL(own, length)) for own, length in lengths):
        raise IndexError("the mask has another shape than the tensor")
    return mask.bool()


def _positions(indices: Indices) -> Indices:
    """The indices, with the positions at which each mask is true in its place."""
    positions: Indices = []
    for index in indices:
        positions += index.nonzero().unbind(1) if index is not None and _is_mask(index) else [index]
    return positions


def _masked_select(x: TracedTensor, mask: TracedTensor) -> Any:
    x, mask = torch.broadcast_tensors(x, mask)
    return aten.index(x.reshape(-1), [mask.reshape(-1)])


def _roll(x: TracedTensor, shifts: Sequence[Any], dims: Sequence[int] = ()) -> Any:
    """Its translation takes no shift that varies, and none beyond the length of the axis."""
    if not dims:
        return _roll(x.flatten(), shifts, [0]).view(x.shape)
    for shift, axis in zip(shifts, dims, strict=True):
        length = x.shape[axis]
        moved = shift % torch.sym_max(length, 1)
        x = torch.cat([x.narrow(axis, length - moved, moved), x.narrow(axis, 0, length - moved)], axis)
    return x


def _pad(x: TracedTensor, amounts: Sequence[Any], mode: str = "constant", value: Any = None) -> Any:
    """ONNX's Pad crops before it mirrors or repeats an edge, and PyTorch afterwards."""
    if mode not in ("reflect", "replicate") or all(bounds_of(size_of(amount))[0] >= 0 for amount in amounts):
        return NotImplemented
    padded = aten.pad(x, [torch.sym_max(amount, 0) for amount in amounts], mode)
    return aten.constant_pad_nd(padded, [torch.sym_min(amount, 0) for amount in amounts])


RULES: dict[Operator, Rule] = {
    aten.pad.default: _pad,
    aten.index.Tensor: _index,
    aten.index_put.default: _index_put,
    aten.masked_select.default: _masked_select,
    aten.roll.default: _roll,
}
FUNCTION_RULES: dict[Function, Rule] = {torch.Tensor.__getitem__: _get_item, torch.Tensor.__setitem__: _set_item}
