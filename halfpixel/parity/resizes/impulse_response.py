"""Recover a resize's weights by running the real thing on probe inputs.

Along one axis the probe is a comb: every `period`-th pixel is one. Each output then sees one tooth, and a ramp
tells which. Axes that aren't resized carry many combs at once. Noise confirms the result.
"""

import math
from collections.abc import Callable, Mapping

import numpy as np

from halfpixel.limits import MAX_TABLE
from halfpixel.resize import allowances
from halfpixel.resize.tables import Table
from halfpixel.shapes.seeded import noise
from halfpixel.shapes.specs import DType

Function = Callable[[np.ndarray], np.ndarray]
# Selects part of an output. The empty one selects all of it.
_Index = tuple[slice | np.intp, ...]

# Past this many runs for one axis, a resize is compared on samples.
_MOST_RUNS = 2048
# An output whose weights sum to less than this is taken to read no input.
NO_GAIN = 1e-3
# On how many outputs along each axis all the tables together are tried.
_OUTPUTS_CONFIRMED = 24
# The first period has room for a cubic that is widened by the step, with some pixels to spare.
_CUBIC_TAPS = 4
_SPARE_PIXELS = 3


def apply_tables(tables: Mapping[int, Table], x: np.ndarray) -> np.ndarray:
    """Apply each axis's table. The axis that shrinks most goes first, which leaves the least work for the others."""
    growth = {axis: len(table.indices) / x.shape[axis] for axis, table in tables.items()}
    for axis in sorted(tables, key=lambda axis: growth[axis]):
        x = tables[axis].apply(x, axis)
    return x


class Prober:
    """Measures the tables of one function on inputs of one shape.

    A probe for one axis is constant along the other resized axes, and its result is read there at one place, the
    anchor. What is read is the axis's own response, times the sum of the other axes' weights at the anchor.
    """

    def __init__(self, function: Function, shape: tuple[int, ...], dtype: DType, epsilon: float) -> None:
        self._function = function
        self._shape = shape
        self._dtype = dtype
        self._allowance = allowances.for_probes(epsilon)
        self._rng = np.random.default_rng(0)

        # What comes out of nothing is the fill value, where there is one.
        self._on_zeros = self._call(np.zeros(()))
        filled = self._on_zeros[self._on_zeros != 0]
        self.fill = float(filled[0]) if filled.size else 0.0

        # On ones, each output is the sum of its weights. The anchor is where that is nearest to one.
        gains = self._probe(np.ones(()))
        self._output_shape = gains.shape
        self._anchor: tuple[np.intp, ...] = ()
        self._gain = 0.0
        if gains.size:
            nearest_to_one = np.argmin(np.abs(np.nan_to_num(gains) - 1))
            self._anchor = np.unravel_index(nearest_to_one, gains.shape)
            self._gain = float(gains[self._anchor])

    def tables(self) -> dict[int, Table] | None:
        """A table for each axis that the function changes, or None if no tables reproduce it on noise."""
        rank = len(self._shape)
        has_gain = abs(self._gain) > NO_GAIN
        if len(self._output_shape) != rank or not has_gain:
            return None
        x = noise(self._dtype, self._shape, self._rng)
        y = self._probe(x)

        resized = [axis for axis in range(rank) if self._shape[axis] != self._output_shape[axis]]
        tables = self._tables_for(resized)
        if tables is not None and self._explains(tables, x, y):
            return tables

        # An axis may be blurred or shifted and keep its length.
        changed = [axis for axis in range(rank) if axis in resized or not self._passes_through(axis)]
        if changed == resized:
            return None
        tables = self._tables_for(changed)
        if tables is not None and self._explains(tables, x, y):
            return tables
        return None

    def _tables_for(self, changed: list[int]) -> dict[int, Table] | None:
        """The tables of these axes, on the assumption that the function leaves all others as they are."""
        tables: dict[int, Table] = {}
        for axis in changed:
            table = self._table(axis, changed)
            if table is None:
                return None
            # Each measurement includes the gain of all the axes. Their product must include it once, in the first.
            if tables:
                table = Table(table.indices, table.weights / self._gain)
            tables[axis] = table
        return tables

    def _explains(self, tables: Mapping[int, Table], x: np.ndarray, y: np.ndarray) -> bool:
        """Whether the tables together turn `x` into `y`, which they don't for a function that isn't separable.

        A spread of outputs along each axis is enough, since every table was confirmed in full on its own.
        """
        some_rows = {}
        for axis, table in tables.items():
            outputs = np.unique(np.linspace(0, self._output_shape[axis] - 1, _OUTPUTS_CONFIRMED, dtype=int))
            some_rows[axis] = table.rows(outputs)
            y = y.take(outputs, axis)
        allowance = self._allowance * max(1, len(tables))
        return bool(np.allclose(apply_tables(some_rows, x), y, rtol=0, atol=allowance))

    def _passes_through(self, axis: int) -> bool:
        """Whether a line of noise along an axis that keeps its length comes out as it went in, but for the gain."""
        line = self._noise_along(axis)
        return bool(np.allclose(self._probe_line(line, axis), line * self._gain, rtol=0, atol=self._allowance))

    def _table(self, axis: int, changed: list[int]) -> Table | None:
        """Measure one axis's table, with ever longer periods until it reproduces a line of noise.

        A period that is shorter than the filter puts several teeth under one output, whose weights then add up.
        """
        n, o = self._shape[axis], self._output_shape[axis]
        line = self._noise_along(axis)
        wanted = self._probe_line(line, axis)
        period = min(_CUBIC_TAPS * math.ceil(n / o) + _SPARE_PIXELS, n)
        on_ramp = None
        while True:
            by_phase = self._probe_combs(axis, changed, period)
            if by_phase is None:
                return None
            if period == n:
                starts = np.zeros(o, np.int64)
            else:
                if on_ramp is None:
                    on_ramp = self._probe_line(np.arange(n) / n, axis) * n
                starts = _window_starts(by_phase, on_ramp, n)
            indices = starts[:, None] + np.arange(period)
            table = Table(indices, np.take_along_axis(by_phase, indices % period, axis=1))
            if np.allclose(table.apply(line, 0), wanted, rtol=0, atol=self._allowance):
                return table.trimmed()
            if period == n:
                return None
            period = min(2 * period, n)

    def _probe_combs(self, axis: int, changed: list[int], period: int) -> np.ndarray | None:
        """Each output's response to the comb of each phase, as `[output, phase]`. None if that is past the limits."""
        # Each place on the unchanged axes carries a comb of another phase, so one run measures many.
        carrier_shape = [1 if other in changed else length for other, length in enumerate(self._shape)]
        phases_per_run = math.prod(carrier_shape)
        if period / phases_per_run > _MOST_RUNS or period * self._output_shape[axis] > MAX_TABLE:
            return None
        carried_phases = np.arange(phases_per_run).reshape(carrier_shape)
        pixel_phases = self._along(np.arange(self._shape[axis]) % period, axis)

        read = [slice(None)] * len(self._shape)
        for other in changed:
            if other != axis:
                read[other] = slice(self._anchor[other], self._anchor[other] + 1)

        columns = []
        for first_phase in range(0, period, phases_per_run):
            combs = pixel_phases == carried_phases + first_phase
            y = self._probe(combs, tuple(read))
            columns.append(np.moveaxis(y, axis, 0).reshape(-1, phases_per_run))
        return np.concatenate(columns, axis=1)[:, :period]

    def _probe_line(self, values: np.ndarray, axis: int) -> np.ndarray:
        """The line through the anchor of the response to an input that varies only along this axis."""
        read: list[slice | np.intp] = list(self._anchor)
        read[axis] = slice(None)
        return self._probe(self._along(values, axis), tuple(read))

    def _probe(self, x: np.ndarray, read: _Index = ()) -> np.ndarray:
        """A part of the function's output, with zeros in place of the fill value, so that what is left is linear."""
        y = self._call(x)[read]
        return np.where(self._on_zeros[read] == 0, y, 0)

    def _call(self, x: np.ndarray) -> np.ndarray:
        """The function's output, in float32 or wider, for `x` broadcast to the input's shape."""
        whole = np.broadcast_to(x.astype(self._dtype.numpy), self._shape)
        y = self._function(np.ascontiguousarray(whole))
        return y.astype(np.result_type(np.float32, y.dtype), copy=False)

    def _noise_along(self, axis: int) -> np.ndarray:
        """A line of noise as long as the axis, with values that the input's type holds exactly."""
        return noise(self._dtype, [self._shape[axis]], self._rng).astype(np.float64)

    def _along(self, values: np.ndarray, axis: int) -> np.ndarray:
        """The vector, shaped to broadcast along one axis of the input."""
        shape = [1] * len(self._shape)
        shape[axis] = -1
        return values.reshape(shape)


def _window_starts(by_phase: np.ndarray, on_ramp: np.ndarray, n: int) -> np.ndarray:
    """For each output, the first pixel of the one period that holds its taps.

    The combs give a tap's place only within the period. The response to a ramp gives the centre of the taps.
    """
    period = by_phase.shape[1]
    gains = by_phase.sum(axis=1)
    centres = np.nan_to_num(on_ramp / np.where(np.abs(gains) > NO_GAIN, gains, 1))
    starts: np.ndarray = np.clip(np.rint(centres - (period - 1) / 2), 0, n - period)
    return starts.astype(np.int64)
