"""For a framework whose traces we can't compare: export the widest way, and have its graph tried on the others."""

from collections.abc import Callable

import numpy as np

from halfpixel.errors import HalfpixelError, advising
from halfpixel.shapes.declaration import Values
from halfpixel.sizes.algebra import Algebra
from halfpixel.sizes.formulas import Formula
from halfpixel.sizes.ways import Way, follow
from halfpixel.sources import branches
from halfpixel.sources.export import ShapeGuard
from halfpixel.sources.source import Source

# How many of the sizes that take another way are tried, beside the smallest and the largest.
_TRIED = 6


def widest_way(source: Source, trace: Callable[[Way], object]) -> tuple[Way, list[ShapeGuard]]:
    """The way to export, and sizes that take the others. `trace` runs the model's code down a way."""
    algebra = Algebra(source.declaration)
    first = Way(algebra, True, algebra.witness(True) or {})

    def attempt(way: Way) -> tuple[Way, HalfpixelError | None]:
        try:
            trace(way)
        except HalfpixelError as error:
            return way, error
        return way, None

    attempts = [attempt(first)]
    for each in follow(first, True, attempt):
        attempts.append(each)
        if len(attempts) > branches.MOST_WAYS:
            raise branches.too_many_ways([way for way, _ in attempts])
    ways = sorted((way for way, error in attempts if not error), key=_share, reverse=True)
    for way, error in attempts:
        if error and (not ways or _takes(source, way.sizes)):
            advice = f". {branches.advice(ways)}" if ways else ""
            with advising(advice):
                raise error

    guards = []
    for other in ways[1:]:
        refusal = branches.refusal([ways[0], other], "and its ways give different results")
        guards += [ShapeGuard(refusal, sizes) for sizes in _spread(algebra, other)]
    return ways[0], guards


def _share(way: Way) -> float:
    return float(np.mean(way.region.samples if isinstance(way.region, Formula) else way.region))


def _takes(source: Source, sizes: Values) -> bool:
    try:
        source.run(source.declaration.seeded_inputs(sizes, seed=0))
    except HalfpixelError:
        return False
    return True


def _spread(algebra: Algebra, way: Way) -> list[Values]:
    """Sizes from all over a way's region: some of the sample, and those nearest to each corner of the declaration."""
    found, rest = [], way.region
    for _ in range(_TRIED):
        if (sizes := algebra.witness(rest)) is None:
            break
        found.append(sizes)
        rest = algebra.all(rest, algebra.negated(algebra.only(sizes)))
    return found + [
        _towards(algebra, way, corner) for corner in (algebra.declaration.smallest(), algebra.declaration.largest())
    ]


def _towards(algebra: Algebra, way: Way, corner: Values) -> Values:
    """Move the way's own sizes as far towards a corner as its region allows, one variable at a time."""
    sizes = dict(way.sizes)
    for name, end in corner.items():
        steps = range(end, sizes[name], 1 if end < sizes[name] else -1)
        inside = (value for value in steps if algebra.ranges.value_at(way.region, sizes | {name: value}))
        sizes[name] = next(inside, sizes[name])
    return sizes
