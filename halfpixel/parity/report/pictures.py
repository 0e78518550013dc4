"""The numbers behind a report's plots."""

import numpy as np

from halfpixel.parity.report.results import Picture, Weights
from halfpixel.resize.tables import Table, row_distances

_CELLS = 48
_OUTPUTS_SHOWN = 12


def picture(axis: int, source: Table, graph: Table) -> Picture:
    worst = int(row_distances(source, graph).argmax())
    first = max(0, min(worst - _OUTPUTS_SHOWN // 2, len(source.indices) - _OUTPUTS_SHOWN))
    outputs = list(range(first, min(first + _OUTPUTS_SHOWN, len(source.indices))))

    def weights(table: Table) -> Weights:
        taps = zip(table.indices[worst].tolist(), table.weights[worst].tolist(), strict=True)
        return Weights(positions=table.centres()[outputs].tolist(), taps=[tap for tap in taps if tap[1]])

    return Picture(axis=axis, outputs=outputs, worst_output=worst, source=weights(source), graph=weights(graph))


def heat(errors: np.ndarray, axes: list[int] | None = None) -> list[list[float]] | None:
    """The largest error in each cell of a coarse grid over two axes: these, or else the longest."""
    if errors.size < 2:
        return None
    errors = np.nan_to_num(errors[None].astype(np.float64), posinf=0)
    by_length = sorted(range(errors.ndim), key=lambda axis: (axis - 1 in (axes or ()), errors.shape[axis], axis))
    plane = errors.max(axis=tuple(by_length[:-2]))
    for axis, length in enumerate(plane.shape):
        plane = np.maximum.reduceat(plane, np.unique(np.arange(_CELLS) * length // _CELLS), axis)
    return [[float(f"{cell:.3g}") for cell in row] for row in plane]
