"""The symbolic sizes of an exported program, evaluated over the declared ranges."""

from __future__ import annotations

import math
import operator
import traceback
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import reduce
from typing import Any

import numpy as np
import sympy
import torch

from halfpixel.shapes.declaration import Declaration
from halfpixel.shapes.specs import UNKNOWN, Dim, Variable
from halfpixel.sources.export import ShapeGuard
from halfpixel.sources.user_code import line_in, users_line

Mesh = dict[str, np.ndarray]
# The most combinations of sizes on which an expression is evaluated, and how far a range without a bound is followed.
_MOST_POINTS, _UNBOUNDED = 1 << 20, 1 << 12


def _chain(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *operands: reduce(function, operands)


def _whole(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: function(x).astype(np.int64)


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
    """`inputs` are the program's fake tensors, in the order of the declaration."""

    def __init__(self, inputs: Sequence[Any], declaration: Declaration) -> None:
        self.declaration = declaration
        self._sizes: dict[Any, tuple[Dim, Any]] = {}  # A symbol's dimension, and the dimension in terms of the symbol.
        self._labels: dict[Any, Any] = {}
        self.environment: Any = None
        for tensor, (name, spec) in zip(inputs, declaration.specs.items(), strict=True):
            for axis, (size, dim) in enumerate(zip(tensor.shape, spec.dims, strict=True)):
                if isinstance(size, torch.SymInt):
                    self.environment = size.node.shape_env
                    # The expression from before the exporter replaced symbols that it found equal or constant.
                    for symbol in size.node._expr.free_symbols:
                        self._sizes.setdefault(symbol, (dim, size.node._expr))
                        self._labels.setdefault(symbol, sympy.Symbol(f"{name}.shape[{axis}]"))

    def dim(self, size: Any) -> Dim:
        expression = expression_of(size)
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
        o, n = expression_of(output), expression_of(input)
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
        return all(self.declaration.variables[name].high for name in mesh)

    def is_complete(self, mesh: Mesh) -> bool:
        return all(values.size == values.max() - values.min() + 1 for values in mesh.values())

    def evaluate(self, expression: Any, mesh: Mesh, floats: Any = np.float64) -> np.ndarray | None:
        """None where the expression hangs on data, or has a function that we don't know."""

        def value(part: Any) -> Any:
            if part.is_Symbol:
                dim, size = self._sizes[part]
                offset = int(size.subs(part, 0))
                length = dim.at(mesh[dim.variable.name]) if dim.variable else np.int64(dim.factor)
                return (length - offset) // (int(size.subs(part, 1)) - offset)
            if not part.args:
                return (
                    bool(part) if part.is_Boolean else np.int64(int(part)) if part.is_Integer else floats(float(part))
                )
            result = np.asarray(_FUNCTIONS[type(part).__name__](*map(value, part.args)))
            return result.astype(floats) if result.dtype.kind == "f" else result

        try:
            with np.errstate(all="ignore"):
                return np.broadcast_to(value(expression), tuple(values.size for values in mesh.values()))
        except KeyError:
            return None

    def doubts(self) -> Iterator[tuple[ShapeGuard, bool]]:
        """Each assumption of the export that a declared size breaks, and whether it holds at one size only."""
        for condition, line in self._assumptions():
            mesh = self.mesh(condition)
            holds = self.evaluate(condition, mesh)
            if not mesh or (holds is not None and holds.all()):
                continue
            text = str(condition.xreplace(self._labels))
            if isinstance(condition, sympy.Eq):
                text = " == ".join(str(side.xreplace(self._labels)) for side in condition.args)
            broken = np.argwhere(np.ones([axis.size for axis in mesh.values()]) if holds is None else ~holds)
            pins = holds is not None and len(mesh) == 1 and isinstance(condition, sympy.Eq) and holds.sum() == 1
            for point in (broken[0], broken[len(broken) // 2]):
                values = {name: int(along.flat[i]) for (name, along), i in zip(mesh.items(), point, strict=True)}
                yield ShapeGuard(text, line or "the model", self.declaration.preferred() | values), pins

    def _assumptions(self) -> Iterator[tuple[Any, str]]:
        if self.environment is None:
            return
        for guard in self.environment.guards:
            location = guard.sloc.framework_loc
            frames = [(location.filename, location.lineno)] if isinstance(location, traceback.FrameSummary) else []
            yield guard.expr, users_line(frames) or line_in(str(guard.sloc.maybe_user_loc or ""))
        for assertions in self.environment.deferred_runtime_asserts.values():
            for assertion in assertions:
                frames = [(frame.filename, frame.lineno) for frame in assertion.stack.summary()]
                yield assertion.expr, users_line(frames)


def expression_of(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)
