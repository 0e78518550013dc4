"""Filter kernels: the weight of an input pixel as a function of its distance from the sampling position."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from halfpixel.resize.arrays import Array, cast, row_sums

# Each piece holds for one unit of distance. Coefficients run from the highest power down.
Pieces = tuple[tuple[float, ...], ...]


def _divide_by_sum(weights: Array) -> Array:
    total = row_sums(weights)
    return weights / np.where(total == 0, 1, total)


@dataclass(frozen=True)
class Kernel:
    name: str
    radius: float
    weigh: Callable[[Array], Array] = field(compare=False, repr=False)
    pieces: Pieces = field(default=(), repr=False)
    normalise: Callable[[Array], Array] = field(default=_divide_by_sum, compare=False, repr=False)
    cubic_a: float | None = None
    # A kernel that jumps makes a pixel's weight hang on the last bit of its distance.
    jumps: bool = False


def _polynomial(name: str, pieces: Pieces, cubic_a: float | None = None) -> Kernel:
    def weigh(distance: Array) -> Array:
        x = np.abs(distance)
        weight: Array = 0
        for end, piece in reversed(list(enumerate(pieces, start=1))):
            weight = np.where(x < end, horner(piece, x), weight)
        return weight

    return Kernel(name, len(pieces), weigh, pieces, cubic_a=cubic_a)


def horner(coefficients: tuple[float, ...], x: Array) -> Array:
    total: Array = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


def _sinc(x: Array) -> Array:
    angle = np.where(x == 0, 1, x) * np.pi
    return np.where(x == 0, 1, np.sin(angle) / angle)


def cubic(a: float) -> Kernel:
    """Keys' cubic convolution. `a` is −0.5 in his paper, and −0.75 in OpenCV and those that follow it."""
    return _polynomial(f"cubic (a = {a:g})", ((a + 2, -(a + 3), 0, 1), (a, -5 * a, 8 * a, -4 * a)), a)


def lanczos(lobes: int) -> Kernel:
    return Kernel(f"Lanczos-{lobes}", lobes, lambda x: np.where(np.abs(x) < lobes, _sinc(x) * _sinc(x / lobes), 0))


def _hamming(x: Array) -> Array:
    # Pillow's hamming_filter writes its two constants in float32.
    window = float(np.float32(0.54)) + float(np.float32(0.46)) * np.cos(x * np.pi)
    return np.where(x == 0, 1, np.where(np.abs(x) < 1, _sinc(x) * window, 0))


def _opencv_lanczos(distance: Array) -> Array:
    """Lanczos-4 less the factor `|sin πx|`, which all taps share. Its 11-bit weights need these very roundings."""
    x = cast(np.abs(distance), np.float64)
    angle = np.maximum(x, 1e-6) * (np.pi / 4)
    sign = 1 - 2 * (np.floor(x) - 2 * np.floor(x / 2))
    return cast(np.where(x < 1e-6, 1e30, sign * np.sin(angle) / (angle * angle)), distance.dtype)


TRIANGLE = _polynomial("linear", ((-1, 1),))
# Mitchell and Netravali's filter at B = C = 1/3.
MITCHELL = _polynomial("Mitchell", ((7 / 6, -2, 0, 8 / 9), (-7 / 18, 2, -10 / 3, 16 / 9)))
HAMMING = Kernel("Hamming", 1, _hamming)
BOX = Kernel("box", 0.5, lambda x: cast((x > -0.5) & (x <= 0.5), x.dtype), jumps=True)
# TensorFlow's BoxKernelFunc gives a pixel on the border half the weight.
SHARED_BOX = Kernel("shared box", 1, lambda x: (cast(np.abs(x) < 0.5, x.dtype) + cast(np.abs(x) <= 0.5, x.dtype)) / 2)
# TensorFlow's GaussianKernelFunc: sigma 0.5, cut off at three sigmas.
GAUSSIAN = Kernel("Gaussian", 1.5, lambda x: np.where(np.abs(x) < 1.5, np.exp(-2 * x * x), 0), jumps=True)
OPENCV_LANCZOS = Kernel("Lanczos-4", 4, _opencv_lanczos, normalise=lambda weights: weights * (1 / row_sums(weights)))
