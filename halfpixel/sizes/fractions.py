"""A formula that has floats in it, in exact fractions. It differs from Python's only where a rounding is a near tie."""

from fractions import Fraction
from functools import cache
from math import isfinite

from halfpixel.sizes.algebra import Algebra
from halfpixel.sizes.formulas import ROUNDINGS, Formula, Op, Size, bounds_of, is_data_dependent, parts_of, type_of

# A float constant is taken for a fraction with a denominator up to the first of these, or failing that the second.
_SMALL_DENOMINATOR, _MAX_DENOMINATOR = 1 << 10, 10**6
# The largest product, which leaves room in int64 for the sums that follow it.
_MAX_PRODUCT = 1 << 56
_LONG_LENGTH = 1 << 24

# A numerator and its positive denominator.
Ratio = tuple[Size, Size]


class _NoRatioError(Exception):
    """The formula has a root, a logarithm or an infinity, or its terms don't fit in int64."""


def in_fractions(algebra: Algebra, formula: Formula) -> Size | None:
    """A formula of integers in place of one that rounds or compares floats, or None if there is none."""
    if formula.op in ROUNDINGS:
        ratio = as_ratio(algebra, formula.operands[0])
        return ratio and algebra.verbatim(Op.FLOOR_DIVIDE, *_to_round_down(algebra, formula.op, *ratio))
    difference = as_ratio(algebra, algebra.verbatim(Op.SUBTRACT, *formula.operands))
    return difference and algebra.verbatim(formula.op, difference[0], 0)


def is_exact(algebra: Algebra, formula: Formula, in_integers: Size) -> bool:
    """Whether a formula is shown to equal what `in_fractions` has made of it."""
    if not formula.is_data_dependent:
        return algebra.holds(algebra.verbatim(Op.EQUAL, formula, in_integers))
    # There are no sizes to try. So no step may round, but for a last quotient, which never rounds to a whole number.
    for part in parts_of(formula, enters=lambda part: part is formula or type_of(part) is float):
        if part.op is Op.DIVIDE and part not in formula.operands:
            return False
        if any(isinstance(number, float) and _as_fraction(number) != number for number in part.operands):
            return False
    return True


def _as_fraction(number: float) -> Fraction:
    """The fraction that a float was written as, in float64 or in float32."""
    small = Fraction(number).limit_denominator(_SMALL_DENOMINATOR)
    if number in (float(small), Op.FLOAT32(float(small))):
        return small
    return Fraction(number).limit_denominator(_MAX_DENOMINATOR)


def as_ratio(algebra: Algebra, real: Size) -> Ratio | None:
    """A float as a ratio of two formulas of integers, or None if it is none."""
    apply = algebra.verbatim

    def times(a: Size, b: Size) -> Size:
        if 1 in (a, b):
            return b if a == 1 else a
        if _magnitude(a) * _magnitude(b) > _MAX_PRODUCT:
            raise _NoRatioError
        return apply(Op.MULTIPLY, a, b)

    def over_one_denominator(a: Size, b: Size) -> tuple[Size, Size, Size]:
        (p, q), (r, s) = ratio(a), ratio(b)
        return (p, r, q) if q == s else (times(p, s), times(r, q), times(q, s))

    @cache
    def ratio(size: Size) -> Ratio:
        if type_of(size) is not float:
            return size, 1
        if not isinstance(size, Formula):
            if not isfinite(size):
                raise _NoRatioError
            return _as_fraction(size).as_integer_ratio()
        match size.op, size.operands:
            case Op.FLOAT | Op.FLOAT32, (a,):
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
                (p, q), (r, s) = ratio(a), ratio(b)
                return apply(Op.WHERE, condition, p, r), q if q == s else apply(Op.WHERE, condition, q, s)
        raise _NoRatioError

    try:
        return ratio(real)
    except _NoRatioError:
        return None


def _magnitude(size: Size) -> float:
    """The most that a size can be. A number read from a tensor has no useful bound, and is taken to be a length."""
    return _LONG_LENGTH if is_data_dependent(size) else max(map(abs, bounds_of(size)))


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
