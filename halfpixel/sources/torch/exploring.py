"""Trace a model down each way that the declared sizes take, and join the ways that one graph can serve."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from halfpixel.graph.choices import Shapes
from halfpixel.sizes.formulas import Formula, Op, Size
from halfpixel.sizes.ways import Way, follow
from halfpixel.sources.branches import MOST_GRAPHS, MOST_WAYS, too_many_ways
from halfpixel.sources.torch.aligning import Changes, changes_for, with_changes
from halfpixel.sources.torch.calls import Trace
from halfpixel.sources.torch.folding import folded
from halfpixel.sources.torch.parts import Helper, around_helpers, around_modules
from halfpixel.sources.torch.state import restoring, snapshot
from halfpixel.sources.torch.tracing import Body, Tracer

# Up to so many ways, each is followed through the whole model. Beyond, a module's ways are first joined on their own.
_FEW_WAYS = 8
_MOST_WAYS_IN_A_MODULE = 12

# Runs some code down a way, and by a script if one is given.
Runner = Callable[[Way, Trace | None], Trace]


@dataclass(frozen=True)
class Exploration:
    """What was found.

    Attributes:
        scripts: A trace for each graph that is needed. Their regions don't overlap.
        failures: The traces that ended in an exception.
        shapes: Each script's outputs' shapes, if each could run at the others' sizes too.
        helpers: The functions whose calls the scripts count, beside those of modules.
    """

    scripts: Sequence[Trace]
    failures: Sequence[Trace]
    shapes: Sequence[Shapes] | None
    helpers: Sequence[Helper]


class Explorer:
    """Explores a model inside an export.

    Args:
        tracer: That of the export.
        model: The module.
        call: Calls it on a list of inputs.
        inputs: The fake inputs.
        weights: The model's real tensors, by the `id` of their fakes.
    """

    def __init__(
        self, tracer: Tracer, model: Any, call: Callable[[Any], Any], inputs: Sequence[Any], weights: Mapping[int, Any]
    ) -> None:
        self._tracer = tracer
        self._algebra = tracer.symbols.algebra
        self._model = model
        self._call = call
        self._inputs = {tracer.enter(x): x for x in inputs}
        self._weights = weights
        self._joins_modules = False
        self._unjoined = 0

    def explore(self) -> Exploration:
        """Raises `HalfpixelError` if there are too many ways."""
        start = self._tracer.symbols.way.sizes
        helpers: list[Helper] = []
        with around_modules(self._model, self._module_call), ExitStack() as wrapping:
            first = self._with_shadows(Way(self._algebra, True, start))
            if first.way.least_ways() > _FEW_WAYS:
                self._joins_modules, helpers = True, list(self._tracer.helpers)
                wrapping.enter_context(around_helpers(self._model, helpers, self._helper_call))
                first = self._with_shadows(Way(self._algebra, True, start))
            traces = [first]
            for trace in follow(first.way, True, self._with_shadows):
                traces.append(trace)
                if len(traces) > MOST_WAYS or traces[-2].way.least_ways() > MOST_WAYS:
                    raise too_many_ways([each.way for each in traces if not each.error] or [first.way])
            scripts = self._joined([trace for trace in traces if not trace.error])
            failures = [trace for trace in traces if trace.error]
            return Exploration(scripts, failures, self._shapes(scripts), helpers)

    # The whole model

    def _run(self, way: Way, script: Trace | None = None) -> Trace:
        def body() -> Any:
            # The model may write to its inputs, and even reshape them.
            inputs = [x.detach() for x in self._inputs.values()]
            for x, traced in zip(inputs, self._inputs, strict=True):
                self._tracer.enter(x, traced)
            with self._tracer:
                return self._call(inputs)

        with restoring(self._model), self._tracer.shadows.active(self._tracer.symbols):
            return self._tracer.trace(body, way, script)[0]

    def _with_shadows(self, way: Way) -> Trace:
        """Run down a way, and again for as long as shadows keep more sizes symbolic and change nothing else."""
        shadows, region = self._tracer.shadows, way.region
        trace = self._run(way)
        while shadows.has_found:
            with shadows.trying_found() as keep:
                again = self._run(Way(self._algebra, region, way.sizes))
                if trace.error or (not again.error and self._repeats(again, trace)):
                    trace = again
                    keep()
        # The caller goes by the way that it gave.
        way.region, way.guards = trace.way.region, trace.way.guards
        return trace

    def _repeats(self, again: Trace, trace: Trace) -> bool:
        """Whether two traces are the same at their own sizes."""
        way = replace(trace.way, region=self._algebra.only(trace.way.sizes))
        return changes_for(again, replace(trace, way=way)) == {}

    def _joined(self, traces: list[Trace]) -> list[Trace]:
        """As few scripts as we can find for these traces."""
        scripts: list[Trace] = []
        rest = _longest_first(traces)
        while rest:
            general, *others = rest
            changes = {id(other): self._changes(general, other) for other in others}
            alike = [other for other in others if changes[id(other)] is not None]
            equal = [other for other in alike if not changes[id(other)]]
            for group in filter(None, [alike, equal if len(equal) < len(alike) else None]):
                if script := self._script_for(general, group, self._run):
                    break
            else:
                script, group = general, []
            # A script keeps its ways' guards, for the messages.
            script.way.guards = [guard for each in (general, *group) for guard in each.way.guards]
            scripts.append(script)
            rest = [other for other in others if not any(other is each for each in group)]
            if rest and len(scripts) == MOST_GRAPHS:
                raise too_many_ways([each.way for each in (*scripts, *rest)])
        return scripts

    def _shapes(self, scripts: Sequence[Trace]) -> list[Shapes] | None:
        if len(scripts) < 2:
            return None
        region = self._algebra.any(*(script.way.region for script in scripts))
        runs = [self._run(script.way.forced_on(region), script) for script in scripts]
        if any(run.error or run.way.guards for run in runs):
            return None
        shapes: list[Shapes] = []
        for run in runs:
            shapes.append(
                [[n if isinstance(n, Formula | int) else None for n in y.shape] for y in run.returned.values()]
            )
        # An output that may be empty has no element to repeat.
        lengths = [n for own in shapes for shape in own for n in shape if n is not None]
        return shapes if all(self._algebra.holds(self._algebra.apply(Op.LESS, 0, n), region) for n in lengths) else None

    # Joining ways

    def _changes(self, general: Trace, other: Trace) -> Changes | None:
        changes = changes_for(general, other)
        if (
            changes is None
            and changes_for(*(folded(each, other.way, self._weights) for each in (general, other))) == {}
        ):
            return {}
        return changes

    def _script_for(self, general: Trace, others: Sequence[Trace], run: Runner) -> Trace | None:
        """One trace that serves all these ways. It is run over all their sizes, and then held to each."""
        script = general
        for other in others:
            changes = self._changes(script, other)
            if changes is None:
                return None
            script = with_changes(script, changes, other.way)
        region = self._algebra.any(*(each.way.region for each in (general, *others)))
        joined = run(Way(self._algebra, region, general.way.sizes, is_forced=True), script)
        if joined.error or joined.way.guards or any(self._changes(joined, each) != {} for each in (general, *others)):
            return None
        return joined

    # One module

    def _module_call(self, module: Any, forward: Body, arguments: Any) -> Any:
        """Call a module. If its ways can be joined, its caller sees no guard.

        Each layer of Swin asks whether it has to pad, so the ways through the whole model run into thousands.
        """
        tracer = self._tracer
        if tracer.is_scripted or not self._joins_modules:
            with tracer.in_module():
                return forward()

        adoptions = {}

        def run(way: Way, script: Trace | None = None) -> Trace:
            trace, adoptions[id(way)] = tracer.trace(tracer.in_module()(forward), way, script)
            return trace

        outer, before, unjoined = tracer.current.way, snapshot(module, arguments), self._unjoined
        region = outer.region
        trace = run(Way(self._algebra, region, outer.sizes))
        if trace.way.guards:

            def is_pure() -> bool:
                after = snapshot(module, arguments)
                return len(after) == len(before) and all(map(operator.is_, before, after))

            # If a module inside has ways that can't be joined, neither can these.
            joined = self._joined_in_module(module, trace, region, run, is_pure) if unjoined == self._unjoined else None
            self._unjoined += joined is None
            trace = joined or trace
        adoptions[id(trace.way)]()
        if trace.error:
            raise trace.error
        return trace.result

    def _helper_call(self, model: Any, call: Body, arguments: Any) -> Any:
        """As for a module. A helper that only works out sizes can't be joined, and its caller still can."""
        unjoined = self._unjoined
        try:
            return self._module_call(model, call, arguments)
        finally:
            self._unjoined = unjoined

    def _joined_in_module(
        self, module: Any, first: Trace, region: Size, run: Callable[..., Trace], is_pure: Callable[[], bool]
    ) -> Trace | None:
        def may_join(trace: Trace) -> bool:
            is_frozen = any(guard.frozen is not None for guard in trace.way.guards)
            return not (trace.error or is_frozen or self._tracer.shadows.has_found) and is_pure()

        if not may_join(first):
            return None
        traces = [first]
        with restoring(module):
            for trace in follow(first.way, region, run):
                traces.append(trace)
                if not may_join(trace) or len(traces) > _MOST_WAYS_IN_A_MODULE:
                    return None
            general, *others = _longest_first(traces)
            return self._script_for(general, others, run)


def _longest_first(traces: Sequence[Trace]) -> list[Trace]:
    """A trace can stand only for those that make no more calls than it does."""
    return sorted(traces, key=lambda trace: -len(trace.calls))
