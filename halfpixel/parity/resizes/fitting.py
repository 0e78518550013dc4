"""Guess how an inner length follows from the declared sizes, given what it was in the trials.

A guess only says which sizes are worth trying, so a wrong one can't make a verdict wrong.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from halfpixel.shapes.declaration import Values

_STRIDES = (1, 2, 3, 4, 7, 8, 14, 16, 32, 64, 128)
_MULTIPLIERS = (1, 2, 3, 4, 7, 8, 14, 16, 32)
# Convolutions without padding take off up to about so many pixels.
_MOST_LOST = 16


@dataclass(frozen=True)
class Length:
    """`(variable · multiplier + offset) // stride · repeat`, or just `offset` without a variable."""

    variable: str | None
    offset: int
    multiplier: int = 1
    stride: int = 1
    repeat: int = 1

    def at(self, values: dict[str, np.ndarray]) -> np.ndarray:
        value = 0 if self.variable is None else values[self.variable]
        return np.asarray((value * self.multiplier + self.offset) // self.stride * self.repeat)


def fit(sizes: Sequence[Values], lengths: Sequence[int]) -> Length | None:
    """The simplest formula that gives each of these lengths at its sizes, if there is one."""
    if len(set(lengths)) == 1:
        return Length(None, lengths[0])
    seen = np.array(lengths)
    for repeat in (repeat for repeat in _MULTIPLIERS if not np.any(seen % repeat)):
        for stride in _STRIDES:
            for multiplier in _MULTIPLIERS:
                for variable in sizes[0]:
                    # Each trial leaves a window of one stride for the offset.
                    starts = seen // repeat * stride - multiplier * np.array([values[variable] for values in sizes])
                    low, high = int(starts.max()), int(starts.min()) + stride - 1
                    if low <= high and abs(low) <= _MOST_LOST * stride:
                        # Strided layers round up, or else down.
                        offset = next((usual for usual in (stride - 1, 0) if low <= usual <= high), (low + high) // 2)
                        return Length(variable, offset, multiplier, stride, repeat)
    return None
