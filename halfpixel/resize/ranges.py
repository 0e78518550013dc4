"""What holds for one axis of a resize over all the sizes that its input may take."""

from fractions import Fraction

import numpy as np

from halfpixel.resize.arithmetic import RoundEachPass
from halfpixel.resize.coordinates import Alignment, AreaFallback, Grid, OnnxCorners
from halfpixel.resize.description import Axis, Resize
from halfpixel.resize.rational import fits_int64
from halfpixel.resize.sampling import Filter, Nearest
from halfpixel.resize.sizes import ByScale, Extent, FitRounding, KeepAspect, SizeRule, ToSize

_FLOAT32_EPSILON = 2.0**-23


def ratio_of(extents: Extent) -> Fraction | None:
    """`o / n`, where that is the same at every size."""
    ratio = Fraction(int(extents.o[0]), int(extents.n[0]))
    return ratio if np.array_equal(extents.o * ratio.denominator, extents.n * ratio.numerator) else None


def follows_scale(resize: Resize, axis: Axis) -> bool:
    """Whether the step may be anything but the plain `n / o`."""
    if type(axis.coordinates) is OnnxCorners:
        return False
    extents = resize.all_extents(axis)
    if extents is None:
        return _gives_scale(axis.size)
    if extents.scale is None:
        return False
    return not np.allclose(extents.n * extents.scale, extents.o, rtol=_FLOAT32_EPSILON, atol=0)


def _gives_scale(size: SizeRule) -> bool:
    """Whether the rule hands a scale to the coordinates."""
    if isinstance(size, ToSize):
        return size.scale is not None or size.step is not None
    if isinstance(size, ByScale):
        return size.keeps_scale
    return isinstance(size, KeepAspect) and size.rounding is FitRounding.ONNX


def may_shrink(resize: Resize, axis: Axis) -> bool:
    """Whether the axis may get shorter at some size, or has a scale below one."""
    extents = resize.all_extents(axis)
    if extents is None:
        largest = resize.input.dims[axis.index].largest
        return largest is None or largest > resize.output.dims[axis.index].smallest
    return bool(np.any(extents.o < extents.n)) or (extents.scale or 1) < 1


def shares_one_table(axis: Axis) -> bool:
    """Whether the largest size's table serves all sizes.

    With a given scale, nearest picks the same pixels at every size, up to where the input ends.
    """
    return isinstance(axis.sampler, Nearest) and isinstance(axis.size, ByScale) and axis.size.keeps_scale


def jumps_at_ties(axis: Axis) -> bool:
    """Whether the last bit of a position can move a whole pixel's weight."""
    has_jump = isinstance(axis.sampler, Filter) and axis.sampler.kernel.jumps
    return has_jump or isinstance(axis.sampler, Nearest) or isinstance(axis.coordinates, AreaFallback)


def has_rational_weights(resize: Resize, axis: Axis) -> bool:
    """Whether `rational.antialias_table` can compute the axis's weights at every size.

    It covers Pillow's and PyTorch's antialiased polynomial filters, on half-pixel centres with the step `n / o`.
    """
    grid = axis.coordinates
    sampler = axis.sampler
    if not (isinstance(resize.arithmetic, RoundEachPass) and isinstance(grid, Grid) and isinstance(sampler, Filter)):
        return False
    if not sampler.antialias or grid.alignment is not Alignment.HALF_PIXEL or follows_scale(resize, axis):
        return False
    return fits_int64(sampler.kernel, resize.input.dims[axis.index], resize.output.dims[axis.index])


def stored_entries(resize: Resize, axis: Axis) -> float:
    """About how many entries the tables for all of the axis's sizes hold. Infinite where they can't be listed."""
    extents = resize.all_extents(axis)
    if extents is None or resize.input.dims[axis.index].largest is None:
        return np.inf
    if shares_one_table(axis):
        return float(extents.o[-1])
    return float(np.sum(extents.o * axis.typical_taps(extents.n / extents.o)))
