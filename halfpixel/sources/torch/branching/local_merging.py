"""Merge the paths through one module or function as it is called, so that its caller sees no branch.

Each layer of Swin asks whether it has to pad, so the paths through the whole model run into thousands.
"""

from collections.abc import Callable, Container
from dataclasses import replace
from typing import Any

from halfpixel.sizes.formulas import Size
from halfpixel.sizes.paths import BranchPath, other_paths
from halfpixel.sources.torch.branching.merge_traces import longest_first, merged
from halfpixel.sources.torch.isolation import objects
from halfpixel.sources.torch.isolation.state import Snapshot
from halfpixel.sources.torch.tracing.calls import Trace
from halfpixel.sources.torch.tracing.profiling import profiled_by
from halfpixel.sources.torch.tracing.tracer import Run, Tracer
from halfpixel.sources.torch.trees import leaves_of, with_leaves

_MOST_PATHS = 12


class LocalMerger:
    """Is given each call of a part. `shared` has the `id` of the objects whose changes are not ours to watch.

    Attributes:
        conditions: Those of the paths that it has merged.
    """

    def __init__(self, tracer: Tracer, shared: Container[int]) -> None:
        self.conditions: dict[Size, None] = {}
        self._tracer = tracer
        self._shared = shared
        self._unmerged = 0

    def call_module(self, call: Callable[[], Any], changeable: Any) -> Any:
        """Make the call. It is made again for each other path through it, unless it changes something."""
        tracer, unmerged = self._tracer, self._unmerged
        with profiled_by(None):
            start = tracer.run.decisions.path.restarted()
            before = Snapshot(objects.reachable(changeable, self._shared))
            trace, run = tracer.trace_part(call, start)
            # If a part inside has paths that can't be merged, neither can these.
            found = (
                self._merged(call, start, (trace, run), before)
                if trace.path.guards and unmerged == self._unmerged
                else None
            )
            self._unmerged += bool(trace.path.guards) and found is None
            whole, (trace, run) = found or (trace, (trace, run))
            tracer.adopt(replace(whole, path=start) if found else whole, run)
            if trace.error:
                raise trace.error
            own = leaves_of(trace.result)
            changed = {key: leaf for key, leaf in leaves_of(whole.result).items() if leaf is not own[key]}
            return with_leaves(run.returned, {key: tracer.running(leaf) for key, leaf in changed.items()})

    def call_helper(self, call: Callable[[], Any], changeable: Any) -> Any:
        """As for a module. A helper that only works out sizes may not be merged while its caller still can."""
        unmerged = self._unmerged
        try:
            return self.call_module(call, changeable)
        finally:
            self._unmerged = unmerged

    def _merged(
        self, call: Callable[[], Any], start: BranchPath, first: tuple[Trace, Run], before: Snapshot
    ) -> tuple[Trace, tuple[Trace, Run]] | None:
        """The merged trace, with the trace and the run that it was made of."""
        runs = {id(first[0]): first[1]}

        def may_merge(trace: Trace) -> bool:
            is_frozen = any(guard.frozen is not None for guard in trace.path.guards)
            return not (trace.error or is_frozen or runs[id(trace)].has_side_effect or any(before.changes()))

        def run(path: BranchPath) -> Trace:
            trace, runs[id(trace)] = self._tracer.trace_part(call, path)
            return trace

        if not may_merge(first[0]):
            return None
        traces = [first[0]]
        for trace in other_paths(start, first[0].path, run):
            traces.append(trace)
            if not may_merge(trace) or len(traces) > _MOST_PATHS:
                before.restore()
                return None
        general, *others = longest_first(traces)
        whole = merged(general, others, self._tracer.expander)
        if whole is None:
            return None
        self.conditions |= dict.fromkeys(trace.path.condition for trace in traces)
        return whole, (general, runs[id(general)])
