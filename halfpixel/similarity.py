"""How near two results are in what their user cares about: their direction, their noise, and the answers in them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

# Columns whose largest values are this many times apart are of different kinds, as boxes and scores are.
_SCALE_GAP = 16
# The most columns that a row of detections has.
_MOST_COLUMNS = 512
# An answer is confident if it has at least half of the probability, and twice that of the next.
_CONFIDENT, _MARGIN = 0.5, 2.0
# A map has at least this many pixels along each side, and a class counts from this share of them.
_SMALLEST_MAP, _SMALLEST_CLASS = 8, 0.01
_SAME_BOX = 0.5
# Of rows that are picked by a score, the last change places with others. The best matched share is compared.
_STEADY_ROWS = 0.9
_MOST_ROWS = 1024
_ENOUGH_FOR_MEAN = 8
_MANY_CLASSES, _DEVIATIONS_BELOW_ZERO = 100, 3


class Kind(str, Enum):
    """What an output's answers are, by its shape. The text names the measure of their agreement."""

    CLASSES = "top-1 agreement"
    MASKS = "mask IoU"
    BOXES = "boxes matched"
    ROWS = "agreement in the number of rows"


@dataclass(frozen=True)
class Tally:
    """Sums from which the figures follow. Those of several runs add up.

    Attributes:
        powers: For each group of values of one scale: the source's energy, the graph's, their inner product, and the
            energy of their difference. All but the last leave out the means.
        kind: What the answers are, if the output has any.
        agreeing: For each class of a mask, or else once: how many answers agree, and of how many.
        has_low_logits: Whether each row has many classes, nearly all far below zero, as from a sigmoid classifier.
    """

    powers: np.ndarray
    kind: Kind | None
    agreeing: dict[int, np.ndarray]
    has_low_logits: bool = False

    @classmethod
    def of(cls, wanted: np.ndarray, found: np.ndarray, *, is_ranked: bool = False) -> Tally:
        """Compare two arrays of one shape. `is_ranked` says that near ties change the order of their rows."""
        if wanted.dtype.kind in "iub" and not (wanted.dtype == np.uint8 and _is_image(wanted)):
            return cls(np.zeros((2, 4)), *_of_labels(wanted, found, is_ranked=is_ranked))
        a, b = (np.where(np.isfinite(wanted.astype(np.float32)), x.astype(np.float64), 0) for x in (wanted, found))
        kind, agreeing = _of_floats(a, b) if wanted.dtype != np.uint8 else (None, {})
        if is_ranked and a.ndim in (2, 3) and a.shape[-2] <= _MOST_ROWS and a.size:
            a, b = _matched_rows(a, b)
        return cls(_powers(a, b, centred=True), kind, agreeing, kind is Kind.CLASSES and _are_low_logits(a))

    @classmethod
    def of_filtered(cls, wanted: np.ndarray, found: np.ndarray, axis: int) -> Tally:
        """Compare two arrays whose rows along this axis have passed a threshold, so that some are on one side only."""
        lengths = wanted.shape[axis], found.shape[axis]
        counts = {0: np.array([min(lengths), max(lengths)])}
        if not (wanted.size and found.size and wanted.dtype.kind == "f"):
            return cls(np.zeros((2, 4)), Kind.ROWS, counts)
        a, b = (
            np.nan_to_num(np.moveaxis(x, axis, 0).astype(float).reshape(x.shape[axis], -1)) for x in (wanted, found)
        )
        # The nearest row of each is looked for among all of the graph's.
        step = math.ceil(len(a) * len(b) / _MOST_ROWS**2)
        return cls(_powers(*_matched_rows(a[::step], b), centred=True), Kind.ROWS, counts)

    def __add__(self, other: Tally) -> Tally:
        keys = {*self.agreeing, *other.agreeing}
        agreeing = {key: self.agreeing.get(key, np.zeros(2)) + other.agreeing.get(key, 0) for key in keys}
        return Tally(self.powers + other.powers, self.kind or other.kind, agreeing)

    @property
    def cosine(self) -> float | None:
        """The cosine similarity, in the group that has the least."""
        cosines = [inner / math.sqrt(own * their) if their else 0.0 for own, their, inner, _ in self.powers if own]
        return float(np.min(cosines)) if cosines else None

    @property
    def snr(self) -> float | None:
        """The signal-to-noise ratio in decibels, in the group that has the least."""
        ratios = [noise / own for own, _, _, noise in self.powers if own]
        with np.errstate(divide="ignore"):
            return float(-10 * np.log10(np.nan_to_num(np.max(ratios), nan=np.inf))) if ratios else None

    @property
    def answers(self) -> int:
        """How many answers were compared."""
        return int(sum(count for _, count in self.agreeing.values()))

    @property
    def agreement(self) -> float | None:
        """The share of them that agree. For masks, the mean IoU of the classes that are no mere specks."""
        shares = [same / count for same, count in self.agreeing.values() if count > _SMALLEST_CLASS * self.answers]
        return float(np.mean(shares)) if shares else None


def relative_noise(wanted: np.ndarray, found: np.ndarray) -> float:
    """The length of the difference over that of the result, in the group of values that has the most."""
    a, b = (np.nan_to_num(x.astype(np.float32)).astype(float) for x in (wanted, found))
    snr = Tally(_powers(a, b, centred=False), None, {}).snr
    return 0.0 if snr is None else float(10 ** (-snr / 20))


def _powers(a: np.ndarray, b: np.ndarray, *, centred: bool) -> np.ndarray:
    small = _small_columns(a)
    groups: list[Any] = [np.broadcast_to(group, a.shape) for group in (~small, small)] if small.any() else [...]
    powers = np.zeros((2, 4))
    with np.errstate(all="ignore"):
        for number, group in enumerate(groups):
            x, y = a[group].ravel(), b[group].ravel()
            noise = np.sum(np.square(x - y))
            # An offset would hide the noise. But the mean of a few values, or of equal ones, is their whole content.
            if centred and x.size >= _ENOUGH_FOR_MEAN and np.ptp(x) > 0:
                x, y = x - x.mean(), y - y.mean()
            powers[number] = x @ x, y @ y, x @ y, noise
    return powers


def _small_columns(a: np.ndarray) -> np.ndarray:
    """Where a table of detections has its scores, if boxes are beside them. Its columns may lie along either axis."""
    for axis in sorted((-1, -2), key=lambda axis: a.shape[axis]) if a.ndim in (2, 3) and a.size else ():
        if 4 < a.shape[axis] <= _MOST_COLUMNS and a.shape[-3 - axis] > 1:
            peaks = np.abs(a).max(axis=tuple(set(range(a.ndim)) - {axis % a.ndim}), keepdims=True)
            fourth = np.sort(peaks, axis=None)[-4]
            small = peaks * _SCALE_GAP <= fourth
            if small.any() and np.all(small | (peaks * 4 >= fourth)):
                return np.asarray(small)
    return np.zeros((), bool)


def _matched_rows(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The steadier of the source's rows, each beside the graph's nearest. A vector of scores is in order as it is."""
    ours, theirs = [], []
    for own, other in zip(a.reshape(-1, *a.shape[-2:]), b.reshape(-1, *b.shape[-2:]), strict=True):
        x, y = (rows / (np.abs(own).max(axis=0) + 1e-30) for rows in (own, other))
        distances = np.sum(x**2, axis=1)[:, None] - 2 * x @ y.T + np.sum(y**2, axis=1)
        steady = np.argsort(distances.min(axis=1), kind="stable")[: math.ceil(_STEADY_ROWS * len(own))]
        ours.append(own[steady])
        theirs.append(other[distances.argmin(axis=1)[steady]])
    return np.concatenate(ours), np.concatenate(theirs)


def _is_image(x: np.ndarray) -> bool:
    """Whether bytes are pixels, and no classes."""
    return len(np.unique(x)) > _SMALLEST_MAP**2


def _is_map(shape: tuple[int, ...]) -> bool:
    return len(shape) >= 2 and min(shape[-2:]) >= _SMALLEST_MAP


def _of_labels(a: np.ndarray, b: np.ndarray, *, is_ranked: bool) -> tuple[Kind, dict[int, np.ndarray]]:
    if _is_map(a.shape) and not is_ranked:
        return Kind.MASKS, _overlaps(a, b)
    if not is_ranked:
        return Kind.CLASSES, {0: np.array([np.sum(a == b), a.size])}
    same = sum(min(np.sum(a == label), np.sum(b == label)) for label in np.unique(a))
    return Kind.CLASSES, {0: np.array([same, a.size])}


def _of_floats(a: np.ndarray, b: np.ndarray) -> tuple[Kind | None, dict[int, np.ndarray]]:
    if not a.size:
        return None, {}
    if (boxes := _boxes(a, b)) is not None:
        return Kind.BOXES, {0: _matches(*boxes)}
    if a.ndim == 2 and a.shape[1] > 1:
        sure = _is_confident(a)
        return Kind.CLASSES, {0: np.array([np.sum(sure & (a.argmax(1) == b.argmax(1))), sure.sum()])}
    if a.ndim in (4, 5) and _is_map(a.shape):
        if a.shape[1] == 1:
            # One channel is a logit or a probability, and the other class has the rest.
            is_probability = a.min() >= 0 and a.max() <= 1
            a, b = (np.concatenate([1 - x if is_probability else np.zeros_like(x), x], axis=1) for x in (a, b))
        sure = _is_confident(a)
        return Kind.MASKS, _overlaps(a.argmax(1)[sure], b.argmax(1)[sure])
    return None, {}


def _are_low_logits(rows: np.ndarray) -> bool:
    is_low = rows.mean(axis=1) < -_DEVIATIONS_BELOW_ZERO * rows.std(axis=1)
    return bool(rows.shape[1] >= _MANY_CLASSES and is_low.all())


def _is_confident(scores: np.ndarray) -> np.ndarray:
    """For logits or probabilities along axis 1: where the source is sure of its answer."""
    if not (scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1, atol=1e-2)):
        scores = np.exp(scores - scores.max(axis=1, keepdims=True))
    second, best = np.moveaxis(np.partition(scores, -2, axis=1)[:, -2:], 1, 0)
    return np.asarray((best >= _CONFIDENT * scores.sum(axis=1)) & (best >= _MARGIN * second))


def _overlaps(a: np.ndarray, b: np.ndarray) -> dict[int, np.ndarray]:
    """The intersection and the union of each class."""
    return {int(c): np.array([np.sum((a == c) & (b == c)), np.sum((a == c) | (b == c))]) for c in np.union1d(a, b)}


def _boxes(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Both sides' boxes by their corners, if the output has four columns, or starts with four of another scale."""
    small = _small_columns(a)
    if small.ndim and small.shape[-1] == 1:
        a, b, small = a.swapaxes(-1, -2), b.swapaxes(-1, -2), small.swapaxes(-1, -2)
    starts_with_boxes = small.ndim > 0 and not small.ravel()[:4].any()
    if not (starts_with_boxes or (a.ndim == 3 and a.shape[-1] == 4)):
        return None
    a, b = (x[..., :4].reshape(-1, x.shape[-2], 4) for x in (a, b))
    if np.all(a[..., 2:] >= a[..., :2]):
        return a, b
    if np.all(a[..., 2:] >= 0):
        ours, theirs = (np.concatenate([x[..., :2] - x[..., 2:] / 2, x[..., :2] + x[..., 2:] / 2], -1) for x in (a, b))
        return ours, theirs
    return None


def _matches(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """How many of the source's boxes the graph has too, in any order, and how many there are with an area."""
    matched = count = 0
    for own, other in zip(a, b, strict=True):
        has_area = np.all(own[:, 2:] > own[:, :2], axis=1)
        in_place = _iou(own, other) >= _SAME_BOX
        elsewhere = sum(bool(_iou(box, other).max() >= _SAME_BOX) for box in own[has_area & ~in_place])
        matched, count = matched + int(np.sum(has_area & in_place)) + elsewhere, count + int(has_area.sum())
    return np.array([matched, count])


def _iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    shared = np.clip(np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2]), 0, None).prod(axis=-1)
    areas = (a[..., 2:] - a[..., :2]).prod(axis=-1) + (b[..., 2:] - b[..., :2]).prod(axis=-1)
    return np.asarray(shared / np.maximum(areas - shared, 1e-30))
