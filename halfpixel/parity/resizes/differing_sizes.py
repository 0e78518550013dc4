"""Find, by the tables, the declared sizes at which two resizes may differ although they agreed in the trials."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from halfpixel.parity.resizes.fitting import fit
from halfpixel.resize import allowances, ranges
from halfpixel.resize.description import Axis, Resize
from halfpixel.resize.sampling import Filter, Nearest
from halfpixel.resize.sizes import ByScale, Extent, Lengths
from halfpixel.resize.tables import distance
from halfpixel.shapes.declaration import Declaration, Values
from halfpixel.shapes.specs import DType
from halfpixel.sizes.algebra import Algebra
from halfpixel.sizes.formulas import evaluate, variables_of

# A smooth filter that is wrong is so at whole runs of sizes, so these many are enough, beside the special ones.
_SPREAD = 12


@dataclass(frozen=True)
class Sighting:
    """A resize's shapes in the source, in a trial of these sizes."""

    values: Values
    input: tuple[int, ...]
    output: tuple[int, ...]


@dataclass(frozen=True)
class Sides:
    """One pair by its rules. `order` has the graph's axis for each of the source's."""

    source: Resize
    graph: Resize
    order: Sequence[int]


def differing_sizes(sides: Sides, sightings: Sequence[Sighting], declaration: Declaration) -> Iterator[Values]:
    """Sizes at which the two rules give another length or another table. One variable is varied at a time."""
    sizes, first = [sighting.values for sighting in sightings], sightings[0]
    algebra = Algebra(declaration, simplifies=False)
    graph_axes = {axis.index: axis for axis in sides.graph.axes}
    for axis in sides.source.axes:
        other = graph_axes.get(sides.order[axis.index])
        n_fit = fit(algebra, sizes, [sighting.input[axis.index] for sighting in sightings])
        o_fit = fit(algebra, sizes, [sighting.output[axis.index] for sighting in sightings])
        if isinstance(axis.size, ByScale):
            o_fit = n_fit
        if other is None or n_fit is None or o_fit is None:
            continue
        for name in dict.fromkeys(variables_of(n_fit) + variables_of(o_fit)):
            variable = declaration.variables[name]
            tried = [values[name] for values in sizes]
            swept = np.arange(variable.low if variable.high else min(tried), (variable.high or max(tried)) + 1)
            values = {algebra.variables[key]: value for key, value in (first.values | {name: swept}).items()}
            n, o = (np.broadcast_to(evaluate(length, values.get), swept.shape) for length in (n_fit, o_fit))
            for position in _differing(sides.source, first, axis, other, n, o):
                # Of the sizes that give these lengths, the middle one is likeliest to do so if the fit is a little off.
                alike = swept[(n == n[position]) & (o == o[position])]
                yield first.values | {name: int(alike[len(alike) // 2])}


def _differing(source: Resize, first: Sighting, axis: Axis, other: Axis, n: np.ndarray, o: np.ndarray) -> Iterator[int]:
    """The positions among these lengths at which the two axes may differ."""
    wanted = _extent(axis, n, o)
    found = _extent(other, n, wanted.o)
    is_valid = (n > 0) & (wanted.o > 0)
    other_length = found.o != wanted.o
    if isinstance(axis.size, ByScale) and not _has_known_scale(other):
        # The graph works the length out itself, and most do that in float32.
        other_length = _extent(replace(axis, size=replace(axis.size, precision=DType.F32)), n, o).o != wanted.o
    yield from map(int, np.flatnonzero(is_valid & other_length)[:1])

    _, distinct = np.unique(np.stack([n, wanted.o]), axis=1, return_index=True)
    distinct = distinct[is_valid[distinct]]
    if isinstance(axis.sampler, Filter) and not ranges.jumps_at_ties(axis):
        is_special = (n <= 2) | (wanted.o <= 2) | ((n == wanted.o) & (axis.size != other.size))
        spread = distinct[:: max(1, len(distinct) // _SPREAD)]
        distinct = np.union1d(spread, distinct[is_special[distinct]][:_SPREAD])
    for position in map(int, distinct):
        lengths = int(n[position]), int(wanted.o[position])
        kernel = _taken(source, first, axis, Extent(np.int64(lengths[0]), np.int64(lengths[1]), wanted.scale))
        if _tables_differ(replace(kernel, index=0), replace(other, index=0), *lengths, wanted.scale, found.scale):
            yield position


def _has_known_scale(axis: Axis) -> bool:
    return isinstance(axis.size, ByScale) and not axis.operands


def _extent(axis: Axis, n: np.ndarray, o: np.ndarray) -> Extent:
    """The axis's extents: by its own scale if it has one, and otherwise to `o`."""
    if not _has_known_scale(axis):
        return Extent(n, o)
    return axis.extent(Lengths([n] * (axis.index + 1), ()))


def _taken(source: Resize, first: Sighting, axis: Axis, extent: Extent) -> Axis:
    """The axis of the kernel that the framework takes at this extent, with the other axes as they first were."""
    extents = [
        extent if each is axis else Extent(np.int64(first.input[each.index]), np.int64(first.output[each.index]))
        for each in source.axes
    ]
    taken = next((switch.resize for switch in source.switches if switch.applies(extents)), source)
    return next((each for each in taken.axes if each.index == axis.index), axis)


# A model has many resizes with the same rules.
@lru_cache(1 << 14)
def _tables_differ(a: Axis, b: Axis, n: int, o: int, a_scale: float | None, b_scale: float | None) -> bool:
    wanted = a.table(Extent(np.int64(n), np.int64(o), a_scale))
    found = b.table(Extent(np.int64(n), np.int64(o), b_scale))
    if isinstance(a.sampler, Nearest) and isinstance(b.sampler, Nearest):
        return not np.array_equal(wanted.indices, found.indices)
    return distance(wanted, found) > allowances.for_measured_table(n, wanted.taps, DType.F32.epsilon)
