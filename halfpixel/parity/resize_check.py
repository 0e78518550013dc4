"""Decide each resize of both sides, trial by trial, and keep what the outputs' allowances need to know of them."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from halfpixel.errors import ExportError, HalfpixelError, RunnerError, UnavailableError
from halfpixel.parity.backends import Loaded
from halfpixel.parity.compare.rules import OutputNames
from halfpixel.parity.inspector import Inspector
from halfpixel.parity.matching import Matching
from halfpixel.parity.reference.live import LiveReference
from halfpixel.parity.reference.trials import Reference, Trial
from halfpixel.parity.report.results import ResizeResult, Status
from halfpixel.parity.resizes.deciding import decide
from halfpixel.parity.resizes.differing_sizes import Sides, Sighting, differing_sizes
from halfpixel.parity.resizes.fingerprints import Fingerprint
from halfpixel.parity.resizes.impulse_response import Function
from halfpixel.parity.resizes.pairing import Pair, result_for
from halfpixel.parity.resizes.probing import ProbedCall
from halfpixel.parity.side_by_side import side_by_side
from halfpixel.resize import allowances
from halfpixel.runtimes.observing import run_alone
from halfpixel.runtimes.onnxruntime import NoKernelError
from halfpixel.runtimes.tensorrt.engines import TensorRT
from halfpixel.shapes.declaration import Tensors, Values
from halfpixel.sources.onnx.model import OnnxSource

# The most further trials for one pair, and for all of them.
_MOST_SIZES_EACH, _MOST_SIZES = 2, 8
_NOT_RUN = "it is in a branch or a loop that doesn't run on these inputs; give inputs that take it with --inputs"
_FORMULA = "the source doesn't show the resizes in its branches as it runs, so its side of those is their formula"


@dataclass(frozen=True)
class Difference:
    """How far a resize that has passed is from the source's: in `relative` terms, and in `levels` for integers."""

    node: str | None
    relative: float
    levels: int = 0


@dataclass
class Effects:
    """What the resizes that have passed on one back end may do to the outputs.

    Attributes:
        replacements: The artefact's own functions, for the source's calls at these positions, which can take them.
        differences: The measured differences of the others.
        total: The sum of the relative differences of all.
        on_integers: The positions of the replacements that give integers.
    """

    replacements: dict[int, Function] = field(default_factory=dict)
    differences: list[Difference] = field(default_factory=list)
    total: float = 0.0
    on_integers: set[int] = field(default_factory=set)

    @classmethod
    def unseen(cls, trial: Trial) -> "Effects":
        """For a back end on which no resize runs alone: what a right one could differ by."""
        relative = allowances.for_unseen_resize(trial.longest_resized) + trial.levels * allowances.LEVEL
        return cls(differences=[Difference(None, relative, trial.levels)] if relative else [])

    def in_float32(self, trial: Trial) -> "Effects":
        """For a copy of the graph whose floats are widened. Only its resizes of integers are still those measured."""
        floats = Difference(None, allowances.for_unseen_resize(trial.longest_resized))
        replacements = {position: self.replacements[position] for position in self.on_integers}
        return Effects(replacements, [*self.differences, floats], self.total, self.on_integers)


class ResizeCheck:
    """The resizes of one graph, on each back end that can run them alone.

    Attributes:
        notes: Remarks for the report.
    """

    def __init__(self, reference: Reference, inspector: Inspector, backends: Sequence[Loaded]) -> None:
        self.notes: list[str] = []
        self._results: dict[Loaded, list[ResizeResult]] = defaultdict(list)
        self._reference = reference
        self._inspector = inspector
        self._backends = [backend for backend in backends if backend.runner and backend.isolate]
        self._engines = [backend for backend in backends if backend.runner and backend.builder]
        # The pairs of all trials so far, and the results of the resizes that are in none, for the engines.
        self._waiting: list[Pair] = []
        self._settled: list[ResizeResult] = []
        self._precision = inspector.file.precision
        # For each node: its first pair's call and order of axes, and its shapes in each trial.
        self._pairs: dict[str, tuple[ProbedCall, tuple[int, ...]]] = {}
        self._sightings: dict[str, list[Sighting]] = defaultdict(list)

    def run(self, trial: Trial, feeds: Tensors, compared: Sequence[OutputNames]) -> dict[Loaded, Effects]:
        """Decide the resizes of a trial that has them. `compared` are the outputs that the user cares for."""
        assert trial.resizes is not None
        has_branches = bool(self._inspector.nested_resizes) or self._reference.hides_resizes
        try:
            pairs, settled = Matching(trial, feeds, self._inspector, compared).run(with_branches=has_branches)
        except (RunnerError, ExportError) as error:
            cause = f"the graph can't be looked into on {trial.label}: {error}"
            pairs, settled = [], self._all_open(trial.resizes, cause)
        self._remember(trial, pairs)
        if any(backend.runner and backend.runner.takes(feeds) for backend in self._engines):
            self._waiting += pairs
            self._settled += settled
        positions = {id(call): position for position, call in enumerate(trial.resizes)}
        effects = {backend: Effects() for backend in self._backends}
        for backend, effect in effects.items():
            for pair in pairs:
                result, function = self._decide(pair, backend)
                self._results[backend].append(result)
                if pair.source.is_formula:
                    self.notes = [_FORMULA]
                if result.status is not Status.PASSED:
                    continue
                difference = _difference(pair, result)
                effect.total += difference.relative
                if pair.source.is_replaceable and pair.run.input is not None:
                    position = positions[id(pair.source)]
                    effect.replacements[position] = pair.facing_source(function)
                    effect.on_integers |= {position} if pair.source.gives_integers else set()
                else:
                    effect.differences.append(difference)
            self._results[backend] += settled
            effect.differences += [Difference(None, result.error) for result in settled if result.error]
        return effects

    def differing_sizes(self) -> list[Values]:
        """Further sizes, at which the tables say that some pair may differ."""
        found: list[Values] = []
        for name, (call, order) in self._pairs.items():
            graph = self._inspector.rules.get(name)
            if call.rules and graph and len(order) == len(call.input.shape):
                # A call for which we have no rules is still probed in the trials.
                with suppress(HalfpixelError):
                    sizes = differing_sizes(
                        Sides(call.rules(), graph, order), self._sightings[name], self._reference.declaration
                    )
                    found += [values for values in islice(sizes, _MOST_SIZES_EACH) if values not in found]
        return found[:_MOST_SIZES]

    @property
    def has_failed(self) -> bool:
        return any(result.status is Status.FAILED for results in self._results.values() for result in results)

    def results_on(self, backend: Loaded, *, has_run: bool) -> tuple[list[ResizeResult], str]:
        """A back end's results once all trials are done, and why this machine kept any from running."""
        results = self._results[backend]
        if backend.runner is None and backend.isolate:
            return self._by_name(backend), ""
        if not has_run or self._inspector.cpu.runner is None or backend not in (*self._backends, *self._engines):
            return results, ""
        try:
            results = self._on_engine(backend.builder) if backend.builder else results
        except UnavailableError as error:
            return [], f"its resizes were not run alone: {error}"
        decided = {result.node for result in results}
        unseen = [name for name in self._inspector.nested_resizes if name not in decided]
        return [*results, *(ResizeResult(status=Status.NOT_DECIDED, node=name, cause=_NOT_RUN) for name in unseen)], ""

    def _by_name(self, cpu: Loaded) -> list[ResizeResult]:
        """A file with plugin nodes runs nowhere here, but its resizes do. They pair with its ONNX source's by name."""
        source = self._reference.source if isinstance(self._reference, LiveReference) else None
        if not isinstance(source, OnnxSource):
            return []
        by_name = {subgraph.name: subgraph for subgraph in self._inspector.resizes.subgraphs}
        calls = {call.location.path: call for call in source.run_resizes_alone()}
        results = [
            ResizeResult(status=Status.NOT_RUN, node=name, cause="its sizes come from a part that can't run")
            for name, subgraph in by_name.items()
            if name not in calls and not subgraph.is_pooling
        ]
        for name, call in calls.items():
            subgraph = by_name.get(name)
            if subgraph and subgraph.entry and (run := run_alone(subgraph, call.input)):
                results.append(self._decide(Pair(ProbedCall.of(call), run, tuple(range(call.input.ndim))), cpu)[0])
        return results

    def _on_engine(self, builder: TensorRT) -> list[ResizeResult]:
        """A build takes long, so one engine has every resize at every size that was tried."""
        results = list(self._settled)
        try:
            with side_by_side(builder, [pair.run for pair in self._waiting if pair.run.input is not None]) as functions:
                remaining = iter(functions)
                for pair in self._waiting:
                    function = pair.run.rerun if pair.run.input is None else next(remaining)
                    results.append(decide(pair, function, self._precision))
        except RunnerError as error:
            cause = f"the resizes don't run alone: {error}"
            results += [result_for(pair.source, pair.run, Status.NOT_DECIDED, cause=cause) for pair in self._waiting]
        return results

    def _all_open(self, calls: Sequence[ProbedCall], cause: str) -> list[ResizeResult]:
        """A result for each of the source's resizes, or for each of the graph's if the source has none."""
        if calls:
            return [result_for(call, None, Status.NOT_DECIDED, cause=cause) for call in calls]
        names = [subgraph.name for subgraph in self._inspector.resizes.subgraphs if not subgraph.is_pooling]
        return [ResizeResult(status=Status.NOT_DECIDED, node=name, cause=cause) for name in names]

    def _decide(self, pair: Pair, backend: Loaded) -> tuple[ResizeResult, Function]:
        """The pair's result on a back end, and its side of it as a function."""
        assert backend.isolate is not None
        try:
            # A folded resize is a constant, and has nothing to run.
            function = pair.run.rerun if pair.run.input is None else backend.isolate(pair.run)
            return decide(pair, function, self._precision), function
        except (RunnerError, NoKernelError) as error:
            return result_for(pair.source, pair.run, Status.NOT_DECIDED, cause=str(error)), pair.run.rerun

    def _remember(self, trial: Trial, pairs: Sequence[Pair]) -> None:
        declaration = self._reference.declaration
        for pair in pairs if declaration.variables else ():
            name, call = pair.run.subgraph.name, pair.source
            self._pairs.setdefault(name, (call, pair.order))
            self._sightings[name].append(
                Sighting(declaration.values_of(trial.inputs), call.input.shape, call.output.shape)
            )


def _difference(pair: Pair, result: ResizeResult) -> Difference:
    if not pair.source.gives_integers:
        return Difference(result.node, result.error or 0)
    # The samples may miss a rounding that the trial's own pixels meet.
    output = Fingerprint.of(pair.run.output.transpose(pair.order))
    levels = pair.source.levels if result.error or output.distance(pair.source.output) else 0
    return Difference(result.node, levels * allowances.LEVEL, levels)
