"""The rules that give an axis its output length."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from fractions import Fraction
from functools import reduce

import numpy as np

from halfpixel.arrays import Array, cast, floor_index, is_known, quotient
from halfpixel.shapes.declaration import Declaration
from halfpixel.shapes.specs import UNKNOWN, Dim, DType, TensorSpec
from halfpixel.sizes.algebra import Algebra
from halfpixel.sizes.emitting import SizeEmitter, variable_of
from halfpixel.sizes.formulas import Op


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
    """An output length of `n · factor`, multiplied in the given precision and then rounded down or to even."""

    factor: float | Operand
    precision: DType = DType.F64
    rounding: Op = Op.FLOOR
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
        return cast(np.rint(product) if self.rounding is Op.ROUND else np.floor(product), np.int64)

    def _deferred_size(self, n: Array, dim: Dim, factor: float) -> Array:
        """The same for a deferred `n`, which lies in this range."""
        algebra = Algebra(Declaration({"input": TensorSpec(DType.F32, (dim,))}), simplifies=False)
        length = algebra.length(dim)
        if self.precision is DType.F32:
            product = Op.FLOAT32(Op.FLOAT32(length) * Op.FLOAT32(factor))
        else:
            product = length * float(factor)
        return SizeEmitter(algebra, lambda variable: variable_of(dim, n)).emit(self.rounding(product))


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
