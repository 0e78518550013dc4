"""Find a ranked output's rows in another order. A detector ends in a TopK, and any rounding reorders its near ties."""

import numpy as np

# Past this many comparisons of values, an axis isn't tried.
_MOST_WORK = 1 << 29


def reordered(
    wanted: np.ndarray, found: np.ndarray, allowed: np.ndarray, wrong: np.ndarray, undecided: np.ndarray
) -> np.ndarray:
    """The `wrong` values whose row is another of the source's rows, along the axis on which that explains most.

    Only a row with an `undecided` value may move, and each of the source's rows is found at most once.
    """
    shape = found.shape
    # The first axis is a batch, each member of which has an order of its own. An output may also have no batch.
    arrays = [np.broadcast_to(x, shape)[None] for x in (wanted, found, allowed, wrong, undecided)]
    best = np.zeros(shape, bool)
    for axis, length in enumerate(shape):
        if length < 2 or length * found.size > _MOST_WORK:
            continue
        batches = shape[0] if axis else 1
        as_rows = [np.moveaxis(x[0], axis, min(axis, 1)).reshape(batches, length, -1) for x in arrays]
        rows = np.array([_moved_rows(*member) for member in zip(*as_rows, strict=True)])
        lengths = [n if other in (0, axis) else 1 for other, n in enumerate(shape)]
        moved = wrong & rows.reshape(lengths)
        best = moved if moved.sum() > best.sum() else best
    return best


def _moved_rows(
    wanted: np.ndarray, found: np.ndarray, allowed: np.ndarray, wrong: np.ndarray, undecided: np.ndarray
) -> np.ndarray:
    may_move = undecided.any(axis=1)
    is_free = np.array(wrong.any(axis=1))
    moved = np.zeros(len(found), bool)
    for row in np.flatnonzero(may_move):
        with np.errstate(invalid="ignore"):
            twins = np.flatnonzero(np.all(np.abs(wanted - found[row]) <= allowed, axis=1) & is_free)
        if twins.size:
            moved[row] = True
            is_free[twins[np.abs(wanted[twins] - found[row]).sum(axis=1).argmin()]] = False
    return moved
