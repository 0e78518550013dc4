"""Rules for the calls that read a number from a tensor, or whose results have lengths that hang on data."""

from collections import defaultdict
from typing import Any

import torch

from halfpixel.sizes.formulas import Size, is_data_dependent
from halfpixel.sources.torch import decisions, own_operators
from halfpixel.sources.torch.aten.inference import infer
from halfpixel.sources.torch.aten.recorder import RECORDER, Rule, record
from halfpixel.sources.torch.functions import Function
from halfpixel.sources.torch.internals.dispatch import Operator
from halfpixel.sources.torch.internals.sym_nodes import size_of
from halfpixel.sources.torch.trees import Arguments, leaves_of, map_leaves
from halfpixel.sources.torch.values import TensorMeta, TracedTensor, Value

aten = torch.ops.aten
_FEW_BOXES = 1000


def _item(x: TracedTensor) -> Any:
    kind = float if x.is_floating_point() else bool if x.dtype is torch.bool else int
    return record(aten._local_scalar_dense.default, x, result=RECORDER.get().number_from(x, kind, is_length=False))


def _tolist(x: TracedTensor) -> Any:
    return [_tolist(row) for row in x] if x.ndim else _item(x)


def _needs_values(*args: Any, **kwargs: Any) -> None:
    raise decisions.current().refuse(decisions.DataDependentError())


def _length_from(x: TracedTensor) -> Size:
    return RECORDER.get().number_from(x, int, is_length=True)


def _indices(x: TracedTensor, *shape: Size) -> TensorMeta:
    return TensorMeta.dense(shape, torch.int64, x.device)


def _nonzero(x: TracedTensor) -> Any:
    return record(aten.nonzero.default, x, result=_indices(x, _length_from(x), x.ndim))


def _repeat_interleave(repeats: TracedTensor, *, output_size: Any = None) -> Any:
    if output_size is not None:
        positions = torch.arange(output_size, device=repeats.device)
        return torch.searchsorted(repeats.cumsum(0), positions, right=True).to(repeats.dtype)
    return record(aten.repeat_interleave.Tensor, repeats, result=repeats.value.meta.resized([_length_from(repeats)]))


def masked_rows(x: TracedTensor, mask: TracedTensor) -> Any:
    """`x[mask]`, for a mask of the leading axes."""
    meta = x.value.meta
    return record(aten.index.Tensor, x, [mask], result=meta.resized([_length_from(mask), *meta.shape[mask.ndim :]]))


def broadcast_result(operator: Operator, arguments: Arguments) -> Any:
    """The result of an elementwise operator on tensors whose lengths hang on different data, or else None.

    No trace can tell whether those are equal, as in `x[mask] - y[mask]`, so the result's length is read from it.
    """
    tensors = list(filter(torch.is_tensor, leaves_of(arguments).values()))
    lengths: dict[int, set[Size]] = defaultdict(set)
    for x in tensors:
        for axis, length in enumerate(x.value.meta.shape, -x.ndim):
            if is_data_dependent(length):
                lengths[axis].add(length)
    fresh = {axis: _length_from(tensors[0]) for axis, found in lengths.items() if len(found) > 1}
    if not fresh:
        return None

    def with_fresh_lengths(x: Any) -> Any:
        if not torch.is_tensor(x):
            return x
        shape = [fresh.get(axis, n) if n != 1 else 1 for axis, n in enumerate(x.value.meta.shape, -x.ndim)]
        return TracedTensor.of(Value(x.value.meta.resized(shape)))

    return infer(operator, map_leaves(with_fresh_lengths, arguments))


def _bincount(x: TracedTensor, weights: TracedTensor | None = None, minlength: int = 0) -> Any:
    counts = (weights if weights is not None else x.long()).value.meta.resized([_length_from(x)])
    return record(aten.bincount.default, x, weights, minlength, result=counts)


def _unique(operator: Operator, x: TracedTensor, *settings: Any) -> Any:
    """The values, each element's position among them, and their counts. `unique_dim` compares along an axis."""
    meta, count = x.value.meta, _length_from(x)
    shape, inverse = [count], _indices(x, *meta.shape)
    if operator is aten.unique_dim.default:
        shape, inverse = list(meta.shape), _indices(x, meta.shape[settings[0]])
        shape[settings[0]] = count
    return record(operator, x, *settings, result=(meta.resized(shape), inverse, _indices(x, count)))


def _nms(operator: Operator, boxes: TracedTensor, *others: Any) -> Any:
    # A box that is inside out overlaps nothing in torchvision, and ONNX would swap its corners.
    starts, ends = boxes[:, :2], boxes[:, 2:]
    boxes = torch.cat([starts, torch.maximum(starts, ends)], 1)
    return record(operator, boxes, *others, result=_indices(boxes, _length_from(boxes)))


def _batched_nms(boxes: TracedTensor, scores: TracedTensor, classes: TracedTensor, iou: float) -> Any:
    """One NMS of boxes whose classes are moved apart, as torchvision has it for few boxes."""
    # The zero is there for a list without boxes.
    coordinates = torch.cat([boxes.flatten(), boxes.new_zeros(1)])
    # For many boxes it takes each class on its own, which also keeps those with negative coordinates apart.
    is_many = torch.scalar_tensor(boxes.shape[0], device=boxes.device) > _FEW_BOXES
    step = coordinates.max() + 1 - coordinates.min() * is_many
    return torch.ops.torchvision.nms(boxes + (classes.to(boxes.dtype) * step)[:, None], scores, iou)


def _fixed_nms(boxes: TracedTensor, scores: TracedTensor, classes: TracedTensor, iou: float, most: int) -> Any:
    batch = boxes.value.meta.shape[0]
    result = _indices(boxes, batch, most), _indices(boxes, batch)
    return record(own_operators.nms, boxes, scores, classes, iou, most, result=result)


def _network_output(x: TracedTensor, images: TracedTensor, name: str) -> Any:
    return record(own_operators.network_output, x, images, name, result=x.value.meta.resized(x.value.meta.shape))


def _nothing(*args: Any, **kwargs: Any) -> None:
    """An assertion on data, which no graph makes."""


def _assert(condition: Any, message: str) -> None:
    if not (torch.is_tensor(condition) or decisions.current().expect(size_of(condition))):
        raise AssertionError(message)


# These are given their operator. torchvision's exists only once that is imported.
RULES_BY_NAME: dict[str, Rule] = {"torchvision::nms": _nms, "aten::_unique2": _unique, "aten::unique_dim": _unique}
RULES: dict[Operator, Rule] = {
    own_operators.batched_nms: _batched_nms,
    own_operators.nms: _fixed_nms,
    own_operators.network_output: _network_output,
    aten._local_scalar_dense.default: _item,
    aten.nonzero.default: _nonzero,
    aten.repeat_interleave.Tensor: _repeat_interleave,
    aten.bincount.default: _bincount,
    aten._is_all_true.default: torch.all,
    aten.is_nonzero.default: _needs_values,
    aten.equal.default: _needs_values,
    aten.allclose.default: _needs_values,
    aten._assert_async.default: _nothing,
    aten._assert_async.msg: _nothing,
    aten._assert_tensor_metadata.default: _nothing,
}
FUNCTION_RULES: dict[Function, Rule] = {
    torch.Tensor.tolist: _tolist,
    torch.Tensor.numpy: _needs_values,
    torch.Tensor.__array__: _needs_values,
    torch.Tensor.__dlpack__: _needs_values,
    torch._assert: _assert,
    aten._assert_scalar.default: _assert,
    aten.sym_constrain_range_for_size.default: _nothing,
}
