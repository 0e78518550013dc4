"""How far two answers agree, in what their user cares about: boxes, pixels, or the best class."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from halfpixel.answers import Answer, Task
from halfpixel.answers.pairing import UNPAIRED, partners

_MEASURES = {Task.CLASSIFY: "top-1 agreement", Task.DETECT: "boxes matched", Task.SEGMENT: "pixels that agree"}


@dataclass(frozen=True)
class Agreement:
    """The figures of one or more images. They add up.

    Attributes:
        task: The kind of answer.
        total: How many images are classified, how many boxes either side has, or how many pixels a map has.
        agreeing: How many of those agree.
        distance: The furthest that a paired box or keypoint is off in pixels, or a depth in shares of the largest.
        mask_pixels: How many pixels either side has in the masks of paired boxes.
        wrong_mask_pixels: How many of those are on one side only.
    """

    task: Task
    total: int = 0
    agreeing: int = 0
    distance: float = 0.0
    mask_pixels: int = 0
    wrong_mask_pixels: int = 0

    @classmethod
    def of(cls, wanted: Answer, found: Answer, task: Task) -> Agreement:
        match task:
            case Task.CLASSIFY:
                return cls(task, 1, int(wanted["labels"][0] == found["labels"][0]))
            case Task.DETECT:
                return _of_detections(wanted, found)
            case Task.SEGMENT:
                return cls(task, wanted["labels"].size, int(np.sum(wanted["labels"] == found["labels"])))
            case Task.DEPTH:
                depth, other = np.nan_to_num(wanted["depth"]), np.nan_to_num(found["depth"])
                distance = np.abs(depth - other).max() / (np.abs(depth).max() or 1)
                return cls(task, depth.size, depth.size, float(distance))

    def __add__(self, other: Agreement) -> Agreement:
        return Agreement(
            self.task,
            self.total + other.total,
            self.agreeing + other.agreeing,
            max(self.distance, other.distance),
            self.mask_pixels + other.mask_pixels,
            self.wrong_mask_pixels + other.wrong_mask_pixels,
        )

    @property
    def measure(self) -> str:
        """What `share` is called. A depth has none."""
        return _MEASURES.get(self.task, "")

    @property
    def share(self) -> float | None:
        return self.agreeing / self.total if self.total and self.measure else None

    @property
    def error(self) -> float:
        """One figure by which trials are ranked: the distance, or else the share that doesn't agree."""
        return self.distance if self.task in (Task.DETECT, Task.DEPTH) else 1 - self.agreeing / self.total

    def __str__(self) -> str:
        match self.task:
            case Task.CLASSIFY:
                return f"the best class is the same for {self.agreeing} of {self.total} images"
            case Task.SEGMENT:
                return f"{self.total - self.agreeing:,} of {self.total:,} pixels differ"
            case Task.DEPTH:
                return f"the depth is off by up to {self.distance:.2g} of its largest value"
            case Task.DETECT:
                boxes = f"{self.agreeing:,} of {self.total:,} boxes match, within {self.distance:.2g} pixels"
                masks = f", and {self.wrong_mask_pixels:,} of {self.mask_pixels:,} pixels of their masks differ"
                return boxes + masks * bool(self.mask_pixels) if self.total else "neither side finds a box"


def _of_detections(wanted: Answer, found: Answer) -> Agreement:
    paired = partners(wanted, found, Task.DETECT)
    rows = np.flatnonzero(paired != UNPAIRED)
    distances = [np.abs(wanted["boxes"][rows] - found["boxes"][paired[rows]])]
    if "keypoints" in wanted:
        distances.append(np.abs(wanted["keypoints"][rows] - found["keypoints"][paired[rows]])[..., :2])
    pixels = wrong = 0
    if "masks" in wanted:
        for row in rows:
            ours, theirs = wanted["masks"][row], found["masks"][paired[row]]
            pixels += int(np.count_nonzero(ours | theirs))
            wrong += int(np.count_nonzero(ours ^ theirs))
    total = len(wanted["boxes"]) + len(found["boxes"]) - len(rows)
    return Agreement(Task.DETECT, total, len(rows), max(float(x.max(initial=0)) for x in distances), pixels, wrong)
