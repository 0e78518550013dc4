"""The lengths that a formula takes, as the dimension that a resize is planned for."""

import math

import numpy as np

from halfpixel.limits import MAX_COMBINATIONS
from halfpixel.shapes.specs import Dim, Variable
from halfpixel.sizes.algebra import Algebra
from halfpixel.sizes.formulas import Formula, Size


def dim_of(algebra: Algebra, size: Size, region: Size) -> Dim:
    """The narrowest dimension that we can show to hold the size, all over the region."""
    if not isinstance(size, Formula):
        return Dim(int(size))
    if (only := algebra.only_value(size, region)) is not None:
        return Dim(int(only))
    low = int(max(1, size.low))
    if not all(map(algebra.ranges.is_complete, size.variables)):
        return Dim(variable=Variable(low=low))
    grid = algebra.ranges.distinct(size, *([region] if isinstance(region, Formula) else []))
    if math.prod(grid.shape) > MAX_COMBINATIONS:
        return Dim(variable=Variable(low=low, high=int(size.high) if math.isfinite(size.high) else None))
    lengths = [np.unique(chunk.evaluate(size)[chunk.evaluate(region)]) for chunk in grid.chunks()]
    return Dim.spanning(np.concatenate(lengths))
