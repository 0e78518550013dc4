"""Read PyTorch's SymPy expressions as formulas."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

from halfpixel.sizes.algebra import Algebra
from halfpixel.sizes.formulas import Formula, Op, Size, type_of

# SymPy's and PyTorch's functions, by the names of their classes.
_OPS = {
    "Mul": Op.MULTIPLY, "Max": Op.MAX, "Min": Op.MIN, "Abs": Op.ABS, "And": Op.AND, "Not": Op.NOT,
    "FloorDiv": Op.FLOOR_DIVIDE, "CleanDiv": Op.FLOOR_DIVIDE, "Mod": Op.MODULO, "PythonMod": Op.MODULO,
    "IntTrueDiv": Op.DIVIDE, "FloatTrueDiv": Op.DIVIDE, "FloatPow": Op.POWER,
    "OpaqueUnaryFn_sqrt": Op.SQRT, "OpaqueUnaryFn_log2": Op.LOG2, "ToFloat": Op.FLOAT,
    "TruncToInt": Op.INT, "FloorToInt": Op.FLOOR, "CeilToInt": Op.CEIL, "RoundToInt": Op.ROUND,
    "Equality": Op.EQUAL, "StrictLessThan": Op.LESS,
}  # fmt: skip


class UnknownFunctionError(Exception):
    """An expression has a function that formulas lack."""


def formula_of(expression: Any, algebra: Algebra, symbols: Mapping[Any, Formula]) -> Size:
    """The expression as a formula, given one for each of its symbols."""

    def read(part: Any) -> Size:
        if part.is_Symbol:
            return symbols[part]
        if part.is_Integer:
            return int(part)
        if part.is_Number:
            return float(part)
        if not part.args and part.is_Boolean:
            return bool(part)
        name = type(part).__name__
        if name == "Add":
            added = [read(term) for term in part.args if not term.could_extract_minus_sign()]
            subtracted = [read(-term) for term in part.args if term.could_extract_minus_sign()]
            return _sum(algebra, added, subtracted)
        if name == "Piecewise":
            (then, condition), (otherwise, _) = (pair.args for pair in part.args)
            return algebra.apply(Op.WHERE, read(condition), read(then), read(otherwise))
        return _call(algebra, name, [read(operand) for operand in part.args])

    return read(expression)


def _sum(algebra: Algebra, added: list[Size], subtracted: list[Size]) -> Size:
    total = reduce(lambda a, b: algebra.apply(Op.ADD, b, a), added) if added else 0
    return reduce(lambda a, b: algebra.apply(Op.SUBTRACT, a, b), subtracted, total)


def _call(algebra: Algebra, name: str, operands: list[Size]) -> Size:
    apply = algebra.apply
    match name, operands:
        case _, [operand] if name in _OPS:
            return apply(_OPS[name], operand)
        case _ if name in _OPS:
            return reduce(lambda a, b: apply(_OPS[name], a, b), operands)
        case "Or", _:
            return algebra.any(*operands)
        case "Unequality", [a, b]:
            return algebra.negated(apply(Op.EQUAL, a, b))
        case "StrictGreaterThan", [a, b]:
            return apply(Op.LESS, b, a)
        case "LessThan", [a, b]:
            return algebra.negated(apply(Op.LESS, b, a))
        case "GreaterThan", [a, b]:
            return algebra.negated(apply(Op.LESS, a, b))
        case "Pow" | "PowByNatural", [base, int(exponent)] if exponent > 0:
            return _call(algebra, "Mul", [1, *[base] * exponent])
        case "Pow" | "PowByNatural", [base, exponent] if type_of(base) is type_of(exponent) is int:
            return apply(Op.ROUND, apply(Op.POWER, base, exponent))
        case ("BitwiseFn_bitwise_and", [size, int(mask)] | [int(mask), size]) if mask > 0 and not mask & (mask + 1):
            return apply(Op.MODULO, size, mask + 1)
        case ("BitwiseFn_bitwise_and", [size, int(mask)] | [int(mask), size]) if mask < 0 and not ~mask & -mask:
            return apply(Op.SUBTRACT, size, apply(Op.MODULO, size, -mask))
    raise UnknownFunctionError(name)
