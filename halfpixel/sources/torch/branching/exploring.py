"""Trace a model down each path that the declared sizes take, and find the fewest traces that serve them all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from halfpixel.sizes.formulas import Size
from halfpixel.sizes.paths import BranchPath, other_paths
from halfpixel.sources.branches import MOST_GRAPHS, MOST_PATHS, too_many_paths
from halfpixel.sources.torch.aten.expanding import Expander
from halfpixel.sources.torch.branching.local_merging import LocalMerger
from halfpixel.sources.torch.branching.merge_traces import alignment_of, is_broken_by_write, merged
from halfpixel.sources.torch.branching.parts import Helper, around_helpers, around_modules, helper_in
from halfpixel.sources.torch.subject import Subject
from halfpixel.sources.torch.tracing.calls import Trace
from halfpixel.sources.torch.tracing.tracer import Tracer
from halfpixel.sources.torch.values import Value
from halfpixel.sources.user_code import users_frames

# Up to so many paths, each is followed through the whole model. Beyond, a part's paths are first merged on their own.
_FEW_PATHS = 8


@dataclass(frozen=True)
class Exploration:
    """What was found.

    Attributes:
        traces: One for each graph that is needed. Their paths don't overlap.
        failures: The traces that ended in an exception.
        conditions: That of each path before merging, through the model or through a part of it.
    """

    traces: Sequence[Trace]
    failures: Sequence[Trace]
    conditions: Sequence[Size]


def explore(subject: Subject, tracer: Tracer, inputs: Sequence[Value], start: BranchPath) -> Exploration:
    """Raises `HalfpixelError` if there are too many paths."""
    helpers: dict[Helper, None] = {}

    def note_helpers() -> None:
        helpers.update(dict.fromkeys(filter(None, map(helper_in, users_frames()))))

    def run(path: BranchPath) -> Trace:
        return tracer.trace_model(subject.call, inputs, path)

    tracer.on_guard = note_helpers
    first = run(start)
    if first.path.estimate_path_count() > _FEW_PATHS:
        merger = LocalMerger(tracer, subject.state.shared)

        def call_merging(tensors: list[torch.Tensor]) -> Any:
            with around_modules(subject.model, merger.call_module), around_helpers(list(helpers), merger.call_helper):
                return subject.call(tensors)

        def run_merging(path: BranchPath) -> Trace:
            return tracer.trace_model(call_merging, inputs, path)

        traces = _each_path(start, run_merging(start), run_merging)
        if not any(map(is_broken_by_write, traces)):
            return _exploration(traces, list(merger.conditions), tracer.expander)
    return _exploration(_each_path(start, first, run), [], tracer.expander)


def _each_path(start: BranchPath, first: Trace, run: Callable[[BranchPath], Trace]) -> list[Trace]:
    traces = [first]
    for trace in other_paths(start, first.path, run):
        traces.append(trace)
        if len(traces) > MOST_PATHS or traces[-2].path.estimate_path_count() > MOST_PATHS:
            raise too_many_paths([each.path for each in traces if not each.error] or [first.path])
    return traces


def _exploration(traces: Sequence[Trace], conditions: Sequence[Size], expander: Expander) -> Exploration:
    whole = [trace for trace in traces if not trace.error]
    failures = [trace for trace in traces if trace.error]
    return Exploration(_fewest(whole, expander), failures, [*(trace.path.condition for trace in whole), *conditions])


def _fewest(traces: Sequence[Trace], expander: Expander) -> list[Trace]:
    """As few traces as we can find that serve these."""
    found: list[Trace] = []
    # A trace can stand only for those that make no more calls than it does.
    rest = sorted(traces, key=lambda trace: -len(trace.calls))
    while rest:
        if len(found) == MOST_GRAPHS:
            raise too_many_paths([each.path for each in (*found, *rest)])
        whole, served = _merged_with_first(rest, expander)
        found.append(whole)
        rest = [trace for trace in rest[1:] if not any(trace is each for each in served)]
    return found


def _merged_with_first(traces: Sequence[Trace], expander: Expander) -> tuple[Trace, list[Trace]]:
    """The first trace merged with all that are like it, or else with those that need no other sizes, and those."""
    general, *others = traces
    alignments = [(other, alignment) for other in others if (alignment := alignment_of(general, other))]
    alike = [other for other, _ in alignments]
    equal = [other for other, alignment in alignments if not alignment.changes_sizes]
    for group in [alike, equal] if len(equal) < len(alike) else [alike]:
        if group and (whole := merged(general, group, expander)):
            return whole, group
    return general, []
