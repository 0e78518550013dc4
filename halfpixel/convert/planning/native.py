"""Find the settings of a native Resize that are exact."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import product

import numpy as np

from halfpixel.convert.plan import Native
from halfpixel.convert.planning.matching import matches, worst_error
from halfpixel.mappings.onnx import ALIGNMENTS, ROUNDINGS, Settings
from halfpixel.resize.coordinates import Grid
from halfpixel.resize.description import Axis, Resize
from halfpixel.resize.ranges import ratio_of
from halfpixel.resize.sampling import Filter, Nearest
from halfpixel.runtimes.kernels import COORDINATES_OPSET, fits_runtime
from halfpixel.runtimes.targets import Target

# The opsets that brought scales as an input, and `antialias`.
_SCALES_INPUT_OPSET = 9
_ANTIALIAS_OPSET = 18

_COORDINATES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
_USUAL_CUBIC_COEFFICIENTS = (-0.75, -0.5)
# Errors that agree to so many decimals count as equal, and the likelier settings win.
_ERROR_DECIMALS = 6


def takes_type(resize: Resize) -> bool:
    """Whether a native Resize can be exact on this resize's type and arithmetic.

    It computes in float32, which holds a filtered integer to a level but may not copy one.
    """
    dtype = resize.input.dtype
    if not resize.is_floating or dtype.numpy.itemsize > 4:
        return False
    return dtype.is_float or not resize.only_copies


def find(resize: Resize, axes: Sequence[Axis], target: Target, opset: int = 18) -> Native | None:
    """One exact native Resize for all these axes, if there is one."""
    found = _exact_node(resize, axes, target, opset)
    if found is None or found.settings.mode == "nearest" or len(axes) > 1:
        return found
    # What is left is a filter on a single axis.
    last = resize.input.rank - 1
    resized = {axis.index for axis in resize.axes}
    if resize.input.rank == 3 and resized == {last}:
        return replace(found, as_rows=True)
    # With only the width to change, ONNX Runtime takes channels-last for channels-first and filters across channels.
    is_channels_last = resized == {last - 2, last - 1}
    if is_channels_last and axes[0].index == last - 1:
        return None
    return found


def find_part(resize: Resize, axis: Axis, target: Target, opset: int) -> Native | None:
    """An exact native Resize for one axis, where tables do the others. A filter is taken only on the last axis."""
    found = _exact_node(resize, [axis], target, opset)
    if found is None or found.settings.mode == "nearest":
        return found
    if axis.index == resize.input.rank - 1:
        return replace(found, as_rows=True)
    return None


def closest(resize: Resize, target: Target) -> tuple[Settings, float]:
    """The native settings with the least worst-case error on data within ±1, and that error, for one input shape."""
    candidates = [*_candidates(resize.axes[0], target), *_filter_candidates(_USUAL_CUBIC_COEFFICIENTS, target)]
    errors = {settings: worst_error(resize, settings, target) for settings in dict.fromkeys(candidates)}
    best = min(errors, key=lambda settings: round(errors[settings], _ERROR_DECIMALS))
    return best, errors[best]


def _exact_node(resize: Resize, axes: Sequence[Axis], target: Target, opset: int) -> Native | None:
    """The first candidate that computes all these axes, given sizes or else the source's own scales."""
    if opset < _SCALES_INPUT_OPSET:
        return None
    if opset < COORDINATES_OPSET:
        return _legacy_node(resize, axes, target)
    indices = [axis.index for axis in axes]
    given_scales = _given_scales(resize, axes) if target.resize.follows_given_scale else None
    for settings in _candidates(axes[0], target):
        if settings.antialias and opset < _ANTIALIAS_OPSET:
            continue
        if not fits_runtime(resize.input.rank, indices, settings, rearranged=True):
            continue
        if all(matches(resize, axis, settings, target) for axis in axes):
            # Scales spare a graph with varying shapes the arithmetic on them.
            scales = None if resize.input.is_fixed else _constant_ratios(resize, axes)
            return Native(tuple(axes), settings, scales)
        if given_scales:
            scaled_axes = zip(axes, given_scales, strict=True)
            if all(matches(resize, axis, settings, target, scale) for axis, scale in scaled_axes):
                return Native(tuple(axes), settings, given_scales)
    return None


def _legacy_node(resize: Resize, axes: Sequence[Axis], target: Target) -> Native | None:
    """An exact node for an opset before 11, where every node is asymmetric and takes scales.

    The runtimes agree on such a node only where it enlarges.
    """
    scales = _constant_ratios(resize, axes)
    if not scales or min(scales) < 1:
        return None
    indices = [axis.index for axis in axes]
    for mode in ("nearest", "linear"):
        settings = Settings(mode, "asymmetric", "floor")
        if not fits_runtime(resize.input.rank, indices, settings):
            continue
        if all(matches(resize, axis, settings, target) for axis in axes):
            return Native(tuple(axes), settings, scales)
    return None


def _candidates(axis: Axis, target: Target) -> Iterator[Settings]:
    """The settings that may compute this axis, the likeliest first.

    Other modes than the axis's own are among them: an area equals linear at a factor of two, for one.
    """
    sampler = axis.sampler
    nearest = [Settings("nearest", name, rounding) for rounding, name in product(ROUNDINGS, _COORDINATES)]
    if isinstance(sampler, Nearest):
        alignment = axis.coordinates.alignment if isinstance(axis.coordinates, Grid) else None

        def is_aligned_otherwise(settings: Settings) -> bool:
            return ALIGNMENTS[settings.coordinate_transformation_mode] is not alignment

        yield from sorted(nearest, key=is_aligned_otherwise)
        return

    cubic_coefficients = []
    if isinstance(sampler, Filter) and sampler.kernel.cubic_a is not None:
        cubic_coefficients.append(sampler.kernel.cubic_a)
    yield from _filter_candidates(cubic_coefficients, target)
    if not isinstance(sampler, Filter) or sampler.kernel.jumps:
        yield from nearest


def _filter_candidates(cubic_coefficients: Sequence[float], target: Target) -> Iterator[Settings]:
    """The target's linear settings and its cubic ones with these coefficients, those without antialias first."""
    antialias_choices = (False, True) if target.resize.has_antialias else (False,)
    for antialias in antialias_choices:
        for a, excludes, name in product(cubic_coefficients, (False, True), _COORDINATES):
            yield Settings("cubic", name, cubic_coeff_a=a, exclude_outside=excludes, antialias=antialias)
        # Unless it is widened, a triangle has the same weights with outside taps and without.
        exclude_choices = (False, True) if antialias else (False,)
        for excludes, name in product(exclude_choices, _COORDINATES):
            yield Settings("linear", name, exclude_outside=excludes, antialias=antialias)


def _given_scales(resize: Resize, axes: Sequence[Axis]) -> tuple[float, ...] | None:
    """The source's own scales, where ONNX Runtime gets the same sizes from them and doesn't skip an axis."""
    scales = []
    for axis in axes:
        extents = resize.all_extents(axis)
        if extents is None or extents.scale is None or np.any(extents.o == extents.n):
            return None
        scale = np.float32(extents.scale)
        # Its releases differ in the precision of this product.
        for precision in (np.float32, np.float64):
            sizes = np.floor(extents.n.astype(precision) * precision(scale))
            if np.any(sizes != extents.o):
                return None
        scales.append(float(scale))
    return tuple(scales)


def _constant_ratios(resize: Resize, axes: Sequence[Axis]) -> tuple[float, ...] | None:
    """Each axis's `o / n`, if they are the same at every size and float32 holds them exactly."""
    ratios = []
    for axis in axes:
        extents = resize.all_extents(axis)
        ratio = None if extents is None else ratio_of(extents)
        if ratio is None or Fraction(float(np.float32(ratio))) != ratio:
            return None
        ratios.append(float(ratio))
    return tuple(ratios)
