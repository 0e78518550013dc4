"""Compute formulas on deferred arrays, so that a graph gives what Python gives, at every declared size.

Python computes `int(n * 0.7)` in float64, which TensorRT lacks, and float32 rounds 90 × 0.7 the other way. So a size is
computed in exact fractions, and a stored table corrects it wherever float64 comes out otherwise.
"""

import math
from collections.abc import Callable

import numpy as np

from halfpixel.arrays import Array, cast, power, quotient, remainder
from halfpixel.errors import HalfpixelError
from halfpixel.limits import MAX_COMBINATIONS, MAX_SHAPE_TENSOR, MAX_STORED
from halfpixel.shapes.specs import Dim
from halfpixel.sizes.algebra import Algebra
from halfpixel.sizes.formulas import ROUNDINGS, Formula, Op, Size, bounds_of, parts_of, type_of
from halfpixel.sizes.fractions import as_ratio, in_fractions, is_exact
from halfpixel.sizes.ranges import Grid

_WORD_BITS = 31
# Each piece of a table takes five nodes.
_MOST_PIECES = 64
# Behind these, TensorRT can't tell how small a size may be, so the graph says it.
_HIDE_BOUNDS = (Op.SUBTRACT, Op.MODULO, *ROUNDINGS)
_UFUNCS: dict[Op, Callable[..., Array]] = {
    Op.ADD: np.add,
    Op.SUBTRACT: np.subtract,
    Op.MULTIPLY: np.multiply,
    Op.DIVIDE: np.true_divide,
    Op.FLOOR_DIVIDE: lambda a, b: np.floor(a / b),
    Op.MODULO: lambda a, b: a - np.floor(a / b) * b,
    Op.POWER: power,
    Op.MIN: np.minimum,
    Op.MAX: np.maximum,
    Op.ABS: np.absolute,
    Op.SQRT: np.sqrt,
    Op.EXP: np.exp,
    Op.LOG: np.log,
    Op.LOG2: lambda a: np.log(a) / math.log(2),
    Op.LOG10: lambda a: np.log(a) / math.log(10),
    Op.FLOAT: lambda a: a,
    Op.FLOAT32: lambda a: a,
    Op.INT: lambda a: cast(a, np.int64),
    Op.FLOOR: lambda a: cast(np.floor(a), np.int64),
    Op.CEIL: lambda a: cast(np.ceil(a), np.int64),
    Op.ROUND: lambda a: cast(np.rint(a), np.int64),
    Op.EQUAL: np.equal,
    Op.LESS: np.less,
    Op.NOT: np.invert,
    Op.AND: np.bitwise_and,
    Op.WHERE: np.where,
}


class SizeEmitter:
    """Writes each formula once. `leaf` gives the deferred array of a variable, or of a number read from a tensor."""

    def __init__(self, algebra: Algebra, leaf: Callable[[Formula], Array]) -> None:
        self._algebra = algebra
        self._leaf = leaf
        self._written: dict[Formula, Array] = {}

    def emit(self, size: Size) -> Array:
        """The size as a scalar: an int64, a float32 or a bool."""
        array, low = self._array(size), bounds_of(size)[0]
        hides_bounds = any(part.op in _HIDE_BOUNDS for part in parts_of(size))
        if type_of(size) is int and math.isfinite(low) and hides_bounds:
            return np.maximum(array, int(low))
        return array

    def _array(self, size: Size) -> Array:
        if not isinstance(size, Formula):
            return size
        if size not in self._written:
            self._written[size] = self._step(size)
        return self._written[size]

    def _step(self, formula: Formula) -> Array:
        op, operands = formula.op, formula.operands
        if op in (Op.VARIABLE, Op.FROM_DATA):
            return self._leaf(formula)
        if op is Op.FLOAT32 and not formula.is_data_dependent:
            return self._rounded_once(formula)
        if op is Op.WHERE and type_of(formula) is float:
            return np.where(self._array(operands[0]), *map(self._in_float32, operands[1:]))
        # A float that goes into the data is as good in float32 as the rest of the model.
        if type_of(formula) is float:
            return _UFUNCS[op](*map(self._in_float32, operands))
        if float in map(type_of, operands):
            return self._as_in_float64(formula)
        if op in (Op.FLOOR_DIVIDE, Op.MODULO):
            return self._divided(op, *operands)
        if op is Op.MULTIPLY and _overflows(formula):
            raise HalfpixelError(f"{self._algebra.describe(formula)} is too large for the int64 of a graph")
        return _UFUNCS[op](*map(self._array, operands))

    def _in_float32(self, size: Size) -> Array:
        return cast(self._array(size), np.float32)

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
        estimate = in_fractions(self._algebra, formula)
        if estimate is not None and is_exact(self._algebra, formula, estimate):
            return self._array(estimate)
        if all(map(_is_float32, formula.operands)):
            return _UFUNCS[formula.op](*map(self._in_float32, formula.operands))

        if estimate is None:
            estimate = 0
        grid, cell = self._cells(formula, MAX_COMBINATIONS)
        corrections = []
        for chunk in grid.chunks():
            differences = chunk.evaluate(formula).astype(np.int64) - chunk.evaluate(estimate)
            corrections.append(differences.astype(np.min_scalar_type(-1 - np.abs(differences).max())).ravel())
        exact = self._looked_up(np.concatenate(corrections), cell, formula) + cast(self._array(estimate), np.int64)
        return exact > 0 if type_of(formula) is bool else exact

    def _rounded_once(self, formula: Formula) -> Array:
        """A float whose last bit counts. It is stored, unless one step in float32 gives the same."""
        verbatim, (real,) = self._algebra.verbatim, formula.operands
        if isinstance(real, Formula) and real.op is Op.MULTIPLY and all(map(_is_float32, real.operands)):
            return self._array(real)
        if ratio := as_ratio(self._algebra, real):
            in_float32 = verbatim(Op.FLOAT32, verbatim(Op.DIVIDE, *(verbatim(Op.FLOAT32, part) for part in ratio)))
            if self._algebra.holds(verbatim(Op.EQUAL, formula, in_float32)):
                return self._in_float32(ratio[0]) / self._in_float32(ratio[1])
        grid, cell = self._cells(formula, MAX_STORED)
        return cell.look_up(grid.evaluate(formula).astype(np.float32).ravel())

    def _cells(self, formula: Formula, limit: int) -> tuple[Grid, Array]:
        """Every combination of a formula's variables, and the number of the one that the graph is run at."""
        if formula.is_data_dependent:
            raise HalfpixelError(
                f"{self._algebra.describe(formula)} is rounded in float64, which an engine lacks; "
                "compute it in integers"
            )
        ranges = self._algebra.ranges
        grid = Grid({name: np.arange(ranges.values[name].size) for name in formula.variables})
        if not all(map(ranges.is_complete, formula.variables)) or math.prod(grid.shape) > limit:
            raise self._too_wide(formula)
        cell: Array = 0
        for name, count in zip(formula.variables, grid.shape, strict=True):
            cell = self._array(self._algebra.variables[name]) - int(ranges.values[name][0]) + cell * count
        return grid, cell

    def _looked_up(self, table: np.ndarray, cell: Array, formula: Formula) -> Array:
        """An entry of a table of small integers, which is stored with many of them in a word."""
        least = int(table.min())
        bits = max(1, (int(table.max()) - least).bit_length())
        per_word = _WORD_BITS // bits
        if table.size > MAX_STORED * per_word:
            raise self._too_wide(formula)
        words = np.zeros(-(-table.size // per_word), np.int32)
        for place in range(per_word):
            entries = table[place::per_word].astype(np.int32) - least
            words[: entries.size] += entries << bits * place
        word = cast(_entry_of(words, quotient(cell, per_word)), np.int64)
        unit = remainder(cell, per_word).look_up(1 << bits * np.arange(per_word, dtype=np.int64))
        return remainder(quotient(word, unit), 1 << bits) + least

    def _too_wide(self, formula: Formula) -> HalfpixelError:
        is_bounded = all(map(self._algebra.ranges.is_complete, formula.variables))
        axes = "this axis" if len(formula.variables) == 1 else "these axes"
        remedy = "a narrower range, or compute the size in integers" if is_bounded else "a range, such as 32..2048"
        return HalfpixelError(
            f"{self._algebra.describe(formula)} is rounded in float64, so it must be stored for each input size; "
            f"give {axes} {remedy}"
        )


def variable_of(dim: Dim, length: Array) -> Array:
    """The value of a dimension's variable, given its deferred length."""
    raised = quotient(length, dim.factor)
    return raised if dim.power == 1 else cast(np.rint(power(raised, 1 / dim.power)), np.int64)


def _overflows(product: Formula) -> bool:
    """Whether a product of integers leaves int64 at a sampled size. Its bounds are too loose to tell."""
    factors = (getattr(factor, "samples", factor) * 1.0 for factor in product.operands)
    return bool(np.abs(math.prod(factors)).max() >= 2**63)


def _entry_of(table: np.ndarray, index: Array) -> Array:
    """`table[index]`, from pieces that are short enough for a shape tensor, unless too many of those differ."""
    if table.size <= MAX_SHAPE_TENSOR:
        return index.look_up(table)
    pieces = np.pad(table, (0, -table.size % MAX_SHAPE_TENSOR), mode="edge").reshape(-1, MAX_SHAPE_TENSOR)
    distinct, counts = np.unique(pieces, axis=0, return_counts=True)
    usual = distinct[counts.argmax()]
    unusual = np.flatnonzero((pieces != usual).any(axis=1))
    if unusual.size > _MOST_PIECES:
        return index.look_up(table)
    piece, place = quotient(index, MAX_SHAPE_TENSOR), remainder(index, MAX_SHAPE_TENSOR)
    entry = place.look_up(usual)
    for number in unusual:
        entry = np.where(piece == number, place.look_up(pieces[number]), entry)
    return entry


def _is_float32(size: Size) -> bool:
    """Whether a graph has this very number in float32."""
    if not isinstance(size, Formula):
        return bool(Op.FLOAT32(size) == size)
    return size.op in (Op.FLOAT32, Op.FROM_DATA)
