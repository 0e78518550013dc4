"""Write the nodes that move elements about. A length or an index is a number, or a tensor that the graph computes."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
from numpy.typing import DTypeLike

from halfpixel.arrays import Array, is_known
from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.tensor import Tensor

_ALLOW_ZERO_OPSET = 14


def reshape(x: Tensor, shape: Sequence[Array]) -> Tensor:
    """As in NumPy. Before opset 14, or beside a -1, a length must not be zero."""
    has_rest = any(is_known(length) and length == -1 for length in shape)
    if has_rest or x.builder.opset < _ALLOW_ZERO_OPSET:
        return x.builder.op("Reshape", x, x.builder.vector(shape))
    return x.builder.op("Reshape", x, x.builder.vector(shape), allowzero=1)


def transpose(x: Array, order: Sequence[int]) -> Tensor:
    moved: Tensor = x if list(order) == sorted(order) else x.builder.op("Transpose", x, perm=list(order))
    return moved


def move_axis(x: Tensor, rank: int, source: int, destination: int) -> Tensor:
    order = list(range(rank))
    order.insert(destination % rank, order.pop(source))
    return transpose(x, order)


def unsqueeze(x: Array, *axes: int) -> Array:
    """`np.expand_dims` for a known or a deferred array."""
    if not axes:
        return x
    return np.expand_dims(x, axes) if is_known(x) else x.builder.along("Unsqueeze", x, axes)


def leading(x: Array, trailing: int) -> Array:
    """With so many axes of length 1 behind its own, so that it broadcasts along an outer axis."""
    return unsqueeze(x, *range(-trailing, 0))


def squeeze(x: Tensor, *axes: int) -> Tensor:
    return x.builder.along("Squeeze", x, axes)


def expand(x: Tensor, shape: Sequence[Array]) -> Tensor:
    return x.builder.op("Expand", x, x.builder.vector(shape))


def full(builder: NodeBuilder, shape: Sequence[Array], value: Array, dtype: DTypeLike) -> Tensor:
    return expand(builder.typed(value, dtype), shape)


def positions(builder: NodeBuilder, count: Array) -> Tensor:
    """0, 1, … up to `count`, as a Range even if that is known, so that the file holds no long table."""
    return builder.typed(count, np.int64).arange()


def gather(x: Tensor, indices: Array, axis: int = 0) -> Tensor:
    return x.builder.op("Gather", x, indices, axis=axis)


def gather_rows(x: Tensor, indices: Tensor) -> Tensor:
    """For each member of a batch, its own rows: `x[b, indices[b]]`, where `x` has three axes."""
    shape = [x.builder.length(indices, 0), x.builder.length(indices, 1), x.builder.length(x, 2)]
    return x.builder.op("GatherElements", x, expand(unsqueeze(indices, -1), shape), axis=1)


def top_k(x: Tensor, count: Array) -> list[Tensor]:
    """The largest values in each row of a matrix, and their indices."""
    return x.builder.op_with_outputs("TopK", [x, x.builder.vector([count])], [x.dtype, np.int64], axis=1)


def narrow(x: Tensor, axis: int, start: Array, stop: Array, step: int = 1) -> Tensor:
    """Python's `start:stop:step` along one axis."""
    numbers = (start, stop, axis) if step == 1 else (start, stop, axis, step)
    return x.builder.op("Slice", x, *(x.builder.vector([number]) for number in numbers))


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    return parts[0] if len(parts) == 1 else parts[0].builder.op("Concat", *parts, axis=axis)


def pad(x: Tensor, rank: int, amounts: Mapping[int, tuple[Array, Array]], value: Array = 0) -> Tensor:
    """Pad some axes with a value. `amounts` has the counts before and behind each."""
    widths = [amounts.get(axis, (0, 0))[side] for side in (0, 1) for axis in range(rank)]
    if all(is_known(width) and width == 0 for width in widths):
        return x
    return x.builder.op("Pad", x, x.builder.vector(widths), x.builder.typed(value, x.dtype))


def dilate(x: Tensor, rank: int, axis: int, kernel: int, dilation: int, length: int) -> Tensor:
    """An axis of `kernel` elements with zeros between them and behind them, up to `length`."""
    if dilation == 1:
        return pad(x, rank, {axis: (0, length - kernel)})
    sources = np.full(length, kernel)
    sources[np.arange(kernel) * dilation] = np.arange(kernel)
    return gather(pad(x, rank, {axis: (0, 1)}), sources, axis)


def where(condition: Array, then: Array, otherwise: Array) -> Tensor:
    """`np.where`, where one of the three is deferred."""
    chosen: Array = np.where(condition, then, otherwise)
    return cast(Tensor, chosen)


def clip(x: Array, low: Array, high: Array) -> Array:
    return np.minimum(np.maximum(x, low), high)


def lowest(dtype: np.dtype) -> np.ndarray:
    """What no value of the type is less than."""
    return np.array(np.iinfo(dtype).min if dtype.kind in "iu" else -np.inf, dtype)


def highest(dtype: np.dtype) -> np.ndarray:
    """What no value of the type is greater than."""
    return np.array(np.iinfo(dtype).max if dtype.kind in "iu" else np.inf, dtype)
