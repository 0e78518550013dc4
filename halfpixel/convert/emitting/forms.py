"""Write a plan's steps, with the casts, roundings and fills around them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from halfpixel.arrays import Array, arange, cast, is_known, quotient, remainder
from halfpixel.convert.emitting import bands
from halfpixel.convert.emitting.image import Image, lengths_of
from halfpixel.convert.emitting.native import native_resize
from halfpixel.convert.emitting.tables import table_for
from halfpixel.convert.plan import Band, Mean, Native, Plan, Pool, Step, Take
from halfpixel.graph.tensor import Tensor
from halfpixel.resize.arithmetic import EvenHalves, Floating, RoundEachPass, RoundOnce
from halfpixel.resize.coordinates import is_everywhere_inside
from halfpixel.resize.description import Resize
from halfpixel.resize.sizes import Extent, Lengths
from halfpixel.shapes.specs import DType

# Keyed by the indices of the resized axes, in the order of the resize's own.
Extents = dict[int, Extent]

# OpenCV's VResizeLinear has two bits left to round off, after those that it drops.
_LANE_UNIT = np.int32(1 << 2)
# An image with alpha is Pillow's, and so has its channels last.
_CHANNEL_AXIS = -1


def emit(plan: Plan, x: Tensor, operands: Sequence[Array] = ()) -> Tensor:
    """Write the plan's nodes with `x`'s builder, and return the resized tensor.

    `operands` are the numbers that the resize takes at run time, in the order of their slots.
    """
    resize = plan.resize
    # The rest reads `x` once it is wide, since TensorRT allows uint8 only at a network's ends.
    wide = x.astype(np.float32) if x.dtype == np.uint8 and not _starts_in_bytes(plan) else x
    shape = lengths_of(wide, resize.input.dims)
    result = _emit_switches(plan, Image(wide, shape), Lengths(shape, resize.input.dims, operands))
    return result.astype(resize.output.dtype.numpy)


def _starts_in_bytes(plan: Plan) -> bool:
    """Whether the first step takes uint8 as it is, which only ONNX Runtime's form does."""
    first = plan.steps[0] if plan.steps else None
    return isinstance(first, Band) and first.in_blocks and not (plan.switches or plan.resize.premultiplies)


def _emit_switches(plan: Plan, image: Image, lengths: Lengths) -> Tensor:
    """Write a chain of If nodes, one for each kernel switch, whose last branch holds the plan's own steps."""
    resize = plan.resize
    extents = {axis.index: resize.known_extent(axis) or axis.extent(lengths) for axis in resize.axes}
    if not plan.switches:
        return _emit_steps(plan, image, extents)

    def branch(chosen: Plan) -> Tensor:
        # Both branches of an If must give one type, and their plans may work in different ones.
        return _emit_switches(chosen, image, lengths).astype(image.tensor.dtype)

    applies = resize.switches[0].applies(list(extents.values()))
    switched = plan.switches[0]
    remaining = replace(plan, resize=replace(resize, switches=resize.switches[1:]), switches=plan.switches[1:])
    if is_known(applies):
        return branch(switched if applies else remaining)
    return image.tensor.builder.choose(applies, lambda: branch(switched), lambda: branch(remaining))


def _emit_steps(plan: Plan, image: Image, extents: Extents) -> Tensor:
    """Write the steps in the plan's working type, and then what the source does after its last pass."""
    resize = plan.resize
    if not plan.steps:
        return image.tensor
    x = image.tensor.astype(_working_dtype(plan))
    if resize.premultiplies:
        x = _premultiplied(x)

    image = replace(image, tensor=x)
    for step in plan.steps:
        image = _emit_step(resize, step, image, extents, is_last=step is plan.steps[-1])
    x = image.upright().tensor

    if resize.premultiplies:
        return _unpremultiplied(x)
    if isinstance(resize.arithmetic, RoundOnce) and not resize.arithmetic.drops_bits:
        return _rounded_once(x, resize.arithmetic, resize.input.rank, extents)
    return _in_whole_levels(_filled(x, resize, extents), resize)


def _working_dtype(plan: Plan) -> DTypeLike:
    """The type in which the first step takes the image."""
    resize = plan.resize
    dtype = resize.input.dtype
    if _starts_in_bytes(plan):
        return dtype.numpy
    if not resize.is_floating:
        first = plan.steps[0]
        starts_in_floats = isinstance(first, Band) and first.bytewise and not resize.premultiplies
        return np.float32 if starts_in_floats else np.int32
    if dtype is DType.F64:
        return dtype.numpy
    # float16 is kept where there are no sums, or a single native node does them.
    if dtype is DType.F16 and resize.output.dtype is DType.F16 and (plan.native or resize.only_copies):
        return dtype.numpy
    if resize.only_copies and not dtype.is_float:
        # float32 would round a large integer.
        return np.int64 if dtype in (DType.S64, DType.U32, DType.U64) else np.int32
    return np.float32


def _emit_step(resize: Resize, step: Step, image: Image, extents: Extents, *, is_last: bool) -> Image:
    """Write one step. A table is applied however the image is turned, and a native node needs it upright."""
    if isinstance(step, Band):
        return _emit_band(resize, step, image, extents[step.axis.index], is_last=is_last)
    if isinstance(step, Take):
        return _emit_take(resize, step, image, extents[step.axis.index])
    image = image.upright()
    builder = image.tensor.builder
    sizes = {axis.index: extents[axis.index].o for axis in step.axes}
    match step:
        case Native():
            x = native_resize(image, step, sizes)
        case Mean():
            x = builder.along("ReduceMean", image.tensor, sorted(sizes), keepdims=1)
        case Pool():
            windows = dict(zip(sizes, step.windows, strict=True))
            spatial_axes = range(2, resize.input.rank)
            kernel = [windows.get(axis, 1) for axis in spatial_axes]
            x = builder.op("AveragePool", image.tensor, kernel_shape=kernel, strides=kernel, count_include_pad=1)
    return image.resized(x, sizes)


def _emit_take(resize: Resize, take: Take, image: Image, extent: Extent) -> Image:
    """Write the Gather of a table with one tap."""
    builder = image.tensor.builder
    index = take.axis.index
    table, _ = table_for(resize, take.axis, extent, take.table_source)
    flat = table.indices.ravel() if is_known(table.indices) else builder.op("Reshape", table.indices, [-1])
    indices = cast(flat, np.int32)
    if take.rotates:
        image = image.turned(index)
    if take.by_element:
        image = image.upright()
        everywhere = builder.op("Expand", indices, builder.vector([*image.lengths[:-1], extent.o]))
        taken = builder.op("GatherElements", image.tensor, everywhere, axis=index)
    elif image.is_upright:
        taken = builder.op("Gather", image.tensor, indices, axis=index)
    else:
        taken = builder.op("Gather", image.rows(index), indices, axis=1)
    return image.resized(taken, {index: extent.o}, is_upright=image.is_upright)


def _emit_band(resize: Resize, band: Band, image: Image, extent: Extent, *, is_last: bool) -> Image:
    """Write one pass of weighted sums, and round them where the source's fixed point does so within the pass."""
    index = band.axis.index
    arithmetic = resize.arithmetic
    table, unit = table_for(resize, band.axis, extent, band.table_source)
    if band.rotates:
        image = image.turned(index)
    rows = image.rows(index)
    is_opencv_linear = isinstance(arithmetic, RoundOnce) and arithmetic.drops_bits
    if is_opencv_linear and is_last:
        sums = _to_level(bands.lane_sums(rows, table), _LANE_UNIT)
    elif is_opencv_linear:
        first, second = bands.two_products(rows, table)
        sums = first + second
    else:
        sums = bands.weighted_sums(rows, table, band, extent.o)
        if isinstance(arithmetic, RoundEachPass):
            sums = _to_level(sums, unit)
    return image.resized(sums, {index: extent.o}, is_upright=False)


def _to_level(sums: Tensor, unit: Array) -> Tensor:
    """Round fixed-point sums, in which `unit` stands for one, to the levels of uint8. Halves go up.

    Div truncates where a shift would floor, but only on negative sums, which are clipped to zero anyway.
    """
    rounded = quotient(sums + quotient(unit, 2), unit)
    clipped: Tensor = np.minimum(np.maximum(rounded, 0), 255)
    return clipped


def _rounded_once(sums: Tensor, arithmetic: RoundOnce, rank: int, extents: Extents) -> Tensor:
    """Round off the bits of both passes at once, as OpenCV does."""
    unit = np.int32(1 << (2 * arithmetic.bits))
    if arithmetic.even_halves is EvenHalves.NOWHERE:
        return _to_level(sums, unit)
    # Halves go up, so one that lies above an even level is first made a little smaller.
    goes_down = remainder(sums, 2 * unit) == unit // 2
    if arithmetic.even_halves is EvenHalves.PARTIAL_CELLS:
        first, second = [_covers_two_pixels(extent, index, rank) for index, extent in extents.items()]
        is_whole_cell = first & second
        goes_down = goes_down & ~is_whole_cell
    return _to_level(sums - cast(goes_down, np.int32), unit)


def _covers_two_pixels(extent: Extent, axis: int, rank: int) -> Array:
    """Which outputs of a halved axis have both of their pixels inside the input."""
    second_pixels = 2 * arange(extent.o) + 1
    return _along(second_pixels < extent.n, axis, rank)


def _along(vector: Array, axis: int, rank: int) -> Array:
    """The vector, shaped to broadcast along one axis of a tensor of this rank."""
    shape = [-1] + [1] * (rank - 1 - axis)
    if is_known(vector):
        return np.reshape(vector, shape)
    return vector.builder.op("Reshape", vector, shape)


def _filled(x: Array, resize: Resize, extents: Extents) -> Array:
    """The image with the fill value wherever an output samples outside the input."""
    for axis in resize.axes:
        inside = axis.coordinates.inside(extents[axis.index])
        if not is_everywhere_inside(inside):
            fill = np.asarray(resize.fill).astype(x.dtype)
            x = np.where(_along(inside, axis.index, resize.input.rank), x, fill)
    return x


def _in_whole_levels(x: Tensor, resize: Resize) -> Tensor:
    """An integer image that was filtered in floats, rounded and clipped to its type. Any other is left as it is."""
    dtype = resize.output.dtype
    if dtype.is_float or x.dtype.kind != "f" or not isinstance(resize.arithmetic, Floating):
        return x
    limits = np.iinfo(dtype.numpy)
    # The cast below truncates.
    levels: Array = x if resize.arithmetic.truncates else np.floor(x + 0.5)
    clipped: Tensor = np.minimum(np.maximum(levels, float(limits.min)), float(limits.max))
    return clipped.astype(np.int32 if dtype.numpy.itemsize <= 4 else dtype.numpy)


def _split_alpha(x: Tensor) -> tuple[Tensor, Tensor]:
    """The colour channels, and the last channel."""
    end = np.iinfo(np.int32).max
    colour = x.builder.op("Slice", x, [0], [-1], [_CHANNEL_AXIS])
    alpha = x.builder.op("Slice", x, [-1], [end], [_CHANNEL_AXIS])
    return colour, alpha


def _premultiplied(x: Tensor) -> Tensor:
    """The image with its colours multiplied by `alpha / 255`, rounded as Pillow's MULDIV255 does."""
    colour, alpha = _split_alpha(x)
    product = colour * alpha + 128
    scaled = quotient(quotient(product, 256) + product, 256)
    return x.builder.op("Concat", scaled, alpha, axis=_CHANNEL_AXIS)


def _unpremultiplied(x: Tensor) -> Tensor:
    """The image with its colours divided by `alpha / 255` again. Where alpha is zero they stay as they are."""
    colour, alpha = _split_alpha(x)
    scaled = colour * 255
    divisor = np.where(alpha == 0, 255, alpha)
    restored = np.minimum(quotient(scaled, divisor), 255)
    return x.builder.op("Concat", restored, alpha, axis=_CHANNEL_AXIS)
