"""A native Resize node, with the axes moved to where the runtimes have a kernel for them."""

from dataclasses import replace

import numpy as np

from halfpixel.convert.emitting.image import Image
from halfpixel.convert.planning.native import COORDINATES_OPSET, fits_runtime
from halfpixel.convert.planning.plan import Native
from halfpixel.graph.builder import Tensor
from halfpixel.resize.arrays import Array

# Before this opset, a Resize must be given `roi` and `scales` even when they are empty.
_OPTIONAL_INPUTS_OPSET = 13


def native_resize(image: Image, step: Native, sizes: dict[int, Array]) -> Tensor:
    if step.as_rows:
        (size,) = sizes.values()
        rows = image.as_single_rows()
        moved = replace(step, axes=(replace(step.axes[0], index=3),), as_rows=False)
        return image.resized(native_resize(rows, moved, {3: size}), sizes, is_upright=False).upright().tensor
    x, builder, rank = image.tensor, image.tensor.builder, len(image.lengths)
    order, added = _arrangement(rank, sorted(sizes), step)
    if order != list(range(rank)):
        x = builder.op("Transpose", x, perm=order)
    if added:
        x = builder.along("Unsqueeze", x, range(added))
    if order != list(range(rank)) and step.settings.mode == "cubic" and rank + added == 4:
        x = transpose_barrier(x)
    nothing = None if builder.opset >= _OPTIONAL_INPUTS_OPSET else np.zeros(0, np.float32)
    if step.scales:
        scales = {axis.index: scale for axis, scale in zip(step.axes, step.scales, strict=True)}
        amounts = [np.array([1.0] * added + [scales.get(axis, 1.0) for axis in order], np.float32)]
    else:
        amounts = [nothing, builder.vector([1] * added + [sizes.get(axis, image.lengths[axis]) for axis in order])]  # type: ignore[list-item]
    if builder.opset < COORDINATES_OPSET:
        return builder.op("Resize" if builder.opset == 10 else "Upsample", x, *amounts, mode=step.settings.mode)
    x = builder.op("Resize", x, nothing, *amounts, **step.settings.attributes())
    if added:
        x = builder.along("Squeeze", x, range(added))
    return x if order == list(range(rank)) else builder.op("Transpose", x, perm=np.argsort(order).tolist())


def transpose_barrier(x: Tensor) -> Tensor:
    """ONNX Runtime would move a transpose past a cubic Resize, and then lack the kernel. It stops at a Flatten."""
    builder = x.builder
    return builder.op("Reshape", builder.op("Flatten", x), builder.op("Shape", x, dtype=np.int64))


def _arrangement(rank: int, indices: list[int], step: Native) -> tuple[list[int], int]:
    """The order of the axes, and how many axes of length one go in front: as little change as will do."""
    resized_last = [axis for axis in range(rank) if axis not in indices] + indices
    return next(
        (order, added)
        for order in (list(range(rank)), resized_last)
        for added in range(4)
        if fits_runtime(rank + added, [order.index(axis) + added for axis in indices], step.settings)
    )
