"""Near ties in a TopK, an argmax or a comparison, by the source's own scores."""

from collections.abc import Callable, Sequence

import numpy as np

from halfpixel.parity.compare.arrays import widened
from halfpixel.parity.reference.rounding import Nudge
from halfpixel.resize import allowances
from halfpixel.shapes.declaration import Tensors
from halfpixel.sources.source import Comparison, Ranking


def shaken(comparison: Comparison, nudge: Nudge) -> np.ndarray:
    """A comparison's result once its left side is moved a little. Whole numbers are masks or indices, and stay."""
    left, right = widened(comparison.left), widened(comparison.right)
    share = nudge.size * allowances.SCORES_SHARE
    if comparison.test in (np.equal, np.not_equal):
        # Two scores are equal once their roundings have brought them to the same number.
        moved = np.where(np.isclose(right, left, rtol=abs(share), atol=0), right, left)
    else:
        moved = Nudge(share, nudge.seed).moved(left, np.random.default_rng(nudge.seed))
    return np.asarray(comparison.test(np.where(np.rint(left) == left, left, moved), right))


def redrawn(ranking: Ranking, nudge: Nudge) -> np.ndarray:
    """The indices that are picked once the scores are moved a little. No nudge of the inputs may reach them all."""
    scores = np.nan_to_num(widened(ranking.scores))
    signs = np.random.default_rng(nudge.seed).uniform(-1, 1, scores.shape)
    # Scores of zero tie too.
    moved = scores + signs * nudge.size * allowances.SCORES_SHARE * (np.abs(scores) + np.finfo(np.float32).tiny)
    keys = -moved if ranking.picks_largest else moved
    count = ranking.indices.shape[ranking.axis]
    if count == 1:
        return np.asarray(keys.argmin(ranking.axis, keepdims=True))
    return np.asarray(np.argsort(keys, ranking.axis).take(np.arange(count), ranking.axis))


def scores_by_name(rankings: Sequence[Ranking], comparisons: Sequence[Comparison]) -> Tensors:
    """All that a run has ranked or compared, named after its place in the run."""
    scores = {f"ranking {position}": ranking.scores for position, ranking in enumerate(rankings)}
    for position, comparison in enumerate(comparisons):
        scores |= {f"left {position}": comparison.left, f"right {position}": comparison.right}
    return scores


class Follower:
    """Has one run of the source decide its near ties as the artefact has.

    Args:
        picks: The indices of all the artefact's rankings, and the results of all its comparisons.
        allowed: Says how far rounding may move each of some scores, which go by their name in `scores_by_name`.

    Attributes:
        taken: The indices that each ranking has been given.
        decided: The result that each comparison has been given, or None where the artefact has no such comparison.
    """

    def __init__(self, picks: Sequence[np.ndarray], allowed: Callable[[str, np.ndarray], np.ndarray]) -> None:
        self._truths = [each for each in picks if each.dtype == bool]
        self._indices = [each for each in picks if each.dtype != bool]
        self._allowed = allowed
        self.taken: list[np.ndarray] = []
        self.decided: list[np.ndarray | None] = []

    def ranking(self, ranking: Ranking) -> np.ndarray:
        allowed = self._allowed(f"ranking {len(self.taken)}", ranking.scores)
        self.taken.append(_followed_ranking(ranking, self._indices, allowed))
        return self.taken[-1]

    def comparison(self, comparison: Comparison) -> np.ndarray | None:
        left = self._allowed(f"left {len(self.decided)}", comparison.left)
        right = self._allowed(f"right {len(self.decided)}", comparison.right)
        self.decided.append(_followed_comparison(comparison, self._truths, np.maximum(left, right)))
        return self.decided[-1]

    @property
    def follows_all_comparisons(self) -> bool:
        return len(self.decided) == len(self._truths) > 0 and all(each is not None for each in self.decided)


def _followed_comparison(
    comparison: Comparison, truths: Sequence[np.ndarray], allowed: np.ndarray
) -> np.ndarray | None:
    """A comparison's result as the artefact has it, or None unless the two differ only where its sides are a near tie.

    `truths` are the results of all the artefact's comparisons, and `allowed` is how far rounding may move the sides.
    """
    left, right = widened(comparison.left), widened(comparison.right)
    own = np.asarray(comparison.test(left, right))
    with np.errstate(invalid="ignore"):
        is_tie = (np.abs(left - right) <= allowed) & ~((np.rint(left) == left) & (np.rint(right) == right))
    alike = [each.reshape(own.shape) for each in truths if each.size == own.size]
    # An exporter may write a comparison as the negation of its opposite.
    candidates = [each for each in (*alike, *map(np.logical_not, alike)) if np.all(is_tie | (each == own))]
    return min(candidates, key=lambda each: np.count_nonzero(each != own), default=None)


def _followed_ranking(ranking: Ranking, picks: Sequence[np.ndarray], allowed: np.ndarray) -> np.ndarray:
    """The ranking's indices, with the artefact's in their place wherever the two scores are a near tie.

    `picks` are the indices of all the artefact's rankings, and `allowed` is how far rounding may move each score.
    """
    scores, own, axis = widened(ranking.scores), ranking.indices, ranking.axis
    best, most = own, 0
    for candidate in picks:
        if candidate.size != own.size or not _are_distinct(candidate.reshape(own.shape), axis, scores.shape[axis]):
            continue
        other = candidate.reshape(own.shape).astype(own.dtype)
        a, b = (np.take_along_axis(scores, indices, axis) for indices in (own, other))
        room = np.maximum(*(np.take_along_axis(allowed, indices, axis) for indices in (own, other)))
        with np.errstate(invalid="ignore"):
            is_tie = (a == b) | (np.abs(a - b) <= room)
        if is_tie.sum() > most:
            best, most = np.where(is_tie, other, own), int(is_tie.sum())
    return best


def _are_distinct(indices: np.ndarray, axis: int, length: int) -> bool:
    """Whether they are in range, and none comes twice along the axis."""
    in_range = bool(np.all((indices >= 0) & (indices < length)))
    return in_range and bool(np.all(np.diff(np.sort(indices, axis), axis=axis)))
