"""Filter kernels: the weight of an input pixel as a function of its distance from the sampling position."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from halfpixel.arrays import Array, cast, row_sums

# Each piece holds for one unit of distance. Coefficients run from the highest power down.
Pieces = tuple[tuple[float, ...], ...]

# In OpenCV's Lanczos, a tap nearer than this gets a weight so large that normalising leaves the others none.
_OPENCV_ZERO_DISTANCE = 1e-6
_OPENCV_HUGE_WEIGHT = 1e30


def _divide_by_sum(weights: Array) -> Array:
    """Scale each row to sum to one. A row that sums to zero is left as it is."""
    total = row_sums(weights)
    return weights / np.where(total == 0, 1, total)


@dataclass(frozen=True)
class Kernel:
    """A filter kernel.

    Attributes:
        name: What reports call it.
        radius: The distance, in pixels, past which the weight is zero.
        weigh: The weights at these signed distances.
        pieces: The coefficients, if it is a piecewise polynomial.
        normalise: Scales each row of weights to sum to one, with the source's own roundings.
        cubic_a: The parameter `a`, if it is Keys' cubic.
        jumps: Whether it is discontinuous, which makes a pixel's weight hang on the last bit of its distance.
    """

    name: str
    radius: float
    weigh: Callable[[Array], Array] = field(compare=False, repr=False)
    pieces: Pieces = field(default=(), repr=False)
    normalise: Callable[[Array], Array] = field(default=_divide_by_sum, compare=False, repr=False)
    cubic_a: float | None = None
    jumps: bool = False


def _polynomial(name: str, pieces: Pieces, cubic_a: float | None = None) -> Kernel:
    """A symmetric kernel with one polynomial for each unit of distance."""

    def weigh(distance: Array) -> Array:
        x = np.abs(distance)
        weight: Array = 0
        # From the outermost piece inwards, so that the innermost one that applies wins.
        for end, piece in reversed(list(enumerate(pieces, start=1))):
            weight = np.where(x < end, horner(piece, x), weight)
        return weight

    return Kernel(name, len(pieces), weigh, pieces, cubic_a=cubic_a)


def horner(coefficients: tuple[float, ...], x: Array) -> Array:
    """A polynomial at `x`, by Horner's rule. The coefficients run from the highest power down."""
    total: Array = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


def _sinc(x: Array) -> Array:
    """`sin(πx) / πx`, and 1 at zero without a division by zero."""
    angle = np.where(x == 0, 1, x) * np.pi
    return np.where(x == 0, 1, np.sin(angle) / angle)


def cubic(a: float) -> Kernel:
    """Keys' cubic convolution. `a` is −0.5 in his paper, and −0.75 in OpenCV and those that follow it."""
    inner = (a + 2, -(a + 3), 0, 1)
    outer = (a, -5 * a, 8 * a, -4 * a)
    return _polynomial(f"cubic (a = {a:g})", (inner, outer), cubic_a=a)


def lanczos(lobes: int) -> Kernel:
    """A sinc, windowed by a sinc that is `lobes` times as wide."""

    def weigh(x: Array) -> Array:
        return np.where(np.abs(x) < lobes, _sinc(x) * _sinc(x / lobes), 0)

    return Kernel(f"Lanczos-{lobes}", lobes, weigh)


def _hamming(x: Array) -> Array:
    """A sinc under a Hamming window of radius one."""
    # Pillow's hamming_filter writes its two constants in float32.
    window = float(np.float32(0.54)) + float(np.float32(0.46)) * np.cos(x * np.pi)
    return np.where(x == 0, 1, np.where(np.abs(x) < 1, _sinc(x) * window, 0))


def _opencv_lanczos(distance: Array) -> Array:
    """Lanczos-4 less the factor `|sin πx|`, which all taps share. Its 11-bit weights need these very roundings."""
    x = cast(np.abs(distance), np.float64)
    angle = np.maximum(x, _OPENCV_ZERO_DISTANCE) * (np.pi / 4)
    # The sign of sin πx, which is negative where floor(x) is odd.
    is_odd = np.floor(x) - 2 * np.floor(x / 2)
    sign = 1 - 2 * is_odd
    weight = np.where(x < _OPENCV_ZERO_DISTANCE, _OPENCV_HUGE_WEIGHT, sign * np.sin(angle) / (angle * angle))
    return cast(weight, distance.dtype)


def _multiply_by_reciprocal_of_sum(weights: Array) -> Array:
    """Scale each row to sum to one as OpenCV does, which rounds differently from a division."""
    return weights * (1 / row_sums(weights))


def _box(x: Array) -> Array:
    """Pillow's box, which includes its right border and not its left."""
    return cast((x > -0.5) & (x <= 0.5), x.dtype)


def _shared_box(x: Array) -> Array:
    """TensorFlow's BoxKernelFunc, which gives a pixel on the border half the weight."""
    without_border = cast(np.abs(x) < 0.5, x.dtype)
    with_border = cast(np.abs(x) <= 0.5, x.dtype)
    return (without_border + with_border) / 2


def _gaussian(x: Array) -> Array:
    """TensorFlow's GaussianKernelFunc: sigma 0.5, cut off at three sigmas."""
    return np.where(np.abs(x) < 1.5, np.exp(-2 * x * x), 0)


TRIANGLE = _polynomial("linear", ((-1, 1),))
# Mitchell and Netravali's filter at B = C = 1/3.
MITCHELL = _polynomial("Mitchell", ((7 / 6, -2, 0, 8 / 9), (-7 / 18, 2, -10 / 3, 16 / 9)))
HAMMING = Kernel("Hamming", 1, _hamming)
BOX = Kernel("box", 0.5, _box, jumps=True)
SHARED_BOX = Kernel("shared box", 1, _shared_box)
GAUSSIAN = Kernel("Gaussian", 1.5, _gaussian, jumps=True)
OPENCV_LANCZOS = Kernel("Lanczos-4", 4, _opencv_lanczos, normalise=_multiply_by_reciprocal_of_sum)
