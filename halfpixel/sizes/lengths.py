"""The lengths that a formula takes, as the dimension that a resize is planned for."""

import math

import numpy as np

from halfpixel.limits import MAX_COMBINATIONS
from halfpixel.shapes.specs import UNKNOWN, Dim, Variable
from halfpixel.sizes.algebra import Algebra
from halfpixel.sizes.formulas import Formula, Size
from halfpixel.sizes.ranges import Grid

# Along each axis, so many sizes are tried for the extremes of a monotonic formula.
_TRIED = 2048


def dim_of(algebra: Algebra, size: Size, region: Size = True, *, is_monotonic: bool = False) -> Dim:
    """The narrowest dimension that we can show to hold the size, all over the region."""
    if not isinstance(size, Formula):
        return Dim(int(size))
    if size.is_data_dependent:
        return UNKNOWN
    if (only := algebra.only_value(size, region)) is not None:
        return Dim(int(only))
    low = int(max(1, size.low))
    if not all(map(algebra.ranges.is_complete, size.variables)):
        return Dim(variable=Variable(low=low))

    grid = algebra.ranges.distinct(size, region)
    if is_monotonic:
        grid = Grid({name: _spread(along) for name, along in grid.positions.items()})
    elif math.prod(grid.shape) > MAX_COMBINATIONS:
        return Dim(variable=Variable(low=low, high=int(size.high) if math.isfinite(size.high) else None))
    lengths = np.concatenate([np.unique(chunk.evaluate(size)[chunk.evaluate(region)]) for chunk in grid.chunks()])
    return Dim.spanning(np.arange(lengths.min(), lengths.max() + 1) if is_monotonic else lengths)


def _spread(positions: np.ndarray) -> np.ndarray:
    return positions[np.linspace(0, positions.size - 1, min(positions.size, _TRIED), dtype=int)]
