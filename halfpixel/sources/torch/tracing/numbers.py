"""The sizes that the model's own code is given. They act as plain numbers do, and keep a formula while they can.

What needs the number itself, such as a loop or a text, gets that of the witness, and leaves a guard.
"""

import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from halfpixel.sizes.formulas import COMPARISONS, Formula, Op, Size, is_data_dependent, power, type_of
from halfpixel.sources import bytecode
from halfpixel.sources.torch import decisions
from halfpixel.sources.torch.internals.sym_nodes import FormulaNode, is_traced, size_of, symbolic
from halfpixel.sources.torch.tracing import lookups
from halfpixel.sources.user_code import users_frames


def traced_number(size: Size) -> Any:
    """What the model's code gets for a size. A condition is decided at once, unless it hangs on data."""
    if not isinstance(size, Formula):
        return size
    if type_of(size) is bool:
        return symbolic(size) if size.is_data_dependent else decisions.current().decide(size)
    return (TracedInt if type_of(size) is int else TracedFloat)(FormulaNode(size))


def as_size(number: Any) -> Any:
    """A number as a formula or as a plain one. None if Python's own arithmetic doesn't apply to it."""
    if is_traced(number):
        size = size_of(number)
        return Op.WHERE(size, 1, 0) if type_of(size) is bool else size
    if isinstance(number, np.integer | np.float64):
        return number.item()
    return number + 0 if isinstance(number, int | float) else None


def plain(number: Any) -> Any:
    """A size as the number that it is at the witness."""
    return decisions.current().decide(size_of(number)) if is_traced(number) else number


def lifted(formula: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    """A function of numbers that takes sizes too. Where there is no `formula` for them, they become plain numbers."""

    def function(*numbers: Any) -> Any:
        sizes = list(map(as_size, numbers))
        if any(map(is_traced, numbers)) and None not in sizes and (size := formula(*sizes)) is not NotImplemented:
            return traced_number(size)
        return original(*map(plain, numbers))

    return function


def _shifted(move: Callable[[Size, Size], Size]) -> Callable[[Size, Size], Any]:
    return lambda size, bits: NotImplemented if (unit := power(2, bits)) is NotImplemented else move(size, unit)


def _masked(a: Size, b: Size) -> Any:
    """`&` with a mask of the lowest bits, or of all the others."""
    size, mask = (a, b) if isinstance(a, Formula) else (b, a)
    if isinstance(mask, int) and mask > 0 and not mask & (mask + 1):
        return size % (mask + 1)
    if isinstance(mask, int) and mask < 0 and not ~mask & -mask:
        return size - size % -mask
    return NotImplemented


def _no_formula(*sizes: Size) -> Any:
    return NotImplemented


_BINARY: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "floordiv", "mod")},
    "pow": power,
    "lshift": _shifted(operator.mul),
    "rshift": _shifted(operator.floordiv),
    "and": _masked,
    "or": _no_formula,
    "xor": _no_formula,
}
_UFUNCS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.true_divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.power: power,
    np.minimum: Op.MIN,
    np.maximum: Op.MAX,
    np.absolute: Op.ABS,
    np.sqrt: Op.SQRT,
    np.exp: Op.EXP,
    np.log: Op.LOG,
    np.log2: Op.LOG2,
    np.log10: Op.LOG10,
    np.floor: lambda size: Op.FLOAT(Op.FLOOR(size)),
    np.ceil: lambda size: Op.FLOAT(Op.CEIL(size)),
    np.rint: lambda size: Op.FLOAT(Op.ROUND(size)),
    np.equal: COMPARISONS["eq"],
    np.not_equal: COMPARISONS["ne"],
    np.less: COMPARISONS["lt"],
    np.less_equal: COMPARISONS["le"],
    np.greater: COMPARISONS["gt"],
    np.greater_equal: COMPARISONS["ge"],
}


class _TracedNumber:
    """What an integer and a float share."""

    node: FormulaNode

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` believes this."""
        return type_of(self.node.size)

    def __neg__(self) -> Any:
        return traced_number(-self.node.size)

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return traced_number(abs(self.node.size))

    def __floor__(self) -> Any:
        return traced_number(Op.FLOOR(self.node.size))

    def __ceil__(self) -> Any:
        return traced_number(Op.CEIL(self.node.size))

    def __trunc__(self) -> Any:
        return traced_number(Op.INT(self.node.size))

    def __round__(self, ndigits: int | None = None) -> Any:
        if ndigits is not None:
            return round(plain(self), ndigits)
        return traced_number(Op.ROUND(self.node.size))

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __bool__(self) -> bool:
        return not decisions.current().decide(Op.EQUAL(self.node.size, 0))

    def __int__(self) -> int:
        return int(decisions.current().decide(Op.INT(self.node.size)))

    def __float__(self) -> float:
        return float(plain(self))

    def __hash__(self) -> int:
        size = self.node.size
        return lookups.hash_of(size, sys._getframe(1)) if isinstance(size, Formula) else hash(size)

    def __format__(self, format_spec: str) -> str:
        """In a message the digits decide nothing. Anywhere else they may pick a module or an attribute."""
        size, frame = self.node.size, next(users_frames(), None)
        if frame is not None and not bytecode.is_writing_message(frame):
            return format(plain(self), format_spec)
        return "?" if is_data_dependent(size) else format(self.node.hint, format_spec)

    def __repr__(self) -> str:
        return format(self)

    def __deepcopy__(self, memo: object) -> Any:
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        original = getattr(ufunc, method)
        if method == "__call__" and ufunc in _UFUNCS and not options:
            return lifted(_UFUNCS[ufunc], original)(*operands)
        return original(*map(plain, operands), **options)

    def __getattr__(self, name: str) -> Any:
        """NumPy calls a method of its function's name on each object in an array."""
        if getattr(np, name, None) in _UFUNCS:
            return lambda: getattr(np, name)(self)
        if name == "astype":
            return lambda kind: math.trunc(self) if np.issubdtype(kind, np.integer) else self * 1.0  # type: ignore[operator]
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"'{self.__class__.__name__}' object has no attribute '{name}'")
        return getattr(plain(self), name)


def _operator(name: str, formula: Callable[..., Any], *, is_reflected: bool) -> Callable[[Any, Any], Any]:
    function = lifted(formula, getattr(operator, f"__{name}__"))

    def method(self: Any, other: Any) -> Any:
        # A tensor or an array has the operator too, and takes a size.
        if not (is_traced(other) or np.isscalar(other)) or isinstance(other, str | bytes):
            return NotImplemented
        return function(other, self) if is_reflected else function(self, other)

    return method


for _name, _formula in (_BINARY | COMPARISONS).items():
    setattr(_TracedNumber, f"__{_name}__", _operator(_name, _formula, is_reflected=False))
for _name, _formula in _BINARY.items():
    setattr(_TracedNumber, f"__r{_name}__", _operator(_name, _formula, is_reflected=True))


class TracedInt(_TracedNumber, torch.SymInt):  # type: ignore[misc]
    """An `int` that varies with the input sizes."""

    def __invert__(self) -> Any:
        return -self - 1

    def bit_length(self) -> Any:
        magnitude = abs(self.node.size)
        return traced_number(Op.FLOOR(Op.LOG2(2 * magnitude + Op.WHERE(magnitude < 1, 1, 0))))


class TracedFloat(_TracedNumber, torch.SymFloat):  # type: ignore[misc]
    """A `float` that varies with the input sizes."""

    def is_integer(self) -> Any:
        return traced_number(Op.EQUAL(Op.FLOOR(self.node.size), self.node.size))
