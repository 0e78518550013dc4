"""Say in words how two measured tables differ, by finding the rule that makes each.

This is only wording: whether the tables differ is decided before, and no threshold here changes a verdict.
"""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from itertools import product

import numpy as np

from halfpixel.resize import kernels
from halfpixel.resize.coordinates import Alignment, Grid, Stepping
from halfpixel.resize.sampling import Bins, Coverage, Edges, Filter, Nearest, Rounding, Sampler
from halfpixel.resize.sizes import Extent
from halfpixel.resize.tables import Table, distance, identity, row_distances
from halfpixel.shapes.specs import DType

_USUAL_CUBIC_COEFFICIENTS = (-0.75, -0.5)
_KERNELS = (
    kernels.TRIANGLE,
    *(kernels.cubic(a) for a in _USUAL_CUBIC_COEFFICIENTS),
    kernels.lanczos(3),
    kernels.lanczos(4),
    kernels.lanczos(5),
    kernels.MITCHELL,
    kernels.HAMMING,
    kernels.GAUSSIAN,
)
_ROUNDINGS = (Rounding.FLOOR, Rounding.HALF_UP, Rounding.HALF_DOWN, Rounding.CEIL)
_EDGE_PHRASES = {Edges.REPEAT: "edges repeated", Edges.DROP: "outside taps dropped"}
# Added to a position, to decide a tie one way or the other.
_TIE_NUDGES = (-1e-6, 1e-6)

# The distance past which two rows are plainly not the same.
_ROWS_DIFFER = 1e-3
# The shift, in pixels, below which a sentence doesn't mention it.
_LEAST_SHIFT = 0.005
# The mean row distance up to which a rule explains a table.
_EXPLAINS = 0.01
# A rule fits as well as the best one up to this factor and this margin on the best one's distance.
_AS_GOOD_FACTOR = 1.5
_AS_GOOD_MARGIN = 1e-4
# A rule is compared on rows spread over the axis, and on the rows at both ends, where the edge rule shows.
_SPREAD_ROWS = 96
_END_ROWS = 4
# A kernel is tried only where its width is between these multiples of the table's taps.
_NARROWEST, _WIDEST = 0.4, 2.5
# A fitted scale is plain `o / n` up to this relative difference.
_SAME_SCALE = 2e-4
# The sum of squares below which a cubic's coefficient has no effect that could be fitted.
_NO_EFFECT = 1e-9


@dataclass(frozen=True)
class _Phrases:
    """A rule in words, one phrase per choice. An empty phrase is a choice that the rule doesn't have."""

    kernel: str = ""
    antialias: str = ""
    alignment: str = ""
    step: str = ""
    rounding: str = ""
    edges: str = ""


def explain_difference(
    source: Table, graph: Table, n: int, *, sides: tuple[str, str] = ("the source", "the graph")
) -> str:
    """A sentence on how two tables for an axis of `n` pixels differ. `sides` is what it calls the two.

    Several rules may make the same table, so the two rules that differ in the fewest choices are named.
    """
    source_name, _ = sides
    rule_pairs = product(_best_rules(source, n), _best_rules(graph, n))
    explanations = [_differences(source_rule, graph_rule, sides) for source_rule, graph_rule in rule_pairs]
    differences = min(explanations, key=len, default=[])
    if differences:
        sentence = "; ".join(differences)
    elif source.taps == graph.taps == 1:
        wrong = int((row_distances(source, graph) > _ROWS_DIFFER).sum())
        sentence = f"nearest rounding differs on ties, so {wrong} of {len(source.indices)} outputs take another pixel"
    else:
        sentence = f"the weights differ from {source_name}'s"

    shift = float(np.abs(source.centres() - graph.centres()).max())
    if shift >= _LEAST_SHIFT:
        sentence += f": up to {shift:.2g} px off"
    return sentence


def _differences(source: _Phrases, graph: _Phrases, sides: tuple[str, str]) -> list[str]:
    """A clause for each choice that both rules have, and make differently."""
    source_name, graph_name = sides
    clauses = []
    for in_source, in_graph in zip(astuple(source), astuple(graph), strict=True):
        if in_source and in_graph and in_source != in_graph:
            clauses.append(f"{in_source} in {source_name}, {in_graph} in {graph_name}")
    return clauses


def _best_rules(table: Table, n: int) -> list[_Phrases]:
    """The rules that fit the table about equally well, and better than the others. Empty if no rule explains it."""
    o = len(table.indices)
    if n == o and distance(table, identity(n)) < _ROWS_DIFFER:
        return [_Phrases(step=f"a step of {n}/{o}")]

    spread = np.linspace(0, o - 1, _SPREAD_ROWS, dtype=int)
    outputs = np.arange(o)
    rows = np.unique(np.concatenate([spread, outputs[:_END_ROWS], outputs[-_END_ROWS:]]))
    measured = table.rows(rows)
    distances: dict[_Phrases, np.ndarray] = {}
    for phrases, candidate in _rules(table, n):
        by_row = row_distances(measured, candidate.rows(rows))
        # A nearest rule comes twice, with its ties decided both ways, and each row may follow either.
        distances[phrases] = np.minimum(by_row, distances.get(phrases, np.inf))

    means = {phrases: by_row.mean() for phrases, by_row in distances.items()}
    limit = min(_AS_GOOD_FACTOR * min(means.values()) + _AS_GOOD_MARGIN, _EXPLAINS)
    return [phrases for phrases, mean in means.items() if mean <= limit]


def _rules(table: Table, n: int) -> Iterator[tuple[_Phrases, Table]]:
    """Each rule that may have made the table, with the table that it does make."""
    o = len(table.indices)
    samplers = list(_samplers(table, n))
    if table.taps > 1:
        bins = Bins().table(Grid(Alignment.ASYMMETRIC), Extent(np.int64(n), np.int64(o)))
        yield _Phrases(kernel="adaptive average"), bins
    for alignment, scale in product(Alignment, [None, *_fitted_scales(table, n)]):
        # With an inset, the alignment alone sets the step.
        if scale and alignment.inset:
            continue
        if alignment.inset:
            step = ""
        elif scale:
            step = f"a step of 1/{scale:.4g}"
        else:
            step = f"a step of {n}/{o}"
        grid = Grid(alignment, Stepping.PRODUCT_FIRST, DType.F64)
        extent = Extent(np.int64(n), np.int64(o), scale)
        for phrases, sampler in samplers:
            yield replace(phrases, alignment=alignment.label, step=step), sampler.table(grid, extent)

        cubic = _fitted_cubic(table, grid, extent)
        if cubic is not None:
            yield replace(_phrases_for(cubic), alignment=alignment.label, step=step), cubic.table(grid, extent)


def _samplers(table: Table, n: int) -> Iterator[tuple[_Phrases, Sampler]]:
    """The samplers that read about as many taps as the table does."""
    if table.taps == 1:
        for rounding, nudge in product(_ROUNDINGS, _TIE_NUDGES):
            yield _Phrases(kernel="nearest", rounding=f"rounding {rounding.value}"), Nearest(rounding, nudge)
        return
    yield _Phrases(kernel="area"), Coverage()
    stretch = max(n / len(table.indices), 1)
    antialias_choices = (False, True) if stretch > 1 else (False,)
    # A table that reads the whole axis says nothing of how wide its kernel is.
    reads_whole_axis = table.taps >= n
    for kernel, antialias, edges in product(_KERNELS, antialias_choices, _EDGE_PHRASES):
        width = 2 * kernel.radius * (stretch if antialias else 1)
        if reads_whole_axis or _NARROWEST * table.taps <= width <= _WIDEST * table.taps:
            sampler = Filter(kernel, edges, antialias)
            yield _phrases_for(sampler), sampler


def _phrases_for(sampler: Filter) -> _Phrases:
    antialias = "antialias" if sampler.antialias else "no antialias"
    return _Phrases(kernel=sampler.kernel.name, antialias=antialias, edges=_EDGE_PHRASES[sampler.edges])


def _fitted_scales(table: Table, n: int) -> list[float]:
    """Short decimals near the scale that the slope of the positions gives, unless that is plainly `o / n`."""
    centres = table.centres()
    # Near the borders, the edge rule moves the centres.
    inner = np.flatnonzero((centres > table.taps / 2) & (centres < n - 1 - table.taps / 2))
    if len(inner) < 3:
        return []
    slope, _ = np.polyfit(inner, centres[inner], 1)
    if slope <= 0:
        return []
    scales = {round(1 / slope, digits) for digits in (1, 2, 3, 4)}
    # A cubic's centre of weight wobbles about its position, which tilts the slope on a short axis.
    scales |= {round(1 / slope + offset, 2) for offset in (-0.01, 0.01)}
    o = len(centres)
    return sorted(scale for scale in scales if scale > 0 and abs(scale * n / o - 1) > _SAME_SCALE)


def _fitted_cubic(table: Table, grid: Grid, extent: Extent) -> Filter | None:
    """The cubic that best fits a table of three or four taps on this grid, if its coefficient is an unusual one.

    Keys' weights are linear in the coefficient `a`, so a line of noise gives it by least squares.
    """
    if table.taps not in (3, 4):
        return None
    line = np.random.default_rng(0).random(int(extent.n))
    at_zero = Filter(kernels.cubic(0)).table(grid, extent).apply(line, 0)
    at_one = Filter(kernels.cubic(1)).table(grid, extent).apply(line, 0)
    slope = at_one - at_zero
    if slope @ slope > _NO_EFFECT:
        a = round(float((table.apply(line, 0) - at_zero) @ slope / (slope @ slope)), 2)
        if a != 0 and a not in _USUAL_CUBIC_COEFFICIENTS:
            return Filter(kernels.cubic(a))
    return None
