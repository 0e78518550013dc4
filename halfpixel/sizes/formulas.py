"""`Formula`: a number that follows from the declaration's variables, computed as Python would compute it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Protocol, TypeAlias

import numpy as np


def _whole(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: np.asarray(function(x)).astype(np.int64)


def _as_in_math(function: Callable[[float], float], low: float, high: float = math.inf) -> Callable[[Any], Any]:
    """A function of `math` on arrays, with NaN where it would raise. NumPy's own can differ in the last bit."""
    return np.vectorize(lambda x: function(x) if low < x <= high else math.nan, otypes=[float])


class Op(Enum):
    """One step of a formula: how Python writes it, and its NumPy function. Floats are float64."""

    VARIABLE = ("", None)
    # A number that only a run can tell, such as a tensor's `item()` or the length of `x[mask]`.
    FROM_DATA = ("a number read from a tensor", None)
    ADD = ("{} + {}", np.add)
    SUBTRACT = ("{} - {}", np.subtract)
    MULTIPLY = ("{} * {}", np.multiply)
    DIVIDE = ("{} / {}", np.true_divide)
    FLOOR_DIVIDE = ("{} // {}", np.floor_divide)
    MODULO = ("{} % {}", np.mod)
    # This one is the C library's `pow`, as Python's is. `np.power` can differ in the last bit.
    POWER = ("{} ** {}", np.float_power)
    MIN = ("min({}, {})", np.minimum)
    MAX = ("max({}, {})", np.maximum)
    ABS = ("abs({})", np.abs)
    SQRT = ("sqrt({})", np.sqrt)
    EXP = ("exp({})", _as_in_math(math.exp, -math.inf, 709))
    LOG = ("log({})", _as_in_math(math.log, 0))
    LOG2 = ("log2({})", np.log2)
    LOG10 = ("log10({})", _as_in_math(math.log10, 0))
    FLOAT = ("float({})", np.float64)
    FLOAT32 = ("float32({})", lambda x: np.float64(np.float32(x)))
    INT = ("int({})", _whole(np.trunc))
    FLOOR = ("floor({})", _whole(np.floor))
    CEIL = ("ceil({})", _whole(np.ceil))
    ROUND = ("round({})", _whole(np.rint))
    EQUAL = ("{} == {}", np.equal)
    LESS = ("{} < {}", np.less)
    NOT = ("not {}", np.logical_not)
    AND = ("{} and {}", np.logical_and)
    WHERE = ("{1} if {0} else {2}", np.where)

    def __init__(self, template: str, function: Any) -> None:
        self.template = template
        self._function = function

    def __call__(self, *operands: Any) -> Any:
        """The step on formulas, on numbers or on arrays."""
        for operand in operands:
            if isinstance(operand, Formula):
                return operand.algebra.apply(self, *operands)
        # A formula is also evaluated at sizes at which the model never gets to it, and may divide by zero there.
        with np.errstate(all="ignore"):
            result = self._function(*operands)
        return result if np.ndim(result) else np.asarray(result).item()


ROUNDINGS = (Op.INT, Op.FLOOR, Op.CEIL, Op.ROUND)
_OPPOSITES = {Op.EQUAL: "{} != {}", Op.LESS: "{} >= {}"}


class _Algebra(Protocol):
    def apply(self, op: Op, *operands: Size) -> Size: ...


def _operator(op: Op, *, is_reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Size) -> Any:
        return op(*reversed(operands)) if is_reflected else op(*operands)

    return method


@dataclass(eq=False, repr=False)
class Formula:
    """A number or a truth that varies with the input sizes. It has Python's operators, which give new formulas.

    An `Algebra` makes each formula once, so `==` and `is` only tell whether two are the same object. The condition that
    they are equal is `Op.EQUAL(a, b)`.

    Attributes:
        algebra: What made it.
        op: Its last step.
        operands: What that step takes.
        variables: The names of the variables that it follows from.
        samples: Its values at the algebra's sample of sizes.
        table: If it follows from one variable alone, its value at each value of that.
        low: It is never below this.
        high: It is never above this.
        is_data_dependent: Whether a part of it is `FROM_DATA`, so that it has no value before the graph runs.
        coefficient: An integer is this number times its `factors`.
        factors: Formulas that are no products themselves, each with its power.
    """

    algebra: _Algebra
    op: Op
    operands: tuple[Size, ...]
    variables: tuple[str, ...]
    samples: np.ndarray
    table: np.ndarray | None
    low: float
    high: float
    is_data_dependent: bool = False
    coefficient: int = 1
    factors: Mapping[Formula, int] = field(default_factory=dict)

    __add__ = _operator(Op.ADD)
    __radd__ = _operator(Op.ADD, is_reflected=True)
    __sub__ = _operator(Op.SUBTRACT)
    __rsub__ = _operator(Op.SUBTRACT, is_reflected=True)
    __mul__ = _operator(Op.MULTIPLY)
    __rmul__ = _operator(Op.MULTIPLY, is_reflected=True)
    __truediv__ = _operator(Op.DIVIDE)
    __rtruediv__ = _operator(Op.DIVIDE, is_reflected=True)
    __floordiv__ = _operator(Op.FLOOR_DIVIDE)
    __rfloordiv__ = _operator(Op.FLOOR_DIVIDE, is_reflected=True)
    __mod__ = _operator(Op.MODULO)
    __rmod__ = _operator(Op.MODULO, is_reflected=True)
    __lt__ = _operator(Op.LESS)
    __gt__ = _operator(Op.LESS, is_reflected=True)
    __abs__ = _operator(Op.ABS)
    __trunc__ = _operator(Op.INT)
    __floor__ = _operator(Op.FLOOR)
    __ceil__ = _operator(Op.CEIL)
    __round__ = _operator(Op.ROUND)

    def __le__(self, other: Size) -> Any:
        return Op.NOT(self > other)

    def __ge__(self, other: Size) -> Any:
        return Op.NOT(self < other)

    def __neg__(self) -> Any:
        return 0 - self

    def __pow__(self, exponent: Size) -> Any:
        return power(self, exponent)

    def __rpow__(self, base: Size) -> Any:
        return power(base, self)

    def __bool__(self) -> bool:
        raise TypeError("a formula has no truth until the sizes are known")


# A formula, or a plain number where it is the same at every declared size.
Size: TypeAlias = Formula | int | float | bool


def power(base: Size, exponent: Size) -> Any:
    """Python's `**`. Between integers its type follows the exponent's sign, so that must be known."""
    low, high = bounds_of(exponent)
    if float in (type_of(base), type_of(exponent)) or high < 0:
        return Op.POWER(base, exponent)
    if isinstance(exponent, int):
        return math.prod([base] * exponent)
    return Op.ROUND(Op.POWER(base, exponent)) if low >= 0 else NotImplemented


def all_of(*conditions: Size) -> Size:
    whole: Size = True
    for condition in conditions:
        whole = Op.AND(whole, condition)
    return whole


def any_of(*conditions: Size) -> Size:
    either: Size = Op.NOT(all_of(*map(Op.NOT, conditions)))
    return either


# The condition that each of Python's comparisons asks.
COMPARISONS: dict[str, Callable[[Size, Size], Any]] = {
    "eq": Op.EQUAL,
    "ne": lambda a, b: Op.NOT(Op.EQUAL(a, b)),
    "lt": Op.LESS,
    "ge": lambda a, b: Op.NOT(Op.LESS(a, b)),
    "gt": lambda a, b: Op.LESS(b, a),
    "le": lambda a, b: Op.NOT(Op.LESS(b, a)),
}


def type_of(size: Size) -> type:
    """`bool`, `int` or `float`."""
    return type(size.samples.item(0)) if isinstance(size, Formula) else type(size)


def variables_of(size: Size) -> tuple[str, ...]:
    return size.variables if isinstance(size, Formula) else ()


def bounds_of(size: Size) -> tuple[float, float]:
    return (size.low, size.high) if isinstance(size, Formula) else (size, size)


def is_data_dependent(size: object) -> bool:
    return isinstance(size, Formula) and size.is_data_dependent


def evaluate(size: Size, given: Callable[[Formula], Any]) -> Any:
    """Work a formula out. `given` has the values of some of its parts, and None for the others."""
    return _evaluated(size, given, {})


def _evaluated(part: Size, given: Callable[[Formula], Any], known: dict[Formula, Any]) -> Any:
    # As a closure this would refer to itself, and hold every array until the garbage collector ran.
    if not isinstance(part, Formula):
        return part
    if part not in known:
        found = given(part)
        if found is None:
            found = part.op(*(_evaluated(operand, given, known) for operand in part.operands))
        known[part] = found
    return known[part]


def parts_of(size: Size, enters: Callable[[Formula], bool] = lambda part: True) -> Iterator[Formula]:
    """The formula and those inside it, each once. It looks only inside those that it `enters`."""
    seen, pending = set(), [size]
    while pending:
        part = pending.pop()
        if isinstance(part, Formula) and part not in seen:
            seen.add(part)
            yield part
            if enters(part):
                pending += part.operands


def describe(size: Size, labels: Mapping[str, str], depth: int = 4) -> str:
    """The formula as Python, with these labels for the variables. What lies deeper than `depth` is left out."""
    if not isinstance(size, Formula):
        return str(size)
    if size.op is Op.VARIABLE:
        return labels[size.variables[0]]
    if depth == 0:
        return "…"
    template, operands = size.op.template, size.operands
    if size.op is Op.NOT and isinstance(inner := operands[0], Formula) and inner.op in _OPPOSITES:
        template, operands = _OPPOSITES[inner.op], inner.operands
    texts = [describe(operand, labels, depth - 1) for operand in operands]
    if not template.endswith(")") and type_of(size) is not bool:
        texts = [f"({text})" if " " in text else text for text in texts]
    return template.format(*texts)
