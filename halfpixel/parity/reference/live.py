"""The source's side of a check, from the real framework."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from halfpixel import progress
from halfpixel.errors import HalfpixelError, UnavailableError
from halfpixel.limits import MAX_TRIAL
from halfpixel.parity.compare.arrays import widened
from halfpixel.parity.reference import steps
from halfpixel.parity.reference.reruns import LiveReruns
from halfpixel.parity.reference.trials import Trial, shapes_of
from halfpixel.parity.resizes.probing import ProbedCall
from halfpixel.shapes.declaration import Tensors, Values
from halfpixel.shapes.specs import DType, is_numeric
from halfpixel.sources.exported_graph import ExportedGraph
from halfpixel.sources.seeding import Seeder
from halfpixel.sources.source import ObservedCall, Observer, Source

_TAME = "tamer seeded values were used, since the source {}; to choose them, add a range to the shape, as in 'in 0..1'"


class LiveReference:
    """A source that is run on its examples and, unless `only_given`, on inputs from this `seed` at several shapes."""

    def __init__(self, source: Source, *, only_given: bool, seed: int) -> None:
        self.source = source
        self.label = source.label
        self.declaration = source.declaration
        self.is_real = source.is_real
        self.notes: list[str] = []
        self._given = source.all_examples()
        self._only_given = only_given
        self._seed = seed
        self._seeder = Seeder(source, self._given[0] if self._given else None)
        self._exported = ExportedGraph(source)
        self._is_tame = False
        # The resizes that the first trial of each shape has shown.
        self._probed: dict[str, list[ProbedCall]] = {}
        # Why the source rejected some sizes, and the step of those that it took in their place.
        self._rejections: list[HalfpixelError] = []
        self._step = 1
        if only_given and not self._given:
            raise HalfpixelError("only the given inputs are to be used, and none is given; add --inputs")

    @property
    def hides_resizes(self) -> bool:
        return self.source.hides_resizes

    def trials(self) -> Iterator[Trial]:
        # Seeded inputs go first: on a flat example, every resize's input would look alike.
        for values in [] if self._only_given else self._samples():
            trial = self._seeded_or_none(values) or self._in_steps(values)
            if trial:
                yield trial
        yield from () if self._only_given else self._at_ends()
        if self._rejections:
            if not (self._probed or self._given):
                raise self._rejections[0]
            self.notes.append(self._about_rejections())
        for inputs in self._given:
            yield self._trial(inputs, is_given=True)

    def trials_at(self, sizes: Sequence[Values]) -> Iterator[Trial]:
        fitting = [values for values in sizes if self.declaration.elements(values) <= MAX_TRIAL]
        return filter(None, map(self._seeded_or_none, [] if self._only_given else fitting))

    def _samples(self) -> list[Values]:
        """The declaration's samples, as far as they fit in memory."""
        wanted = self.declaration.samples()
        samples = list({tuple(values.values()): values for values in map(self.declaration.runnable, wanted)}.values())
        if samples != wanted:
            largest = self.declaration.describe(max(samples, key=self.declaration.elements))
            self.notes.append(f"the largest declared sizes would take too much memory, so none above {largest} was run")
        return samples

    def _at_ends(self) -> Iterator[Trial]:
        """Trials at the ends of the range of each input that is a size."""
        seeded = self._seeder.tame if self._is_tame else self._seeder.wide
        for sizes in self._seeder.ends():
            inputs = (
                seeded(self.declaration.runnable(self.declaration.preferred()), self._seed + len(self._probed)) | sizes
            )
            try:
                if shapes_of(inputs) not in self._probed:
                    yield self._trial(inputs, is_given=False)
            except UnavailableError:
                raise
            except HalfpixelError as error:
                self._rejections.append(error)

    def _in_steps(self, values: Values) -> Trial | None:
        """A trial near sizes that the source rejects, if it takes the multiples of some step."""
        for step, near in steps.stepped(self.declaration, values, self._step):
            if trial := self._seeded_or_none(near, is_guess=True):
                self._step = step
                return trial
        return None

    def _about_rejections(self) -> str:
        note = f"left out {len(self._rejections)} of the seeded shapes, which the source rejects"
        if self._step > 1:
            note += f". It takes multiples of {self._step}, as in {steps.in_steps(self.declaration, self._step)}"
        return f"{note}. Its error: {self._rejections[0]}"

    def _seeded_or_none(self, values: Values, *, is_guess: bool = False) -> Trial | None:
        try:
            return self._seeded(values, self._seed + len(self._probed))
        except UnavailableError:
            raise
        except HalfpixelError as error:
            if not is_guess:
                self._rejections.append(error)
            return None

    def _seeded(self, values: Values, seed: int) -> Trial:
        """A trial on wide values, or on tame ones where the source does better with those."""
        if self._is_tame:
            return self._trial(self._seeder.tame(values, seed), is_given=False)
        wide = self._seeder.wide(values, seed)
        try:
            trial = self._trial(wide, is_given=False)
        except UnavailableError:
            raise
        except HalfpixelError as error:
            self.source.run(self._seeder.tame(values, seed))
            trouble = f"raises on wide ones ({error})"
        else:
            count = _count_nan(trial.outputs)
            if not count or count <= _count_nan(self.source.run(self._seeder.tame(values, seed))):
                return trial
            trouble = "gives NaN on wide ones"
            del self._probed[shapes_of(wide)]
        self._is_tame = True
        self.notes.append(_TAME.format(trouble))
        return self._seeded(values, seed)

    def _trial(self, inputs: Tensors, *, is_given: bool) -> Trial:
        shapes = shapes_of(inputs)
        label = f"{'given' if is_given else 'seeded'} {shapes}"
        progress.step(f"Running the source on {label}")
        is_first = shapes not in self._probed
        # The reruns have no observer, and PyTorch takes other kernels under one.
        outputs = self.source.run(inputs)
        if is_first:
            self._probed[shapes] = self._probe(inputs)
        calls = self._probed[shapes]
        lengths = [n for call in calls for n, o in zip(call.input.shape, call.output.shape, strict=False) if n != o]
        levels = [call.levels for call in calls if call.gives_integers]
        return Trial(
            label,
            is_given,
            inputs,
            outputs,
            LiveReruns(self.source, self._exported, inputs, outputs, calls),
            resizes=calls if is_first else None,
            longest_resized=max(lengths, default=0),
            resizes_integers=bool(levels),
            levels=max(levels, default=0),
        )

    def _probe(self, inputs: Tensors) -> list[ProbedCall]:
        calls: list[ObservedCall] = []

        def keep(call: ObservedCall) -> None:
            # The model may go on to write to either tensor.
            calls.append(replace(call, input=call.input.copy(), output=call.output.copy()))

        self.source.run(inputs, Observer(resize=keep))
        return [ProbedCall.of(call) for call in calls]


def _count_nan(outputs: Tensors) -> int:
    floats = [y for y in outputs.values() if is_numeric(y) and DType.of(y.dtype).is_float]
    return sum(int(np.isnan(widened(y)).sum()) for y in floats)
