"""Each way in which a graph comes by a table.

Each gives the table and its unit: the weight that stands for one, which is 1 unless the weights are in fixed point.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from halfpixel.arrays import Array, arange, cast
from halfpixel.convert.plan import TableSource
from halfpixel.resize import rational
from halfpixel.resize.arithmetic import Floating, RoundEachPass
from halfpixel.resize.description import Axis, Resize
from halfpixel.resize.ranges import shares_one_table
from halfpixel.resize.sampling import Filter, Nearest
from halfpixel.resize.sizes import Extent
from halfpixel.resize.tables import Table


def table_for(resize: Resize, axis: Axis, extent: Extent, table_source: TableSource) -> tuple[Table, Array]:
    """The axis's table with its weights ready to multiply, and their unit."""
    if table_source is TableSource.STORED:
        all_extents = resize.all_extents(axis)
        assert all_extents is not None
        if shares_one_table(axis):
            return _start_of_longest(axis, extent, all_extents), 1
        return _stored(resize, axis, extent, all_extents)
    if table_source is TableSource.RATIONAL:
        assert isinstance(axis.sampler, Filter) and isinstance(resize.arithmetic, RoundEachPass)
        return rational.antialias_table(axis.sampler.kernel, extent, resize.arithmetic)
    return _evaluated(resize, axis, extent)


def _evaluated(resize: Resize, axis: Axis, extent: Extent) -> tuple[Table, Array]:
    """The table by the axis's own rules: a constant where the extent is known, and otherwise nodes."""
    table = axis.table(extent)
    arithmetic = resize.arithmetic
    if isinstance(arithmetic, Floating):
        return replace(table, weights=table.shared_weights(), real=None), 1
    unit = arithmetic.unit(table.weights)
    return replace(table, weights=arithmetic.quantise(table.weights, unit)), unit


def _start_of_longest(axis: Axis, extent: Extent, all_extents: Extent) -> Table:
    """A nearest table as the first `o` rows of the stored table of the largest size, clamped to the input."""
    longest = axis.table(Extent(all_extents.n[-1], all_extents.o[-1], all_extents.scale))
    indices = arange(extent.o).look_up(longest.indices.astype(np.int32))
    return Table(np.minimum(cast(indices, np.int64), extent.n - 1), 1)


def _stored(resize: Resize, axis: Axis, extent: Extent, all_extents: Extent) -> tuple[Table, Array]:
    """The table of the size at hand, cut out of constants in which those of all sizes lie end to end."""
    tables = []
    units = []
    for n, o in zip(all_extents.n, all_extents.o, strict=True):
        table, unit = _evaluated(resize, axis, Extent(n, o, all_extents.scale))
        tables.append(table)
        units.append(unit)

    # A range may skip lengths, so each length from the smallest on is mapped to the number of its table.
    smallest, largest = all_extents.n[0], all_extents.n[-1]
    table_numbers = np.searchsorted(all_extents.n, np.arange(smallest, largest + 1))

    def for_this_size(one_per_table: ArrayLike) -> Array:
        return (extent.n - smallest).look_up(np.asarray(one_per_table)[table_numbers])

    entry_counts = [table.indices.size for table in tables]
    start = for_this_size(np.cumsum([0, *entry_counts]))
    widths = np.array([table.taps for table in tables])
    width = for_this_size(widths)
    # The width that is read rises with the size, as TensorRT's profiles need. Surplus taps repeat the last one.
    taps = arange(for_this_size(np.maximum.accumulate(widths)))
    row_starts = start + arange(extent.o)[..., None] * width
    entries = row_starts + np.minimum(taps, width - 1)

    all_indices = np.concatenate([table.indices.ravel() for table in tables])
    indices = entries.look_up(all_indices.astype(np.int32))
    if isinstance(axis.sampler, Nearest):
        return Table(indices, 1), 1

    all_weights = np.concatenate([table.weights.ravel() for table in tables])
    weights = entries.look_up(all_weights)
    indices = cast(indices, np.int64)
    is_real = taps < width
    table = Table(indices, np.where(is_real, weights, 0), real=is_real)
    if resize.is_floating:
        return replace(table, weights=table.shared_weights()), 1
    return table, for_this_size(units)
