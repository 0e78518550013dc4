"""Each way in which a graph comes by a table."""

from dataclasses import replace

import numpy as np

from halfpixel.convert.planning.plan import TableSource
from halfpixel.resize import rational
from halfpixel.resize.arithmetic import Floating, RoundEachPass
from halfpixel.resize.arrays import Array, arange, cast
from halfpixel.resize.description import Axis, Resize
from halfpixel.resize.ranges import shares_one_table
from halfpixel.resize.sampling import Filter, Nearest
from halfpixel.resize.sizes import Extent
from halfpixel.resize.tables import Table


def table_for(resize: Resize, axis: Axis, extent: Extent, table_source: TableSource) -> tuple[Table, Array]:
    """The table with its weights ready to multiply, and the weight that stands for one."""
    if table_source is TableSource.STORED:
        return _stored(resize, axis, extent)
    if table_source is TableSource.RATIONAL:
        assert isinstance(axis.sampler, Filter) and isinstance(resize.arithmetic, RoundEachPass)
        return rational.antialias_table(axis.sampler.kernel, extent, resize.arithmetic)
    return _evaluated(resize, axis, extent)


def _evaluated(resize: Resize, axis: Axis, extent: Extent) -> tuple[Table, Array]:
    table, arithmetic = axis.table(extent), resize.arithmetic
    if isinstance(arithmetic, Floating):
        return replace(table, weights=table.shared_weights(), real=None), 1
    unit = arithmetic.unit(table.weights)
    return replace(table, weights=arithmetic.quantise(table.weights, unit)), unit


def _stored(resize: Resize, axis: Axis, extent: Extent) -> tuple[Table, Array]:
    """The tables of all sizes lie end to end in one constant, and the graph cuts out its own."""
    extents = resize.all_extents(axis)
    assert extents is not None
    if shares_one_table(axis):
        longest = axis.table(Extent(extents.n[-1], extents.o[-1], extents.scale))
        indices = cast(arange(extent.o).look_up(longest.indices.astype(np.int32)), np.int64)
        return Table(np.minimum(indices, extent.n - 1), 1), 1

    made = [_evaluated(resize, axis, Extent(n, o, extents.scale)) for n, o in zip(extents.n, extents.o, strict=True)]
    tables, units = zip(*made, strict=True)
    slots = np.searchsorted(extents.n, np.arange(extents.n[0], extents.n[-1] + 1))

    def for_this_size(values: Array) -> Array:
        return (extent.n - extents.n[0]).look_up(np.asarray(values)[slots])

    start = for_this_size(np.cumsum([0, *(table.indices.size for table in tables)]))
    # The width that is read rises with the size, as TensorRT's profiles need. Surplus taps weigh nothing.
    widths = np.array([table.taps for table in tables])
    width, tap = for_this_size(widths), arange(for_this_size(np.maximum.accumulate(widths)))
    cells = start + arange(extent.o)[..., None] * width + np.minimum(tap, width - 1)
    indices = cells.look_up(np.concatenate([table.indices.ravel() for table in tables]).astype(np.int32))
    if isinstance(axis.sampler, Nearest):
        return Table(indices, 1), 1
    weights = cells.look_up(np.concatenate([table.weights.ravel() for table in tables]))
    table = Table(cast(indices, np.int64), np.where(tap < width, weights, 0), real=tap < width)
    return (replace(table, weights=table.shared_weights()), 1) if resize.is_floating else (table, for_this_size(units))
