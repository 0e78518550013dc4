"""TensorFlow's crop_and_resize: the usual tables, one for each box, applied in a single Gather.

The gathered pixels are laid out as `[box, row, row's tap, column, column's tap, channel]`.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from halfpixel.arrays import Array, cast
from halfpixel.convert.emitting.image import lengths_of
from halfpixel.graph.tensor import Tensor
from halfpixel.resize.coordinates import Crop
from halfpixel.resize.description import Axis, Resize
from halfpixel.resize.sizes import Lengths, Operand

# The axes of the images, and of the result.
_HEIGHT, _WIDTH, _CHANNELS = 1, 2, 3
# The axes of the gathered pixels, after the box.
_ROW, _ROW_TAP, _COLUMN, _COLUMN_TAP, _CHANNEL = 1, 2, 3, 4, 5
# The columns of a box, (y1, x1, y2, x2), in which each axis starts and ends.
_BOX_COLUMNS = {_HEIGHT: (0, 2), _WIDTH: (1, 3)}


def crop_and_resize(resize: Resize, inputs: Sequence[Tensor], operands: Sequence[Array]) -> Array:
    """Write the nodes that resize each box of a batch of images.

    `inputs` begin with the NHWC images, the boxes as (y1, x1, y2, x2), and the index of each box's image.
    """
    images = inputs[0].astype(np.float32)
    boxes = inputs[1].astype(np.float32)
    image_indices = inputs[2].astype(np.int64)
    builder = images.builder
    shape = lengths_of(images, resize.input.dims)
    edges = [builder.op("Gather", boxes, [column], axis=1) for column in range(4)]
    lengths = Lengths(shape, resize.input.dims, [*operands, *edges])

    # Each tap's place among the pixels of all the images, built up as (image · height + row) · width + column.
    places: Array = builder.along("Unsqueeze", image_indices, [_ROW, _ROW_TAP, _COLUMN, _COLUMN_TAP])
    weights: Array = np.float32(1)
    inside: Array = np.True_
    for axis in resize.axes:
        boxed = _between_box_edges(axis, first_edge_slot=len(operands))
        table = boxed.table(boxed.extent(lengths))
        # One axis's table is broadcast along the other axis, among the gathered pixels and in the result.
        if axis.index == _HEIGHT:
            across_taps, across_result = [_COLUMN, _COLUMN_TAP], _WIDTH
        else:
            across_taps, across_result = [_ROW, _ROW_TAP], _HEIGHT
        places = places * shape[axis.index] + builder.along("Unsqueeze", table.indices, across_taps)
        if not resize.only_copies:
            weights = builder.along("Unsqueeze", table.weights, [*across_taps, _CHANNEL]) * weights
        inside = builder.along("Unsqueeze", table.inside, [across_result, _CHANNELS]) & inside

    pixels = builder.op("Reshape", images, builder.vector([-1, shape[_CHANNELS]]))
    taps = builder.op("Gather", pixels, cast(places, np.int32))
    sums = builder.along("ReduceSum", taps * weights, [_ROW_TAP, _COLUMN_TAP], keepdims=0)
    return np.where(inside, sums, resize.fill)


def _between_box_edges(axis: Axis, first_edge_slot: int) -> Axis:
    """The axis with its start and end read from the boxes, whose four columns are the operands from this slot on."""
    assert isinstance(axis.coordinates, Crop)
    start_column, end_column = _BOX_COLUMNS[axis.index]
    start = Operand(first_edge_slot + start_column)
    end = Operand(first_edge_slot + end_column)
    return replace(axis, coordinates=replace(axis.coordinates, start=start, end=end))
