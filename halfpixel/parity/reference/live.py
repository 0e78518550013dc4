"""The source's side of a check, from the real framework."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import count

import numpy as np
import onnx_ir as ir

from halfpixel import progress
from halfpixel.errors import ExportError, HalfpixelError, SourceError, UnavailableError
from halfpixel.parity.compare.arrays import widened
from halfpixel.parity.reference.reruns import LiveReruns
from halfpixel.parity.reference.rounding import random_outputs
from halfpixel.parity.reference.sizes import SizeSearch
from halfpixel.parity.reference.trials import Rejection, Trial, shapes_of
from halfpixel.parity.resizes.probing import ProbedCall
from halfpixel.shapes.declaration import Tensors, Values
from halfpixel.shapes.specs import DType, is_numeric
from halfpixel.sources.exported_graph import ExportedGraph
from halfpixel.sources.postprocessing.stage import postprocessing_of
from halfpixel.sources.seeding import Seeder
from halfpixel.sources.source import ObservedCall, Observer, Ranking, Source
from halfpixel.terminal import printable

_TAME = "tamer random values were used, since the source {}; to choose them, add a range to the shape, as in 'in 0..1'"


class LiveReference:
    """A source that is run on its examples and, unless `only_given`, on inputs from this `seed` at several shapes."""

    def __init__(self, source: Source, *, only_given: bool, seed: int, notes: Sequence[str] = ()) -> None:
        self.source = source
        self.label = source.label
        self.declaration = source.declaration
        self.is_real = source.is_real
        self.postprocessing = postprocessing_of(source)
        self.stages = source.stored_stages
        self._notes = list(notes)
        self._given = source.all_examples()
        self._only_given = only_given
        self._seeds = count(seed)
        self._seeder = Seeder(source, self._given[0] if self._given else None)
        self._sizes = SizeSearch(source, self._takes, list(map(self.declaration.values_of, self._given)))
        self._exported = ExportedGraph(source)
        self._is_tame = False
        # The resizes that the first trial of each shape has shown, and the sizes of each random trial by its shapes.
        self._probed: dict[str, list[ProbedCall]] = {}
        self._drawn: dict[str, tuple[Values, Tensors]] = {}
        self._rejected_ends: list[Rejection] = []
        self._has_random_outputs = False
        if only_given and not self._given:
            raise HalfpixelError("only the given inputs are to be used, and none is given; add --inputs")

    @property
    def notes(self) -> list[str]:
        return [*self._notes, *self._sizes.notes]

    @property
    def rejections(self) -> list[Rejection]:
        return [*self._sizes.rejections, *self._rejected_ends]

    @property
    def hides_resizes(self) -> bool:
        return self.source.hides_resizes

    @property
    def example(self) -> Tensors | None:
        return next(iter(self._given), None)

    @property
    def is_quantised(self) -> bool:
        return self.source.is_quantised

    def float_graph(self) -> ir.Model | None:
        try:
            return self._exported.model
        except (ExportError, UnavailableError):
            # The weights are then only known to within their rounding.
            return None

    def trials(self) -> Iterator[Trial]:
        # Random inputs go first: on a flat example, every resize's input would look alike.
        expected = 0 if self._only_given else len(self.declaration.runnable_samples())
        progress.step("", total=expected + len(self._given))
        if not self._only_given:
            yield from self._sizes.search(self._random_trial, self._sizes.planned())
            if not (self._probed or self._given):
                raise self._sizes.first_error
            yield from self._at_ends()
            yield from self._with_flags()
        names = self.source.request.example_names
        for number, inputs in enumerate(self._given):
            name = printable(names[number]) if len(self._given) == len(names) > 1 else ""
            yield self._trial(inputs, f"given input {shapes_of(inputs)}{name and f' ({name})'}", is_given=True)

    def trials_at(self, sizes: Sequence[Values]) -> Iterator[Trial]:
        fitting = [values for values in sizes if self.declaration.fits_a_trial(values)]
        return self._sizes.search(self._random_trial, [] if self._only_given else fitting)

    def trials_again(self, shapes: Collection[str]) -> Iterator[Trial]:
        for drawn, (values, fixed) in list(self._drawn.items()):
            if drawn in shapes and not self._has_random_outputs:
                yield from self._if_taken(self._inputs(values) | fixed, "drawn again")

    def trials_on_pixels(self, names: Collection[str]) -> Iterator[Trial]:
        if self._drawn and (pixels := self._seeder.pixels(self._usual_sizes, next(self._seeds), names)):
            yield from self._if_taken(self._inputs(self._usual_sizes) | pixels, "from 0 to 255")

    @property
    def _usual_sizes(self) -> Values:
        """The first sizes that the source has taken, which are the preferred ones if it takes those."""
        return next(iter(self._drawn.values()))[0]

    def _at_ends(self) -> Iterator[Trial]:
        """Trials at the ends of the range of each input that is a size."""
        for ends in self._seeder.ends() if self._drawn else []:
            inputs = self._inputs(self._usual_sizes) | ends
            shapes = shapes_of(inputs)
            if shapes in self._probed:
                continue
            try:
                trial = self._trial(inputs, f"random input {shapes}")
            except SourceError as error:
                self._rejected_ends.append(Rejection(shapes, str(error)))
                continue
            self._drawn[shapes] = self._usual_sizes, ends
            yield trial

    def _with_flags(self) -> Iterator[Trial]:
        """Trials in which whatever may be a mask or a flag has zeros and ones."""
        if self._drawn:
            inputs = self._inputs(self._usual_sizes)
            for remark, changed in self._seeder.zeros_and_ones(inputs, next(self._seeds)):
                yield from self._if_taken(inputs | changed, remark)

    def _if_taken(self, inputs: Tensors, remark: str) -> Iterator[Trial]:
        """A further trial at sizes that have been tried. Nothing has declared its values, so the source may refuse."""
        try:
            trial = self._trial(inputs, f"random input {shapes_of(inputs)}, {remark}")
        except SourceError:
            return
        yield trial

    def _inputs(self, values: Values) -> Tensors:
        draw = self._seeder.tame if self._is_tame else self._seeder.wide
        return draw(values, next(self._seeds))

    def _takes(self, values: Values) -> bool:
        return self.source.takes(self._seeder.tame(values, seed=0))

    def _random_trial(self, values: Values) -> Trial:
        """A trial on wide values, or on tame ones where the source does better with those."""
        inputs, trouble = self._inputs(values), ""
        try:
            outputs = self._outputs(inputs)
        except SourceError as error:
            if self._is_tame or not self._takes(values):
                raise
            trouble = f"raises on wide ones ({error})"
        else:
            nans = 0 if self._is_tame else _count_nan(outputs)
            if nans and nans > _count_nan(self.source.run(self._seeder.tame(values, seed=0))):
                trouble = "gives NaN on wide ones"
        if trouble:
            self._is_tame = True
            self._notes.append(_TAME.format(trouble))
            return self._random_trial(values)
        self._drawn[shapes_of(inputs)] = values, {name: inputs[name] for name in self._seeder.size_inputs}
        return self._trial(inputs, f"random input {shapes_of(inputs)}", outputs=outputs)

    def _outputs(self, inputs: Tensors) -> Tensors:
        progress.step(f"Running the source on {shapes_of(inputs)}")
        return self.source.run(inputs)

    def _trial(self, inputs: Tensors, label: str, *, is_given: bool = False, outputs: Tensors | None = None) -> Trial:
        shapes = shapes_of(inputs)
        is_first = shapes not in self._probed
        outputs = outputs or self._outputs(inputs)
        seen: list[ObservedCall] = []
        rankings: list[Ranking] = []

        def keep(call: ObservedCall) -> None:
            # The model may go on to write to either tensor.
            seen.append(replace(call, input=call.input.copy(), output=call.output.copy()))

        observer = Observer(resize=keep if is_first else None, ranking=rankings.append, redraws=True)
        random = random_outputs(outputs, self.source.run(inputs, observer))
        if random:
            # An observer may make a framework take other kernels.
            random = random_outputs(outputs, self.source.run(inputs, Observer(redraws=True)))
        self._has_random_outputs |= bool(random)

        if is_first:
            self._probed[shapes] = [ProbedCall.of(call) for call in seen]
        calls = self._probed[shapes]
        lengths = [n for call in calls for n, o in zip(call.input.shape, call.output.shape, strict=False) if n != o]
        levels = [call.levels for call in calls if call.gives_integers]
        own_picks = [ranking.indices for ranking in rankings]
        return Trial(
            label,
            is_given,
            inputs,
            outputs,
            LiveReruns(self.source, self._exported, inputs, outputs, calls, own_picks),
            resizes=calls if is_first else None,
            longest_resized=max(lengths, default=0),
            resizes_integers=bool(levels),
            levels=max(levels, default=0),
            random_outputs=random,
        )


def _count_nan(outputs: Tensors) -> int:
    floats = [y for y in outputs.values() if is_numeric(y) and DType.of(y.dtype).is_float]
    return sum(int(np.isnan(widened(y)).sum()) for y in floats)
