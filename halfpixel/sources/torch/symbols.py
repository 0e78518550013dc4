"""The symbolic sizes of an exported program, evaluated over the declared ranges."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np
import sympy
import torch

from halfpixel.shapes.declaration import Declaration
from halfpixel.shapes.specs import UNKNOWN, Dim, Variable
from halfpixel.sources.torch import internals

# Each variable's values, along an axis of its own.
Mesh = dict[str, np.ndarray]
# The most combinations of sizes on which an expression is evaluated, and how far a range without a bound is followed.
_MOST_POINTS, _UNBOUNDED = 1 << 20, 1 << 12


def _chain(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *operands: reduce(function, operands)


def _whole(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: function(x).astype(np.int64)


# SymPy's and PyTorch's symbolic functions, by the names of their classes.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": _chain(np.add), "Mul": _chain(np.multiply), "Max": _chain(np.maximum), "Min": _chain(np.minimum),
    "And": _chain(np.logical_and), "Or": _chain(np.logical_or), "Not": np.logical_not, "Abs": np.abs,
    "FloorDiv": np.floor_divide, "CleanDiv": np.floor_divide, "CeilDiv": lambda a, b: -(-a // b),
    "Mod": np.mod, "PythonMod": np.mod, "IntTrueDiv": np.divide, "FloatTrueDiv": np.divide,
    "Pow": lambda a, b: np.power(a * 1.0 if np.any(b < 0) else a, b), "PowByNatural": np.power, "FloatPow": np.power,
    "OpaqueUnaryFn_sqrt": np.sqrt, "ToFloat": lambda x: x * 1.0, "TruncToFloat": np.trunc,
    "TruncToInt": _whole(np.trunc), "FloorToInt": _whole(np.floor), "CeilToInt": _whole(np.ceil),
    "RoundToInt": _whole(np.rint),
    "Equality": operator.eq, "Unequality": operator.ne, "LessThan": operator.le, "StrictLessThan": operator.lt,
    "GreaterThan": operator.ge, "StrictGreaterThan": operator.gt,
}  # fmt: skip


class Symbols:
    """Ties a program's symbols to the declaration's variables. `inputs` are its fake tensors, in the same order."""

    def __init__(self, inputs: Sequence[Any], declaration: Declaration) -> None:
        self.declaration = declaration
        self._sizes: dict[Any, tuple[Dim, Any]] = {}  # A symbol's dimension, and the dimension in terms of the symbol.
        self._labels: dict[Any, Any] = {}
        self._some_size: Any = None
        for tensor, (name, spec) in zip(inputs, declaration.specs.items(), strict=True):
            for axis, (size, dim) in enumerate(zip(tensor.shape, spec.dims, strict=True)):
                if isinstance(size, torch.SymInt):
                    self._some_size = size
                    expression = internals.original_expression_of(size)
                    for symbol in expression.free_symbols:
                        self._sizes.setdefault(symbol, (dim, expression))
                        self._labels.setdefault(symbol, sympy.Symbol(f"{name}.shape[{axis}]"))

    def dim(self, size: Any) -> Dim:
        """The lengths that a size takes over the declared ranges."""
        expression = _expression(size)
        if expression.is_number:
            return Dim(int(expression))
        mesh = self.mesh(expression)
        sizes = self.evaluate(expression, mesh)
        if sizes is None:
            return UNKNOWN
        if not self.is_bounded(mesh):
            return Dim(variable=Variable(low=max(1, int(sizes.min()))))
        return Dim.spanning(sizes if self.is_complete(mesh) else np.arange(sizes.min(), sizes.max() + 1))

    def ratio(self, output: Any, input: Any) -> Fraction | None:
        """`output / input`, if that is the same at every declared size."""
        o, n = _expression(output), _expression(input)
        mesh = self.mesh(o, n)
        outputs, inputs = self.evaluate(o, mesh), self.evaluate(n, mesh)
        if outputs is None or inputs is None or not self.is_complete(mesh) or inputs.min() < 1:
            return None
        ratio = Fraction(int(outputs.flat[0]), int(inputs.flat[0]))
        return ratio if np.all(outputs * ratio.denominator == inputs * ratio.numerator) else None

    def mesh(self, *expressions: Any) -> Mesh:
        """The values of the variables that the expressions hang on, each along an axis of its own."""
        symbols = {symbol for expression in expressions for symbol in expression.free_symbols}
        dims = [dim for symbol, (dim, _) in self._sizes.items() if symbol in symbols]
        variables = {dim.variable.name: dim.variable for dim in dims if dim.variable}
        ranges = [Dim(variable=variable).sizes(_UNBOUNDED) for variable in variables.values()]
        while math.prod(map(len, ranges)) > _MOST_POINTS:
            longest = max(range(len(ranges)), key=lambda i: len(ranges[i]))
            # An odd stride keeps every remainder in the sample.
            ranges[longest] = np.union1d(ranges[longest][::3], ranges[longest][-1:])
        return dict(zip(variables, np.ix_(*ranges), strict=True))

    def is_bounded(self, mesh: Mesh) -> bool:
        """Whether each of the mesh's variables has an upper bound."""
        return all(self.declaration.variables[name].high for name in mesh)

    def is_complete(self, mesh: Mesh) -> bool:
        """Whether no value was left out to keep the mesh small."""
        return all(values.size == values.max() - values.min() + 1 for values in mesh.values())

    def evaluate(self, expression: Any, mesh: Mesh, floats: Any = np.float64) -> np.ndarray | None:
        """The expression at every point of the mesh, with its floats in this type.

        None where it hangs on data, or has a function that we don't know.
        """

        def value(part: Any) -> Any:
            if part.is_Symbol:
                return self._value_of(part, mesh)
            if not part.args:
                if part.is_Boolean:
                    return bool(part)
                return np.int64(int(part)) if part.is_Integer else floats(float(part))
            result = np.asarray(_FUNCTIONS[type(part).__name__](*map(value, part.args)))
            return result.astype(floats) if result.dtype.kind == "f" else result

        try:
            with np.errstate(all="ignore"):
                return np.broadcast_to(value(expression), tuple(values.size for values in mesh.values()))
        except KeyError:
            return None

    def assumptions(self) -> list[tuple[Any, str]]:
        """Each condition that the trace assumed, with the model's line that asked."""
        return [] if self._some_size is None else internals.assumptions_beside(self._some_size)

    def describe(self, condition: Any) -> str:
        """A condition in terms of the inputs' shapes."""
        if isinstance(condition, sympy.Eq):
            return " == ".join(str(side.xreplace(self._labels)) for side in condition.args)
        return str(condition.xreplace(self._labels))

    def _value_of(self, symbol: Any, mesh: Mesh) -> Any:
        """The symbol's values over the mesh. An input's length may be a multiple of its symbol, plus a constant."""
        dim, size = self._sizes[symbol]
        offset = int(size.subs(symbol, 0))
        length = dim.at(mesh[dim.variable.name]) if dim.variable else np.int64(dim.factor)
        return (length - offset) // (int(size.subs(symbol, 1)) - offset)


def _expression(size: Any) -> Any:
    return internals.expression_of(size) if isinstance(size, torch.SymInt) else sympy.Integer(size)
