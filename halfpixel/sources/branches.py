"""What becomes of a model whose paths need several graphs: one with an If, or a refusal that says what would work."""

import shlex
from collections.abc import Sequence

from halfpixel.errors import HalfpixelError, located
from halfpixel.graph.choices import Shapes
from halfpixel.graph.joining import joined
from halfpixel.sizes.narrowing import widest_within
from halfpixel.sizes.paths import BranchPath, Guard
from halfpixel.sources.export import Export

# The most paths that are traced, and the most graphs that are written for them.
MOST_PATHS, MOST_GRAPHS = 48, 6
# A suggestion is looked for in so many of the paths.
_PATHS_TO_NARROW = 6


def too_many_paths(paths: Sequence[BranchPath]) -> HalfpixelError:
    """The error for a model that would need more traces or graphs than we make."""
    for guard in (guard for path in paths for guard in path.guards):
        if guard.frozen is not None:
            size = paths[0].algebra.describe(guard.frozen)
            return HalfpixelError(
                f"{guard.line}: the model's code freezes a size here: it needs {size} as a plain number, as a loop, "
                f"a text or a kernel's size does, and that takes too many values. {advice(paths)}"
            )
    return refusal(paths, "and takes too many different paths")


def refusal(paths: Sequence[BranchPath], why: str) -> HalfpixelError:
    """The error for paths that can't be in one graph. `why` ends its first sentence."""
    guard = _parting_guard(paths)
    condition = paths[0].algebra.describe(guard.condition)
    return HalfpixelError(f"{guard.line}: the model branches on whether {condition}, {why}. {advice(paths)}")


def advice(paths: Sequence[BranchPath]) -> str:
    """A sentence with a declaration that takes only one of these paths."""
    declaration = widest_within(paths[0].algebra, [path.condition for path in paths[:_PATHS_TO_NARROW]])
    options = " ".join(f"--shape {shlex.quote(spec.declared)}" for spec in declaration.specs.values())
    return f"Declare only sizes that take one path, such as {options}"


def under_if(exports: Sequence[Export], paths: Sequence[BranchPath], shapes: Sequence[Shapes] | None) -> Export:
    """One export that runs, at each size, the one of these whose path it takes.

    `shapes` are those of each one's outputs, if each could run at every size.
    """
    if len(exports) == 1:
        return exports[0]
    ends = [[(y.name, y.dtype, len(y.shape or ())) for y in export.model.graph.outputs] for export in exports]
    if any(own != ends[0] for own in ends):
        raise refusal(paths, "and its outputs differ between the branches in number, type or rank")
    guard, algebra = _parting_guard(paths), paths[0].algebra
    with located(guard.line):
        model = joined([export.model for export in exports], [path.condition for path in paths], algebra, shapes)
    note = f"{guard.line}: the model branches on whether {algebra.describe(guard.condition)}, so the graph does too"
    why = "and TensorRT builds an If only where each branch can run at every size"
    return Export(model, notes=[note], uneven_if=None if shapes else refusal(paths, why))


def _parting_guard(paths: Sequence[BranchPath]) -> Guard:
    """The first guard that holds on one of the paths and not on another."""
    guards = [guard for path in paths for guard in path.guards]
    return next((guard for guard in guards if not all(path.at_witness(guard.condition) for path in paths)), guards[0])
