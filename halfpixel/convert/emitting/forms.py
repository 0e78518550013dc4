"""Write a plan's steps, with the casts, roundings and fills around them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from halfpixel.convert.emitting import bands
from halfpixel.convert.emitting.image import Image
from halfpixel.convert.emitting.native import native_resize
from halfpixel.convert.emitting.tables import table_for
from halfpixel.convert.planning.plan import Band, Mean, Native, Plan, Pool, Step, Take
from halfpixel.graph.builder import Tensor
from halfpixel.resize.arithmetic import EvenHalves, Floating, RoundEachPass, RoundOnce
from halfpixel.resize.arrays import Array, arange, cast, is_known, quotient, remainder
from halfpixel.resize.coordinates import is_everywhere_inside
from halfpixel.resize.description import Resize
from halfpixel.resize.sizes import Extent, Lengths
from halfpixel.shapes.specs import DType

Extents = dict[int, Extent]


def emit(plan: Plan, x: Tensor, operands: Sequence[Array] = ()) -> Tensor:
    builder, resize = x.builder, plan.resize
    # The rest reads `x` once it is wide, since TensorRT allows uint8 only at a network's ends.
    wide = x.astype(np.float32) if x.dtype == np.uint8 else x
    dims = resize.input.dims
    shape = [np.int64(dim.size) if dim.size else builder.length(wide, axis) for axis, dim in enumerate(dims)]
    result: Tensor = _by_size(plan, Image(wide, tuple(shape)), Lengths(shape, dims, operands))
    return result.astype(resize.output.dtype.numpy)


def _by_size(plan: Plan, image: Image, lengths: Lengths) -> Array:
    resize = plan.resize
    extents = {axis.index: resize.known_extent(axis) or axis.extent(lengths) for axis in resize.axes}
    if not plan.switches:
        return _passes(plan, image, extents)
    rest = replace(plan, resize=replace(resize, switches=resize.switches[1:]), switches=plan.switches[1:])
    branches = [partial(_by_size, branch, image, lengths) for branch in (plan.switches[0], rest)]
    dtype = image.tensor.dtype
    applies = resize.switches[0].applies(list(extents.values()))
    return image.tensor.builder.choose(
        applies, lambda: branches[0]().astype(dtype), lambda: branches[1]().astype(dtype)
    )


def _passes(plan: Plan, image: Image, extents: Extents) -> Array:
    resize = plan.resize
    if not plan.steps:
        return image.tensor
    x = image.tensor.astype(_working_dtype(plan))
    image = replace(image, tensor=_premultiplied(x) if resize.premultiplies else x)
    for step in plan.steps:
        image = _step(resize, step, image, extents, is_last=step is plan.steps[-1])
    x = image.upright().tensor
    if resize.premultiplies:
        return _unpremultiplied(x)
    if isinstance(resize.arithmetic, RoundOnce) and not resize.arithmetic.drops_bits:
        return _rounded_once(x, resize.arithmetic, resize.input.rank, extents)
    return _whole(_filled(x, resize, extents), resize)


def _working_dtype(plan: Plan) -> Any:
    resize, dtype = plan.resize, plan.resize.input.dtype
    if not resize.is_floating:
        starts_in_floats = getattr(plan.steps[0], "bytewise", False) and not resize.premultiplies
        return np.float32 if starts_in_floats else np.int32
    if dtype is DType.F64 or (
        dtype is DType.F16 and resize.output.dtype is dtype and (plan.native or resize.only_copies)
    ):
        return dtype.numpy
    if resize.only_copies and not dtype.is_float:
        return np.int64 if dtype in (DType.S64, DType.U32, DType.U64) else np.int32
    return np.float32


def _step(resize: Resize, step: Step, image: Image, extents: Extents, *, is_last: bool) -> Image:
    builder = image.tensor.builder
    if isinstance(step, Band):
        return _band(resize, step, image, extents[step.axis.index], is_last=is_last)
    if isinstance(step, Take):
        return _take(resize, step, image, extents[step.axis.index])
    image = image.upright()
    sizes = {axis.index: extents[axis.index].o for axis in step.axes}
    match step:
        case Native():
            x = native_resize(image, step, sizes)
        case Mean():
            x = builder.along("ReduceMean", image.tensor, sorted(sizes), keepdims=1)
        case Pool():
            windows = dict(zip(sizes, step.windows, strict=True))
            kernel = [windows.get(axis, 1) for axis in range(2, resize.input.rank)]
            x = builder.op("AveragePool", image.tensor, kernel_shape=kernel, strides=kernel, count_include_pad=1)
    return image.resized(x, sizes)


def _take(resize: Resize, take: Take, image: Image, extent: Extent) -> Image:
    builder, index = image.tensor.builder, take.axis.index
    indices = table_for(resize, take.axis, extent, take.table_source)[0].indices
    flat = cast(indices.ravel() if is_known(indices) else builder.op("Reshape", indices, [-1]), np.int32)
    image = image.turned(index) if take.rotates else image
    x, axis = (image.tensor, index) if image.is_upright else (image.rows(index), 1)
    return image.resized(builder.op("Gather", x, flat, axis=axis), {index: extent.o}, is_upright=image.is_upright)


def _band(resize: Resize, band: Band, image: Image, extent: Extent, *, is_last: bool) -> Image:
    index, arithmetic = band.axis.index, resize.arithmetic
    table, unit = table_for(resize, band.axis, extent, band.table_source)
    image = image.turned(index) if band.rotates else image
    rows = image.rows(index)
    if isinstance(arithmetic, RoundOnce) and arithmetic.drops_bits and is_last:
        sums = _to_level(bands.lane_sums(rows, table), np.int32(4))
    else:
        sums = bands.weighted_sums(rows, table, band, extent.o)
        if isinstance(arithmetic, RoundEachPass):
            sums = _to_level(sums, unit)
    return image.resized(sums, {index: extent.o}, is_upright=False)


def _to_level(sums: Tensor, unit: Array) -> Array:
    """Div truncates where a shift would floor, but only on negative sums, which are clipped to zero anyway."""
    return np.minimum(np.maximum(quotient(sums + quotient(unit, 2), unit), 0), 255)


def _rounded_once(sums: Array, arithmetic: RoundOnce, rank: int, extents: Extents) -> Array:
    unit = np.int32(1 << 2 * arithmetic.bits)
    if arithmetic.even_halves is not EvenHalves.NOWHERE:
        goes_down = remainder(sums, 2 * unit) == unit // 2
        if arithmetic.even_halves is EvenHalves.PARTIAL_CELLS:
            rows, columns = (_along(2 * arange(e.o) + 1 < e.n, index, rank) for index, e in extents.items())
            goes_down = goes_down & ~(rows & columns)
        sums = sums - cast(goes_down, np.int32)
    return _to_level(sums, unit)


def _along(vector: Array, axis: int, rank: int) -> Array:
    shape = [-1] + [1] * (rank - 1 - axis)
    return np.reshape(vector, shape) if is_known(vector) else vector.builder.op("Reshape", vector, shape)


def _filled(x: Array, resize: Resize, extents: Extents) -> Array:
    for axis in resize.axes:
        inside = axis.coordinates.inside(extents[axis.index])
        if not is_everywhere_inside(inside):
            x = np.where(_along(inside, axis.index, resize.input.rank), x, np.asarray(resize.fill).astype(x.dtype))
    return x


def _whole(x: Array, resize: Resize) -> Array:
    """A filtered integer image, back in whole levels."""
    dtype, arithmetic = resize.output.dtype, resize.arithmetic
    if dtype.is_float or x.dtype.kind != "f" or not isinstance(arithmetic, Floating):
        return x
    levels = np.iinfo(dtype.numpy)
    x = x if arithmetic.truncates else np.floor(x + 0.5)
    x = np.minimum(np.maximum(x, float(levels.min)), float(levels.max))
    return x.astype(np.int32 if dtype.numpy.itemsize <= 4 else dtype.numpy)


def _split_alpha(x: Tensor) -> tuple[Array, Array]:
    end = np.iinfo(np.int32).max
    return x.builder.op("Slice", x, [0], [-1], [2]), x.builder.op("Slice", x, [-1], [end], [2])


def _premultiplied(x: Tensor) -> Array:
    """Pillow's MULDIV255."""
    colour, alpha = _split_alpha(x)
    product = colour * alpha + 128
    return x.builder.op("Concat", quotient(quotient(product, 256) + product, 256), alpha, axis=2)


def _unpremultiplied(x: Tensor) -> Array:
    colour, alpha = _split_alpha(x)
    restored = np.minimum(quotient(colour * 255, np.where(alpha == 0, 255, alpha)), 255)
    return x.builder.op("Concat", restored, alpha, axis=2)
