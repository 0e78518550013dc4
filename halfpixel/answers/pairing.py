"""Pair the rows of two answers, in whatever order they come."""

import numpy as np

from halfpixel.answers import Answer, Task

UNPAIRED = -1
# Two boxes may be the same if no corner is further off than a pixel and this share of the diagonal.
_REACH = 0.1


def partners(wanted: Answer, found: Answer, task: Task) -> np.ndarray:
    """For each row that is wanted: the row that was found for it, or `UNPAIRED`. The nearest are paired first."""
    if task.gives_map:
        return np.zeros(1, int)
    costs = np.abs(wanted["scores"][:, None] - found["scores"]).astype(np.float64)
    may_pair = wanted["labels"][:, None] == found["labels"]
    if task is Task.DETECT:
        boxes = wanted["boxes"]
        reach = 1 + _REACH * np.hypot(*(boxes[:, 2:] - boxes[:, :2]).T)
        distances = np.abs(boxes[:, None] - found["boxes"]).max(axis=2) / reach[:, None]
        costs += distances
        may_pair &= distances <= 1

    paired, is_taken = np.full(len(costs), UNPAIRED), np.zeros(costs.shape[1], bool)
    pairs = np.argwhere(may_pair)
    for row, other in pairs[np.argsort(costs[may_pair], kind="stable")]:
        if paired[row] == UNPAIRED and not is_taken[other]:
            paired[row], is_taken[other] = other, True
    return paired


def left_over(paired: np.ndarray, found: Answer) -> np.ndarray:
    """The rows that were found, and are nobody's partner."""
    return np.setdiff1d(np.arange(len(next(iter(found.values())))), paired)
