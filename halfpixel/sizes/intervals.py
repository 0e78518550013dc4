"""Bounds on a step's result, from those of its operands. They settle most comparisons without a search."""

import itertools
import math

from halfpixel.sizes.formulas import Op, Size, bounds_of

_ANYTHING = (-math.inf, math.inf)


def bounds(op: Op, operands: tuple[Size, ...]) -> tuple[float, float]:
    """The least and the most that the step can give. A truth counts as 0 or 1."""
    ends = [bounds_of(operand) for operand in operands]
    (low, high), (last_low, last_high) = ends[0], ends[-1]
    match op:
        case Op.EQUAL:
            return 0, low <= last_high and last_low <= high
        case Op.WHERE:
            return min(ends[1][0], last_low), max(ends[1][1], last_high)
        case Op.MODULO:
            return (0, last_high) if last_low > 0 else _ANYTHING
        case Op.ABS:
            return max(0, low, -high), max(-low, high)
        case Op.DIVIDE | Op.FLOOR_DIVIDE if last_low <= 0 <= last_high:
            return _ANYTHING
        case Op.POWER if low <= 0:
            return _ANYTHING
        case Op.INT | Op.FLOOR | Op.CEIL | Op.ROUND if max(-low, high) >= 2**62:
            return _ANYTHING
    # The other steps are monotonic in each operand, so their extremes lie at the corners.
    corners = [float(op(*map(float, corner))) for corner in itertools.product(*ends)]
    return _ANYTHING if any(map(math.isnan, corners)) else (min(corners), max(corners))
