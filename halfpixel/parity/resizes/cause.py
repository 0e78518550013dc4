"""Say in words how two measured tables differ, by finding the rule that makes each."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from itertools import product

import numpy as np

from halfpixel.resize import kernels
from halfpixel.resize.coordinates import Alignment, Grid, Stepping
from halfpixel.resize.sampling import Bins, Coverage, Edges, Filter, Nearest, Rounding, Sampler
from halfpixel.resize.sizes import Extent
from halfpixel.resize.tables import Table, distance, identity, row_distances
from halfpixel.shapes.specs import DType

_KERNELS = (
    kernels.TRIANGLE, kernels.cubic(-0.75), kernels.cubic(-0.5), kernels.lanczos(3), kernels.lanczos(4),
    kernels.lanczos(5), kernels.MITCHELL, kernels.HAMMING, kernels.GAUSSIAN,
)  # fmt: skip
_ROUNDINGS = (Rounding.FLOOR, Rounding.HALF_UP, Rounding.HALF_DOWN, Rounding.CEIL)
# The mean row distance up to which a rule explains a table.
_EXPLAINS = 0.01
_ROWS_COMPARED = 96


@dataclass(frozen=True)
class _Words:
    """A rule, one phrase per choice. An empty phrase is a choice that the rule doesn't have."""

    kernel: str
    antialias: str = ""
    alignment: str = ""
    step: str = ""
    rounding: str = ""
    edges: str = ""


def explain_difference(source: Table, graph: Table, n: int) -> str:
    shift = float(np.abs(source.centres() - graph.centres()).max())
    wrong = int((row_distances(source, graph) > 1e-3).sum())
    pairs = product(_best_rules(source, n), _best_rules(graph, n))
    differences = min((_differences(a, b) for a, b in pairs), key=len, default=[])
    if not differences and source.taps == graph.taps == 1:
        differences = [
            f"nearest rounding differs on ties, so {wrong} of {len(source.indices)} outputs take another pixel"
        ]
    sentence = "; ".join(differences) or "the weights differ from the source's"
    return f"{sentence}: up to {shift:.2g} px off" if shift >= 0.005 else sentence


def _differences(source: _Words, graph: _Words) -> list[str]:
    pairs = [(getattr(source, field.name), getattr(graph, field.name)) for field in fields(_Words)]
    return [f"{a} in the source, {b} in the graph" for a, b in pairs if a and b and a != b]


def _best_rules(table: Table, n: int) -> list[_Words]:
    o = len(table.indices)
    if n == o and distance(table, identity(n)) < 1e-3:
        return [_Words("", step=f"a step of {n}/{o}")]
    rows = np.unique(np.r_[np.linspace(0, o - 1, _ROWS_COMPARED, dtype=int), : min(o, 4), max(o - 4, 0) : o])
    measured = table.rows(rows)
    # A nearest rule comes twice, with its ties decided both ways, and each row may follow either.
    distances: dict[_Words, np.ndarray] = {}
    for words, made in _rules(table, n):
        distances[words] = np.minimum(row_distances(measured, made.rows(rows)), distances.get(words, np.inf))
    best = min(apart.mean() for apart in distances.values())
    return [words for words, apart in distances.items() if apart.mean() <= min(1.5 * best + 1e-4, _EXPLAINS)]


def _rules(table: Table, n: int) -> Iterator[tuple[_Words, Table]]:
    o = len(table.indices)
    samplers = list(_samplers(table, n))
    if table.taps > 1:
        yield _Words("adaptive average"), Bins().table(Grid(Alignment.ASYMMETRIC), Extent(np.int64(n), np.int64(o)))
    for alignment, scale in product(Alignment, [None, *_fitted_scales(table, n)]):
        if scale and alignment.inset:
            continue
        grid, extent = Grid(alignment, Stepping.PRODUCT_FIRST, DType.F64), Extent(np.int64(n), np.int64(o), scale)
        step = f"a step of 1/{scale:.4g}" if scale else f"a step of {n}/{o}" * (not alignment.inset)
        for words, sampler in samplers:
            yield replace(words, alignment=alignment.label, step=step), sampler.table(grid, extent)
        if 2 < table.taps <= 4 and (a := _fitted_cubic(table, grid, extent)) is not None:
            words = _Words(kernels.cubic(a).name, "no antialias", alignment.label, step, edges="edges repeated")
            yield words, Filter(kernels.cubic(a)).table(grid, extent)


def _samplers(table: Table, n: int) -> Iterator[tuple[_Words, Sampler]]:
    if table.taps == 1:
        for rounding, nudge in product(_ROUNDINGS, (-1e-6, 1e-6)):
            yield _Words("nearest", rounding=f"rounding {rounding.value}"), Nearest(rounding, nudge)
        return
    yield _Words("area"), Coverage()
    step = max(n / len(table.indices), 1)
    for kernel, antialias, edges in product(_KERNELS, {False, step > 1}, (Edges.REPEAT, Edges.DROP)):
        if 0.4 * table.taps <= 2 * kernel.radius * (step if antialias else 1) <= 2.5 * table.taps or table.taps >= n:
            edge_words = "edges repeated" if edges is Edges.REPEAT else "outside taps dropped"
            yield (
                _Words(kernel.name, "antialias" if antialias else "no antialias", edges=edge_words),
                Filter(kernel, edges, antialias),
            )


def _fitted_scales(table: Table, n: int) -> list[float]:
    """Short decimals near the slope of the positions, unless that is plainly `n / o`."""
    centres = table.centres()
    inner = np.flatnonzero((centres > table.taps / 2) & (centres < n - 1 - table.taps / 2))
    if len(inner) < 3 or (slope := np.polyfit(inner, centres[inner], 1)[0]) <= 0:
        return []
    scales = {round(1 / slope, digits) for digits in (1, 2, 3, 4)}
    # A cubic's centre of weight wobbles about its position, which tilts the slope on a short axis.
    scales |= {round(1 / slope + offset, 2) for offset in (-0.01, 0.01)}
    return sorted(scale for scale in scales if scale > 0 and abs(scale * n / len(centres) - 1) > 2e-4)


def _fitted_cubic(table: Table, grid: Grid, extent: Extent) -> float | None:
    """Keys' weights are linear in `a`, so a line of noise gives it by least squares."""
    line = np.random.default_rng(0).random(int(extent.n))
    base, unit = (Filter(kernels.cubic(a)).table(grid, extent).apply(line, 0) for a in (0, 1))
    slope = unit - base
    a = round(float((table.apply(line, 0) - base) @ slope / (slope @ slope)), 2) if slope @ slope > 1e-9 else 0
    return a if a not in (0, -0.5, -0.75) else None
