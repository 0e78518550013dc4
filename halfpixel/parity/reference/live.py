"""The source's side of a check: what the real framework does on each trial's inputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from halfpixel import progress
from halfpixel.errors import HalfpixelError, UnavailableError
from halfpixel.parity.compare.layers import TracedTensor
from halfpixel.parity.reference.trials import Trial
from halfpixel.parity.resizes.fingerprints import Fingerprint
from halfpixel.parity.resizes.probing import ProbedCall
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import DType
from halfpixel.sources.source import ObservedCall, Observer, Source


class LiveReference:
    def __init__(self, source: Source, further: Sequence[Tensors], *, only_given: bool, seed: int) -> None:
        self.source, self.label, self.declaration, self.is_real = (
            source,
            source.label,
            source.declaration,
            source.is_real,
        )
        self.notes: list[str] = []
        self._given = [*filter(None, [source.examples]), *further]
        self._only_given, self._seed = only_given, seed
        if only_given and not self._given:
            raise HalfpixelError("only the given inputs are to be used, and none is given; add --inputs")

    def trials(self) -> Iterator[Trial]:
        probed: dict[object, Trial] = {}
        has_guesses = any(variable.high is None for variable in self.declaration.variables.values())
        # Seeded inputs go first: on a flat example, every resize's input would look alike.
        for is_seeded, inputs in [*((True, x) for x in self._seeded()), *((False, x) for x in self._given)]:
            shapes = ", ".join("x".join(map(str, x.shape)) for x in inputs.values())
            label = f"{'seeded' if is_seeded else 'given'} {shapes}"
            progress.step(f"Running the source on {label}")
            try:
                if shapes in probed:
                    outputs = self.source.run(inputs)
                    yield replace(probed[shapes], label=label, is_given=not is_seeded, inputs=inputs, outputs=outputs)
                else:
                    trial = self._watched(label, not is_seeded, inputs)
                    probed[shapes] = replace(trial, inputs={}, outputs={}, resizes=None)
                    yield trial
            except HalfpixelError as error:
                if isinstance(error, UnavailableError) or not (is_seeded and (has_guesses or self._given)):
                    raise
                self.notes.append(f"left out {label}, which the source doesn't take: {error}")

    def trace(self, trial: Trial) -> list[TracedTensor]:
        traced: list[TracedTensor] = []
        self.source.run(
            trial.inputs, Observer(tensor=lambda location, x: traced.append(TracedTensor(location, Fingerprint.of(x))))
        )
        return traced

    def _watched(self, label: str, is_given: bool, inputs: Tensors) -> Trial:
        sightings: list[ObservedCall] = []
        # A copy, since the model may go on to write to either tensor.
        observer = Observer(
            lambda seen: sightings.append(replace(seen, input=seen.input.copy(), output=seen.output.copy()))
        )
        outputs = self.source.run(inputs, observer)
        resizes = [ProbedCall.of(seen) for seen in sightings]
        lengths = [n for seen in sightings for n, o in zip(seen.input.shape, seen.output.shape, strict=False) if n != o]
        levels = [seen.levels for seen in sightings if not DType.of(seen.output.dtype).is_float]
        return Trial(
            label, is_given, inputs, outputs, resizes, max(lengths, default=0), bool(levels), max(levels, default=0)
        )

    def _seeded(self) -> Iterator[Tensors]:
        if self._only_given:
            return
        for number, values in enumerate(self.declaration.samples()):
            inputs = self.declaration.seeded_inputs(values, self._seed + number)
            yield {name: _like(x, self._given[0][name]) for name, x in inputs.items()} if self._given else inputs


def _like(noise: np.ndarray, example: np.ndarray) -> np.ndarray:
    """Noise in the example's range. Indices and masks mean something, so they are kept where they fit."""
    if not DType.of(example.dtype).is_float:
        return example if example.shape == noise.shape and example.dtype != np.uint8 else noise
    finite = example[np.isfinite(example)].astype(np.float64)
    if finite.size == 0 or finite.min() == finite.max():
        return noise
    return np.asarray(finite.min() + noise.astype(np.float32) * float(np.ptp(finite))).astype(noise.dtype)
