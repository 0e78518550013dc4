"""Whether a native Resize computes an axis, under every reading that the target may apply."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from halfpixel.mappings.onnx import ALIGNMENTS, TIE_WIDTH, Settings
from halfpixel.resize import allowances
from halfpixel.resize.coordinates import Alignment, Grid, OnnxCorners, Stepping
from halfpixel.resize.description import Axis, Resize
from halfpixel.resize.kernels import TRIANGLE
from halfpixel.resize.ranges import follows_scale, may_shrink, ratio_of
from halfpixel.resize.sampling import Edges, Filter, Nearest
from halfpixel.resize.sizes import Extent
from halfpixel.resize.tables import Table, distance, worst_case
from halfpixel.runtimes.targets import Target
from halfpixel.shapes.specs import DType

_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}


def matches(resize: Resize, axis: Axis, settings: Settings, target: Target, scale: float | None = None) -> bool:
    """Whether a node with these settings, and with sizes or else this scale, computes the axis at every size."""
    if extent := resize.known_extent(axis):
        return _tables_match(axis, extent, settings, target, scale)
    if settings.mode != "nearest":
        return _rules_match(resize, axis, settings, scale)
    # With a constant step, the table at the largest size begins with those at all the others.
    extents = resize.all_extents(axis)
    if extents is None or not isinstance(axis.sampler, Nearest) or (scale is None and ratio_of(extents) is None):
        return False
    alignments = (getattr(axis.coordinates, "alignment", None), ALIGNMENTS[settings.coordinate_transformation_mode])
    if (
        None in alignments
        or Alignment.CORNERS in alignments
        or (extents.scale is not None and not _is_plain(axis, extents))
    ):
        return False
    ends = [Extent(extents.n[end], extents.o[end], extents.scale) for end in (0, len(extents.n) // 2, -1)]
    return all(_tables_match(axis, extent, settings, target, scale) for extent in ends)


def certain_difference(axis: Axis, extent: Extent, settings: Settings, target: Target) -> Table | None:
    """The layer's table, if it is not the axis's under any reading."""
    wanted = _table(axis, extent)
    tables = [
        _table(reading, Extent(extent.n, extent.o, scale))
        for reading in _readings(axis, settings, target)
        for scale in (extent.scale, None)
    ]
    return (
        tables[0]
        if all(distance(wanted, table) > allowances.rounding_allowance(int(extent.n)) for table in tables)
        else None
    )


def worst_error(resize: Resize, settings: Settings, target: Target) -> float:
    """For an input of one shape: how far off a node with these settings can be on data within ±1."""
    errors, gains = [], []
    for axis in resize.axes:
        if extent := resize.known_extent(axis):
            wanted = _table(axis, extent)
            tables = [_table(reading, Extent(extent.n, extent.o)) for reading in _readings(axis, settings, target)]
            errors.append(max(distance(wanted, table) for table in tables))
            gains.append(max(1, wanted.gain(), tables[0].gain()))
    return worst_case(errors, gains)


def _readings(axis: Axis, settings: Settings, target: Target) -> list[Axis]:
    """TensorRT documents its coordinates as formulas and not their rounding, so every likely one must agree."""
    runtimes = [settings.axis(axis.index, axis.size)]
    if isinstance(sampler := runtimes[0].sampler, Nearest):
        # The graph may run in any release of ONNX Runtime.
        runtimes = [replace(runtimes[0], sampler=replace(sampler, tie_width=width)) for width in (0, TIE_WIDTH)]
    steppings = target.resize.possible_steppings
    if not steppings:
        return runtimes
    grids = [settings.grid(Stepping.PRODUCT_FIRST, DType.F64)]
    grids += [settings.grid(stepping) for stepping in (steppings if settings.mode == "nearest" else steppings[:1])]
    return [*runtimes, *(Axis(axis.index, axis.size, grid, settings.sampler()) for grid in grids)]


def _table(axis: Axis, extent: Extent) -> Table:
    return _cached_table(axis, int(extent.n), int(extent.o), extent.scale)


@lru_cache(maxsize=16)
def _cached_table(axis: Axis, n: int, o: int, scale: float | None) -> Table:
    return axis.table(Extent(np.int64(n), np.int64(o), scale))


def _tables_match(axis: Axis, extent: Extent, settings: Settings, target: Target, scale: float | None) -> bool:
    table = _table(axis, extent)
    if table.inside is not None or (settings.mode == "nearest" and np.abs(table.weights).max(axis=1).min() < 0.99):
        return False
    allowance = allowances.for_native_table(
        int(extent.n),
        is_nearest=settings.mode == "nearest",
        is_same_kernel=getattr(axis.sampler, "kernel", None) == getattr(settings.sampler(), "kernel", None),
    )
    if not settings.antialias and table.taps > _TAPS[settings.mode] and _needs_more_taps(table, settings, allowance):
        return False
    native = Extent(extent.n, extent.o, scale)
    return all(distance(table, _table(reading, native)) <= allowance for reading in _readings(axis, settings, target))


def _needs_more_taps(table: Table, settings: Settings, allowance: float) -> bool:
    """A quick no, by the middle row: what lies outside its largest weights is error under any coordinates."""
    middle = len(table.indices) // 2
    weights = np.bincount(table.indices[middle] - table.indices[middle].min(), table.weights[middle])
    return bool(np.sort(np.abs(weights))[: -_TAPS[settings.mode]].sum() > allowance)


def _rules_match(resize: Resize, axis: Axis, settings: Settings, scale: float | None) -> bool:
    source, native = axis.sampler, settings.sampler()
    grid = Grid(Alignment.CORNERS) if type(axis.coordinates) is OnnxCorners else axis.coordinates
    if not (isinstance(source, Filter) and isinstance(native, Filter) and isinstance(grid, Grid)) or source.phases:
        return False
    widens = source.antialias and may_shrink(resize, axis)
    # A triangle that isn't widened has one tap inside at the border, so all edge rules agree.
    same_edges = (source.edges is Edges.DROP) == (native.edges is Edges.DROP) or (
        source.kernel == TRIANGLE and not widens
    )
    wanted = settings.grid(grid.stepping)
    may_be_lone = resize.output.dims[axis.index].smallest == 1 and grid.alignment is Alignment.HALF_PIXEL
    if scale is None:
        same_step = not follows_scale(resize, axis)
    else:
        extents = resize.all_extents(axis)
        same_step = extents is not None and _is_plain(axis, extents) and not grid.centred and not grid.alignment.inset
    return (
        source.kernel == native.kernel
        and widens == native.antialias
        and same_edges
        and same_step
        and grid.alignment is wanted.alignment
        and not (widens and grid.alignment.inset)
        and (grid.lone_pixel_first == wanted.lone_pixel_first or not may_be_lone)
    )


def _is_plain(axis: Axis, extents: Extent) -> bool:
    """Whether the given scale sets the step at every size, with no shortcut and no shift."""
    multiples = getattr(axis.coordinates, "unscaled_at", ())
    takes_shortcut = any(extents.scale != k and np.any(extents.o == k * extents.n) for k in multiples)
    return not takes_shortcut and not (getattr(axis.coordinates, "centred", False) and ratio_of(extents) is None)
