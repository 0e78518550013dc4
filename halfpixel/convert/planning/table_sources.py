"""How a graph gets a table whose sizes are known only at run time."""

from halfpixel.convert.plan import TableSource
from halfpixel.errors import HalfpixelError
from halfpixel.limits import MAX_STORED
from halfpixel.resize.description import Axis, Resize
from halfpixel.resize.ranges import has_rational_weights, jumps_at_ties, stored_entries
from halfpixel.runtimes.targets import Target
from halfpixel.shapes.specs import DType


def table_source_for(resize: Resize, axis: Axis, target: Target) -> TableSource:
    """Choose where the table of an axis with varying sizes comes from.

    The graph computes it as the source does, unless that takes float64 and the target has none. Fixed point then
    gets an exact stand-in where there is one, and else may be a level off. A kernel that jumps at ties would be off
    by whole pixels, so it is exact or refused.
    """
    if axis.coordinates.precision is not DType.F64 or target.has_float64:
        return TableSource.COMPUTED
    jumps = jumps_at_ties(axis)
    if resize.is_floating and not jumps:
        # A smooth filter in float32 differs only by rounding.
        return TableSource.NARROWED
    is_rational = has_rational_weights(resize, axis)
    if is_rational and not resize.meets_ties:
        return TableSource.RATIONAL
    if stored_entries(resize, axis) <= MAX_STORED:
        return TableSource.STORED
    if jumps:
        raise HalfpixelError(
            f"the source decides ties in float64, which {target} lacks, so axis {axis.index} needs a stored table for "
            f"each size; give it a range that needs at most {MAX_STORED} entries, such as 32..2048 with a fixed "
            "output size, or use a smooth filter or target='onnxruntime'"
        )
    return TableSource.RATIONAL if is_rational else TableSource.NARROWED
