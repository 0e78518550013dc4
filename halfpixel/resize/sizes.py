"""The rules that give an axis its output length."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from fractions import Fraction
from functools import reduce

import numpy as np

from halfpixel.errors import HalfpixelError
from halfpixel.limits import MAX_AXIS
from halfpixel.resize.arrays import Array, cast, floor_index, is_known, quotient
from halfpixel.shapes.specs import UNKNOWN, Dim, DType

# The largest denominator of a fraction that is tried in place of a scale.
_MAX_DENOMINATOR = 1 << 10


@dataclass(frozen=True)
class Operand:
    """A number that the graph computes at run time, such as a size taken from another tensor."""

    slot: int  # Its place in `Lengths.operands`.
    dim: Dim = UNKNOWN  # The range that it lies in, if it is a size.


@dataclass(frozen=True)
class Lengths:
    """An input's lengths, known or deferred, with the ranges that they lie in."""

    shape: Sequence[Array]
    dims: Sequence[Dim]
    operands: Sequence[Array] = ()

    def resolve(self, number: float | Operand) -> Array:
        """An operand's value, or the number itself."""
        return self.operands[number.slot] if isinstance(number, Operand) else number


@dataclass(frozen=True)
class Extent:
    """One axis: `n` pixels in, `o` out, and the scale where the call gave one."""

    n: Array
    o: Array
    scale: Array | None = None
    lengths: Lengths = Lengths((), ())
    # `1 / scale` as the source rounds it, where the graph couldn't.
    step: Array | None = None

    @property
    def is_known(self) -> bool:
        """Whether nothing here is deferred, so that the table can be computed now."""
        return all(map(is_known, (self.n, self.o, self.scale, *self.lengths.operands)))


@dataclass(frozen=True)
class ToSize:
    """A given output length, and the scale that the coordinates follow if the call gave one too."""

    size: int | Operand
    scale: float | None = None
    # In place of a scale that varies: its reciprocal.
    step: Operand | None = None

    def extent(self, axis: int, lengths: Lengths) -> Extent:
        n, o = lengths.shape[axis], cast(lengths.resolve(self.size), np.int64)
        if self.step is None:
            return Extent(n, o, self.scale, lengths)
        step = lengths.resolve(self.step)
        return Extent(n, o, 1 / step, lengths, step)


@dataclass(frozen=True)
class ByScale:
    """An output length of `n · factor`, multiplied in the given precision and then made whole."""

    factor: float | Operand
    precision: DType = DType.F64
    to_whole: Callable[[Array], Array] = np.floor
    # Whether the coordinates follow the factor too, and not `n / o`.
    keeps_scale: bool = True

    def extent(self, axis: int, lengths: Lengths) -> Extent:
        n = lengths.shape[axis]
        factor = lengths.resolve(self.factor)
        if is_known(factor) and not is_known(n):
            o = self._deferred_size(n, lengths.dims[axis], factor)
        else:
            o = self._size(n, factor)
        return Extent(n, o, factor if self.keeps_scale else None, lengths)

    def _size(self, n: Array, factor: Array) -> Array:
        """The output length in the source's own arithmetic."""
        product = cast(n, self.precision.numpy) * cast(factor, self.precision.numpy)
        return cast(self.to_whole(product), np.int64)

    def _deferred_size(self, n: Array, dim: Dim, factor: float) -> Array:
        """The output length for a deferred `n`, in a form that needs no float64.

        That is a fraction in integers if it agrees with the source at every size, or else the source's own float32
        product, or else a stored table. The fraction can differ: 90 × 0.7 is 62 in float64, and 63 in fractions.
        """
        candidates = dim.sizes(MAX_AXIS)
        wanted = self._size(candidates, factor)
        ratio = Fraction(factor).limit_denominator(_MAX_DENOMINATOR)
        if np.array_equal(candidates * ratio.numerator // ratio.denominator, wanted):
            return quotient(n * ratio.numerator, ratio.denominator)
        if self.precision is DType.F32:
            return self._size(n, factor)
        if dim.largest is None:
            raise HalfpixelError(
                f"the output size for a scale of {factor} is rounded in float64, so it must be stored for each "
                "input size; give this axis a range, such as 32..2048"
            )
        table = self._size(np.arange(dim.smallest, dim.largest + 1), factor)
        # TensorRT doesn't look into a table for the bounds of a size.
        return np.maximum((n - dim.smallest).look_up(table), 1)


@dataclass(frozen=True)
class Proportional:
    """A size that is known to be `n · ratio`, whatever computes it."""

    ratio: Fraction

    def extent(self, axis: int, lengths: Lengths) -> Extent:
        n = lengths.shape[axis]
        return Extent(n, quotient(n * self.ratio.numerator, self.ratio.denominator), None, lengths)


class Fit(Enum):
    """Whether the image fits inside the box, at the smallest of the axes' ratios, or around it, at the largest."""

    INSIDE = auto()
    AROUND = auto()


class FitRounding(Enum):
    """How a length that keeps the aspect is made whole."""

    ONNX = auto()  # A float32 scale, which the coordinates follow; halves go up.
    TENSORFLOW = auto()  # A float32 scale; halves go to even.


@dataclass(frozen=True)
class KeepAspect:
    """One scale for several axes, at which the image just fits inside or around a box."""

    box: tuple[tuple[int, int | Operand], ...]  # (axis, size)
    fit: Fit
    rounding: FitRounding

    def extent(self, axis: int, lengths: Lengths) -> Extent:
        n = lengths.shape[axis]
        ratios = [(cast(lengths.resolve(size), np.int64), lengths.shape[other]) for other, size in self.box]
        numerator, denominator = reduce(self._deciding_ratio, ratios)
        scale = cast(numerator, np.float32) / cast(denominator, np.float32)
        unrounded = scale * cast(n, np.float32)
        if self.rounding is FitRounding.ONNX:
            return Extent(n, floor_index(unrounded + 0.5), scale, lengths)
        return Extent(n, cast(np.rint(unrounded), np.int64), None, lengths)

    def _deciding_ratio(self, a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
        """Of two `(numerator, denominator)` pairs, the smaller to fit inside, and the larger to fit around."""
        a_is_smaller = a[0] * b[1] < b[0] * a[1]
        then, otherwise = (a, b) if self.fit is Fit.INSIDE else (b, a)
        return np.where(a_is_smaller, then[0], otherwise[0]), np.where(a_is_smaller, then[1], otherwise[1])


SizeRule = ToSize | ByScale | Proportional | KeepAspect
