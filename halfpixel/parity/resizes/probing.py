"""Recover a resize's weights by running the real thing on probe inputs.

Along one axis the probe is a comb: every `period`-th pixel is one. Each output then sees one tooth, and a ramp
tells which. Axes that aren't resized carry many combs at once. Noise confirms the result.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from halfpixel.graph.operators import Location
from halfpixel.limits import MAX_TABLE
from halfpixel.parity.resizes.fingerprints import Fingerprint
from halfpixel.resize import allowances
from halfpixel.resize.tables import Table
from halfpixel.shapes.declaration import noise
from halfpixel.shapes.specs import DType
from halfpixel.sources.source import ObservedCall

Function = Callable[[np.ndarray], np.ndarray]
# Past this many runs for one axis, a resize is compared on samples.
_MOST_RUNS = 2048


@dataclass(frozen=True)
class Response:
    """All that a resize does to inputs of one shape: its tables, or else its outputs on `samples`' inputs."""

    tables: dict[int, Table] | None = None
    fill: float = 0.0
    samples: list[np.ndarray] = field(default_factory=list)


def measure(function: Function, shape: Sequence[int], dtype: DType, epsilon: float) -> Response:
    """`epsilon` is that of the narrowest type that the function computes in."""
    if dtype.is_float and 0 not in shape:
        prober = _Prober(function, tuple(shape), dtype, epsilon)
        if (tables := prober.tables()) is not None:
            return Response(tables, prober.fill)
    return Response(samples=sample(function, shape, dtype))


def sample(function: Function, shape: Sequence[int], dtype: DType) -> list[np.ndarray]:
    """Fixed point isn't linear, so it is run on noise, and on black and white noise, which makes it clip."""
    x = _seeded(shape)
    inputs = [x, x >> 7 if dtype.is_float else (x >> 7) * 255]
    return [function((x / 255 if dtype.is_float else x).astype(dtype.numpy)) for x in inputs]


def predict(response: Response, shape: Sequence[int], dtype: DType) -> list[np.ndarray]:
    """What `sample` would give."""
    tables = response.tables
    if tables is None:
        return response.samples
    return sample(lambda x: _through(tables, x) + _holes(tables, x, response.fill), shape, dtype)


def _seeded(shape: Sequence[int]) -> np.ndarray:
    """From the legacy generator, whose stream NumPy keeps for good, so that recordings stay valid."""
    return np.random.RandomState(0).randint(0, 256, shape, np.uint8)


def _through(tables: dict[int, Table], x: np.ndarray) -> np.ndarray:
    for axis, table in sorted(tables.items(), key=lambda item: len(item[1].indices) / x.shape[item[0]]):
        x = table.apply(x, axis)
    return x


def _holes(tables: dict[int, Table], x: np.ndarray, fill: float) -> np.ndarray:
    return np.where(np.abs(_through(tables, np.ones_like(x))) < 1e-3, fill, 0) if fill else np.zeros(())


class _Prober:
    def __init__(self, function: Function, shape: tuple[int, ...], dtype: DType, epsilon: float) -> None:
        self._function, self._shape, self._dtype = function, shape, dtype
        self._slack = allowances.for_probes(epsilon)
        self._rng = np.random.default_rng(0)
        # What comes out of nothing is the fill value, where there is one.
        self._offset = self._raw(np.zeros(()))
        filled = self._offset[self._offset != 0]
        self.fill = float(filled[0]) if filled.size else 0.0
        gains = self._run(np.ones(()))
        self._output = gains.shape
        # Along the other axes, outputs are read at a place where the weights sum to one.
        self._anchor = np.unravel_index(np.argmin(np.abs(np.nan_to_num(gains) - 1)), gains.shape) if gains.size else ()
        self._gain = float(gains[self._anchor]) if gains.size else 0.0

    def tables(self) -> dict[int, Table] | None:
        if len(self._output) != len(self._shape) or not abs(self._gain) > 1e-3:
            return None
        resized = [axis for axis, (n, o) in enumerate(zip(self._shape, self._output, strict=True)) if n != o]
        x = noise(self._dtype, self._shape, self._rng)
        y = self._run(x)
        if (tables := self._tables_for(resized)) is not None and self._explains(tables, x, y):
            return tables
        # An axis may be blurred or shifted and keep its length.
        active = [axis for axis in range(len(self._shape)) if axis in resized or not self._passes_through(axis)]
        tables = self._tables_for(active) if active != resized else None
        return tables if tables is not None and self._explains(tables, x, y) else None

    def _tables_for(self, active: list[int]) -> dict[int, Table] | None:
        tables = {}
        for axis in active:
            if (table := self._table(axis, active)) is None:
                return None
            # Each measurement includes the gain of all the axes; the product must include it once.
            tables[axis] = table if axis == active[0] else Table(table.indices, table.weights / self._gain)
        return tables

    def _explains(self, tables: dict[int, Table], x: np.ndarray, y: np.ndarray) -> bool:
        # A spread of outputs along each axis is enough, since every table was confirmed in full on its own.
        picks = {axis: np.unique(np.linspace(0, self._output[axis] - 1, 24, dtype=int)) for axis in tables}
        some = {axis: table.rows(picks[axis]) for axis, table in tables.items()}
        for axis, pick in picks.items():
            y = y.take(pick, axis)
        return bool(np.allclose(_through(some, x), y, rtol=0, atol=self._slack * max(1, len(tables))))

    def _passes_through(self, axis: int) -> bool:
        line = noise(self._dtype, [self._shape[axis]], self._rng).astype(np.float64)
        return bool(np.allclose(self._line(line, axis), line * self._gain, rtol=0, atol=self._slack))

    def _table(self, axis: int, active: list[int]) -> Table | None:
        n, o = self._shape[axis], self._output[axis]
        line = noise(self._dtype, [n], self._rng).astype(np.float64)
        wanted = self._line(line, axis)
        period, ramp = 4 * math.ceil(n / o) + 3, None
        while True:
            period = min(period, n)
            weights = self._combs(axis, active, period)
            if weights is None:
                return None
            first = np.zeros(o, np.int64)
            if period < n:
                ramp = self._line(np.arange(n) / n, axis) * n if ramp is None else ramp
                sums = weights.sum(axis=1)
                centres = np.nan_to_num(ramp / np.where(np.abs(sums) > 1e-3, sums, 1))
                first = np.clip(np.rint(centres - (period - 1) / 2), 0, n - period).astype(np.int64)
            indices = first[:, None] + np.arange(period)
            table = Table(indices, np.take_along_axis(weights, indices % period, axis=1))
            if np.allclose(table.apply(line, 0), wanted, rtol=0, atol=self._slack):
                return table.trimmed()
            if period == n:
                return None
            period *= 2

    def _combs(self, axis: int, active: list[int], period: int) -> np.ndarray | None:
        """Each output's response to the comb of each phase."""
        carriers = [length if other not in active else 1 for other, length in enumerate(self._shape)]
        count = math.prod(carriers)
        if period / count > _MOST_RUNS or period * self._output[axis] > MAX_TABLE:
            return None
        phases, teeth = np.arange(count).reshape(carriers), self._along(np.arange(self._shape[axis]) % period, axis)
        read = tuple(
            slice(at, at + 1) if other in active and other != axis else slice(None)
            for other, at in enumerate(self._anchor)
        )
        columns = [
            np.moveaxis(self._run(teeth == phases + start, read), axis, 0).reshape(-1, count)
            for start in range(0, period, count)
        ]
        return np.concatenate(columns, axis=1)[:, :period]

    def _line(self, values: np.ndarray, axis: int) -> np.ndarray:
        read = tuple(slice(None) if other == axis else at for other, at in enumerate(self._anchor))
        return self._run(self._along(values, axis), read)

    def _along(self, values: np.ndarray, axis: int) -> np.ndarray:
        return values.reshape([-1 if other == axis else 1 for other in range(len(self._shape))])

    def _raw(self, x: np.ndarray) -> np.ndarray:
        y = self._function(np.ascontiguousarray(np.broadcast_to(x.astype(self._dtype.numpy), self._shape)))
        return y.astype(np.result_type(np.float32, y.dtype), copy=False)

    def _run(self, x: np.ndarray, read: tuple[object, ...] = ()) -> np.ndarray:
        y, offset = self._raw(x)[read], self._offset[read]  # type: ignore[index]
        return np.where(offset == 0, y, 0)


@dataclass(frozen=True)
class ProbedCall:
    """One resize of the source, at one shape."""

    location: Location
    call: str
    dtype: DType
    input: Fingerprint
    output: Fingerprint
    response: Response
    levels: int = 0

    @classmethod
    def of(cls, seen: ObservedCall) -> ProbedCall:
        dtype = DType.of(seen.input.dtype)
        response = measure(seen.rerun, seen.input.shape, dtype, max(dtype.epsilon, DType.of(seen.output.dtype).epsilon))
        return cls(
            seen.location,
            seen.call,
            dtype,
            Fingerprint.of(seen.input),
            Fingerprint.of(seen.output),
            response,
            seen.levels,
        )
