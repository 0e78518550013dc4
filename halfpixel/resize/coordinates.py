"""Where in the input each output pixel samples. Pixel `j` of the input lies at position `j`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from halfpixel.arrays import Array, arange, cast, is_known, long_division, quotient, remainder
from halfpixel.resize.sizes import Extent, Operand
from halfpixel.shapes.specs import DType

# The fixed point of sums that a source rounds only once.
_UNIT_BITS = 40
_UNIT = 2.0**_UNIT_BITS


class Coordinates(ABC):
    """A rule for the position at which each output pixel of an axis samples, computed in `precision`."""

    precision: DType

    @abstractmethod
    def step(self, extent: Extent) -> Array:
        """Input pixels per output pixel."""

    @abstractmethod
    def positions(self, extent: Extent) -> Array:
        """The position in the input of each output pixel."""

    def inside(self, extent: Extent) -> Array | None:
        """Which outputs sample the image, if some may take the fill value instead."""
        return None

    def most_pixels(self, steps: float, extent: Extent) -> Array:
        """A bound on the input pixels within so many steps.

        It is computed in integers, since it sets a table's width and TensorRT wants shapes free of floats.
        """
        step = self.step(extent)
        if is_known(step):
            return np.int64(np.ceil(steps * np.max(step)))
        # However the size was rounded, and with aligned corners too, a step is at most n / (o − 1).
        return quotient(int(2 * steps) * extent.n, np.maximum(2 * extent.o - 2, 1)) + 1

    def real(self, number: Array) -> Array:
        """The number in this rule's floating-point precision."""
        return cast(number, self.precision.numpy)


class Alignment(Enum):
    """How the output's pixels line up with the input's.

    The position is `(i + before) · step − after`. The step is `n / o`, or `(n − 1) / (o − 1)` where `inset` is 1.
    """

    HALF_PIXEL = ("half-pixel", 0.5, 0.5, 0)
    ASYMMETRIC = ("asymmetric", 0.0, 0.0, 0)
    CORNERS = ("align-corners", 0.0, 0.0, 1)
    # TensorFlow's nearest: half-pixel, left in coordinates where pixel j covers [j, j + 1).
    UNSHIFTED = ("half-pixel without the shift back", 0.5, 0.0, 0)
    # PyTorch's antialias kernels take the step of align_corners and keep half-pixel centres.
    CORNER_STEP = ("half-pixel with the align-corners step", 0.5, 0.5, 1)

    def __init__(self, label: str, before: float, after: float, inset: int) -> None:
        self.label = label
        self.before = before
        self.after = after
        self.inset = inset


class Stepping(Enum):
    """The order of the roundings in `x · n / o`. It decides ties."""

    RATIO = auto()  # x · (n / o)
    DIVIDED = auto()  # x / (o / n)
    INVERTED = auto()  # x · (1 / (o / n))
    RECIPROCAL = auto()  # x · (n · (1 / o))
    PRODUCT_FIRST = auto()  # (x · n) / o, which in float64 decides ties as exact arithmetic does
    FUSED = auto()  # RATIO, with the subtraction fused into the multiplication


@dataclass(frozen=True)
class Grid(Coordinates):
    """Evenly spaced positions over the whole axis: an alignment, and the order in which its arithmetic rounds."""

    alignment: Alignment
    stepping: Stepping = Stepping.RATIO
    precision: DType = DType.F32
    # A lone output pixel samples the first input pixel, as in ONNX's pytorch_half_pixel.
    lone_pixel_first: bool = False
    # Multiples `o / n` at which the framework takes a shortcut that ignores a given scale.
    unscaled_at: tuple[int, ...] = ()
    # ONNX's half_pixel_symmetric: what rounding the size cuts off is shared between both ends.
    centred: bool = False

    def step(self, extent: Extent) -> Array:
        n, o = self._spans(extent)
        if self.stepping in (Stepping.DIVIDED, Stepping.INVERTED):
            with np.errstate(divide="ignore"):
                return 1 / self._scale(extent)
        ratio = n * (1 / o) if self.stepping is Stepping.RECIPROCAL else n / o
        if extent.scale is None:
            return ratio
        step = self.real(1 / cast(extent.scale, np.float64) if extent.step is None else extent.step)
        for multiple in self.unscaled_at:
            step = np.where(extent.o == extent.n * multiple, ratio, step)
        return step

    def positions(self, extent: Extent) -> Array:
        x = self.real(arange(extent.o)) + self.alignment.before
        if self.centred:
            n, o = self._spans(extent)
            scale = self._scale(extent)
            offset = n / 2 * (1 - o / (scale * n))
            positions = self.real(_symmetric_positions(x, scale, offset))
        elif self.stepping is Stepping.DIVIDED:
            with np.errstate(divide="ignore"):
                positions = x / self._scale(extent) - self.alignment.after
        elif self.stepping is Stepping.PRODUCT_FIRST and extent.scale is None:
            n, o = self._spans(extent)
            positions = x * n / o - self.alignment.after
        elif self.stepping is Stepping.INVERTED and extent.scale is None and x.dtype != self.precision.numpy:
            # The graph has no float64. One division gives the nearest float32, to which OpenCV rounds its doubles.
            n, o = self._spans(extent)
            positions = (x * n - self.alignment.after * o) / o
        elif self.stepping is Stepping.FUSED:
            positions = _fused_positions(x, self.step(extent), self.alignment.after)
        else:
            positions = x * self.step(extent) - self.alignment.after
        if self.lone_pixel_first:
            return np.where(extent.o > 1, positions, self.real(0))
        return positions

    def _spans(self, extent: Extent) -> tuple[Array, Array]:
        """The input's and the output's lengths whose ratio is the step: `n` and `o`, or each less one."""
        if not self.alignment.inset:
            return self.real(extent.n), self.real(extent.o)
        # A lone output pixel has no corners to align, and gets a step of 0 / 1.
        input_span = self.real(np.where(extent.o > 1, extent.n - 1, 0))
        output_span = self.real(np.maximum(extent.o - 1, 1))
        return input_span, output_span

    def _scale(self, extent: Extent) -> Array:
        """Output pixels per input pixel: the given scale, or else the ratio of the spans."""
        n, o = self._spans(extent)
        return o / n if extent.scale is None else self.real(extent.scale)


def _fused_positions(x: Array, step: Array, after: float) -> Array:
    """`x · step − after` in float32 with a single rounding. Graphs have no such operator, so it goes through int64."""
    # x is a multiple of a half, so twice it is whole.
    exact = cast(2 * x, np.int64) * cast(step * _UNIT, np.int64) - int(2 * after * _UNIT)
    return cast(exact, np.float32) / (2 * _UNIT)


def _symmetric_positions(x: Array, scale: Array, offset: Array) -> Array:
    """`offset + x / scale − ½`, rounded once: ONNX Runtime's HALF_PIXEL_SYMMETRIC takes this sum in doubles."""
    one = int(_UNIT)
    dividend = cast(2 * x, np.int64) * (one // 2)
    divisor = cast(scale * _UNIT, np.int64)
    fraction, rest = long_division(remainder(dividend, divisor), divisor, _UNIT_BITS)
    # Rounded up, so that a position just past zero is not taken for zero.
    scaled = quotient(dividend, divisor) * one + fraction + cast(rest > 0, np.int64)
    return cast(scaled + cast(offset * _UNIT, np.int64) - one // 2, np.float32) / _UNIT


@dataclass(frozen=True)
class OnnxCorners(Coordinates):
    """ONNX's align_corners, whose positions ignore the scale while its antialias filter follows it."""

    precision: DType = DType.F32

    def step(self, extent: Extent) -> Array:
        return Grid(Alignment.ASYMMETRIC, Stepping.INVERTED, self.precision).step(extent)

    def positions(self, extent: Extent) -> Array:
        corners = Grid(Alignment.CORNERS, Stepping.PRODUCT_FIRST, self.precision)
        return corners.positions(Extent(extent.n, extent.o))


@dataclass(frozen=True)
class Crop(OnnxCorners):
    """tf_crop_and_resize: aligned corners between two fractions of the axis, and the fill value outside it."""

    start: float | Operand = 0.0
    end: float | Operand = 1.0
    # If not, an output outside the image is sampled like any other.
    fills: bool = True
    # TensorFlow's kernel works out the step first; ONNX Runtime and TVM divide last.
    stepping: Stepping = Stepping.PRODUCT_FIRST

    def positions(self, extent: Extent) -> Array:
        start = self.real(extent.lengths.resolve(self.start))
        end = self.real(extent.lengths.resolve(self.end))
        last = self.real(extent.n - 1)
        gaps = self.real(np.maximum(extent.o - 1, 1))
        i = self.real(arange(extent.o))
        if self.stepping is Stepping.PRODUCT_FIRST:
            offsets = i * (end - start) * last / gaps
        else:
            offsets = i * ((end - start) * last / gaps)
        # A lone output pixel samples the middle of the crop.
        return np.where(extent.o > 1, start * last + offsets, 0.5 * (start + end) * last)

    def inside(self, extent: Extent) -> Array | None:
        positions = self.positions(extent)
        if not self.fills:
            return None
        return (positions >= 0) & (positions <= self.real(extent.n - 1))


@dataclass(frozen=True)
class Box(Coordinates):
    """Half-pixel centres between two edges given in pixels, as in Pillow, which holds the edges in float32."""

    start: float = 0.0
    end: float | None = None  # None is the end of the axis.
    # Pillow's NEAREST adds the step once per pixel and never shifts back.
    running_sum: bool = False
    precision: DType = DType.F64

    def step(self, extent: Extent) -> Array:
        end = cast(extent.n if self.end is None else self.end, np.float32)
        return self.real(end - np.float32(self.start)) / self.real(extent.o)

    def positions(self, extent: Extent) -> Array:
        start = self.real(np.float32(self.start))
        step = self.step(extent)
        i = arange(extent.o)
        if self.running_sum:
            return np.cumsum(np.where(i == 0, start + step * 0.5, step), axis=0)
        return start + (self.real(i) + 0.5) * step - 0.5


@dataclass(frozen=True)
class Affine(Coordinates):
    """The rule of scale_and_translate: `output = input · scale + translation`, and zero outside the input."""

    scale: float | Operand
    translation: float | Operand
    precision: DType = DType.F32

    def step(self, extent: Extent) -> Array:
        return 1 / self.real(extent.lengths.resolve(self.scale))

    def positions(self, extent: Extent) -> Array:
        step = self.step(extent)
        translation = self.real(extent.lengths.resolve(self.translation))
        return (self.real(arange(extent.o)) + 0.5) * step - step * translation - 0.5

    def inside(self, extent: Extent) -> Array | None:
        positions = self.positions(extent)
        return (positions >= -0.5) & (positions <= self.real(extent.n) - 0.5)

    def most_pixels(self, steps: float, extent: Extent) -> Array:
        """The usual bound, or the whole axis where the scale is known only at run time."""
        if is_known(self.step(extent)):
            return super().most_pixels(steps, extent)
        return extent.n


@dataclass(frozen=True)
class AreaFallback(Coordinates):
    """OpenCV's INTER_AREA unless both axes shrink: two taps, blended where an output pixel straddles them."""

    precision: DType = DType.F64

    def step(self, extent: Extent) -> Array:
        return 1 / self._scale(extent)

    def positions(self, extent: Extent) -> Array:
        i = self.real(arange(extent.o))
        first = np.floor(i * self.step(extent))
        # How far the output pixel reaches past the end of its first input pixel, in output pixels.
        overhang = cast(i + 1 - (first + 1) * self._scale(extent), np.float32)
        return first + self.real(np.where(overhang > 0, overhang - np.floor(overhang), 0))

    def _scale(self, extent: Extent) -> Array:
        return self.real(extent.o) / self.real(extent.n) if extent.scale is None else self.real(extent.scale)


def is_everywhere_inside(inside: Array | None) -> bool:
    """Whether a result of `Coordinates.inside` is known to leave no output to the fill value."""
    return inside is None or (is_known(inside) and bool(np.all(inside)))
