"""Find the settings of a native Resize that are exact."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import product

import numpy as np

from halfpixel.convert.planning.matching import matches, worst_error
from halfpixel.convert.planning.plan import Native
from halfpixel.mappings.onnx import ALIGNMENTS, ROUNDINGS, Settings
from halfpixel.resize.description import Axis, Resize
from halfpixel.resize.ranges import ratio_of
from halfpixel.resize.sampling import Filter, Nearest
from halfpixel.runtimes.targets import Target

COORDINATES_OPSET = 11
_COORDINATES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")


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
    given = _given_scales(resize, axes) if target.resize.follows_given_scale else None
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
    everything = dict.fromkeys([*_candidates(resize.axes[0], target), *_smooth_candidates((-0.75, -0.5), target)])
    errors = ((settings, worst_error(resize, settings, target)) for settings in everything)
    return min(errors, key=lambda pair: round(pair[1], 6))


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
    for antialias in (False, True) if target.resize.has_antialias else (False,):
        for a, excludes, name in product(cubic_as, (False, True), _COORDINATES):
            yield Settings("cubic", name, cubic_coeff_a=a, exclude_outside=excludes, antialias=antialias)
        for excludes, name in product({False, antialias}, _COORDINATES):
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
        if any(
            np.any(np.floor(extents.n.astype(kind) * kind(scale)) != extents.o) for kind in (np.float32, np.float64)
        ):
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
