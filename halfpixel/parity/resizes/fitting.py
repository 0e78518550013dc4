"""Guess how an inner length follows from the declared sizes, given what it was in the trials.

A guess only says which sizes are worth trying, so a wrong one can't make a verdict wrong.
"""

from collections.abc import Sequence

import numpy as np

from halfpixel.shapes.declaration import Values
from halfpixel.shapes.specs import STRIDES
from halfpixel.sizes.algebra import Algebra
from halfpixel.sizes.formulas import Size

_MULTIPLIERS = [stride for stride in STRIDES if stride <= 32]
# Convolutions without padding take off up to about so many pixels.
_MOST_LOST = 16


def fit(algebra: Algebra, sizes: Sequence[Values], lengths: Sequence[int]) -> Size | None:
    """The simplest `(variable · multiplier + offset) // stride · repeat` that gives these lengths, if any."""
    if len(set(lengths)) == 1:
        return lengths[0]
    seen = np.array(lengths)
    for repeat in (repeat for repeat in _MULTIPLIERS if not np.any(seen % repeat)):
        for stride in STRIDES:
            for multiplier in _MULTIPLIERS:
                for variable in sizes[0]:
                    # Each trial leaves a window of one stride for the offset.
                    starts = seen // repeat * stride - multiplier * np.array([values[variable] for values in sizes])
                    low, high = int(starts.max()), int(starts.min()) + stride - 1
                    if low <= high and abs(low) <= _MOST_LOST * stride:
                        # Strided layers round up, or else down.
                        offset = next((usual for usual in (stride - 1, 0) if low <= usual <= high), (low + high) // 2)
                        found: Size = (algebra.variables[variable] * multiplier + offset) // stride * repeat
                        return found
    return None
