"""Merge the traces of several paths into one that serves them all."""

from collections.abc import Sequence
from dataclasses import replace

from halfpixel.sizes.formulas import any_of
from halfpixel.sizes.paths import BranchPath
from halfpixel.sources.torch.aten.expanding import Expander
from halfpixel.sources.torch.branching.aligning import Alignment, align
from halfpixel.sources.torch.branching.folding import folded
from halfpixel.sources.torch.branching.replaying import replayed
from halfpixel.sources.torch.internals.dispatch import without_function_modes
from halfpixel.sources.torch.tracing.calls import Trace
from halfpixel.sources.torch.tracing.sharing import Sharing
from halfpixel.sources.torch.trees import FIRST_ARGUMENT


def merged(general: Trace, others: Sequence[Trace], expander: Expander) -> Trace | None:
    """One trace for all these paths, made of the first. It is replayed over all their sizes, and then held to each."""
    trace = general
    for other in others:
        alignment = alignment_of(trace, other)
        if alignment is None:
            return None
        trace = alignment.trace
    paths = [each.path for each in (general, *others)]
    guards = tuple(guard for path in paths for guard in path.guards)
    union = BranchPath(general.path.algebra, any_of(*(path.condition for path in paths)), general.path.witness, guards)
    whole = replayed(trace, union, expander)
    if whole is None:
        return None

    for each in (general, *others):
        alignment = alignment_of(whole, each)
        if alignment is None or alignment.changes_sizes:
            return None
        whole = replace(alignment.trace, copied=whole.copied + alignment.copies)
    return None if is_broken_by_write(whole) else whole


def alignment_of(general: Trace, other: Trace) -> Alignment | None:
    """How one trace can stand for another, call by call or once the constants of both are worked out."""
    with without_function_modes():
        if alignment := align(general, other):
            return alignment
        alignment = align(folded(general, other.path), folded(other, other.path))
    return replace(alignment, trace=general) if alignment and not alignment.changes_sizes else None


def is_broken_by_write(trace: Trace) -> bool:
    """Whether a later write shows a difference between merged paths.

    Where a call is skipped, its result is its input. Where it is made, the result may be a copy with the same values.
    """
    sharing = Sharing(trace)
    for position, call in enumerate(trace.calls):
        if call.may_copy and sharing.matters(position, call.leaves[FIRST_ARGUMENT], call.results[0]):
            return True
    return any(map(sharing.is_written, trace.copied))
