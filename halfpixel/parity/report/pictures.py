"""The numbers behind a report's plots."""

import numpy as np

from halfpixel.parity.report.results import Picture, Weights
from halfpixel.resize.tables import Table, row_distances

# The most cells along a side of a heat map.
_CELLS = 48
_OUTPUTS_SHOWN = 12


def picture(axis: int, source: Table, graph: Table) -> Picture:
    """Both tables around the output at which they differ most: where they sample, and that output's weights."""
    o = len(source.indices)
    worst = int(row_distances(source, graph).argmax())
    # The worst output is in the middle, unless it is near an end of the axis.
    first = max(0, min(worst - _OUTPUTS_SHOWN // 2, o - _OUTPUTS_SHOWN))
    outputs = list(range(first, min(first + _OUTPUTS_SHOWN, o)))

    def weights_of(table: Table) -> Weights:
        row = zip(table.indices[worst].tolist(), table.weights[worst].tolist(), strict=True)
        taps = [(index, weight) for index, weight in row if weight != 0]
        return Weights(positions=table.centres()[outputs].tolist(), taps=taps)

    return Picture(axis=axis, outputs=outputs, worst_output=worst, source=weights_of(source), graph=weights_of(graph))


def heat(errors: np.ndarray, axes: list[int] | None = None) -> list[list[float]] | None:
    """A heat map: the largest error in each cell of a coarse grid over two axes, from `axes` or else the longest.

    Errors that aren't finite count as zero. A single value makes no map.
    """
    if errors.size < 2:
        return None
    # One more axis in front lets a vector be drawn as a single row.
    errors = np.nan_to_num(errors[None].astype(np.float64), posinf=0)
    preferred = {axis + 1 for axis in axes or ()}

    # The two that sort last are drawn. Among equals those are the inner ones, since the sort is stable.
    ranked = sorted(range(errors.ndim), key=lambda axis: (axis in preferred, errors.shape[axis]))
    plane = errors.max(axis=tuple(ranked[:-2]))
    for axis, length in enumerate(plane.shape):
        cell_starts = np.unique(np.arange(_CELLS) * length // _CELLS)
        plane = np.maximum.reduceat(plane, cell_starts, axis)
    # Three digits keep the report small.
    return [[float(f"{cell:.3g}") for cell in row] for row in plane]
