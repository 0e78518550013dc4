"""Formulas as PyTorch's symbolic numbers.

A `torch.SymInt` hands its arithmetic and its questions to a node. PyTorch's own node builds a SymPy expression, and
takes minutes to simplify those of a padded network. Ours holds a `Formula`, and an oracle answers the questions.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

import torch

from halfpixel.sizes.formulas import COMPARISONS, Formula, Op, Size, any_of, type_of
from halfpixel.sources.private_api import private_api

with private_api("torch", "its symbolic sizes"):
    import sympy
    from torch.fx.experimental.sym_node import SymNode

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_CLASSES = {int: torch.SymInt, float: torch.SymFloat, bool: torch.SymBool}


class SizeOracle(Protocol):
    """Answers what running code asks about a size."""

    def decide(self, size: Size) -> int | float | bool:
        """The value of a size that the code branches on, or needs as a plain number."""

    def expect(self, condition: Size) -> bool:
        """The truth of a condition without which the code raises."""

    def assume(self, condition: Size, default: bool) -> bool:
        """The truth of a condition that only picks a shortcut, which `default` doesn't take."""

    def known(self, condition: Size) -> bool | None:
        """The truth of a condition, if it is the same at every size that comes here."""

    def hint(self, size: Size) -> int | float | bool | None:
        """The value at the sizes that are being traced, if it follows from those."""


ORACLE: ContextVar[SizeOracle] = ContextVar("oracle")


def symbolic(size: Size) -> Any:
    """A formula as a SymInt, a SymFloat or a SymBool. A plain number stays as it is."""
    return _CLASSES[type_of(size)](FormulaNode(size)) if isinstance(size, Formula) else size


def is_traced(number: object) -> bool:
    """Whether this is a symbolic number. `isinstance` would run an object's own `__class__`."""
    return issubclass(type(number), SYMBOLIC)


def size_of(number: Any) -> Any:
    """The formula of a symbolic number. Anything else stays as it is."""
    return number.node.size if isinstance(number, SYMBOLIC) else number


def _method(function: Callable[..., Size]) -> Callable[..., FormulaNode]:
    return lambda *nodes: FormulaNode(function(*(node.size for node in nodes)))


def is_dense(shape: Sequence[Size], strides: Sequence[Size], order: Sequence[int]) -> bool:
    """Whether the axes fill the memory in this order, outermost first, at every size."""
    if len(order) != len(shape):
        return False
    expected: Size = 1
    for axis in reversed(order):
        if shape[axis] != 1 and strides[axis] != expected and not ORACLE.get().known(Op.EQUAL(strides[axis], expected)):
            return False
        expected = expected * shape[axis]
    return True


def is_contiguous(shape: Sequence[Size], strides: Sequence[Size]) -> bool:
    return is_dense(shape, strides, range(len(shape)))


def is_channels_last(shape: Sequence[Size], strides: Sequence[Size]) -> bool:
    """Whether the channels lie last in memory. A tensor that fits both layouts counts as contiguous."""
    return len(shape) in (4, 5) and _fits_channels_last(shape, strides) and not is_contiguous(shape, strides)


def _fits_channels_last(shape: Sequence[Size], strides: Sequence[Size]) -> bool:
    return is_dense(shape, strides, [0, *range(2, len(shape)), 1])


def _fits_some_order(shape: Sequence[Size], strides: Sequence[Size]) -> bool:
    hints = [[ORACLE.get().hint(size) or math.inf for size in pair] for pair in zip(strides, shape, strict=True)]
    return is_dense(shape, strides, sorted(range(len(shape)), key=hints.__getitem__, reverse=True))


def _layout_method(test: Callable[[Sequence[Size], Sequence[Size]], bool]) -> Callable[..., FormulaNode]:
    return lambda _, shape, strides: FormulaNode(test([n.size for n in shape], [n.size for n in strides]))


class _Symbol(sympy.Dummy):  # type: ignore[misc]
    """What a node shows to the few helpers of PyTorch's that ask for its expression."""

    size: Size


class _Environment:
    """The part of a `ShapeEnv` that those helpers use."""

    def evaluate_sym_node(self, node: FormulaNode, size_oblivious: bool = False, fallback_value: Any = None) -> Any:
        return node.evaluate() if fallback_value is None else ORACLE.get().assume(node.size, fallback_value)

    def _maybe_evaluate_static(self, symbol: _Symbol, **options: object) -> bool | None:
        return ORACLE.get().known(symbol.size) if type_of(symbol.size) is bool else None

    def is_unbacked_symint(self, symbol: _Symbol) -> bool:
        return False


@functools.lru_cache(maxsize=1024, typed=True)
def _symbol(size: Size) -> _Symbol:
    symbol = _Symbol("size", integer=True)
    symbol.size = size
    return symbol


class FormulaNode(SymNode):  # type: ignore[misc]
    """A formula, with the methods that PyTorch calls on a symbolic number."""

    shape_env = _Environment()
    fx_node = None

    def __init__(self, size: Size) -> None:
        self.size = size
        self.pytype = type_of(size)
        self.constant = None if isinstance(size, Formula) else size

    # Arithmetic

    add, sub, mul, mod = map(_method, (operator.add, operator.sub, operator.mul, operator.mod))
    int_truediv = float_truediv = _method(operator.truediv)
    int_floordiv = _method(operator.floordiv)
    float_pow = pow_by_natural = _method(operator.pow)
    neg, pos, abs = _method(operator.neg), _method(lambda size: size), _method(Op.ABS)
    floor, ceil, trunc, sym_int = map(_method, (Op.FLOOR, Op.CEIL, Op.INT, Op.INT))
    sym_min, sym_max, sym_float, sym_ite = map(_method, (Op.MIN, Op.MAX, Op.FLOAT, Op.WHERE))
    sym_sqrt, sym_log2 = map(_method, (Op.SQRT, Op.LOG2))
    eq, ne, lt, ge, gt, le = (_method(COMPARISONS[name]) for name in ("eq", "ne", "lt", "ge", "gt", "le"))
    and_, or_, sym_not = _method(Op.AND), _method(any_of), _method(Op.NOT)

    def round(self, ndigits: int | None = None) -> FormulaNode:
        return FormulaNode(Op.ROUND(self.size) if ndigits is None else round(self.evaluate(), ndigits))

    def sym_sum(self, nodes: Sequence[FormulaNode]) -> FormulaNode:
        return FormulaNode(sum(node.size for node in nodes))

    def wrap_int(self, number: Size) -> FormulaNode:
        return FormulaNode(number)

    wrap_float = wrap_bool = wrap_int

    # Memory layouts

    is_contiguous = _layout_method(is_contiguous)
    is_channels_last_contiguous_2d = is_channels_last_contiguous_3d = _layout_method(_fits_channels_last)
    is_channels_last_strides_2d = is_channels_last_strides_3d = _layout_method(is_channels_last)
    is_non_overlapping_and_dense = _layout_method(_fits_some_order)

    # Questions. PyTorch passes a file and a line to most.

    def evaluate(self, *where: object, **options: object) -> int | float | bool:
        return ORACLE.get().decide(self.size)

    guard_int = guard_float = guard_bool = evaluate

    def expect_true(self, *where: object) -> bool:
        return ORACLE.get().expect(self.size)

    def guard_or_false(self, *where: object) -> bool:
        return ORACLE.get().assume(self.size, False)

    def guard_or_true(self, *where: object) -> bool:
        return ORACLE.get().assume(self.size, True)

    def statically_known_true(self, *where: object) -> bool:
        return ORACLE.get().known(self.size) is True

    def expect_size(self, *where: object) -> bool:
        return ORACLE.get().expect(self.size >= 0)

    def maybe_as_int(self) -> Size | None:
        return self.constant

    maybe_as_float = maybe_as_bool = maybe_as_int

    def is_constant(self) -> bool:
        return self.constant is not None

    def is_symbolic(self) -> bool:
        return self.constant is None

    def has_hint(self) -> bool:
        """Told no, PyTorch reasons about the size in general, and doesn't ask whether a length is 1."""
        return self.is_constant()

    @property
    def hint(self) -> int | float | bool | None:
        return ORACLE.get().hint(self.size)

    @property
    def expr(self) -> _Symbol:
        return _symbol(self.size)

    _hint, _expr = hint, expr

    def __str__(self) -> str:
        return "a varying size" if self.constant is None else str(self.constant)

    __repr__ = str = _graph_repr = __str__
