"""Write formulas as nodes that give what Python gives, at every declared size.

Python computes `int(n * 0.7)` in float64, which TensorRT lacks, and float32 rounds 90 × 0.7 the other way. So a size is
computed in exact fractions, and a stored table corrects it wherever float64 comes out otherwise.
"""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from halfpixel.errors import HalfpixelError
from halfpixel.graph.builder import NodeBuilder, Tensor
from halfpixel.graph.editing import prepend
from halfpixel.graph.values import names_in
from halfpixel.limits import MAX_COMBINATIONS, MAX_STORED
from halfpixel.resize.arrays import Array, cast, quotient, remainder
from halfpixel.sizes.algebra import Algebra
from halfpixel.sizes.formulas import ROUNDINGS, Formula, Op, Size, bounds_of, parts_of, type_of
from halfpixel.sizes.fractions import as_ratio, in_fractions
from halfpixel.sizes.ranges import Grid

_TYPES = {bool: np.bool_, int: np.int64, float: np.float32}
_WORD_BITS = 31
# Behind these, TensorRT can't tell how small a size may be, so the graph says it.
_HIDE_BOUNDS = (Op.SUBTRACT, Op.MODULO, *ROUNDINGS)


class SizeWriter:
    """Computes sizes at the start of a graph. The algebra declares these of its `inputs`, or else all."""

    def __init__(self, graph: ir.Graph, algebra: Algebra, inputs: Sequence[ir.Value] = ()) -> None:
        self._graph = graph
        self._inputs = inputs or graph.inputs
        self.algebra = algebra
        self._builder = NodeBuilder("size", graph.opset_imports[""], taken=names_in(graph.all_nodes()))
        self._written: dict[Formula, Array] = {}

    def value_of(self, size: Size) -> ir.Value:
        """The size as a scalar. Its nodes are in the graph after `finish`."""
        tensor, low = self._tensor(size), bounds_of(size)[0]
        if type_of(size) is int and math.isfinite(low) and any(part.op in _HIDE_BOUNDS for part in parts_of(size)):
            tensor = self._builder.typed(np.maximum(tensor, int(low)), np.int64)
        return tensor.value

    def finish(self) -> None:
        prepend(self._graph, self._builder.nodes)

    def _tensor(self, size: Size) -> Tensor:
        return self._builder.typed(self._array(size), _TYPES[type_of(size)])

    def _array(self, size: Size) -> Array:
        if not isinstance(size, Formula):
            return size
        if size not in self._written:
            self._written[size] = self._step(size)
        return self._written[size]

    def _step(self, formula: Formula) -> Array:
        op, operands = formula.op, formula.operands
        if op is Op.VARIABLE:
            return self._variable(formula.variables[0])
        if op is Op.FLOAT32:
            return self._rounded_once(formula)
        if type_of(formula) is float:
            return self._in_float32(op, [self._builder.typed(self._array(operand), np.float32) for operand in operands])
        if op in (*ROUNDINGS, Op.EQUAL, Op.LESS) and float in map(type_of, operands):
            return self._as_in_float64(formula)
        if op in (Op.FLOOR_DIVIDE, Op.MODULO):
            return self._divided(op, *operands)
        arrays = list(map(self._array, operands))
        if op is Op.NOT:
            return ~arrays[0]
        if op is Op.AND:
            return arrays[0] & arrays[1]
        return op(*arrays)

    def _variable(self, name: str) -> Array:
        """A variable, from the first axis that has it."""
        for value, spec in zip(self._inputs, self.algebra.declaration.specs.values(), strict=True):
            for axis, dim in enumerate(spec.dims):
                if dim.variable and dim.variable.name == name:
                    power = quotient(self._builder.length(self._builder.tensor(value), axis), dim.factor)
                    if dim.power == 1:
                        return power
                    root = self._builder.op("Pow", cast(power, np.float32), np.float32(1 / dim.power))
                    return cast(np.rint(root), np.int64)
        raise AssertionError(f"every variable is that of some axis, and {name} is not")

    def _in_float32(self, op: Op, operands: list[Tensor]) -> Array:
        """A float that goes into the data, where float32 is as good as the rest of the model."""
        a, b = operands[0], operands[-1]
        match op:
            case Op.FLOAT:
                return a
            case Op.SQRT:
                return self._builder.op("Sqrt", a)
            case Op.LOG2:
                return self._builder.op("Log", a) / math.log(2)
            case Op.POWER:
                return self._builder.op("Pow", a, b)
            case Op.FLOOR_DIVIDE:
                return np.floor(a / b)
            case Op.MODULO:
                return a - np.floor(a / b) * b
        return op(*operands)

    def _divided(self, op: Op, dividend: Size, divisor: Size) -> Array:
        """Python's `//` or `%`. ONNX's Div truncates, and TensorRT's Mod is inexact on large numbers."""
        a, b = self._array(dividend), self._array(divisor)
        low, high = bounds_of(divisor)
        if low <= 0 <= high:
            # The model doesn't come here at such a size, but the graph does.
            b = np.where(b == 0, 1, b)
        whole = quotient(a, b)
        if min(bounds_of(dividend)[0], low) < 0:
            whole = whole - cast((a - whole * b) * b < 0, np.int64)
        return whole if op is Op.FLOOR_DIVIDE else a - whole * b

    def _as_in_float64(self, formula: Formula) -> Array:
        """A rounding or a comparison of floats."""
        algebra = self.algebra
        estimate = in_fractions(algebra, formula)
        if estimate is not None and algebra.holds(algebra.verbatim(Op.EQUAL, formula, estimate)):
            return self._tensor(estimate)

        estimate = 0 if estimate is None else estimate
        grid, cell = self._cells(formula, MAX_COMBINATIONS)
        chunks = (chunk.evaluate(formula).astype(np.int64) - chunk.evaluate(estimate) for chunk in grid.chunks())
        corrections = np.concatenate([chunk.astype(np.int32).ravel() for chunk in chunks])
        exact = self._looked_up(corrections, cell, formula) + cast(self._array(estimate), np.int64)
        return exact > 0 if type_of(formula) is bool else exact

    def _rounded_once(self, formula: Formula) -> Array:
        """A float whose last bit counts: a quotient of whole numbers if that is the same, and else a stored one."""
        algebra = self.algebra
        if ratio := as_ratio(algebra, formula.operands[0]):
            rounded = [algebra.verbatim(Op.FLOAT32, part) for part in ratio]
            if algebra.holds(
                algebra.verbatim(Op.EQUAL, formula, algebra.verbatim(Op.FLOAT32, algebra.verbatim(Op.DIVIDE, *rounded)))
            ):
                numerator, denominator = (self._tensor(part).astype(np.float32) for part in ratio)
                return numerator / denominator
        grid, cell = self._cells(formula, MAX_STORED)
        return cell.look_up(grid.evaluate(formula).astype(np.float32).ravel())

    def _cells(self, formula: Formula, limit: int) -> tuple[Grid, Array]:
        """Every combination of a formula's variables, and the number of the one that the graph is run at."""
        ranges = self.algebra.ranges
        grid = Grid({name: np.arange(ranges.values[name].size) for name in formula.variables})
        if not all(map(ranges.is_complete, formula.variables)) or math.prod(grid.shape) > limit:
            raise self._too_wide(formula)
        cell: Array = 0
        for name, count in zip(formula.variables, grid.shape, strict=True):
            cell = self._array(self.algebra.variables[name]) - int(ranges.values[name][0]) + cell * count
        return grid, cell

    def _looked_up(self, table: np.ndarray, cell: Array, formula: Formula) -> Array:
        """An entry of a table of small integers, which is stored with many of them in a word."""
        least = int(table.min())
        bits = max(1, (int(table.max()) - least).bit_length())
        per_word = _WORD_BITS // bits
        if table.size > MAX_STORED * per_word:
            raise self._too_wide(formula)
        units = 1 << bits * np.arange(per_word, dtype=np.int32)
        words = np.pad(table - least, (0, -table.size % per_word)).reshape(-1, per_word) @ units
        word = cast(quotient(cell, per_word).look_up(words), np.int64)
        unit = remainder(cell, per_word).look_up(units.astype(np.int64))
        return remainder(quotient(word, unit), 1 << bits) + least

    def _too_wide(self, formula: Formula) -> HalfpixelError:
        return HalfpixelError(
            f"{self.algebra.describe(formula)} is rounded in float64, so it must be stored for each input size; "
            f"declare {' and '.join(formula.variables)} with a narrower range, or compute the size in integers"
        )
