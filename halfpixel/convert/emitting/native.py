"""A native Resize node, with the axes moved to where the runtimes have a kernel for them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from halfpixel.arrays import Array
from halfpixel.convert.emitting.image import Image
from halfpixel.convert.plan import Native
from halfpixel.graph.tensor import Tensor
from halfpixel.mappings.onnx import Settings
from halfpixel.runtimes.kernels import COORDINATES_OPSET, fits_runtime

# Before this opset the operator is Upsample.
_RESIZE_OPSET = 10
# Before this opset, a Resize must be given `roi` and `scales` even when they are empty.
_OPTIONAL_INPUTS_OPSET = 13
# Enough to give a vector the rank of an image.
_MOST_ADDED_AXES = 3


def native_resize(image: Image, step: Native, sizes: Mapping[int, Array]) -> Tensor:
    """Write the step's Resize on an upright image. `sizes` has the output length of each of the step's axes."""
    if step.as_rows:
        return _resize_as_rows(image, step, sizes)
    x = image.tensor
    builder = x.builder
    rank = len(image.lengths)
    order, added = _arrangement(rank, sorted(sizes), step.settings)
    is_transposed = order != list(range(rank))

    if is_transposed:
        x = builder.op("Transpose", x, perm=order)
    if added:
        x = builder.along("Unsqueeze", x, range(added))
    if is_transposed and step.settings.mode == "cubic" and rank + added == 4:
        x = transpose_barrier(x)

    left_out = None if builder.opset >= _OPTIONAL_INPUTS_OPSET else np.zeros(0, np.float32)
    # The node's last inputs: its scales, or no scales and then its sizes.
    size_inputs: list[Array]
    if step.scales:
        scale_of = {axis.index: scale for axis, scale in zip(step.axes, step.scales, strict=True)}
        scales = [1.0] * added + [scale_of.get(axis, 1.0) for axis in order]
        size_inputs = [np.array(scales, np.float32)]
    else:
        lengths = [1] * added + [sizes.get(axis, image.lengths[axis]) for axis in order]
        size_inputs = [left_out, builder.vector(lengths)]
    if builder.opset < COORDINATES_OPSET:
        # Such a node is planned only where it fits the axes as they lie, so there is nothing to undo.
        op_type = "Resize" if builder.opset >= _RESIZE_OPSET else "Upsample"
        return builder.op(op_type, x, *size_inputs, mode=step.settings.mode)
    x = builder.op("Resize", x, left_out, *size_inputs, **step.settings.attributes())

    if added:
        x = builder.along("Squeeze", x, range(added))
    if is_transposed:
        x = builder.op("Transpose", x, perm=np.argsort(order).tolist())
    return x


def transpose_barrier(x: Tensor) -> Tensor:
    """`x` flattened and reshaped again, which keeps a transpose before it in its place.

    ONNX Runtime would move a transpose past a cubic Resize, and then lack the kernel. It stops at a Flatten.
    """
    builder = x.builder
    return builder.op("Reshape", builder.op("Flatten", x), builder.op("Shape", x, dtype=np.int64))


def _resize_as_rows(image: Image, step: Native, sizes: Mapping[int, Array]) -> Tensor:
    """Resize the last axis with each row as an image of its own, so that no other row is in the kernel's reach."""
    (axis,) = step.axes
    rows = image.as_single_rows()
    last = len(rows.lengths) - 1
    on_rows = replace(step, axes=(replace(axis, index=last),), as_rows=False)
    resized = native_resize(rows, on_rows, {last: sizes[axis.index]})
    return image.resized(resized, sizes, is_upright=False).upright().tensor


def _arrangement(rank: int, indices: Sequence[int], settings: Settings) -> tuple[list[int], int]:
    """The order of the axes, and how many axes of length one go in front: as little change as will do."""
    unchanged = list(range(rank))
    resized_last = [axis for axis in unchanged if axis not in indices] + list(indices)
    for order in (unchanged, resized_last):
        for added in range(_MOST_ADDED_AXES + 1):
            moved = [order.index(axis) + added for axis in indices]
            if fits_runtime(rank + added, moved, settings):
                return order, added
    raise AssertionError("the planner takes a native node only where some arrangement fits")
