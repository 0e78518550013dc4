"""Measure what rounding does to each of the source's values, by running it again on inputs that are nudged.

A nudge of a few units in the last place draws all of the source's own roundings anew. A larger one shows which values
jump, because they hang on a choice that is too close to call, such as an argmax or the order of a TopK.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np

from halfpixel.errors import SourceError
from halfpixel.parity.compare.arrays import loudest_slice, magnitudes, quietest_slice, widened
from halfpixel.parity.compare.outputs import errors_between
from halfpixel.resize import allowances
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.seeded import is_discrete, patches
from halfpixel.shapes.specs import DType, is_numeric, narrowest


class Effort(IntEnum):
    """From how many runs the noise is measured. Fewer give less noise, so what passes with those needs no more."""

    QUICK = 2
    USUAL = 4
    # Now and then a few runs all happen to miss the one direction in which a value is sensitive.
    THOROUGH = 16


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
        lengths: For each output whose shape changes: by how much each axis does at most.
    """

    sizes: Mapping[str, np.ndarray]
    is_coarse: bool
    lengths: Mapping[str, Sequence[int]] = field(default_factory=dict)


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


def random_outputs(first: Tensors, second: Tensors) -> frozenset[str]:
    """The outputs that differ between two runs on the same inputs, by more than another order of a sum explains."""

    def differs(a: np.ndarray, b: np.ndarray) -> bool:
        if a.shape != b.shape or a.tobytes() == b.tobytes():
            return a.shape != b.shape
        dtype = DType.of(a.dtype)
        if not dtype.is_float:
            return bool(np.sum(a != b) > allowances.most_flipped(a.size, DType.F32))
        return bool(np.any(errors_between(a, b)[0] > Noise.guessed(a, dtype).allowance(a, dtype, difference=0)))

    return frozenset(name for name, y in first.items() if is_numeric(y) and differs(y, second.get(name, y)))


def measure_noise(
    rerun: Rerun, outputs: Tensors, precision: DType, runs: int, *, is_coarse: bool = False
) -> dict[str, Noise]:
    """The noise of each float output that a nudge moves. `precision` is what the source computes in."""
    groups: dict[DType, Tensors] = defaultdict(dict)
    for name, y in outputs.items():
        if is_numeric(y) and DType.of(y.dtype).is_float:
            groups[narrowest(precision, DType.of(y.dtype))][name] = widened(y)

    noise = {}
    for measured_in, floats in groups.items():
        nudge = allowances.nudge_for(measured_in)
        spreads = _spreads(rerun, floats, nudge, runs)
        if runs == Effort.THOROUGH and not (is_coarse or measured_in.is_half):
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
    lengths: dict[str, list[int]] = {}
    real_size = max(size, allowances.LEVEL) if is_coarse else size
    for seed in range(_JUMP_PAIRS):
        runs = _tried(rerun, _both_ways(Nudge(size, seed, has_patches=True)))
        for name, y in values.items() if runs else ():
            others = [run.get(name, np.zeros(())) for run in runs]
            if any(other.shape != y.shape for other in others):
                jumps[name] = np.full_like(jumps[name], np.inf)
                changes = [np.abs(np.subtract(other.shape, y.shape)) for other in others if other.ndim == y.ndim]
                lengths[name] = np.max([*changes, np.array(lengths.get(name, [0] * y.ndim))], axis=0).tolist()
                continue
            there, back = (_change(y, other) for other in others)
            moved = np.maximum(np.abs(there), np.abs(back))
            if name in noise:
                # What moves smoothly goes as far one way as the other.
                smooth = allowances.for_jump(noise[name].values, noise[name].measured_in, real_size)
                moved = np.where(np.abs(there + back) > smooth, moved, 0)
            for other in others:
                moved = np.where(np.isfinite(widened(other)) != np.isfinite(y), allowances.TO_INFINITY, moved)
            jumps[name] = np.asarray(np.maximum(jumps[name], moved), np.float32)
    return Jumps(jumps, is_coarse, lengths)


def _spreads(rerun: Rerun, outputs: Tensors, nudge: float, runs: int) -> Tensors:
    """The furthest that each value moves in the first few runs, or what all runs say that this should have been."""
    furthest: Tensors = {}
    squares: Tensors = {}
    for seed in range(runs):
        for name, changes in _changes(rerun, [Nudge(nudge, seed)], outputs):
            (moved,) = changes
            if seed < Effort.USUAL:
                furthest[name] = np.asarray(np.maximum(furthest.get(name, 0), np.abs(moved)))
            if runs > Effort.USUAL:
                squares[name] = squares.get(name, 0) + np.square(moved, dtype=np.float64)
    expected = {name: _FURTHEST_OF_FEW * np.sqrt(total / runs) for name, total in squares.items()}
    return _largest(furthest, expected)


def _roughness(rerun: Rerun, outputs: Tensors) -> Tensors:
    """What is left of a larger nudge once its opposite has cancelled the smooth part, which is the rounding."""
    squares: Tensors = {}
    moves: Tensors = {}
    pairs = Effort.THOROUGH // 2
    for seed in range(pairs):
        for name, (there, back) in _changes(rerun, _both_ways(Nudge(allowances.LARGE_NUDGE, seed)), outputs):
            squares[name] = squares.get(name, 0) + np.square(there + back, dtype=np.float64)
            moves[name] = moves.get(name, 0) + np.asarray(there != back, np.int8)
    roughness = {name: _ROUGHNESS_SHARE * np.sqrt(total / pairs) for name, total in squares.items()}
    # A value that often stays where it was shows too little of its rounding.
    still = {name: np.where(count <= _SELDOM * pairs, magnitudes(outputs[name]), 0) for name, count in moves.items()}
    return _largest(roughness, {name: allowances.unseen_noise(sizes) for name, sizes in still.items()})


def _largest(own: Tensors, other: Tensors) -> Tensors:
    """For each of the `own` arrays, the larger of its values and the other's."""
    return {name: np.asarray(np.maximum(x, other.get(name, 0)), x.dtype) for name, x in own.items()}


def _changes(rerun: Rerun, nudges: Sequence[Nudge], outputs: Tensors) -> Iterator[tuple[str, list[np.ndarray]]]:
    """How each output that keeps its shape changes under each nudge."""
    runs = _tried(rerun, nudges)
    for name, y in outputs.items():
        if runs and all(name in run and run[name].shape == y.shape for run in runs):
            yield name, [_change(y, run[name]) for run in runs]


def _change(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore", over="ignore"):
        change = np.asarray(widened(after) - before)
    return change if np.isfinite(change).all() else np.nan_to_num(change, posinf=0, neginf=0)


def _tried(rerun: Rerun, nudges: Sequence[Nudge]) -> list[Tensors]:
    """The outputs under each nudge. There are none if the source rejects one, even within its inputs' own range."""
    for stays_in_range in (False, True):
        with suppress(SourceError):
            return [rerun(replace(nudge, stays_in_range=stays_in_range)) for nudge in nudges]
    return []


def _both_ways(nudge: Nudge) -> list[Nudge]:
    return [nudge, replace(nudge, size=-nudge.size)]
