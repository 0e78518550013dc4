"""Run a live source again on a trial's inputs, to learn what the first run doesn't show."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import count

import numpy as np

from halfpixel import progress
from halfpixel.errors import ExportError, RunnerError, SourceError
from halfpixel.graph.operators import Location
from halfpixel.parity.compare.layers import TracedTensor
from halfpixel.parity.reference import ties
from halfpixel.parity.reference.rounding import (
    Effort,
    Jumps,
    Noise,
    Nudge,
    find_jumps,
    is_coarse,
    measure_noise,
    movable,
)
from halfpixel.parity.reference.trials import Influence, Variant
from halfpixel.parity.resizes.fingerprints import Fingerprint
from halfpixel.parity.resizes.impulse_response import Function
from halfpixel.parity.resizes.probing import ProbedCall
from halfpixel.resize import allowances
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import DType
from halfpixel.sources.exported_graph import ExportedGraph
from halfpixel.sources.source import Comparison, Dither, ObservedCall, Observer, Ranking, Source

_DITHERED_RUNS = 8


@dataclass
class LiveReruns:
    """The reruns of one trial.

    Attributes:
        source: What is run.
        exported: Its exported graph, for what a run does not show.
        inputs: The trial's inputs.
        outputs: What they gave.
        resizes: The resizes that were run at these shapes.
        own_picks: The indices that its rankings took in turn.
        replacements: Functions that stand in for the resizes at these positions, in every run.
        picks: The indices that the rankings take in turn, in every run.
        truths: The results that the comparisons give in turn, in every run that doesn't draw them anew.
    """

    source: Source
    exported: ExportedGraph
    inputs: Tensors
    outputs: Tensors
    resizes: Sequence[ProbedCall]
    own_picks: Sequence[np.ndarray]
    replacements: Mapping[int, Function] = field(default_factory=dict)
    picks: Sequence[np.ndarray] = ()
    truths: Sequence[np.ndarray | None] = ()
    _noise: dict[Effort, dict[str, Noise]] = field(default_factory=dict, init=False)
    _nudged: dict[Nudge, Tensors] = field(default_factory=dict, init=False)
    _jumps: dict[float, Jumps] = field(default_factory=dict, init=False)

    def noise(self, effort: Effort) -> Mapping[str, Noise]:
        if not movable(self._fed):
            return self.inner_noise
        if effort not in self._noise:
            progress.step("Measuring the source's rounding")
            outputs, is_in_levels = self._unreplaced_outputs, is_coarse(self._fed)
            self._noise[effort] = measure_noise(
                self._run_nudged, outputs, self.source.precision, effort, is_coarse=is_in_levels
            )
        return self._noise[effort]

    @cached_property
    def inner_noise(self) -> Mapping[str, Noise]:
        progress.step("Measuring the rounding inside the source")

        def dither_for(nudge: Nudge) -> Dither:
            # Most roundings move a result by less than the two last places of a nudge.
            return Dither(nudge.size / 2, nudge.seed)

        def in_framework(nudge: Nudge) -> Tensors:
            return self._at_own_picks._run(None, dither=dither_for(nudge))

        def in_export(nudge: Nudge) -> Tensors:
            return self.exported.run_dithered(self._fed, dither_for(nudge).share)

        if self.source.can_dither:
            return measure_noise(in_framework, self._unreplaced_outputs, self.source.precision, _DITHERED_RUNS)
        try:
            outputs = self.exported.run_dithered(self._fed, share=0)
            return measure_noise(in_export, outputs, self.source.precision, _DITHERED_RUNS)
        except (ExportError, RunnerError):
            return {}

    @cached_property
    def trace(self) -> list[TracedTensor]:
        precision = self.source.precision
        plain = self._traced(None)
        nudged = [] if is_coarse(self._fed) else self._traced(Nudge(allowances.nudge_for(precision), seed=0))
        if len(nudged) != len(plain):
            return [TracedTensor(location, tensor) for location, tensor in plain]
        return [
            TracedTensor(location, tensor, tensor.distance(moved), precision)
            for (location, tensor), (_, moved) in zip(plain, nudged, strict=True)
        ]

    @cached_property
    def branch_resizes(self) -> list[ProbedCall]:
        return [ProbedCall.of(call) for call in self.exported.resizes_in_branches(self.inputs)]

    def jumps(self, nudge: float) -> Jumps:
        if not movable(self._fed):
            return Jumps({}, is_coarse=True)
        if nudge not in self._jumps:
            progress.step("Looking for the source's near ties")
            rerun, noise = self._run_with_ties_redrawn, self.noise(Effort.USUAL)
            self._jumps[nudge] = find_jumps(rerun, self.outputs, noise, nudge, is_coarse=is_coarse(self._fed))
        return self._jumps[nudge]

    def influences(self, positions: Sequence[int]) -> list[Influence | None]:
        # A backbone often resizes a mask to each of its levels, and the model then uses only one.
        if len(positions) > 1 and not self._reached_from(positions):
            return [Influence(is_constant=False, reaches=frozenset())] * len(positions)
        return [
            Influence(position in self._constant_positions, self._reached_from([position])) for position in positions
        ]

    def with_results(self, replacements: Mapping[int, Function]) -> Variant:
        changed = replace(self, replacements=replacements)
        changed.outputs = changed._run(None)
        # The noise is that of the source's own resizes.
        changed._noise, changed._nudged, changed._unreplaced_outputs = self._noise, self._nudged, self.outputs
        return Variant(changed.outputs, changed)

    def with_picks(self, picks: Sequence[np.ndarray], precision: DType, difference: float) -> Variant | None:
        has_comparisons = any(each.dtype == bool for each in picks)
        scores = self._unreplaced._scores(None) if has_comparisons or (picks and self.own_picks) else {}
        if not scores:
            return None
        measured_in, is_in_levels = self.source.precision, is_coarse(self._fed)
        noise = measure_noise(self._unreplaced._scores, scores, measured_in, Effort.USUAL, is_coarse=is_in_levels)

        def allowed(name: str, scores: np.ndarray) -> np.ndarray:
            found = noise.get(name)
            if found is None or found.values.shape != scores.shape:
                found = Noise(np.zeros(scores.shape), measured_in)
            return found.allowance(scores, precision, difference)

        follower = ties.Follower(picks, allowed)
        outputs = self._run(None, follower.ranking, follower.comparison)
        if all(_are_equal(y, self.outputs.get(name)) for name, y in outputs.items()):
            return Variant(self.outputs, self, follower.follows_all_comparisons)
        followed = replace(self, outputs=outputs, picks=follower.taken, truths=follower.decided)
        return Variant(outputs, followed, follower.follows_all_comparisons)

    @property
    def _unreplaced(self) -> LiveReruns:
        """With the source's own resizes, as noise needs: one in half precision would swallow a nudge or blow it up."""
        return replace(self, replacements={})

    @cached_property
    def _unreplaced_outputs(self) -> Tensors:
        return self._at_own_picks._run(None) if self.replacements else self.outputs

    @cached_property
    def _at_own_picks(self) -> LiveReruns:
        """Without replacements, and with its rankings held. A near tie that goes the other way is no noise."""
        return replace(self._unreplaced, picks=self.picks or self.own_picks)

    def _run_nudged(self, nudge: Nudge) -> Tensors:
        """The first few runs are kept, since a greater effort starts with the same."""
        outputs = self._nudged.get(nudge) or self._at_own_picks._run(nudge)
        if nudge.seed < Effort.QUICK and len(self._nudged) < Effort.QUICK:
            self._nudged[nudge] = outputs
        return outputs

    @cached_property
    def _fed(self) -> Tensors:
        """The inputs that a nudge gets: those behind the pipeline."""
        return self.source.fed(self.inputs)

    @cached_property
    def _constant_positions(self) -> set[int]:
        """The resizes whose input stays the same when every input of the source changes."""
        seen: list[Fingerprint] = []
        nudge = Nudge(allowances.LEVEL, seed=0)
        other = {name: np.roll(x, x.size // 3) if x.ndim > 1 else x for name, x in self.inputs.items()}
        try:
            self.source.run(other, Observer(lambda call: seen.append(Fingerprint.of(call.input)), inputs=nudge))
        except SourceError:
            return set()
        pairs = enumerate(zip(self.resizes, seen, strict=False))
        return {position for position, (call, again) in pairs if call.input.distance(again) == 0}

    def _reached_from(self, positions: Sequence[int]) -> frozenset[str]:
        """The outputs that change with the results of these resizes. Where that can't be tried, all may."""
        calls = {position: self.resizes[position] for position in positions}
        if all(call.reaches is not None for call in calls.values()):
            return frozenset(name for call in calls.values() for name in call.reaches or ())
        if not all(call.is_replaceable for call in calls.values()):
            return frozenset(self.outputs)

        def run_with(result_of: Callable[[tuple[int, ...]], np.ndarray]) -> Tensors:
            results = {position: partial(_constant, result_of(call.output.shape)) for position, call in calls.items()}
            return replace(self, replacements=results)._run(None)

        rng = np.random.default_rng(0)
        try:
            a, b = run_with(np.zeros), run_with(lambda shape: 100 * rng.random(shape))
        except SourceError:
            return frozenset(self.outputs)
        return frozenset(name for name in self.outputs if not _are_equal(a.get(name), b.get(name)))

    def _scores(self, nudge: Nudge | None) -> Tensors:
        """All that the source ranks or compares."""
        rankings: list[Ranking] = []
        comparisons: list[Comparison] = []
        self._run(nudge, rankings.append, comparisons.append)
        return ties.scores_by_name(rankings, comparisons)

    def _run_with_ties_redrawn(self, nudge: Nudge) -> Tensors:
        return self._run(nudge, partial(ties.redrawn, nudge=nudge), partial(ties.shaken, nudge=nudge))

    def _run(
        self,
        nudge: Nudge | None,
        ranking: Callable[[Ranking], np.ndarray | None] | None = None,
        compared: Callable[[Comparison], np.ndarray | None] | None = None,
        dither: Dither | None = None,
    ) -> Tensors:
        positions, picks, truths = count(), iter(self.picks), iter(self.truths)

        def replaced(call: ObservedCall) -> np.ndarray | None:
            position = next(positions)
            if position not in self.replacements or call.input.shape != self.resizes[position].input.shape:
                return None
            return self.replacements[position](call.input).reshape(call.output.shape).astype(call.output.dtype)

        def picked(ranking: Ranking) -> np.ndarray | None:
            indices = next(picks, None)
            return indices if indices is not None and indices.shape == ranking.indices.shape else None

        def decided(comparison: Comparison) -> np.ndarray | None:
            truth = next(truths, None)
            return truth if truth is not None and truth.shape == comparison.left.shape else None

        observer = Observer(
            resize=replaced if self.replacements else None,
            ranking=picked if self.picks else ranking,
            compared=compared or (decided if self.truths else None),
            inputs=nudge,
            dither=dither,
        )
        return self.source.run(self.inputs, observer)

    def _traced(self, nudge: Nudge | None) -> list[tuple[Location, Fingerprint]]:
        """Each inner tensor, as the framework or else its export shows it. Empty where neither does."""
        traced: list[tuple[Location, Fingerprint]] = []

        def keep(location: Location, tensor: np.ndarray) -> None:
            traced.append((location, Fingerprint.of(tensor)))

        try:
            self.source.run(self.inputs, Observer(tensor=keep, inputs=nudge))
            if not traced:
                for location, tensor in self.exported.inner_tensors(nudge(self._fed) if nudge else self._fed):
                    keep(location, tensor)
            if traced and self._fed is not self.inputs:
                # What a pipeline feeds the model clears the graph's own pipeline.
                fed = nudge(self._fed) if nudge else self._fed
                traced[:0] = [(Location("preprocess"), Fingerprint.of(x)) for x in fed.values()]
        except (SourceError, ExportError, RunnerError):
            return []
        return traced


def _constant(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    return y


def _are_equal(a: np.ndarray | None, b: np.ndarray | None) -> bool:
    return a is not None and b is not None and a.shape == b.shape and a.tobytes() == b.tobytes()
