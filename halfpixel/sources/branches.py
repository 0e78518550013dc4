"""What becomes of a model whose ways need several graphs: one with an If, or a refusal that says what would work."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from halfpixel.errors import HalfpixelError, located
from halfpixel.graph.choices import Shapes
from halfpixel.graph.joining import joined
from halfpixel.sizes.narrowing import widest_within
from halfpixel.sizes.ways import Guard, Way
from halfpixel.sources.export import Export

# The most ways that are traced, and the most graphs that are written for them.
MOST_WAYS, MOST_GRAPHS = 48, 6
# A suggestion is looked for in so many of the ways.
_WAYS_TO_NARROW = 6


def too_many_ways(ways: Sequence[Way]) -> HalfpixelError:
    """The error for a model that would need more traces or graphs than we make."""
    guards = [guard for way in ways for guard in way.guards]
    frozen = next((guard for guard in guards if guard.frozen is not None), None)
    if frozen is None or frozen.frozen is None:
        return refusal(ways, "and takes too many different ways")
    size = ways[0].algebra.describe(frozen.frozen)
    return HalfpixelError(
        f"{frozen.line}: the model's code freezes a size here: it needs {size} as a plain number, as a loop or a "
        f"kernel's size does, and that takes too many values. {advice(ways)}"
    )


def refusal(ways: Sequence[Way], why: str) -> HalfpixelError:
    """The error for ways that can't be in one graph. `why` ends its first sentence."""
    guard = _parting(ways)
    condition = ways[0].algebra.describe(guard.condition)
    return HalfpixelError(f"{guard.line}: the model branches on whether {condition}, {why}. {advice(ways)}")


def advice(ways: Sequence[Way]) -> str:
    """A sentence with a declaration that takes only one of these ways."""
    declaration = widest_within(ways[0].algebra, [way.region for way in ways[:_WAYS_TO_NARROW]])
    options = " ".join(f"--shape {shlex.quote(spec.declared)}" for spec in declaration.specs.values())
    return f"Declare only sizes that take one way, such as {options}"


def under_if(exports: Sequence[Export], ways: Sequence[Way], shapes: Sequence[Shapes] | None) -> Export:
    """One export that runs, at each size, the one of these whose way it takes.

    `shapes` are those of each one's outputs, if each could run at every size.
    """
    if len(exports) == 1:
        return exports[0]
    ends = [[(y.name, y.dtype, len(y.shape or ())) for y in export.model.graph.outputs] for export in exports]
    if any(own != ends[0] for own in ends):
        raise refusal(ways, "and its outputs differ between the ways in number, type or rank")
    guard, algebra = _parting(ways), ways[0].algebra
    with located(guard.line):
        model = joined([export.model for export in exports], [way.region for way in ways], algebra, shapes)
    note = (
        f"{guard.line}: the model branches on whether {algebra.describe(guard.condition)}, so the graph has both ways"
    )
    notes = dict.fromkeys([*(own for export in exports for own in export.notes), note])
    why = "and TensorRT builds an If only where each way can run at every size"
    guards = [each for export in exports for each in export.guards]
    return replace(
        exports[0], model=model, guards=guards, notes=list(notes), uneven_if=None if shapes else refusal(ways, why)
    )


def _parting(ways: Sequence[Way]) -> Guard:
    """The first guard that holds on one of the ways and not on another."""
    guards = [guard for way in ways for guard in way.guards]
    return next((guard for guard in guards if not all(way.peek(guard.condition) for way in ways)), guards[0])
