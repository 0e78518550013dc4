"""Find the settings of a native Resize that are exact, under every reading that the target may apply."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from itertools import product

import numpy as np

from halfpixel.convert.planning.plan import Native, Target
from halfpixel.mappings.onnx import ALIGNMENTS, ROUNDINGS, TIE_WIDTH, Settings
from halfpixel.resize.coordinates import Alignment, Grid, OnnxCorners, Stepping
from halfpixel.resize.description import Axis, Resize
from halfpixel.resize.kernels import TRIANGLE
from halfpixel.resize.sampling import Edges, Filter, Nearest
from halfpixel.resize.shapes import DType
from halfpixel.resize.sizes import Extent, FitRounding, KeepAspect
from halfpixel.resize.tables import Table, distance, rounding_allowance, worst_case

COORDINATES_OPSET = 11
_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
_COORDINATES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
# The planner leaves part of the allowance to the check, which compares real kernels and not their tables.
_SHARE_OF_ALLOWANCE = 0.75
# Past this, the allowance of a very long axis would let one kernel pass for another.
_ALLOWANCE_BETWEEN_KERNELS = 1e-3


def takes_type(resize: Resize) -> bool:
    """A native Resize computes in float32, which holds a filtered integer to a level but may not copy one."""
    dtype = resize.input.dtype
    return resize.is_floating and dtype.numpy.itemsize <= 4 and (dtype.is_float or not resize.only_copies)


def find(resize: Resize, axes: Sequence[Axis], target: Target, opset: int = 18) -> Native | None:
    """One native Resize for all these axes."""
    found = _find(resize, axes, target, opset)
    if found is None or found.settings.mode == "nearest" or len(axes) > 1:
        return found
    index, last = axes[0].index, resize.input.rank - 1
    own = {axis.index for axis in resize.axes}
    if own == {last} and last == 2:
        return replace(found, as_rows=True)
    # With only the width to change, ONNX Runtime takes channels-last for channels-first and filters across channels.
    return None if own == {last - 2, last - 1} and index == last - 1 else found


def find_part(resize: Resize, axis: Axis, target: Target, opset: int) -> Native | None:
    """A native Resize for one axis, where tables do the others."""
    found = _find(resize, [axis], target, opset)
    if found is None or found.settings.mode == "nearest":
        return found
    return replace(found, as_rows=True) if axis.index == resize.input.rank - 1 else None


def _find(resize: Resize, axes: Sequence[Axis], target: Target, opset: int) -> Native | None:
    if opset < COORDINATES_OPSET:
        return _legacy(resize, axes, target) if opset >= 9 else None
    given = _given_scales(resize, axes) if target is Target.ONNXRUNTIME else None
    for settings in _candidates(axes[0], target):
        if settings.antialias and opset < 18:
            continue
        if not fits_runtime(resize.input.rank, [axis.index for axis in axes], settings, rearranged=True):
            continue
        if all(matches(resize, axis, settings, target) for axis in axes):
            # Scales spare a graph with varying shapes the arithmetic on them.
            return Native(tuple(axes), settings, None if resize.input.is_fixed else _constant_ratios(resize, axes))
        if given and all(
            matches(resize, axis, settings, target, scale) for axis, scale in zip(axes, given, strict=True)
        ):
            return Native(tuple(axes), settings, given)
    return None


def closest(resize: Resize, target: Target) -> tuple[Settings, float]:
    """For an input of one shape: the native settings with the least worst-case error on data within ±1."""
    extents = {axis: extent for axis in resize.axes if (extent := resize.known_extent(axis))}

    def error(settings: Settings) -> float:
        errors, gains = [], []
        for axis, extent in extents.items():
            wanted = _table(axis, extent)
            tables = [_table(reading, Extent(extent.n, extent.o)) for reading in _readings(axis, settings, target)]
            errors.append(max(distance(wanted, table) for table in tables))
            gains.append(max(1, wanted.gain(), tables[0].gain()))
        return worst_case(errors, gains)

    everything = dict.fromkeys([*_candidates(resize.axes[0], target), *_smooth_candidates((-0.75, -0.5), target)])
    return min(((settings, error(settings)) for settings in everything), key=lambda pair: round(pair[1], 6))


def fits_runtime(rank: int, indices: Sequence[int], settings: Settings, *, rearranged: bool = False) -> bool:
    """Whether both ONNX Runtime and TensorRT have a kernel for these axes, if need be once they are moved last."""
    most = 2 if settings.mode == "cubic" or settings.antialias else 3
    if rearranged:
        return len(indices) <= most and (settings.mode == "nearest" or rank <= most + 2)
    first = min(indices, default=rank)
    if settings.mode == "nearest" or first < rank - most:
        return first >= rank - most
    # ONNX Runtime takes rank 3 as a volume, where a NaN would leak into the next channel through a zero weight.
    layouts = {2: [{0, 1}], 3: [{0, 1, 2}] * (len(indices) == 3), 4: [{2, 3}, {1, 2}], 5: [{2, 3, 4}] * (most == 3)}
    return any(set(indices) <= layout for layout in layouts.get(rank, []))


def matches(resize: Resize, axis: Axis, settings: Settings, target: Target, scale: float | None = None) -> bool:
    """Whether a node with these settings, and with sizes or else this scale, computes the axis at every size."""
    if extent := resize.known_extent(axis):
        return _tables_match(axis, extent, settings, target, scale)
    if settings.mode != "nearest":
        return _rules_match(resize, axis, settings, scale)
    # With a constant step, the table at the largest size begins with those at all the others.
    reach = resize.reach(axis)
    if reach is None or not isinstance(axis.sampler, Nearest) or (scale is None and ratio_of(reach) is None):
        return False
    alignments = (getattr(axis.coordinates, "alignment", None), ALIGNMENTS[settings.coordinate_transformation_mode])
    if (
        None in alignments
        or Alignment.CORNERS in alignments
        or (reach.scale is not None and not _is_plain(axis, reach))
    ):
        return False
    ends = [Extent(reach.n[end], reach.o[end], reach.scale) for end in (0, len(reach.n) // 2, -1)]
    return all(_tables_match(axis, extent, settings, target, scale) for extent in ends)


def certain_difference(axis: Axis, extent: Extent, settings: Settings) -> Table | None:
    """The layer's table, if it is not the axis's under any reading."""
    wanted = _table(axis, extent)
    tables = [
        _table(reading, Extent(extent.n, extent.o, scale))
        for reading in _readings(axis, settings, Target.TENSORRT)
        for scale in (extent.scale, None)
    ]
    return tables[0] if all(distance(wanted, table) > rounding_allowance(int(extent.n)) for table in tables) else None


def ratio_of(reach: Extent) -> Fraction | None:
    """`o / n`, where that is the same at every size."""
    ratio = Fraction(int(reach.o[0]), int(reach.n[0]))
    return ratio if np.array_equal(reach.o * ratio.denominator, reach.n * ratio.numerator) else None


def follows_scale(resize: Resize, axis: Axis) -> bool:
    """Whether the step may be anything but the plain `n / o`."""
    if type(axis.coordinates) is OnnxCorners:
        return False
    reach = resize.reach(axis)
    if reach is None:
        is_onnx_aspect = isinstance(axis.size, KeepAspect) and axis.size.rounding is FitRounding.ONNX
        return (
            is_onnx_aspect or getattr(axis.size, "keeps_scale", False) or getattr(axis.size, "scale", None) is not None
        )
    return reach.scale is not None and not np.allclose(reach.n * reach.scale, reach.o, rtol=2.0**-23, atol=0)


def may_shrink(resize: Resize, axis: Axis) -> bool:
    reach = resize.reach(axis)
    if reach is None:
        largest = resize.input.dims[axis.index].largest
        return largest is None or largest > resize.output.dims[axis.index].smallest
    return bool(np.any(reach.o < reach.n)) or (reach.scale or 1) < 1


def _legacy(resize: Resize, axes: Sequence[Axis], target: Target) -> Native | None:
    """Before opset 11 a node is asymmetric and takes scales, and the runtimes agree only where it enlarges."""
    scales, indices = _constant_ratios(resize, axes), [axis.index for axis in axes]
    for settings in (Settings(mode, "asymmetric", "floor") for mode in ("nearest", "linear")):
        is_possible = scales and min(scales) >= 1 and fits_runtime(resize.input.rank, indices, settings)
        if is_possible and all(matches(resize, axis, settings, target) for axis in axes):
            return Native(tuple(axes), settings, scales)
    return None


def _candidates(axis: Axis, target: Target) -> Iterator[Settings]:
    """The likeliest first. A filter can equal nearest or linear, as an area does at a factor of two."""
    nearest = [Settings("nearest", name, rounding) for rounding in ROUNDINGS for name in _COORDINATES]
    if isinstance(axis.sampler, Nearest):
        own = getattr(axis.coordinates, "alignment", None)
        yield from sorted(nearest, key=lambda settings: ALIGNMENTS[settings.coordinate_transformation_mode] is not own)
        return
    cubic_a = axis.sampler.kernel.cubic_a if isinstance(axis.sampler, Filter) else None
    yield from _smooth_candidates(() if cubic_a is None else (cubic_a,), target)
    if not isinstance(axis.sampler, Filter) or axis.sampler.kernel.jumps:
        yield from nearest


def _smooth_candidates(cubic_as: Sequence[float], target: Target) -> Iterator[Settings]:
    for antialias in (False, True) if target is Target.ONNXRUNTIME else (False,):
        for a, excludes, name in product(cubic_as, (False, True), _COORDINATES):
            yield Settings("cubic", name, cubic_coeff_a=a, exclude_outside=excludes, antialias=antialias)
        for excludes, name in product({False, antialias}, _COORDINATES):
            yield Settings("linear", name, exclude_outside=excludes, antialias=antialias)


def _readings(axis: Axis, settings: Settings, target: Target) -> list[Axis]:
    """TensorRT documents its coordinates as formulas and not their rounding, so every likely one must agree."""
    runtimes = [settings.axis(axis.index, axis.size)]
    if isinstance(sampler := runtimes[0].sampler, Nearest):
        # The graph may run in any release of ONNX Runtime.
        runtimes = [replace(runtimes[0], sampler=replace(sampler, tie_width=width)) for width in (0, TIE_WIDTH)]
    if target is Target.ONNXRUNTIME:
        return runtimes
    steppings = (Stepping.RATIO, Stepping.DIVIDED, Stepping.INVERTED, Stepping.FUSED)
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
    allowance = _SHARE_OF_ALLOWANCE * rounding_allowance(1 if settings.mode == "nearest" else int(extent.n))
    if getattr(axis.sampler, "kernel", None) != getattr(settings.sampler(), "kernel", None):
        allowance = min(allowance, _ALLOWANCE_BETWEEN_KERNELS)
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
        reach = resize.reach(axis)
        same_step = reach is not None and _is_plain(axis, reach) and not grid.centred and not grid.alignment.inset
    return (
        source.kernel == native.kernel
        and widens == native.antialias
        and same_edges
        and same_step
        and grid.alignment is wanted.alignment
        and not (widens and grid.alignment.inset)
        and (grid.lone_pixel_first == wanted.lone_pixel_first or not may_be_lone)
    )


def _is_plain(axis: Axis, reach: Extent) -> bool:
    """Whether the given scale sets the step at every size, with no shortcut and no shift."""
    multiples = getattr(axis.coordinates, "unscaled_at", ())
    takes_shortcut = any(reach.scale != k and np.any(reach.o == k * reach.n) for k in multiples)
    return not takes_shortcut and not (getattr(axis.coordinates, "centred", False) and ratio_of(reach) is None)


def _given_scales(resize: Resize, axes: Sequence[Axis]) -> tuple[float, ...] | None:
    """The source's own scales, where ONNX Runtime gets the same sizes from them and doesn't skip an axis."""
    scales = []
    for axis in axes:
        reach = resize.reach(axis)
        if reach is None or reach.scale is None or np.any(reach.o == reach.n):
            return None
        scale = np.float32(reach.scale)
        # Its releases differ in the precision of this product.
        if any(np.any(np.floor(reach.n.astype(kind) * kind(scale)) != reach.o) for kind in (np.float32, np.float64)):
            return None
        scales.append(float(scale))
    return tuple(scales)


def _constant_ratios(resize: Resize, axes: Sequence[Axis]) -> tuple[float, ...] | None:
    """Each axis's `o / n`, if they are the same at every size and float32 holds them exactly."""
    ratios = []
    for axis in axes:
        reach = resize.reach(axis)
        ratio = None if reach is None else ratio_of(reach)
        if ratio is None or Fraction(float(np.float32(ratio))) != ratio:
            return None
        ratios.append(float(ratio))
    return tuple(ratios)
