"""Along one axis every resize is a sparse table, and two resizes are equal when their tables are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from halfpixel.arrays import Array, cast, is_known


@dataclass(frozen=True)
class Table:
    """Output `i` is `Σₖ weights[i, k] · input[indices[i, k]]`, or the fill value where `inside[i]` is false."""

    indices: Array
    weights: Array
    # Rows shorter than the widest repeat their last index with a weight of zero. This marks the real taps.
    real: Array | None = None
    inside: Array | None = None

    @property
    def taps(self) -> int:
        """The width of the table: how many inputs each output reads, padding included."""
        return int(self.indices.shape[-1])

    def shared_weights(self) -> Array:
        """Weights in which a short row's last tap is split among its repeats, since 0 · ∞ would be NaN."""
        if self.real is None or (is_known(self.real) and self.real.all()):
            return self.weights
        is_last = self.indices == np.max(self.indices, axis=-1, keepdims=True)
        total = np.sum(np.where(is_last, self.weights, 0), axis=-1, keepdims=True)
        repeats = np.sum(cast(is_last, self.weights.dtype), axis=-1, keepdims=True)
        return np.where(is_last, total / repeats, self.weights)

    def effective_weights(self) -> np.ndarray:
        """The weights in float64, and zero in the rows that take the fill value."""
        weights = np.asarray(self.weights, np.float64)
        return weights if self.inside is None else weights * self.inside[:, None]

    def rows(self, outputs: np.ndarray) -> Table:
        """The table of these outputs alone."""
        return Table(self.indices[outputs], self.effective_weights()[outputs])

    def trimmed(self) -> Table:
        """The same table, with no more taps than its widest row has weights that aren't zero."""
        weights = self.effective_weights()
        taps = max(1, int(np.count_nonzero(weights, axis=1).max()))
        # A stable sort moves each row's zeros to its end, and keeps the other taps in order.
        kept = np.argsort(weights == 0, axis=1, kind="stable")[:, :taps]
        return Table(np.take_along_axis(self.indices, kept, axis=1), np.take_along_axis(weights, kept, axis=1))

    def centres(self) -> np.ndarray:
        """Where each output samples, on average."""
        return np.asarray((self.effective_weights() * self.indices).sum(axis=1))

    def gain(self) -> float:
        """How far the table can amplify an error in its input."""
        return float(np.abs(self.effective_weights()).sum(axis=1).max())

    def apply(self, x: np.ndarray, axis: int) -> np.ndarray:
        """Resize `x` along an axis, counted from the front. Outputs that take the fill value get weights of zero."""
        later_axes = (1,) * (x.ndim - 1 - axis)
        shared = Table(self.indices, self.effective_weights(), self.real).shared_weights()
        weights = shared.T.reshape(self.taps, -1, *later_axes)
        return np.asarray(sum(x.take(self.indices[:, k], axis) * weights[k] for k in range(self.taps)))


def identity(n: int) -> Table:
    """The table that leaves an axis of `n` pixels as it is."""
    return Table(np.arange(n)[:, None], np.ones((n, 1)))


def row_distances(a: Table, b: Table) -> np.ndarray:
    """For each output, the largest error of one table against the other over all inputs within ±1."""
    # That is the sum of |a − b| along each row of the dense matrices, which are too large to build.
    indices = np.concatenate([a.indices, b.indices], axis=1)
    weights = np.concatenate([a.effective_weights(), -b.effective_weights()], axis=1)
    rows = len(indices)
    stride = int(indices.max()) + 1

    # Number each tap by its cell in the dense matrix, and add up the taps that share a cell.
    cells = (np.arange(rows)[:, None] * stride + indices).ravel()
    order = np.argsort(cells, kind="stable")
    cells = cells[order]
    starts = np.flatnonzero(np.concatenate([[True], cells[1:] != cells[:-1]]))
    differences = np.add.reduceat(weights.ravel()[order], starts)
    return np.bincount(cells[starts] // stride, np.abs(differences), rows)


def distance(a: Table, b: Table) -> float:
    """The largest error of one table against the other, at any output and over all inputs within ±1."""
    return float(row_distances(a, b).max())


def worst_case(errors: Sequence[float], gains: Sequence[float]) -> float:
    """A bound for a whole resize: each axis's error, amplified by the gains of the others."""
    return sum(error * math.prod(gains) / gain for error, gain in zip(errors, gains, strict=True))
