"""Measure what rounding does to each of the source's values, by running it again on inputs that are nudged.

A nudge of a few units in the last place draws all of the source's own roundings anew. A larger one shows which values
jump, because they hang on a choice that is too close to call, such as an argmax or the order of a TopK.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from halfpixel.errors import SourceError
from halfpixel.parity.compare.arrays import loudest_slice, magnitudes, quietest_slice, widened
from halfpixel.resize import allowances
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.seeded import is_discrete, patches
from halfpixel.shapes.specs import DType, is_numeric, narrowest

# A few runs are mostly enough. Now and then they all happen to miss the one direction in which a value is sensitive.
FEW_RUNS, MANY_RUNS = 4, 16
# The largest of four normal samples, in standard deviations.
_FURTHEST_OF_FEW = 1.46
# A second difference is √6 times one rounding, and no rounding passes √3 times its own root mean square. With this
# share, the allowance in half precision is twice that.
_ROUGHNESS_SHARE = 0.3
_SELDOM = 1 / 2
# Each is a run with a nudge, and one with its opposite.
_JUMP_PAIRS = 6
# A large nudge has patches of about this many to an axis, since a model may average white noise away.
_PATCHES = 12


@dataclass(frozen=True)
class Nudge:
    """Changes each input value by about `size` of itself. A negative size gives the opposite change.

    With `stays_in_range`, no value passes the input's own least or greatest.
    """

    size: float
    seed: int
    has_patches: bool = False
    stays_in_range: bool = False

    def __call__(self, inputs: Tensors) -> Tensors:
        rng = np.random.default_rng(self.seed)
        return inputs | {name: self.moved(inputs[name], rng) for name in movable(inputs)}

    def moved(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        signs = np.asarray(2 * rng.integers(0, 2, x.shape, np.int8) - 1, np.float32)
        if self.has_patches:
            signs = (signs + np.sign(patches(x.shape, _PATCHES, rng) - 0.5)) / np.float32(math.sqrt(2))
        if x.dtype == np.uint8:
            levels = math.copysign(max(1, abs(self.size) / allowances.LEVEL), self.size)
            return np.asarray(np.clip(np.rint(x + levels * signs), 0, 255), np.uint8)
        wide = x.astype(np.result_type(np.float32, x.dtype))
        change = wide * signs * self.size
        if self.stays_in_range and x.size:
            # The same room both ways, so that a nudge and its opposite still cancel.
            room = np.minimum(wide - wide.min(), wide.max() - wide)
            change = np.clip(change, -room, room)
        return np.asarray(wide + change).astype(x.dtype)


@dataclass(frozen=True)
class Noise:
    """How far rounding moves each value of an output, when the source computes it in the type `measured_in`."""

    values: np.ndarray
    measured_in: DType

    @classmethod
    def guessed(cls, y: np.ndarray, precision: DType) -> Noise:
        """From the values alone, where no nudge moves them or none can be tried."""
        sizes = magnitudes(y)
        return cls(allowances.guessed_noise(quietest_slice(sizes), loudest_slice(sizes), precision), precision)

    def allowance(self, y: np.ndarray, precision: DType, difference: float) -> np.ndarray:
        """How far a graph in this precision may miss each value of `y`, behind resizes that differ by so much."""
        computed_in = narrowest(precision, DType.of(y.dtype), self.measured_in)
        return allowances.for_values(magnitudes(y), self.values, self.measured_in, computed_in, difference)


@dataclass(frozen=True)
class Jumps:
    """The values of a source that are undecided.

    Attributes:
        sizes: How far each value of an output jumps: zero if it doesn't, and infinite where the output's shape changes.
            Of an output that isn't listed, nothing is known.
        is_coarse: Whether the nudges were whole levels or none at all, so that many decided values jump too.
    """

    sizes: Mapping[str, np.ndarray]
    is_coarse: bool


# Runs the source on a trial's inputs, as they are after this change.
Rerun = Callable[[Nudge], Tensors]


def movable(inputs: Tensors) -> list[str]:
    """The inputs that a nudge changes: the floats, less masks and sizes, or where there are none the uint8 images."""
    floats = [name for name, x in inputs.items() if DType.of(x.dtype).is_float]
    images = [name for name, x in inputs.items() if x.dtype == np.uint8]
    return [name for name in floats if not is_discrete(inputs[name])] or images or floats


def is_coarse(inputs: Tensors) -> bool:
    """Whether these inputs can be nudged only by whole levels, or not at all."""
    return all(inputs[name].dtype == np.uint8 for name in movable(inputs))


def measure_noise(rerun: Rerun, outputs: Tensors, precision: DType, runs: int, *, is_coarse: bool) -> dict[str, Noise]:
    """The noise of each float output that a nudge moves. `precision` is what the source computes in."""
    groups: dict[DType, Tensors] = defaultdict(dict)
    for name, y in outputs.items():
        if is_numeric(y) and DType.of(y.dtype).is_float:
            groups[narrowest(precision, DType.of(y.dtype))][name] = widened(y)

    noise = {}
    for measured_in, floats in groups.items():
        nudge = allowances.nudge_for(measured_in)
        spreads = _spreads(rerun, floats, nudge, runs)
        if runs > FEW_RUNS and not (is_coarse or measured_in.is_half):
            spreads = _largest(spreads, _roughness(rerun, floats))
        for name, spread in spreads.items():
            # The runs may leave a value where it was by chance, so none counts as quieter than its row or its channel.
            values = np.maximum(spread, quietest_slice(spread))
            if is_coarse:
                # A whole level shows how the input's changes spread, and drowns the source's own roundings.
                values = np.maximum(values * nudge / allowances.LEVEL, Noise.guessed(floats[name], measured_in).values)
            if spread.any():
                noise[name] = Noise(np.asarray(values), measured_in)
    return noise


def find_jumps(rerun: Rerun, outputs: Tensors, noise: Mapping[str, Noise], size: float, *, is_coarse: bool) -> Jumps:
    """How far each value jumps under nudges of this size."""
    values = {name: widened(y) for name, y in outputs.items() if is_numeric(y)}
    jumps = {name: np.zeros(y.shape, np.float32) for name, y in values.items()}
    real_size = max(size, allowances.LEVEL) if is_coarse else size
    for seed in range(_JUMP_PAIRS):
        for name, changes in _changes(rerun, _both_ways(Nudge(size, seed, has_patches=True)), values):
            if changes is None:
                jumps[name] = np.full_like(jumps[name], np.inf)
                continue
            there, back = changes
            moved = np.maximum(np.abs(there), np.abs(back))
            if name in noise:
                # What moves smoothly goes as far one way as the other.
                smooth = allowances.for_jump(noise[name].values, noise[name].measured_in, real_size)
                moved = np.where(np.abs(there + back) > smooth, moved, 0)
            jumps[name] = np.asarray(np.maximum(jumps[name], moved), np.float32)
    return Jumps(jumps, is_coarse)


def _spreads(rerun: Rerun, outputs: Tensors, nudge: float, runs: int) -> Tensors:
    """The furthest that each value moves in the first few runs, or what all runs say that this should have been."""
    furthest: Tensors = {}
    squares: Tensors = {}
    for seed in range(runs):
        for name, changes in _changes(rerun, [Nudge(nudge, seed)], outputs):
            if changes is None:
                continue
            (moved,) = changes
            if seed < FEW_RUNS:
                furthest[name] = np.asarray(np.maximum(furthest.get(name, 0), np.abs(moved)))
            if runs > FEW_RUNS:
                squares[name] = squares.get(name, 0) + np.square(moved, dtype=np.float64)
    expected = {name: _FURTHEST_OF_FEW * np.sqrt(total / runs) for name, total in squares.items()}
    return _largest(furthest, expected)


def _roughness(rerun: Rerun, outputs: Tensors) -> Tensors:
    """What is left of a larger nudge once its opposite has cancelled the smooth part, which is the rounding."""
    squares: Tensors = {}
    moves: Tensors = {}
    pairs = MANY_RUNS // 2
    for seed in range(pairs):
        for name, changes in _changes(rerun, _both_ways(Nudge(allowances.LARGE_NUDGE, seed)), outputs):
            if changes is not None:
                there, back = changes
                squares[name] = squares.get(name, 0) + np.square(there + back, dtype=np.float64)
                moves[name] = moves.get(name, 0) + np.asarray(there != back, np.int8)
    roughness = {name: _ROUGHNESS_SHARE * np.sqrt(total / pairs) for name, total in squares.items()}
    # A value that often stays where it was shows too little of its rounding.
    still = {name: np.where(count <= _SELDOM * pairs, magnitudes(outputs[name]), 0) for name, count in moves.items()}
    return _largest(roughness, {name: allowances.unseen_noise(sizes) for name, sizes in still.items()})


def _largest(own: Tensors, other: Tensors) -> Tensors:
    """For each of the `own` arrays, the larger of its values and the other's."""
    return {name: np.asarray(np.maximum(x, other.get(name, 0)), x.dtype) for name, x in own.items()}


def _changes(rerun: Rerun, nudges: Sequence[Nudge], outputs: Tensors) -> Iterator[tuple[str, list[np.ndarray] | None]]:
    """How each output changes under each nudge, or None if its shape does. Runs that fail tell nothing."""
    # A source may refuse values outside the range that it was given.
    runs = _tried(rerun, nudges) or _tried(rerun, [replace(nudge, stays_in_range=True) for nudge in nudges])
    for name, y in outputs.items() if runs else ():
        if any(name not in run or run[name].shape != y.shape for run in runs):
            yield name, None
            continue
        with np.errstate(invalid="ignore", over="ignore"):
            changes = [np.nan_to_num(widened(run[name]) - y, posinf=0, neginf=0) for run in runs]
        yield name, changes


def _tried(rerun: Rerun, nudges: Sequence[Nudge]) -> list[Tensors]:
    try:
        return [rerun(nudge) for nudge in nudges]
    except SourceError:
        return []


def _both_ways(nudge: Nudge) -> list[Nudge]:
    return [nudge, replace(nudge, size=-nudge.size)]
