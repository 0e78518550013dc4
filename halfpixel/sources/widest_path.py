"""For a framework whose traces we can't merge: export the widest path, and have its graph tried on the others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from halfpixel.errors import ExportError, advising, stage
from halfpixel.shapes.declaration import Values
from halfpixel.sizes.algebra import Algebra
from halfpixel.sizes.formulas import Formula, Op, all_of
from halfpixel.sizes.paths import BranchPath, PathRecorder, other_paths
from halfpixel.sources import branches
from halfpixel.sources.export import ShapeGuard
from halfpixel.sources.source import Source

Result = TypeVar("Result")

# How many of the sizes that take another path are tried, beside the smallest and the largest.
_TRIED = 6


@dataclass(frozen=True)
class Attempt(Generic[Result]):
    """What came of tracing the model down a path."""

    path: BranchPath
    result: Result | None
    error: ExportError | None


@dataclass(frozen=True)
class WidestPath(Generic[Result]):
    """The `trace` to export and its `path`, `guards` on the other paths, and `all_paths` if there are several."""

    trace: Result
    path: BranchPath
    guards: Sequence[ShapeGuard]
    all_paths: Sequence[BranchPath]


def widest_path(
    source: Source, trace: Callable[[PathRecorder], Result], current_line: Callable[[], str]
) -> WidestPath[Result]:
    """Trace the source down each of its paths. `trace` runs the model's code down one."""

    def attempt(path: BranchPath) -> Attempt[Result]:
        recorder = PathRecorder(path, current_line)
        try:
            with stage(ExportError):
                result = trace(recorder)
        except ExportError as error:
            return Attempt(recorder.path, None, error)
        return Attempt(recorder.path, result, None)

    start = BranchPath.everywhere(Algebra(source.declaration))
    attempts = [attempt(start)]
    for each in other_paths(start, attempts[0].path, attempt):
        attempts.append(each)
        if len(attempts) > branches.MOST_PATHS:
            raise branches.too_many_paths([each.path for each in attempts])
    traced = sorted((each for each in attempts if not each.error), key=lambda each: _share(each.path), reverse=True)
    _require_no_failure(source, attempts, [each.path for each in traced])

    widest, guards = traced[0], []
    for other in traced[1:]:
        refusal = branches.refusal([widest.path, other.path], "and its branches give different results")
        guards += [ShapeGuard(refusal, sizes) for sizes in _spread(other.path)]
    assert widest.result is not None
    return WidestPath(widest.result, widest.path, guards, [each.path for each in attempts] if attempts[1:] else [])


def _require_no_failure(source: Source, attempts: Sequence[Attempt[Result]], paths: Sequence[BranchPath]) -> None:
    """A trace may fail only at sizes that the model itself doesn't take."""
    for each in attempts:
        if each.error and (not paths or source.takes(source.declaration.seeded_inputs(each.path.witness, seed=0))):
            with advising(f". {branches.advice(paths)}" if paths else ""):
                raise each.error


def _share(path: BranchPath) -> float:
    return float(np.mean(path.condition.samples if isinstance(path.condition, Formula) else path.condition))


def _spread(path: BranchPath) -> list[Values]:
    """Sizes from all over a path: some of the sample, and those nearest to each corner of the declaration."""
    algebra, found, rest = path.algebra, [], path.condition
    for _ in range(_TRIED):
        if (sizes := algebra.witness(rest)) is None:
            break
        found.append(sizes)
        rest = all_of(rest, Op.NOT(algebra.only(sizes)))
    corners = algebra.declaration.smallest(), algebra.declaration.largest()
    return [*found, *(_towards(path, corner) for corner in corners)]


def _towards(path: BranchPath, corner: Values) -> Values:
    """Move the witness as far towards a corner as the path allows, one variable at a time."""
    sizes = dict(path.witness)
    for name, end in corner.items():
        steps = range(end, sizes[name], 1 if end < sizes[name] else -1)
        sizes[name] = next((value for value in steps if path.holds_at(sizes | {name: value})), sizes[name])
    return sizes
