"""The source's side of a check, from the real framework."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from halfpixel import progress
from halfpixel.errors import HalfpixelError, UnavailableError
from halfpixel.graph.operators import Location
from halfpixel.parity.compare.layers import TracedTensor
from halfpixel.parity.reference.trials import Trial
from halfpixel.parity.resizes.fingerprints import Fingerprint
from halfpixel.parity.resizes.probing import ProbedCall
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import DType
from halfpixel.sources.source import ObservedCall, Observer, Source


class LiveReference:
    """A source that is run on its examples and, unless `only_given`, on noise from this `seed` at several shapes."""

    def __init__(self, source: Source, *, only_given: bool, seed: int) -> None:
        self.source = source
        self.label = source.label
        self.declaration = source.declaration
        self.is_real = source.is_real
        self.notes: list[str] = []
        self._given = source.all_examples()
        self._only_given = only_given
        self._seed = seed
        if only_given and not self._given:
            raise HalfpixelError("only the given inputs are to be used, and none is given; add --inputs")

    def trials(self) -> Iterator[Trial]:
        # What the first trial of each shape found out, less its arrays.
        probed: dict[str, Trial] = {}
        # Seeded inputs go first: on a flat example, every resize's input would look alike.
        for inputs in self._seeded():
            try:
                yield self._trial(inputs, probed, is_given=False)
            except HalfpixelError as error:
                if isinstance(error, UnavailableError) or not self._may_reject_noise:
                    raise
                self.notes.append(f"left out seeded {_shapes(inputs)}, which the source doesn't take: {error}")
        for inputs in self._given:
            yield self._trial(inputs, probed, is_given=True)

    def trace(self, trial: Trial) -> list[TracedTensor]:
        traced = []

        def keep(location: Location, tensor: np.ndarray) -> None:
            traced.append(TracedTensor(location, Fingerprint.of(tensor)))

        self.source.run(trial.inputs, Observer(tensor=keep))
        return traced

    @property
    def _may_reject_noise(self) -> bool:
        """A source needn't take sizes that we have guessed, nor noise where the user has real inputs."""
        return bool(self._given) or any(variable.high is None for variable in self.declaration.variables.values())

    def _trial(self, inputs: Tensors, probed: dict[str, Trial], *, is_given: bool) -> Trial:
        shapes = _shapes(inputs)
        label = f"{'given' if is_given else 'seeded'} {shapes}"
        progress.step(f"Running the source on {label}")
        if shapes in probed:
            outputs = self.source.run(inputs)
            return replace(probed[shapes], label=label, is_given=is_given, inputs=inputs, outputs=outputs)
        trial = self._probed_trial(label, is_given, inputs)
        probed[shapes] = replace(trial, inputs={}, outputs={}, resizes=None)
        return trial

    def _probed_trial(self, label: str, is_given: bool, inputs: Tensors) -> Trial:
        calls: list[ObservedCall] = []

        def keep(call: ObservedCall) -> None:
            # The model may go on to write to either tensor.
            calls.append(replace(call, input=call.input.copy(), output=call.output.copy()))

        outputs = self.source.run(inputs, Observer(resize=keep))
        lengths = [n for call in calls for n, o in zip(call.input.shape, call.output.shape, strict=False) if n != o]
        levels = [call.levels for call in calls if not DType.of(call.output.dtype).is_float]
        return Trial(
            label,
            is_given,
            inputs,
            outputs,
            resizes=[ProbedCall.of(call) for call in calls],
            longest_resized=max(lengths, default=0),
            resizes_integers=bool(levels),
            levels=max(levels, default=0),
        )

    def _seeded(self) -> Iterator[Tensors]:
        if self._only_given:
            return
        for number, values in enumerate(self.declaration.samples()):
            inputs = self.declaration.seeded_inputs(values, self._seed + number)
            yield {name: _like(x, self._given[0][name]) for name, x in inputs.items()} if self._given else inputs


def _shapes(inputs: Tensors) -> str:
    return ", ".join("x".join(map(str, x.shape)) for x in inputs.values())


def _like(noise: np.ndarray, example: np.ndarray) -> np.ndarray:
    """Noise in the example's range. Indices and masks mean something, so they are kept where they fit."""
    if not DType.of(example.dtype).is_float:
        return example if example.shape == noise.shape and example.dtype != np.uint8 else noise
    finite = example[np.isfinite(example)].astype(np.float64)
    if finite.size == 0 or finite.min() == finite.max():
        return noise
    return np.asarray(finite.min() + noise.astype(np.float32) * float(np.ptp(finite))).astype(noise.dtype)
