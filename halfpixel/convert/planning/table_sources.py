"""How a graph gets a table whose sizes are known only at run time."""

import numpy as np

from halfpixel.convert.planning.matching import follows_scale
from halfpixel.convert.planning.plan import TableSource
from halfpixel.errors import HalfpixelError
from halfpixel.limits import MAX_STORED
from halfpixel.resize.arithmetic import RoundEachPass
from halfpixel.resize.coordinates import Alignment, AreaFallback, Grid
from halfpixel.resize.description import Axis, Resize
from halfpixel.resize.rational import fits_int64
from halfpixel.resize.sampling import Filter, Nearest
from halfpixel.resize.sizes import ByScale
from halfpixel.runtimes.targets import Target
from halfpixel.shapes.specs import DType


def table_source_for(resize: Resize, axis: Axis, target: Target) -> TableSource:
    if axis.coordinates.precision is not DType.F64 or target.has_doubles:
        return TableSource.COMPUTED
    jumps = _jumps(axis)
    if resize.is_floating and not jumps:
        return TableSource.NARROWED
    is_rational = _is_rational(resize, axis)
    if is_rational and not resize.meets_ties:
        return TableSource.RATIONAL
    if _stored_entries(resize, axis) <= MAX_STORED:
        return TableSource.STORED
    if jumps:
        raise HalfpixelError(
            f"the source decides ties in float64, which TensorRT lacks, so axis {axis.index} needs a stored table for "
            f"each size; give it a range that needs at most {MAX_STORED} entries, such as 32..2048 with a fixed "
            "output size, or use a smooth filter or target='onnxruntime'"
        )
    return TableSource.RATIONAL if is_rational else TableSource.NARROWED


def shares_one_table(axis: Axis) -> bool:
    """With a given scale, nearest picks the same pixels at every size, up to where the input ends."""
    return isinstance(axis.sampler, Nearest) and isinstance(axis.size, ByScale) and axis.size.keeps_scale


def _jumps(axis: Axis) -> bool:
    """Whether the last bit of a position can move a whole pixel's weight."""
    has_jump = isinstance(axis.sampler, Filter) and axis.sampler.kernel.jumps
    return has_jump or isinstance(axis.sampler, Nearest) or isinstance(axis.coordinates, AreaFallback)


def _is_rational(resize: Resize, axis: Axis) -> bool:
    """Pillow's and PyTorch's antialiased polynomial filters."""
    grid, sampler = axis.coordinates, axis.sampler
    if not (isinstance(resize.arithmetic, RoundEachPass) and isinstance(grid, Grid) and isinstance(sampler, Filter)):
        return False
    is_plain = sampler.antialias and grid.alignment is Alignment.HALF_PIXEL and not follows_scale(resize, axis)
    return is_plain and fits_int64(sampler.kernel, resize.input.dims[axis.index], resize.output.dims[axis.index])


def _stored_entries(resize: Resize, axis: Axis) -> float:
    extents = resize.all_extents(axis)
    if extents is None or resize.input.dims[axis.index].largest is None:
        return np.inf
    if shares_one_table(axis):
        return float(extents.o[-1])
    return float(np.sum(extents.o * axis.typical_taps(extents.n / extents.o)))
