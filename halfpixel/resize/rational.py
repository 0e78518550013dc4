"""Fixed-point weights of a polynomial filter in int64, for a graph that has no float64.

With half-pixel centres every distance is a fraction over `2 · max(n, o)`, so the weights are fractions too.
"""

import numpy as np

from halfpixel.arrays import DIGIT_BITS, Array, arange, cast, long_division, quotient
from halfpixel.resize.arithmetic import RoundEachPass
from halfpixel.resize.kernels import Kernel
from halfpixel.resize.sampling import window
from halfpixel.resize.sizes import Extent
from halfpixel.resize.tables import Table
from halfpixel.shapes.specs import Dim

# One more than any source keeps, to round by.
_FINE_BITS = 23
# Makes the coefficients of the triangle and of Keys' cubic whole.
_DENOMINATOR = 2


def fits_int64(kernel: Kernel, source: Dim, output: Dim) -> bool:
    """Whether `antialias_table` works for this kernel, without overflow, at all these input and output lengths."""
    coefficients = [_DENOMINATOR * coefficient for piece in kernel.pieces for coefficient in piece]
    if not coefficients or any(coefficient % 1 for coefficient in coefficients):
        return False
    if not source.largest or not output.largest:
        return False
    degree = len(kernel.pieces[0]) - 1
    stretch = source.largest / output.smallest + 1
    row_sum = 2 * _DENOMINATOR * stretch * (2 * max(source.largest, output.largest)) ** degree
    # The long division by a row's sum needs room for one more digit.
    return bool(row_sum < 2 ** (63 - DIGIT_BITS))


def antialias_table(kernel: Kernel, extent: Extent, arithmetic: RoundEachPass) -> tuple[Table, Array]:
    """The antialiased table with outside taps dropped, its weights rounded half away from zero, and their unit."""
    n, o = extent.n, extent.o
    # Lengths are in units of 1 / (2·o) input pixels. `one` is the kernel's unit of distance, widened when shrinking.
    centre = (2 * arange(o) + 1) * n
    one = 2 * np.maximum(n, o)
    support = int(kernel.radius) * one
    first = quotient(np.maximum(centre - support + o, 0), 2 * o)
    last = np.minimum(quotient(centre + support + o, 2 * o), n) - 1
    indices, real = window(first, last, quotient(support, o) + 2)
    distance = np.abs((2 * indices + 1) * o - centre[..., None])
    weights = np.where(real, _weigh(kernel, distance, one), 0)

    # Each weight's magnitude over its row's sum, cut off after _FINE_BITS bits.
    fine, _ = long_division(np.abs(weights), np.sum(weights, axis=-1, keepdims=True), _FINE_BITS)
    unit = arithmetic.unit(cast(fine, np.float32) / np.float32(1 << _FINE_BITS))
    # Count halves of the last bit that is kept. Adding one and halving then rounds a half up.
    half_bit = quotient(1 << (_FINE_BITS - 1), cast(unit, np.int64))
    magnitude = quotient(quotient(fine, half_bit) + 1, 2)
    return Table(indices, cast(np.where(weights < 0, -magnitude, magnitude), np.int32)), unit


def _weigh(kernel: Kernel, distance: Array, one: Array) -> Array:
    """The kernel at `distance / one`, times a factor that all taps share."""
    weight: Array = 0
    for end, piece in reversed(list(enumerate(kernel.pieces, start=1))):
        # Horner's rule, multiplied through by powers of `one` to stay in integers.
        total = int(_DENOMINATOR * piece[0])
        power = one
        for coefficient in piece[1:]:
            total = total * distance + int(_DENOMINATOR * coefficient) * power
            power = power * one
        weight = np.where(distance < end * one, total, weight)
    return weight
