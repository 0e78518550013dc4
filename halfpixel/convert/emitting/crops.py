"""TensorFlow's crop_and_resize: the usual tables, one for each box, applied in a single Gather."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from halfpixel.graph.builder import Tensor
from halfpixel.resize.arrays import Array, cast
from halfpixel.resize.description import Resize
from halfpixel.resize.sizes import Lengths, Operand


def crop_and_resize(resize: Resize, inputs: Sequence[Tensor], operands: Sequence[Array]) -> Array:
    """`inputs` begin with the NHWC images, the boxes as (y1, x1, y2, x2), and the image of each box."""
    images, boxes, owners = inputs[0].astype(np.float32), inputs[1].astype(np.float32), inputs[2].astype(np.int64)
    builder, dims = images.builder, resize.input.dims
    shape = [np.int64(dim.size) if dim.size else builder.length(images, axis) for axis, dim in enumerate(dims)]
    edges = [builder.op("Gather", boxes, [column], axis=1) for column in range(4)]
    lengths = Lengths(shape, dims, [*operands, *edges])

    # Everything is laid out as [box, row, row's tap, column, column's tap, channel].
    cells: Array = builder.along("Unsqueeze", owners, [1, 2, 3, 4])
    weights: Array = np.float32(1)
    inside: Array = np.True_
    for axis, missing in zip(resize.axes, ([3, 4], [1, 2]), strict=True):
        start, end = (Operand(len(operands) + axis.index - 1 + side) for side in (0, 2))
        boxed = replace(axis, coordinates=replace(axis.coordinates, start=start, end=end))  # type: ignore[type-var]
        table = boxed.table(boxed.extent(lengths))
        cells = cells * shape[axis.index] + builder.along("Unsqueeze", table.indices, missing)
        if not resize.only_copies:
            weights = builder.along("Unsqueeze", table.weights, [*missing, 5]) * weights
        inside = builder.along("Unsqueeze", table.inside, [3 - axis.index, 3]) & inside
    pixels = builder.op("Reshape", images, builder.vector([-1, shape[3]]))
    sums = builder.along("ReduceSum", builder.op("Gather", pixels, cast(cells, np.int32)) * weights, [2, 4], keepdims=0)
    return np.where(inside, sums, resize.fill)
