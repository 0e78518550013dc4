"""Whether a native Resize computes an axis, under every reading that the target may apply.

A reading is one way to turn a node's settings into a table. Readings differ in how they round.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from halfpixel.mappings.onnx import ALIGNMENTS, TIE_WIDTH, Settings
from halfpixel.resize import allowances
from halfpixel.resize.coordinates import Alignment, Grid, OnnxCorners, Stepping
from halfpixel.resize.description import Axis, Resize
from halfpixel.resize.kernels import TRIANGLE, Kernel
from halfpixel.resize.ranges import follows_scale, may_shrink, ratio_of
from halfpixel.resize.sampling import Edges, Filter, Nearest, Sampler
from halfpixel.resize.sizes import Extent
from halfpixel.resize.tables import Table, distance, worst_case
from halfpixel.runtimes.targets import Target
from halfpixel.shapes.specs import DType

# How many inputs an output reads in each mode, without antialias.
_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
# A row whose largest weight is below this is plainly no copy of one pixel.
_LEAST_WEIGHT_OF_A_COPY = 0.99


def matches(resize: Resize, axis: Axis, settings: Settings, target: Target, scale: float | None = None) -> bool:
    """Whether a node with these settings, and with sizes or else this scale, computes the axis at every size."""
    extent = resize.known_extent(axis)
    if extent is not None:
        return _tables_match(axis, extent, settings, target, scale)
    if settings.mode == "nearest":
        return _nearest_matches_over_range(resize, axis, settings, target, scale)
    return _filter_matches_over_range(resize, axis, settings, scale)


def certain_difference(axis: Axis, extent: Extent, settings: Settings, target: Target) -> Table | None:
    """The table of a node with these settings, if it differs from the axis's under every reading.

    Each reading is tried both with the given scale and with `n / o`, since a target may step by either.
    """
    wanted = _table(axis, extent)
    tables = []
    for reading in _readings(axis, settings, target):
        tables.append(_table(reading, Extent(extent.n, extent.o, extent.scale)))
        tables.append(_table(reading, Extent(extent.n, extent.o)))
    allowance = allowances.rounding_allowance(int(extent.n))
    if all(distance(wanted, table) > allowance for table in tables):
        return tables[0]
    return None


def worst_error(resize: Resize, settings: Settings, target: Target) -> float:
    """How far off a node with these settings can be on data within ±1, for an input of one shape."""
    errors = []
    gains = []
    for axis in resize.axes:
        extent = resize.known_extent(axis)
        if extent is None:
            continue
        wanted = _table(axis, extent)
        tables = [_table(reading, Extent(extent.n, extent.o)) for reading in _readings(axis, settings, target)]
        errors.append(max(distance(wanted, table) for table in tables))
        gains.append(max(1, wanted.gain(), tables[0].gain()))
    return worst_case(errors, gains)


def _readings(axis: Axis, settings: Settings, target: Target) -> list[Axis]:
    """Each axis that a node with these settings may turn out to be: ONNX Runtime's, and then the target's own.

    TensorRT documents its coordinates as formulas and not their rounding, so every likely rounding is listed.
    """
    runtime = settings.axis(axis.index, axis.size)
    readings = [runtime]
    if isinstance(runtime.sampler, Nearest):
        # The graph may run in any release of ONNX Runtime, and only the later ones give a tie some width.
        readings = [replace(runtime, sampler=replace(runtime.sampler, tie_width=width)) for width in (0, TIE_WIDTH)]

    steppings = target.resize.possible_steppings
    if not steppings:
        return readings
    if settings.mode != "nearest":
        # A filter has no ties for the last bit to decide, so the likeliest rounding stands for all.
        steppings = steppings[:1]
    exact = settings.grid(Stepping.PRODUCT_FIRST, DType.F64)
    rounded = [settings.grid(stepping) for stepping in steppings]
    for grid in [exact, *rounded]:
        readings.append(Axis(axis.index, axis.size, grid, settings.sampler()))
    return readings


def _table(axis: Axis, extent: Extent) -> Table:
    """The axis's table, cached, since the same one is compared with many candidate settings."""
    return _cached_table(axis, int(extent.n), int(extent.o), extent.scale)


@lru_cache(maxsize=16)
def _cached_table(axis: Axis, n: int, o: int, scale: float | None) -> Table:
    return axis.table(Extent(np.int64(n), np.int64(o), scale))


def _tables_match(axis: Axis, extent: Extent, settings: Settings, target: Target, scale: float | None) -> bool:
    """Whether, at one size, every reading of the node has the axis's table."""
    # A range without a bound may start with sizes that a small scale leaves nothing of.
    if extent.o < 1:
        return True
    table = _table(axis, extent)
    takes_fill_value = table.inside is not None
    if takes_fill_value:
        return False
    is_nearest = settings.mode == "nearest"
    if is_nearest and np.abs(table.weights).max(axis=1).min() < _LEAST_WEIGHT_OF_A_COPY:
        return False
    is_same_kernel = _kernel_of(axis.sampler) == _kernel_of(settings.sampler())
    allowance = allowances.for_native_table(int(extent.n), is_nearest=is_nearest, is_same_kernel=is_same_kernel)
    if not settings.antialias and _needs_more_taps(table, _TAPS[settings.mode], allowance):
        return False
    node_extent = Extent(extent.n, extent.o, scale)
    readings = _readings(axis, settings, target)
    return all(distance(table, _table(reading, node_extent)) <= allowance for reading in readings)


def _kernel_of(sampler: Sampler) -> Kernel | None:
    return sampler.kernel if isinstance(sampler, Filter) else None


def _needs_more_taps(table: Table, taps: int, allowance: float) -> bool:
    """Whether the table's middle row is too wide for a node that reads so many taps.

    Whatever lies outside the row's largest weights is error under any coordinates, so no reading need be tried.
    """
    if table.taps <= taps:
        return False
    middle = len(table.indices) // 2
    indices = table.indices[middle]
    # A row may read one pixel several times.
    pixel_weights = np.bincount(indices - indices.min(), table.weights[middle])
    left_out = np.sort(np.abs(pixel_weights))[:-taps]
    return bool(left_out.sum() > allowance)


def _nearest_matches_over_range(
    resize: Resize, axis: Axis, settings: Settings, target: Target, scale: float | None
) -> bool:
    """Whether a nearest node picks the axis's pixels at every size of a range.

    That can be shown only where the step is constant: the table at the largest size then begins with all the others.
    """
    extents = resize.all_extents(axis)
    if extents is None or not isinstance(axis.sampler, Nearest) or not isinstance(axis.coordinates, Grid):
        return False
    if scale is None and ratio_of(extents) is None:
        return False
    # With aligned corners the step is (n − 1) / (o − 1), which changes with the size.
    if Alignment.CORNERS in (axis.coordinates.alignment, ALIGNMENTS[settings.coordinate_transformation_mode]):
        return False
    if extents.scale is not None and not _steps_by_scale_alone(axis, extents):
        return False
    smallest_middle_and_largest = (0, len(extents.n) // 2, -1)
    for position in smallest_middle_and_largest:
        extent = Extent(extents.n[position], extents.o[position], extents.scale)
        if not _tables_match(axis, extent, settings, target, scale):
            return False
    return True


def _filter_matches_over_range(resize: Resize, axis: Axis, settings: Settings, scale: float | None) -> bool:
    """Whether a linear or cubic node follows the axis's own rules, and so has its table at every size of a range."""
    source_filter = axis.sampler
    node_filter = settings.sampler()
    if not isinstance(source_filter, Filter) or not isinstance(node_filter, Filter) or source_filter.phases:
        return False
    # Not isinstance: a crop is a subclass, and samples elsewhere.
    source_grid = Grid(Alignment.CORNERS) if type(axis.coordinates) is OnnxCorners else axis.coordinates
    if not isinstance(source_grid, Grid):
        return False
    node_grid = settings.grid(source_grid.stepping)

    widens = source_filter.antialias and may_shrink(resize, axis)
    same_weights = source_filter.kernel == node_filter.kernel and widens == node_filter.antialias

    # A triangle that isn't widened has one tap inside at the border, so all edge rules agree.
    any_edges_do = source_filter.kernel == TRIANGLE and not widens
    same_edges = any_edges_do or (source_filter.edges is Edges.DROP) == (node_filter.edges is Edges.DROP)

    if scale is None:
        same_step = not follows_scale(resize, axis)
    elif source_grid.centred or source_grid.alignment.inset:
        same_step = False
    else:
        extents = resize.all_extents(axis)
        same_step = extents is not None and _steps_by_scale_alone(axis, extents)

    # With aligned corners, ONNX widens its filter by another step than the one between its positions.
    widens_by_corner_step = widens and source_grid.alignment.inset
    same_alignment = source_grid.alignment is node_grid.alignment and not widens_by_corner_step

    # half_pixel and pytorch_half_pixel differ only on an output of one pixel.
    may_be_lone = resize.output.dims[axis.index].smallest == 1 and source_grid.alignment is Alignment.HALF_PIXEL
    same_lone_pixel = not may_be_lone or source_grid.lone_pixel_first == node_grid.lone_pixel_first

    return same_weights and same_edges and same_step and same_alignment and same_lone_pixel


def _steps_by_scale_alone(axis: Axis, extents: Extent) -> bool:
    """Whether the given scale sets the step at every size, with no shortcut and no shift."""
    grid = axis.coordinates
    if not isinstance(grid, Grid):
        return True
    for multiple in grid.unscaled_at:
        if extents.scale != multiple and np.any(extents.o == multiple * extents.n):
            return False
    is_shifted = grid.centred and ratio_of(extents) is None
    return not is_shifted
