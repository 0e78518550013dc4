"""Pair the rows of an output behind a threshold or an NMS, where a near tie lets a few rows come or go."""

from dataclasses import dataclass

import numpy as np

# After a row without a partner, so many are tried on both sides together, and so many must then agree in a row.
_MOST_SKIPPED, _LOOKAHEAD = 12, 16


@dataclass(frozen=True)
class Filtered:
    """An output whose length hangs on a near tie.

    Attributes:
        axis: The axis of its rows.
        most: How many rows may be on one side only.
        is_ranked: Whether they are sorted by a score, so that near ties also change their order.
    """

    axis: int
    most: int
    is_ranked: bool


def paired_rows(
    wanted: np.ndarray, found: np.ndarray, allowed: np.ndarray, filtered: Filtered
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the rows that agree within what is `allowed`: in the source's output, and in the graph's."""
    arrays = wanted, found, np.broadcast_to(allowed, wanted.shape)
    rows = [np.moveaxis(x, filtered.axis, 0) for x in arrays]
    if not (len(rows[0]) and len(rows[1])):
        return np.zeros(0, int), np.zeros(0, int)
    pair = _in_any_order if filtered.is_ranked else _in_order
    wanted, found, allowed = (x.reshape(len(x), -1) for x in rows)
    ours, theirs = pair(wanted, found, allowed, filtered.most)
    return np.array(ours, int), np.array(theirs, int)


def _agree(wanted: np.ndarray, found: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.asarray(np.all((wanted == found) | (np.abs(wanted - found) <= allowed), axis=1))


def _in_any_order(wanted: np.ndarray, found: np.ndarray, allowed: np.ndarray, most: int) -> tuple[list[int], list[int]]:
    ours, theirs, is_free = [], [], np.ones(len(wanted), bool)
    for position, row in enumerate(found):
        twins = np.flatnonzero(_agree(wanted, row, allowed) & is_free)
        if twins.size:
            nearest = twins[np.abs(wanted[twins] - row).sum(axis=1).argmin()]
            is_free[nearest] = False
            ours.append(int(nearest))
            theirs.append(position)
        elif position - len(theirs) > most:
            break
    return ours, theirs


def _in_order(wanted: np.ndarray, found: np.ndarray, allowed: np.ndarray, most: int) -> tuple[list[int], list[int]]:
    """Walk both sides, and at each difference skip the fewest rows after which they agree for longest."""

    def run_length(i: int, j: int, limit: int) -> int:
        count = max(min(limit, len(wanted) - i, len(found) - j), 0)
        agreeing = _agree(wanted[i : i + count], found[j : j + count], allowed[i : i + count])
        return count if agreeing.all() else int(agreeing.argmin())

    def best_skip(i: int, j: int) -> tuple[int, int]:
        best, best_score = (1, 1), 0.0
        for total in range(1, _MOST_SKIPPED + 1):
            for skipped in range(total + 1):
                length = run_length(i + skipped, j + total - skipped, _LOOKAHEAD)
                if length / total**2 > best_score:
                    best, best_score = (skipped, total - skipped), length / total**2
            if best_score >= _LOOKAHEAD / (total + 1) ** 2:
                break
        return best

    ours: list[int] = []
    theirs: list[int] = []
    i = j = 0
    while i < len(wanted) and j < len(found) and i + j - 2 * len(ours) <= most:
        if length := run_length(i, j, _LOOKAHEAD**2):
            ours += range(i, i + length)
            theirs += range(j, j + length)
            i, j = i + length, j + length
        else:
            skipped, other = best_skip(i, j)
            i, j = i + skipped, j + other
    return ours, theirs
