"""A formula that has floats in it, in exact fractions. It differs from Python's only where a rounding is a near tie."""

from fractions import Fraction
from functools import cache
from math import isfinite

from halfpixel.sizes.algebra import Algebra
from halfpixel.sizes.formulas import ROUNDINGS, Formula, Op, Size, bounds_of, type_of

# The largest denominator of the fraction that a float constant is taken for.
_MAX_DENOMINATOR = 10**6

# A numerator and its positive denominator.
Ratio = tuple[Size, Size]


class _IrrationalError(Exception):
    """The formula has a root, a logarithm or an infinity."""


def in_fractions(algebra: Algebra, formula: Formula) -> Size | None:
    """A formula of integers in place of one that rounds or compares floats, or None if there is none."""
    if formula.op in ROUNDINGS:
        ratio = as_ratio(algebra, formula.operands[0])
        return ratio and algebra.verbatim(Op.FLOOR_DIVIDE, *_to_round_down(algebra, formula.op, *ratio))
    difference = as_ratio(algebra, algebra.verbatim(Op.SUBTRACT, *formula.operands))
    return difference and algebra.verbatim(formula.op, difference[0], 0)


def as_ratio(algebra: Algebra, real: Size) -> Ratio | None:
    """A float as a ratio of two formulas of integers, or None if it is none."""
    apply = algebra.verbatim

    def times(a: Size, b: Size) -> Size:
        return b if a == 1 else a if b == 1 else apply(Op.MULTIPLY, a, b)

    def over_one_denominator(a: Size, b: Size) -> tuple[Size, Size, Size]:
        (p, q), (r, s) = ratio(a), ratio(b)
        return (p, r, q) if q == s else (times(p, s), times(r, q), times(q, s))

    @cache
    def ratio(size: Size) -> Ratio:
        if type_of(size) is not float:
            return size, 1
        if not isinstance(size, Formula):
            if not isfinite(size):
                raise _IrrationalError
            return Fraction(size).limit_denominator(_MAX_DENOMINATOR).as_integer_ratio()
        match size.op, size.operands:
            case Op.FLOAT, (a,):
                return ratio(a)
            case Op.ABS, (a,):
                return apply(Op.ABS, ratio(a)[0]), ratio(a)[1]
            case Op.MULTIPLY, (a, b):
                return times(ratio(a)[0], ratio(b)[0]), times(ratio(a)[1], ratio(b)[1])
            case Op.DIVIDE, (a, b):
                left, right, _ = over_one_denominator(a, b)
                if bounds_of(right)[0] >= 0:
                    return left, right
                return apply(Op.WHERE, apply(Op.LESS, right, 0), times(-1, left), left), apply(Op.ABS, right)
            case Op.ADD | Op.SUBTRACT | Op.MIN | Op.MAX | Op.MODULO, (a, b):
                left, right, denominator = over_one_denominator(a, b)
                return apply(size.op, left, right), denominator
            case Op.WHERE, (condition, a, b):
                left, right, denominator = over_one_denominator(a, b)
                return apply(Op.WHERE, condition, left, right), denominator
        raise _IrrationalError

    try:
        return ratio(real)
    except _IrrationalError:
        return None


def _to_round_down(algebra: Algebra, rounding: Op, numerator: Size, denominator: Size) -> Ratio:
    """A fraction whose floor is this one's rounding."""
    apply = algebra.verbatim
    raised = apply(Op.ADD, numerator, apply(Op.SUBTRACT, denominator, 1))
    match rounding:
        case Op.CEIL:
            return raised, denominator
        case Op.INT:
            return apply(Op.WHERE, apply(Op.LESS, numerator, 0), raised, numerator), denominator
        case Op.ROUND:
            # A half goes up only from an odd number.
            is_odd = apply(Op.MODULO, apply(Op.FLOOR_DIVIDE, numerator, denominator), 2)
            return apply(Op.ADD, apply(Op.ADD, numerator, raised), is_odd), apply(Op.MULTIPLY, 2, denominator)
    return numerator, denominator
