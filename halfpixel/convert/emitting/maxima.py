"""Adaptive max pooling: the windows of an area resize, with the largest of each in place of its mean."""

from collections.abc import Sequence

import numpy as np

from halfpixel.arrays import Array, cast
from halfpixel.convert.emitting.image import lengths_of
from halfpixel.graph.tensor import Tensor
from halfpixel.resize.description import Resize
from halfpixel.resize.sizes import Lengths


def adaptive_max_pool(resize: Resize, x: Tensor, operands: Sequence[Array]) -> Tensor:
    """Write the nodes that take the largest element of each window, one axis after the other."""
    builder = x.builder
    if windows := _even_windows(resize):
        return builder.op("MaxPool", x, kernel_shape=windows, strides=windows)
    lengths = Lengths(lengths_of(x, resize.input.dims), resize.input.dims, operands)
    for axis in resize.axes:
        if resize.output.dims[axis.index].size == 1:
            x = builder.along("ReduceMax", x, [axis.index], keepdims=1)
            continue
        # A short window repeats its last element, which changes no maximum.
        table = axis.table(resize.known_extent(axis) or axis.extent(lengths))
        gathered = builder.op("Gather", x, cast(table.indices, np.int32), axis=axis.index)
        x = builder.along("ReduceMax", gathered, [axis.index + 1], keepdims=0)
    return x


def _even_windows(resize: Resize) -> list[int] | None:
    """The window along each axis after the channels, if all are alike and the runtimes have a MaxPool for them."""
    if resize.input.rank not in (4, 5) or len(resize.axes) != resize.input.rank - 2:
        return None
    windows = []
    for n, o in zip(resize.input.dims[2:], resize.output.dims[2:], strict=True):
        if not (n.size and o.size) or n.size % o.size:
            return None
        windows.append(n.size // o.size)
    return windows
