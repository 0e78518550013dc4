"""Stand in for PyTorch's reasoning about sizes while a model is traced.

PyTorch builds an ever longer SymPy expression for each size, and spends minutes simplifying those of a padded network.
Here each size is one symbol that stands for a formula, and the formula answers every question about it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import sympy
import torch

from halfpixel.sizes.algebra import Algebra
from halfpixel.sizes.formulas import Formula, Op, Size, type_of
from halfpixel.sizes.ways import Way
from halfpixel.sources.torch import internals
from halfpixel.sources.torch.expressions import UnknownFunctionError, formula_of
from halfpixel.sources.torch.lines import asking_line

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
# PyTorch tells a symbol's kind by its prefix, and numbers its own below this.
_PREFIXES, _FIRST_NUMBER = {int: "s", float: "zf"}, 1000
_constant = lru_cache(maxsize=1024, typed=True)(sympy.sympify)


class Symbols:
    """The symbols of one export.

    Attributes:
        way: What answers for them now.
        on_guard: Is told of each size on which a decision leaves a guard, while the code that asks is running.
    """

    def __init__(self, way: Way) -> None:
        self.way = way
        self.on_guard: Callable[[Formula], None] = lambda size: None
        self._environment: Any = None
        self._formulas: dict[Any, Formula] = {}
        self._symbols: dict[Formula, Any] = {}
        self._read: dict[Any, Size] = {}

    @property
    def algebra(self) -> Algebra:
        return self.way.algebra

    @contextmanager
    def answering(self, way: Way) -> Iterator[None]:
        """Have another way answer for a while."""
        outer, self.way = self.way, way
        try:
            yield
        finally:
            self.way = outer

    def bind(self, inputs: Sequence[Any]) -> None:
        """Tie the lengths of the fake inputs to the declaration."""
        self._environment = internals.environment_of(inputs[0])
        if self.algebra.declaration.variables:
            # A cached result asks no questions about its sizes.
            internals.stop_caching(inputs[0])
        for tensor, spec in zip(inputs, self.algebra.declaration.specs.values(), strict=True):
            for length, dim in zip(tensor.shape, spec.dims, strict=True):
                if isinstance(formula := self.algebra.length(dim), Formula):
                    self._declare(internals.expression_of(length), formula)

    def size_of(self, number: Any) -> Size | None:
        """A plain or a symbolic number as a formula. None if it hangs on data, or is no number."""
        if isinstance(number, SYMBOLIC):
            size = self._formula_of(internals.expression_of(number))
            return self._as(float, size) if isinstance(number, torch.SymFloat) and size is not None else size
        return number if type(number) in (int, float, bool) else None

    def hangs_on_data(self, symbol: Any) -> bool:
        return symbol not in self._formulas

    def symbolic(self, size: Formula) -> Any:
        """A formula as a SymInt or a SymFloat, of which the program that is being recorded knows nothing."""
        return internals.symbolic(self._environment, self._expression_for(size), self.way.peek(size))

    # What PyTorch asks

    def owns(self, environment: Any) -> bool:
        return environment is not None and environment is self._environment

    def simplified(self, expression: Any, kind: type) -> tuple[Any, Any] | None:
        size = self._formula_of(expression)
        if size is None:
            return None
        size = self._as(kind, size)
        is_open_condition = kind is bool and isinstance(size, Formula)
        return expression if is_open_condition else self._expression_for(size), kind(self.way.peek(size))

    def traced(self, expression: Any) -> Any:
        formula = self._formulas.get(expression)
        return None if formula is None else self.way.peek(formula)

    def decided(self, expression: Any) -> Any:
        size = self._formula_of(expression)
        return None if size is None else _constant(self.way.decide(size, self._asking_line))

    def known(self, expression: Any) -> Any:
        size = self._formula_of(expression)
        if size is None or type_of(size) is not bool:
            return None
        truth = self.way.known(size)
        return None if truth is None else _constant(truth)

    def _asking_line(self, size: Formula) -> str:
        self.on_guard(size)
        return asking_line()

    def _formula_of(self, expression: Any) -> Size | None:
        if not isinstance(expression, sympy.Basic):
            expression = _constant(expression)
        if expression not in self._read:
            if not expression.free_symbols <= self._formulas.keys():
                return None
            try:
                self._read[expression] = formula_of(expression, self.algebra, self._formulas)
            except UnknownFunctionError:
                # It is then worked out at this way's own sizes, and holds only there.
                values = {symbol: self.decided(symbol) for symbol in expression.free_symbols}
                return formula_of(expression.xreplace(values), self.algebra, {})
        return self._read[expression]

    def _as(self, kind: type, size: Size) -> Size:
        return self.algebra.apply(Op.FLOAT, size) if kind is float and type_of(size) is int else size

    def _expression_for(self, size: Size) -> Any:
        if not isinstance(size, Formula):
            return _constant(size)
        if size not in self._symbols:
            kind = type_of(size)
            facts = {"integer": kind is int, "positive": size.low > 0, "nonnegative": size.low >= 0, "real": True}
            name = f"{_PREFIXES[kind]}{_FIRST_NUMBER + len(self._symbols)}"
            self._declare(sympy.Symbol(name, **{fact: True for fact, holds in facts.items() if holds}), size)
        return self._symbols[size]

    def _declare(self, symbol: Any, formula: Formula) -> None:
        self._formulas[symbol] = formula
        self._symbols.setdefault(formula, symbol)
        internals.declare_symbol(self._environment, symbol, self.way.peek(formula), formula.low, formula.high)
