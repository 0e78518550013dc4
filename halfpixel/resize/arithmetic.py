"""How a resize of integer pixels turns weighted sums back into whole levels."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from halfpixel.arrays import Array, cast

# The most bits that a weight's fraction has in Pillow and in PyTorch.
_MOST_BITS = 22
_INT16_LIMIT = 1 << 15


@dataclass(frozen=True)
class Floating:
    """Sums in floating point. An integer result is rounded once, and may be a level off the source's."""

    # Whether an integer result drops its fraction, and is not rounded to the nearest level.
    truncates: bool = False


@dataclass(frozen=True)
class RoundEachPass:
    """Pillow's and PyTorch's fixed point: each pass rounds and clips to uint8."""

    # None takes the most bits, up to 22, at which the largest weight still fits an int16, as PyTorch does.
    bits: int | None = _MOST_BITS

    def unit(self, weights: Array) -> Array:
        """The integer that stands for a weight of one."""
        if self.bits is not None:
            return np.int32(1 << self.bits)
        units = 2.0 ** np.arange(_MOST_BITS + 1)
        largest_weight = np.floor(np.max(weights) * cast(units, weights.dtype) + 0.5)
        fits = largest_weight < _INT16_LIMIT
        return cast(np.max(np.where(fits, cast(units, np.float32), 1)), np.int32)

    def quantise(self, weights: Array, unit: Array) -> Array:
        """The weights as whole multiples of `1 / unit`, with halves rounded away from zero."""
        scaled = weights * cast(unit, weights.dtype)
        return cast(scaled + np.where(scaled < 0, cast(-0.5, weights.dtype), 0.5), np.int32)


class EvenHalves(Enum):
    """Where a half rounds to the even level, and not up."""

    NOWHERE = auto()
    # In the last row or column of a halved image, if it covers one pixel and not two.
    PARTIAL_CELLS = auto()
    EVERYWHERE = auto()


@dataclass(frozen=True)
class RoundOnce:
    """OpenCV's fixed point: the first pass keeps all its bits, and the second rounds them off."""

    # Of a weight's fraction.
    bits: int
    # VResizeLinear drops 4 bits of each row and 16 of each product, so as to work in int16 lanes.
    drops_bits: bool = False
    even_halves: EvenHalves = EvenHalves.NOWHERE

    def unit(self, weights: Array) -> Array:
        """The integer that stands for a weight of one, whatever the weights are."""
        return np.int32(1 << self.bits)

    def quantise(self, weights: Array, unit: Array) -> Array:
        """The weights as whole multiples of `1 / unit`, with halves rounded to even."""
        return cast(np.rint(weights * cast(unit, weights.dtype)), np.int32)


FixedPoint = RoundEachPass | RoundOnce
Arithmetic = Floating | FixedPoint
