"""The values that the declaration's variables take, and the search through all their combinations."""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from halfpixel.errors import HalfpixelError
from halfpixel.limits import MAX_AXIS, MAX_COMBINATIONS, MAX_DIMENSION
from halfpixel.shapes.declaration import Declaration, Values
from halfpixel.shapes.specs import Variable
from halfpixel.sizes.formulas import Formula, Size, evaluate, parts_of

# A range that is open, or wider than any axis, is listed in full this far. From there it has rungs up to the top.
_LISTED, _RUNGS, _TOP = 1 << 16, 256, 1 << 24
SAMPLES = 256
# The samples of an open range stay this close to its start, so that the model can be run at any of them.
_SAMPLED = 512
_CHUNK = 1 << 18
# About so many combinations are searched where there are too many for all.
_THINNED = 1 << 22


class UndecidedError(HalfpixelError):
    """The ranges are too wide to try in full, and the part that was tried settles nothing."""


@dataclass(frozen=True)
class Grid:
    """Combinations of sizes. Each variable has an axis, with positions in its list of values."""

    positions: Mapping[str, np.ndarray]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(along.size for along in self.positions.values())

    def evaluate(self, size: Size) -> np.ndarray:
        """The formula at each combination."""
        axes = dict(zip(self.positions, np.ix_(*self.positions.values()), strict=True))
        found = evaluate(size, lambda part: None if part.table is None else part.table[axes[part.variables[0]]])
        return np.broadcast_to(found, self.shape)

    def chunks(self) -> Iterator["Grid"]:
        """The grid in pieces that fit in memory, cut along its first axis."""
        name, along = next(iter(self.positions.items()))
        rows = max(1, _CHUNK * along.size // math.prod(self.shape))
        for start in range(0, along.size, rows):
            yield Grid({**self.positions, name: along[start : start + rows]})


class Ranges:
    """Each variable's values, and a sample of their combinations. The sample starts with the preferred one."""

    def __init__(self, declaration: Declaration) -> None:
        self._variables = declaration.variables
        self.values = {name: _listed(variable) for name, variable in self._variables.items()}
        rng, preferred = np.random.default_rng(0), declaration.preferred()
        self._values_at: dict[Hashable, int | float | bool] = {}
        self.sampled = {}
        for name, values in self.values.items():
            reach = values.size if self.is_complete(name) else _SAMPLED
            self.sampled[name] = np.array([self.position(name, preferred[name]), *rng.integers(0, reach, SAMPLES)])

    def is_complete(self, name: str) -> bool:
        """Whether each of the variable's values is listed."""
        variable = self._variables[name]
        return variable.high is not None and variable.high - variable.low < MAX_AXIS

    def may_skip(self, formula: Formula, number: float) -> bool:
        """Whether the formula gets to this number only among the rungs of an open range, where it could be missed."""
        if formula.table is None or self.is_complete(formula.variables[0]):
            return False
        magnitudes = np.abs(formula.table)
        return bool(magnitudes[:_LISTED].max() < abs(number) <= magnitudes.max())

    def position(self, name: str, value: int) -> int:
        return min(int(np.searchsorted(self.values[name], value)), self.values[name].size - 1)

    def value_at(self, size: Size, sizes: Values) -> int | float | bool:
        """What a formula comes to at these values of the variables."""
        if not isinstance(size, Formula):
            return size
        key = size, *(sizes[name] for name in size.variables)
        if key not in self._values_at:
            if size.table is None:
                value = size.op(*(self.value_at(operand, sizes) for operand in size.operands))
            else:
                value = size.table[self.position(size.variables[0], sizes[size.variables[0]])].item()
            self._values_at[key] = value
        return self._values_at[key]

    def witness(self, condition: Size) -> Values | None:
        """Declared sizes at which the condition holds, or None if it never does. The sample is tried first."""
        if not isinstance(condition, Formula):
            return self.sample(0) if condition else None
        if condition.samples.any():
            return self.sample(int(condition.samples.argmax()))
        whole = self.distinct(condition)
        grid = _thinned(whole)
        for chunk in grid.chunks():
            holds = chunk.evaluate(condition) & self._fits_a_tensor(chunk)
            if holds.any():
                found = zip(chunk.positions.items(), np.unravel_index(holds.argmax(), chunk.shape), strict=True)
                return self.sample(0) | {name: int(self.values[name][along[i]]) for (name, along), i in found}
        if grid is not whole:
            raise self.too_wide(condition)
        return None

    def distinct(self, *formulas: Size) -> Grid:
        """A grid on which the formulas take all their values. Of sizes that they can't tell apart, it has the first."""
        classes: dict[str, np.ndarray] = {}
        for formula in formulas:
            for part in parts_of(formula, enters=lambda part: part.table is None):
                if part.table is not None:
                    own = np.unique(part.table, return_inverse=True)[1]
                    joint = classes.get(part.variables[0], 0) * own.size + own
                    classes[part.variables[0]] = np.unique(joint, return_inverse=True)[1]
        firsts = {name: np.sort(np.unique(joint, return_index=True)[1]) for name, joint in classes.items()}
        # The longest axis goes first, since that is the one that is cut into chunks.
        return Grid(dict(sorted(firsts.items(), key=lambda item: (-item[1].size, item[0]))))

    def too_wide(self, formula: Formula) -> UndecidedError:
        """The error for a formula that can't be tried at every size."""
        ranges = " and ".join(str(self._variables[name]) for name in formula.variables)
        return UndecidedError(f"there are too many sizes to try; give {ranges} a bound, or a narrower range")

    def sample(self, number: int) -> Values:
        """One of the sampled combinations."""
        return {name: int(self.values[name][positions[number]]) for name, positions in self.sampled.items()}

    def _fits_a_tensor(self, grid: Grid) -> np.ndarray | bool:
        """Where the open ranges together make a tensor that could exist. Further out, products overflow."""
        lengths = np.ix_(*(self.values[name][along] * 1.0 for name, along in grid.positions.items()))
        open_lengths = [
            along for name, along in zip(grid.positions, lengths, strict=True) if not self.is_complete(name)
        ]
        return math.prod(open_lengths) <= MAX_DIMENSION


def _listed(variable: Variable) -> np.ndarray:
    low, high = variable.low, variable.high
    if high is not None and high - low < MAX_AXIS:
        return np.arange(low, high + 1)
    rungs = np.geomspace(low + _LISTED, high or low + _TOP, _RUNGS).round().astype(np.int64)
    return np.union1d(np.arange(low, low + _LISTED), rungs)


def _thinned(grid: Grid) -> Grid:
    """The grid itself if it can be tried in full, and else the start of each axis with some of the rest."""
    if math.prod(grid.shape) <= MAX_COMBINATIONS:
        return grid
    count = int(_THINNED ** (1 / len(grid.shape)))
    positions = {}
    for name, along in grid.positions.items():
        positions[name] = np.union1d(along[:count], np.append(along[:: 1 + 8 * along.size // count], along[-1]))
    return Grid(positions)
