"""`identify`: say which resize a function, or an input and output pair, is."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from halfpixel.convert.api import to_onnx
from halfpixel.diagnostics.candidates import Candidate, DescriptorFields, candidates
from halfpixel.errors import HalfpixelError
from halfpixel.mappings.descriptors import parse_descriptor
from halfpixel.resize import allowances
from halfpixel.resize.description import Resize
from halfpixel.runtimes.onnxruntime import OnnxRuntimeRunner
from halfpixel.shapes.declaration import noise
from halfpixel.shapes.notation import parse_shape
from halfpixel.shapes.specs import DType, TensorSpec
from halfpixel.sources.interface import as_array
from halfpixel.sources.user_code import running

# A scale is fitted on this many outputs of the other axes, from their start, where their own scales matter least.
_CORNER = 12
# These have so many settings that one may fit by chance.
_CATCH_ALL = ("jax", "onnx")
_GRID, _ZOOMS = 17, 6


def identify(function: Callable[[np.ndarray], Any] | Any, shape: Any) -> list[DescriptorFields]:
    """The descriptors that match, best first; none if nothing fits.

    Takes a function of a NumPy array and its input's shape, or an input array and its output.
    """
    x, y = _pair(function, shape)
    if y.ndim != x.ndim or not x.size or not y.size:
        return []
    if not np.isfinite(x.astype(np.float64)).all() or x.min() == x.max():
        raise HalfpixelError("the input must be finite and not flat, since every resize fits a flat one; use noise")
    pair, listed = _Pair(x, y), list(candidates(TensorSpec.of(x), y.shape))
    found = pair.matches([candidate.by_size for candidate in listed])
    if not found or found[0][0] > pair.rounding or found[0][1]["framework"] in _CATCH_ALL:
        fitted = [pair.fit_scales(candidate) for candidate in listed if candidate.by_scales]
        found += pair.matches([descriptor for descriptor in fitted if descriptor])
        found.sort(key=lambda match: (match[0], match[1]["framework"] in _CATCH_ALL))
    return [descriptor for _, descriptor in found]


def _pair(first: Any, second: Any) -> tuple[np.ndarray, np.ndarray]:
    if not callable(first):
        return as_array(first), as_array(second)
    spec = parse_shape(second)
    if not spec.is_fixed:
        raise HalfpixelError(f"identify needs one shape, and {spec} is a range")
    x = noise(spec.dtype, spec.shape_at({}), np.random.default_rng(0))
    with running("the function"):
        return x, as_array(first(x.copy()))


@dataclass(frozen=True)
class _Pair:
    x: np.ndarray
    y: np.ndarray

    @property
    def rounding(self) -> float:
        """Errors up to this are all alike, and the usual frameworks come first among them."""
        return allowances.for_identical_fit(
            float(np.abs(self.x.astype(np.float64)).max()), DType.of(self.y.dtype).epsilon
        )

    def matches(self, descriptors: Sequence[DescriptorFields]) -> list[tuple[float, DescriptorFields]]:
        dtype, size = DType.of(self.y.dtype), float(np.abs(self.x.astype(np.float64)).max())
        allowed = self.rounding + size * allowances.rounding_allowance(max(self.x.shape)) if dtype.is_float else 0
        found = []
        for descriptor in descriptors:
            with suppress(HalfpixelError):
                resize = parse_descriptor(descriptor).resize()
                if resize.output != TensorSpec.of(self.y) or not self._is_near(resize):
                    continue
                y, levels = (resize.apply(self.x), 0) if dtype.is_float else self._in_fixed_point(descriptor)
                error = float(np.abs(y.astype(np.float64) - self.y).max())
                found += [(max(error, self.rounding), descriptor)] * (error <= allowed + levels)
        return sorted(found, key=lambda match: match[0])

    def fit_scales(self, candidate: Candidate) -> DescriptorFields | None:
        """One axis at a time, each with the best so far for the others."""
        assert candidate.by_scales is not None
        by_scales, axes = candidate.by_scales, candidate.axes
        scales = [(self.y.shape[axis] + candidate.lowest_remainder + 0.5) / self.x.shape[axis] for axis in axes]
        try:
            for sweep in range(3):
                for position, axis in enumerate(axes):
                    resize = parse_descriptor(by_scales(scales)).resize().settled()
                    scales[position] = self._fit_axis(
                        resize, axis, candidate.lowest_remainder, zooms=min(1 + 3 * sweep, _ZOOMS)
                    )
                if sweep == 1 and not self._is_near(parse_descriptor(by_scales(scales)).resize()):
                    return None
        except HalfpixelError:
            return None
        return by_scales(scales)

    def _fit_axis(self, resize: Resize, index: int, lowest_remainder: float, zooms: int) -> float:
        n, o = int(self.x.shape[index]), int(self.y.shape[index])
        x, y = self._corner(resize, index)
        axis = next((axis for axis in resize.axes if axis.index == index), None)
        extent = resize.known_extent(axis) if axis else None
        low, high = (o + lowest_remainder) / n, (o + lowest_remainder + 1) / n
        if axis is None or extent is None or extent.scale is None:
            return (low + high) / 2

        def error(scale: float) -> float:
            return float(np.mean((axis.table(replace(extent, scale=scale)).apply(x, index) - y) ** 2))

        def gives_size(scale: float) -> bool:
            return scale > 0 and bool(axis.size.to_whole(n * scale) == o)  # type: ignore[union-attr]

        short = [k / 100 for k in range(int(low * 100), int(high * 100) + 2)]
        errors = {
            scale: error(scale) for scale in sorted(short, key=lambda scale: len(str(scale))) if gives_size(scale)
        }
        centre, reach = (low + high) / 2, (high - low) / 2
        for _ in range(zooms):
            grid = np.linspace(centre - reach, centre + reach, _GRID).tolist()
            errors |= {scale: error(scale) for scale in grid if gives_size(scale) and scale not in errors}
            centre, reach = min(errors, key=errors.__getitem__), reach * 2 / (_GRID - 1)
        # People write short decimals, so the shortest that fits as well is the likeliest.
        good_enough = errors[centre] * 1.01 + (self.rounding / 8) ** 2
        rounded = (round(centre, digits) for digits in range(1, 8))
        return next((scale for scale in rounded if gives_size(scale) and error(scale) <= good_enough), centre)

    def _corner(self, resize: Resize, whole_axis: int | None) -> tuple[np.ndarray, np.ndarray]:
        """The input with all other axes resized, and the output, both cut to their first entries along those axes."""
        x, y, tables = self.x, self.y, resize.tables()
        for axis in sorted(range(x.ndim), key=tables.__contains__):
            if axis != whole_axis:
                first = np.arange(min(y.shape[axis], _CORNER))
                x, y = (
                    tables[axis].rows(first).apply(x, axis) if axis in tables else x.take(first, axis),
                    y.take(first, axis),
                )
        return x.astype(np.float64), y.astype(np.float64)

    def _is_near(self, resize: Resize) -> bool:
        """A quick look at a corner, which rules out most candidates."""
        if resize.premultiplies:
            return True
        x, y = self._corner(resize.settled(), None)
        slack = allowances.for_rough_fit(self.x, DType.of(self.y.dtype))
        return bool(np.mean(np.abs(x - y)) <= slack + self.rounding)

    def _in_fixed_point(self, descriptor: DescriptorFields) -> tuple[np.ndarray, int]:
        result = to_onnx(descriptor, target="onnxruntime")
        return OnnxRuntimeRunner(result.graph).run({"input": self.x})["output"], result.resizes[0].levels_off
