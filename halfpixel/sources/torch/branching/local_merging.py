"""Merge the paths through one module or function as it is called, so that its caller sees no branch.

Each layer of Swin asks whether it has to pad, so the paths through the whole model run into thousands.
"""

from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from halfpixel.sizes.formulas import Size
from halfpixel.sizes.paths import BranchPath, other_paths
from halfpixel.sources.torch.branching.merge_traces import merged
from halfpixel.sources.torch.isolation import objects
from halfpixel.sources.torch.isolation.state import Snapshot
from halfpixel.sources.torch.tracing.calls import Trace
from halfpixel.sources.torch.tracing.profiling import profiled_by
from halfpixel.sources.torch.tracing.run import Run
from halfpixel.sources.torch.tracing.tracer import Tracer
from halfpixel.sources.torch.trees import leaves_of, with_leaves

_MOST_PATHS = 12


@dataclass(frozen=True)
class _Attempt:
    """One run of a part, and its trace."""

    trace: Trace
    run: Run

    @property
    def path(self) -> BranchPath:
        return self.trace.path

    @property
    def may_be_merged(self) -> bool:
        return not (self.trace.error or self.path.freezes_size or self.run.has_side_effect)


class LocalMerger:
    """Is given each call of a part. `shared` has the `id` of the objects whose changes are not ours to watch.

    Attributes:
        conditions: Those of the paths that it has merged.
    """

    def __init__(self, tracer: Tracer, shared: Container[int]) -> None:
        self.conditions: dict[Size, None] = {}
        self._tracer = tracer
        self._shared = shared
        self._unmerged_count = 0

    def call_module(self, call: Callable[[], Any], changeable: object) -> Any:
        """Make the call. It is made again for each other path through it, unless it changes something."""
        with profiled_by(None):
            start, unmerged_count = self._tracer.recorder.run.decisions.path.restarted(), self._unmerged_count
            before = Snapshot(objects.reachable(changeable, self._shared))
            first = self._attempt(call, start)
            # If a part inside has paths that can't be merged, neither can these.
            if first.path.guards and unmerged_count == self._unmerged_count:
                if found := self._merged(call, start, first, before):
                    return self._adopted(*found)
                self._unmerged_count += 1
            return self._adopted(first.trace, first)

    def call_helper(self, call: Callable[[], Any], changeable: object) -> Any:
        """As for a module. A helper that only works out sizes may not be merged while its caller still can."""
        unmerged_count = self._unmerged_count
        try:
            return self.call_module(call, changeable)
        finally:
            self._unmerged_count = unmerged_count

    def _attempt(self, call: Callable[[], Any], path: BranchPath) -> _Attempt:
        return _Attempt(*self._tracer.trace_part(call, path))

    def _merged(
        self, call: Callable[[], Any], start: BranchPath, first: _Attempt, before: Snapshot
    ) -> tuple[Trace, _Attempt] | None:
        """The merged trace, and the attempt that it was made of."""
        if not first.may_be_merged or any(before.changes()):
            return None
        attempts = [first]
        for attempt in other_paths(start, first.path, partial(self._attempt, call)):
            attempts.append(attempt)
            if not attempt.may_be_merged or any(before.changes()) or len(attempts) > _MOST_PATHS:
                before.restore()
                return None
        general, *others = sorted(attempts, key=lambda attempt: -len(attempt.trace.calls))
        whole = merged(general.trace, [other.trace for other in others], self._tracer.expander)
        if whole is None:
            return None
        self.conditions |= dict.fromkeys(attempt.path.condition for attempt in attempts)
        return replace(whole, path=start), general

    def _adopted(self, trace: Trace, attempt: _Attempt) -> Any:
        """Add a trace to the run around it. Returns what the attempt did, with the trace's tensors and sizes in it."""
        recorder = self._tracer.recorder
        recorder.run.adopt(trace, attempt.run)
        if trace.error:
            raise trace.error
        own = leaves_of(attempt.trace.result)
        changed = {key: recorder.running(leaf) for key, leaf in leaves_of(trace.result).items() if leaf is not own[key]}
        return with_leaves(attempt.run.returned, changed)
