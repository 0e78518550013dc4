"""What differs between two answers, and whether near ties explain it.

They do if the wanted answer itself changes in the same place, once the network's outputs are moved by a rounding error.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from halfpixel.answers import Answer, Task
from halfpixel.answers.pairing import UNPAIRED, left_over, partners

# Any float may be off by this share of itself and of one, as a runtime's Sigmoid is.
_LAST_PLACES = 2.0**-21
_NOUNS = {"boxes": "coordinates of boxes", "keypoints": "values of keypoints", "masks": "pixels of masks"}


@dataclass(frozen=True)
class _Values:
    """Values of one output that differ: their row in the wanted answer, their place in that row, and by how much."""

    output: str
    row: int
    places: np.ndarray
    errors: np.ndarray


@dataclass(frozen=True)
class Differences:
    """What is left to explain.

    Attributes:
        wanted: The reference's answer.
        found: The artefact's.
        task: Their kind.
        missing: The wanted rows that were not found.
        extra: The rows that were found, and are not wanted.
        values: The values that differ in paired rows.
    """

    wanted: Answer
    found: Answer
    task: Task
    missing: np.ndarray
    extra: np.ndarray
    values: tuple[_Values, ...]

    @classmethod
    def between(cls, wanted: Answer, found: Answer, task: Task, allowed: Mapping[str, np.ndarray]) -> Differences:
        """All that differs. `allowed` is how far each value of some outputs may be off in any case."""
        paired, values = partners(wanted, found, task), []
        for name, y in wanted.items():
            for row in np.flatnonzero(paired != UNPAIRED).tolist():
                ours, theirs = y[row].ravel(), found[name][paired[row]].ravel()
                places = np.flatnonzero(ours != theirs)
                errors = _errors(ours[places], theirs[places])
                is_wrong = errors > (allowed[name][row].ravel()[places] if name in allowed else _floor(ours[places]))
                if is_wrong.any():
                    values.append(_Values(name, row, places[is_wrong], errors[is_wrong]))
        return cls(wanted, found, task, np.flatnonzero(paired == UNPAIRED), left_over(paired, found), tuple(values))

    def __len__(self) -> int:
        return len(self.missing) + len(self.extra) + sum(len(each.places) for each in self.values)

    def unexplained_by(self, nudged: Answer) -> Differences:
        """Without what also changes in this answer of the reference's, and by as much."""
        paired, values = partners(self.wanted, nudged, self.task), []
        for each in self.values:
            if paired[each.row] != UNPAIRED:
                ours, theirs = self.wanted[each.output][each.row], nudged[each.output][paired[each.row]]
                is_wrong = each.errors > _errors(ours.ravel()[each.places], theirs.ravel()[each.places])
                if is_wrong.any():
                    values.append(_Values(each.output, each.row, each.places[is_wrong], each.errors[is_wrong]))
        missing = self.missing[paired[self.missing] != UNPAIRED]
        extra = self.extra
        if len(extra):
            extra = extra[partners(self.found, nudged, self.task)[extra] == UNPAIRED]
        return Differences(self.wanted, self.found, self.task, missing, extra, tuple(values))

    def __str__(self) -> str:
        rows, phrases = "boxes" if self.task is Task.DETECT else "classes", []
        if len(self.missing):
            total = len(self.wanted["scores"])
            phrases.append(
                f"{len(self.missing)} of the source's {total} {rows} are missing{self._scored(missing=True)}"
            )
        if len(self.extra):
            phrases.append(f"{len(self.extra)} {rows} are not the source's{self._scored(missing=False)}")
        for name, y in self.wanted.items():
            if errors := [each.errors for each in self.values if each.output == name]:
                noun = _NOUNS.get(name, "pixels" if self.task.gives_map else name)
                worst = f", by up to {max(each.max() for each in errors):.3g}" if y.dtype.kind == "f" else ""
                phrases.append(f"{sum(map(len, errors)):,} of {y.size:,} {noun} differ{worst}")
        return "; ".join(phrases)

    def _scored(self, *, missing: bool) -> str:
        scores = self.wanted["scores"][self.missing] if missing else self.found["scores"][self.extra]
        return (
            f" (score {scores[0]:.3g})" if len(scores) == 1 else f" (scores {scores.min():.3g} to {scores.max():.3g})"
        )


def _errors(wanted: np.ndarray, found: np.ndarray) -> np.ndarray:
    """How far each float is off. A class or a pixel of a mask is either right, or off by one."""
    is_same = (wanted == found) | ((wanted != wanted) & (found != found))
    if wanted.dtype.kind != "f":
        return np.asarray((~is_same).astype(np.float32))
    with np.errstate(invalid="ignore"):
        return np.where(is_same, 0, np.nan_to_num(np.abs(wanted - found), nan=np.inf, posinf=np.inf))


def _floor(wanted: np.ndarray) -> np.ndarray | float:
    return _LAST_PLACES * (1 + np.abs(np.nan_to_num(wanted, posinf=0, neginf=0))) if wanted.dtype.kind == "f" else 0.0
