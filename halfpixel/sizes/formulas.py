"""`Formula`: a number that follows from the declaration's variables, computed as Python would compute it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, TypeAlias

import numpy as np


def _whole(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: np.asarray(function(x)).astype(np.int64)


class Op(Enum):
    """One step of a formula: how Python writes it, and its NumPy function. Floats are float64."""

    VARIABLE = ("", None)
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
    LOG2 = ("log2({})", np.log2)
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
        # A formula is also evaluated at sizes at which the model never gets to it, and may divide by zero there.
        with np.errstate(all="ignore"):
            return self._function(*operands)


ROUNDINGS = (Op.INT, Op.FLOOR, Op.CEIL, Op.ROUND)
_OPPOSITES = {Op.EQUAL: "{} != {}", Op.LESS: "{} >= {}"}


@dataclass(eq=False, repr=False)
class Formula:
    """A number or a truth that varies with the input sizes. An `Algebra` makes each once, so `is` compares them.

    Attributes:
        op: Its last step.
        operands: What that step takes.
        variables: The names of the variables that it follows from.
        samples: Its values at the algebra's sample of sizes.
        table: If it has one variable, its value at each value of that.
        low: It is never below this.
        high: It is never above this.
        coefficient: An integer is this number times its `factors`.
        factors: Formulas that are no products themselves, each with its power.
    """

    op: Op
    operands: tuple[Size, ...]
    variables: tuple[str, ...]
    samples: np.ndarray
    table: np.ndarray | None
    low: float
    high: float
    coefficient: int = 1
    factors: Mapping[Formula, int] = field(default_factory=dict)

    def __bool__(self) -> bool:
        raise TypeError("a formula has no truth until the sizes are known")


# A formula, or a plain number where it is the same at every declared size.
Size: TypeAlias = Formula | int | float | bool


def type_of(size: Size) -> type:
    """`bool`, `int` or `float`."""
    return type(size.samples.item(0)) if isinstance(size, Formula) else type(size)


def variables_of(size: Size) -> tuple[str, ...]:
    return size.variables if isinstance(size, Formula) else ()


def bounds_of(size: Size) -> tuple[float, float]:
    return (size.low, size.high) if isinstance(size, Formula) else (size, size)


def evaluate(size: Size, given: Callable[[Formula], Any]) -> Any:
    """Work a formula out. `given` has the values of its parts with one variable, and None for the others."""
    known: dict[Formula, Any] = {}

    def value(part: Size) -> Any:
        if not isinstance(part, Formula):
            return part
        if part not in known:
            found = given(part)
            known[part] = part.op(*map(value, part.operands)) if found is None else found
        return known[part]

    return value(size)


def parts_of(size: Size, enters: Callable[[Formula], bool] = lambda part: True) -> Iterator[Formula]:
    """The formula and those inside it, each once. It looks only inside those that it `enters`."""
    seen, pending = set(), [size]
    while pending:
        part = pending.pop()
        if isinstance(part, Formula) and part not in seen:
            seen.add(part)
            yield part
            pending += part.operands if enters(part) else ()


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
