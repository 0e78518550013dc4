"""`identify`: say which resize a function, or an input and output pair, is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from halfpixel.convert.api import to_onnx
from halfpixel.diagnostics.candidates import Candidate, DescriptorFields, candidates
from halfpixel.errors import HalfpixelError
from halfpixel.mappings.descriptors import parse_descriptor
from halfpixel.resize import allowances
from halfpixel.resize.description import Resize
from halfpixel.resize.sizes import ByScale
from halfpixel.runtimes.onnxruntime import OnnxRuntimeRunner
from halfpixel.shapes.notation import parse_shape
from halfpixel.shapes.seeded import noise
from halfpixel.shapes.specs import DType, TensorSpec
from halfpixel.sources.examples import as_array
from halfpixel.sources.user_code import running

# A scale is fitted on this many outputs of the other axes, from their start, where their own scales matter least.
_CORNER = 12
# These have so many settings that one may fit by chance.
_CATCH_ALL = ("jax", "onnx")
# A scale is searched on a grid of this many points, which then zooms in on the best of them.
_GRID_POINTS = 17
# How often the grid zooms in each sweep over the axes. The first is coarse, since the other scales are still guesses.
_ROUGH_SWEEPS = (1, 4)
_FINAL_SWEEP = 6
# A fitted scale is rounded to at most so many decimals.
_MOST_DECIMALS = 7
# A rounded scale fits as well if its squared error is within this factor, give or take this share of the rounding.
_AS_GOOD_FACTOR = 1.01
_AS_GOOD_SHARE = 1 / 8


@dataclass(frozen=True)
class _Match:
    """A descriptor that gives the output, and its largest error, which is raised to the level of rounding."""

    descriptor: DescriptorFields
    error: float

    @property
    def is_catch_all(self) -> bool:
        return self.descriptor["framework"] in _CATCH_ALL


def identify(function: Callable[[np.ndarray], object] | ArrayLike, shape: object) -> list[DescriptorFields]:
    """Find the resize calls that do what a function does, or that turn an input into its output.

    Args:
        function: A function of one NumPy array, which is called once, on noise. Or the input itself, which must be
            finite and not flat.
        shape: With a function, the one shape of its input, such as `"f32[1,3,17,23]"`. With an input, its output.

    Returns:
        The descriptors that match, best first. The list is empty if nothing fits.
    """
    x, y = _input_and_output(function, shape)
    if y.ndim != x.ndim or not x.size or not y.size:
        return []
    if not np.isfinite(x.astype(np.float64)).all() or x.min() == x.max():
        raise HalfpixelError("the input must be finite and not flat, since every resize fits a flat one; use noise")

    example = _Example(x, y)
    calls = list(candidates(TensorSpec.of(x), y.shape))
    found = example.matches([call.by_size for call in calls])
    # Fitting scales is slow, so it is left out where a call with a size is already convincing.
    if not found or found[0].error > example.rounding or found[0].is_catch_all:
        fitted = [example.fit_scales(call) for call in calls if call.by_scales]
        found += example.matches([descriptor for descriptor in fitted if descriptor])
        found.sort(key=lambda match: (match.error, match.is_catch_all))
    return [match.descriptor for match in found]


def _input_and_output(function_or_input: object, shape_or_output: object) -> tuple[np.ndarray, np.ndarray]:
    """The two arrays as they were given, or noise and what the function makes of it."""
    if not callable(function_or_input):
        return as_array(function_or_input), as_array(shape_or_output)
    spec = parse_shape(shape_or_output)
    if not spec.is_fixed:
        raise HalfpixelError(f"identify needs one shape, and {spec} is a range")
    x = noise(spec.dtype, spec.shape_at({}), np.random.default_rng(0))
    with running("the function"):
        # A copy, since the function may write to its argument.
        return x, as_array(function_or_input(x.copy()))


@dataclass(frozen=True)
class _Example:
    """An input and its output, on which descriptors are tried."""

    x: np.ndarray
    y: np.ndarray

    @property
    def magnitude(self) -> float:
        """The input's largest absolute value."""
        return float(np.abs(self.x.astype(np.float64)).max())

    @property
    def rounding(self) -> float:
        """The error up to which all descriptors fit alike, so that the usual frameworks come first among them."""
        return allowances.for_identical_fit(self.magnitude, DType.of(self.y.dtype).epsilon)

    def matches(self, descriptors: Sequence[DescriptorFields]) -> list[_Match]:
        """Those of the descriptors that give the output, by rising error, and otherwise in their given order."""
        found = []
        for descriptor in descriptors:
            try:
                match = self._match(descriptor)
            except HalfpixelError:
                # The candidates include calls that their framework doesn't take.
                continue
            if match is not None:
                found.append(match)
        return sorted(found, key=lambda match: match.error)

    def fit_scales(self, candidate: Candidate) -> DescriptorFields | None:
        """The candidate's call with the scales that fit best, or None if it is refused or stays far off.

        The scales are fitted one axis at a time, each with the best so far for the others.
        """
        by_scales = candidate.by_scales
        assert by_scales is not None
        # Each starts in the middle of the scales that give the output's size.
        scales = [
            (self.y.shape[axis] + candidate.lowest_remainder + 0.5) / self.x.shape[axis] for axis in candidate.axes
        ]

        def sweep(zooms: int) -> None:
            for position, axis in enumerate(candidate.axes):
                resize = parse_descriptor(by_scales(scales)).resize().settled()
                scales[position] = self._fit_axis(resize, axis, candidate.lowest_remainder, zooms)

        try:
            for zooms in _ROUGH_SWEEPS:
                sweep(zooms)
            if not self._is_near(parse_descriptor(by_scales(scales)).resize()):
                return None
            sweep(_FINAL_SWEEP)
        except HalfpixelError:
            return None
        return by_scales(scales)

    def _match(self, descriptor: DescriptorFields) -> _Match | None:
        """Run one descriptor on the input, and give it with its error if that is within the allowance."""
        resize = parse_descriptor(descriptor).resize()
        if resize.output != TensorSpec.of(self.y) or not self._is_near(resize):
            return None
        if DType.of(self.y.dtype).is_float:
            y = resize.apply(self.x)
            allowed = self.rounding + self.magnitude * allowances.rounding_allowance(max(self.x.shape))
        else:
            # `apply` works in floating point, and only the graph has the source's fixed point.
            converted = to_onnx(descriptor, target="onnxruntime")
            y = OnnxRuntimeRunner(converted.graph).run({"input": self.x})["output"]
            allowed = converted.resizes[0].levels_off
        error = float(np.abs(y.astype(np.float64) - self.y).max())
        if error <= allowed:
            return _Match(descriptor, max(error, self.rounding))
        return None

    def _fit_axis(self, resize: Resize, index: int, lowest_remainder: float, zooms: int) -> float:
        """The scale of one axis with the least squared error, among those that give the output's size."""
        n, o = int(self.x.shape[index]), int(self.y.shape[index])
        x, y = self._corner(resize, index)
        low = (o + lowest_remainder) / n
        high = (o + lowest_remainder + 1) / n
        middle = (low + high) / 2

        axis = {axis.index: axis for axis in resize.axes}.get(index)
        extent = resize.known_extent(axis) if axis else None
        if axis is None or extent is None or extent.scale is None:
            # The scale sets nothing but the size here, so any in the interval will do.
            return middle
        size_rule = axis.size
        assert isinstance(size_rule, ByScale)

        def error(scale: float) -> float:
            table = axis.table(replace(extent, scale=scale))
            return float(np.mean((table.apply(x, index) - y) ** 2))

        def gives_size(scale: float) -> bool:
            return scale > 0 and bool(size_rule.rounding(n * scale) == o)

        # People write short decimals, so those are tried first and win a tie.
        hundredths = [k / 100 for k in range(int(low * 100), int(high * 100) + 2)]
        hundredths.sort(key=lambda scale: len(str(scale)))
        errors = {scale: error(scale) for scale in hundredths if gives_size(scale)}

        best = middle
        reach = (high - low) / 2
        for _ in range(zooms):
            for scale in np.linspace(best - reach, best + reach, _GRID_POINTS).tolist():
                if gives_size(scale) and scale not in errors:
                    errors[scale] = error(scale)
            best = min(errors, key=lambda scale: errors[scale])
            # The next grid spans one of this grid's cells on either side.
            reach = reach * 2 / (_GRID_POINTS - 1)

        # For the same reason, the shortest rounding that fits as well is the likeliest.
        good_enough = errors[best] * _AS_GOOD_FACTOR + (self.rounding * _AS_GOOD_SHARE) ** 2
        for decimals in range(1, _MOST_DECIMALS + 1):
            rounded = round(best, decimals)
            if gives_size(rounded) and error(rounded) <= good_enough:
                return rounded
        return best

    def _corner(self, resize: Resize, whole_axis: int | None) -> tuple[np.ndarray, np.ndarray]:
        """The input with all axes but `whole_axis` resized, and the output, both cut to their start along those."""
        x, y = self.x, self.y
        tables = resize.tables()
        # Axes that are only cut go first, which leaves less to resize.
        for axis in sorted(range(x.ndim), key=lambda axis: axis in tables):
            if axis == whole_axis:
                continue
            kept = np.arange(min(y.shape[axis], _CORNER))
            x = tables[axis].rows(kept).apply(x, axis) if axis in tables else x.take(kept, axis)
            y = y.take(kept, axis)
        return x.astype(np.float64), y.astype(np.float64)

    def _is_near(self, resize: Resize) -> bool:
        """Whether the resize roughly gives a corner of the output. That is quick, and rules out most candidates."""
        if resize.premultiplies:
            # The tables alone don't give such a result, so they can't rule it out.
            return True
        x, y = self._corner(resize.settled(), None)
        allowed = allowances.for_rough_fit(self.x, DType.of(self.y.dtype))
        return bool(np.mean(np.abs(x - y)) <= allowed + self.rounding)
