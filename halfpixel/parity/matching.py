"""Match one trial's resizes with the graph's, and settle those that have no counterpart."""

from collections.abc import Sequence

import numpy as np

from halfpixel.parity.compare.rules import OutputNames
from halfpixel.parity.inspector import Inspector
from halfpixel.parity.reference.trials import Influence, Trial
from halfpixel.parity.report.results import ResizeResult, Status
from halfpixel.parity.resizes import by_result
from halfpixel.parity.resizes.pairing import Pair, pair_up, result_for
from halfpixel.parity.resizes.probing import ProbedCall
from halfpixel.resize import allowances
from halfpixel.runtimes.observing import SubgraphRun
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import DType

_IDLE = "it changes no output"


class Matching:
    """The resizes of both sides on one trial's `feeds`. Only the `compared` outputs count."""

    def __init__(self, trial: Trial, feeds: Tensors, inspector: Inspector, compared: Sequence[OutputNames]) -> None:
        self._trial = trial
        self._feeds = feeds
        self._inspector = inspector
        self._precision = inspector.file.precision
        self._wanted = frozenset(names.source for names in compared if names.source)
        self._paths = [inspector.paths[names.artefact] for names in compared if names.artefact]
        # How near two tensors must be to be taken for each other.
        self._tolerance = allowances.for_layer(None, DType.F32, self._precision, allowances.SAME_INPUT)

    def run(self, *, with_branches: bool) -> tuple[list[Pair], list[ResizeResult]]:
        """The pairs to probe, and a result for each resize of either side that is in none."""
        calls, runs = list(self._trial.resizes or ()), self._inspector.resizes.run(self._feeds)
        if with_branches:
            calls += [call for call in self._trial.reruns.branch_resizes if not any(map(call.repeats, calls))]
            runs += self._inspector.branches.run(self._feeds)
        pairs, lone_calls, lone_runs = pair_up(calls, runs)

        idle = [call for call in lone_calls if by_result.is_identity(call)]
        settled = [result_for(call, None, Status.PASSED, method="result", cause=_IDLE) for call in idle]
        if sought := [call for call in lone_calls if not by_result.is_identity(call)]:
            model, shapes = self._inspector.model, self._inspector.shapes
            inner = by_result.InnerValues(model, shapes, self._feeds, sought, self._tolerance)
            missing = []
            for call in sought:
                if pair := inner.decomposed(call):
                    pairs.append(pair)
                    lone_runs = [run for run in lone_runs if run.subgraph.node not in pair.run.subgraph.nodes]
                elif folded := self._as_folded(call, inner.distance_to_result(call)):
                    settled.append(folded)
                else:
                    missing.append(call)
            settled += map(self._without_node, missing, self._influences(missing))
        return pairs, [*settled, *map(self._without_call, lone_runs)]

    def _as_folded(self, call: ProbedCall, distance: float | None) -> ResizeResult | None:
        """A pass for a call without nodes whose result the graph has all the same, at this `distance`."""
        allowed = allowances.for_folded_constant(max(call.input.shape[-3:]), self._precision.epsilon)
        if distance is None or distance > allowed:
            return None
        return result_for(call, None, Status.PASSED, method="result", error=distance, allowed=allowed)

    def _without_node(self, call: ProbedCall, influence: Influence | None) -> ResizeResult:
        """A call of which the graph has neither the nodes nor the result."""
        if influence is None:
            cause = "no such resize shows in the graph, and a recording in format 1 doesn't say whether one should"
            return result_for(call, None, Status.UNPAIRED, cause=cause)
        if not influence.reaches & self._wanted:
            return result_for(call, None, Status.PASSED, method="outputs", cause=_IDLE)
        if influence.is_constant:
            cause = "it is a constant, and the graph holds what follows from it"
            return result_for(call, None, Status.PASSED, method="outputs", cause=cause)
        cause = "the outputs depend on it, and the graph has neither such a resize nor its result"
        return result_for(call, None, Status.NOT_DECIDED, cause=cause)

    def _influences(self, calls: Sequence[ProbedCall]) -> list[Influence | None]:
        positions = {id(call): position for position, call in enumerate(self._trial.resizes or ())}
        run = [positions[id(call)] for call in calls if id(call) in positions]
        by_position = dict(zip(run, self._trial.reruns.influences(run), strict=True))
        # Any other is in a branch, which other inputs may take.
        in_branch = Influence(is_constant=False, reaches=self._wanted)
        return [by_position.get(positions.get(id(call), -1), in_branch) for call in calls]

    def _without_call(self, run: SubgraphRun) -> ResizeResult:
        """A resize of the graph for which the source showed no call. It may compute the same in another way."""
        name = run.subgraph.name
        is_identity = run.input is not None and np.array_equal(run.input, run.output)
        if is_identity or not any(path.has(name) for path in self._paths):
            return ResizeResult(status=Status.PASSED, node=name, method="result", cause=_IDLE)
        trace = self._trial.reruns.trace
        if not trace:
            return ResizeResult(status=Status.UNPAIRED, node=name, cause="the source showed no such resize")
        if any(by_result.nearness(run.output, traced.tensor) <= self._tolerance for traced in trace):
            cause = "the source computes the same in another way"
            return ResizeResult(status=Status.PASSED, node=name, method="result", cause=cause)
        cause = "the source has neither such a resize nor its result"
        return ResizeResult(status=Status.NOT_DECIDED, node=name, cause=cause)
