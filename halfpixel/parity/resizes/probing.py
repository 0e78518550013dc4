"""What a resize does to inputs of one shape, found by running it: its weights, or else its outputs on samples."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from halfpixel.graph.operators import Location
from halfpixel.parity.resizes.fingerprints import Fingerprint
from halfpixel.parity.resizes.impulse_response import NO_GAIN, Function, Prober, apply_tables
from halfpixel.resize import allowances
from halfpixel.resize.description import Resize
from halfpixel.resize.tables import Table
from halfpixel.shapes.specs import DType
from halfpixel.sources.source import ObservedCall


@dataclass(frozen=True)
class Response:
    """All that a resize does to inputs of one shape: its tables, or else its outputs on `sample`'s inputs."""

    # By axis. An axis without a table is left as it is.
    tables: dict[int, Table] | None = None
    fill: float = 0.0
    samples: list[np.ndarray] = field(default_factory=list)


@dataclass(frozen=True)
class ProbedCall:
    """One resize of the source at one shape, with all that is needed to pair and judge it without the framework."""

    location: Location
    call: str
    dtype: DType
    input: Fingerprint
    output: Fingerprint
    response: Response
    # By how many levels an integer result may differ in a right conversion.
    levels: int = 0
    # Whether our table stood in for the kernel.
    is_formula: bool = False
    # As for `ObservedCall`. A recording has none of these.
    rules: Callable[[], Resize] | None = None
    is_replaceable: bool = False
    reaches: frozenset[str] | None = None

    @property
    def gives_integers(self) -> bool:
        return any(not DType.of(y.dtype).is_float for y in self.response.samples)

    def repeats(self, other: ProbedCall) -> bool:
        """Whether the two have the same shapes, input and result, but for rounding."""
        ends = [(self.input, other.input), (self.output, other.output)]
        return all(a.shape == b.shape and a.distance(b) < allowances.SAME_INPUT for a, b in ends)

    @classmethod
    def of(cls, seen: ObservedCall) -> ProbedCall:
        """Probe a call that the source was seen to make."""
        dtype = DType.of(seen.input.dtype)
        epsilon = max(dtype.epsilon, DType.of(seen.output.dtype).epsilon)
        response = measure(seen.rerun, seen.input.shape, dtype, epsilon)
        return cls(
            location=seen.location,
            call=seen.call,
            dtype=dtype,
            input=Fingerprint.of(seen.input),
            output=Fingerprint.of(seen.output),
            response=response,
            levels=seen.levels,
            is_formula=seen.is_formula,
            rules=seen.rules,
            is_replaceable=seen.is_replaceable,
            reaches=seen.reaches,
        )


def measure(function: Function, shape: Sequence[int], dtype: DType, epsilon: float) -> Response:
    """Find the function's tables, or sample it where it is not linear and separable, or not on floats.

    `epsilon` is that of the narrowest type that the function computes in.
    """
    if dtype.is_float and 0 not in shape:
        prober = Prober(function, tuple(shape), dtype, epsilon)
        tables = prober.tables()
        if tables is not None:
            return Response(tables, prober.fill)
    return Response(samples=sample(function, shape, dtype))


def sample(function: Function, shape: Sequence[int], dtype: DType) -> list[np.ndarray]:
    """The function's outputs on two fixed inputs: noise, and noise of two levels.

    Fixed point isn't linear, so it has no tables. Its two levels are black and white, which makes it clip.
    """
    # The legacy generator, whose stream NumPy keeps for good, so that recordings stay valid.
    levels = np.random.RandomState(0).randint(0, 256, shape, np.uint8)
    top_bits = levels >> 7
    inputs = [levels / 255, top_bits / 255] if dtype.is_float else [levels, top_bits * 255]
    return [function(x.astype(dtype.numpy)) for x in inputs]


def predict(response: Response, shape: Sequence[int], dtype: DType) -> list[np.ndarray]:
    """What `sample` would give for the resize that has this response."""
    tables = response.tables
    if tables is None:
        return response.samples
    return sample(lambda x: apply_tables(tables, x) + _fill_values(tables, x, response.fill), shape, dtype)


def _fill_values(tables: Mapping[int, Table], x: np.ndarray, fill: float) -> np.ndarray:
    """The fill value at the outputs that read no input, and zero at the others."""
    if not fill:
        return np.zeros(())
    gains = apply_tables(tables, np.ones_like(x))
    return np.where(np.abs(gains) < NO_GAIN, fill, 0)
