"""What a model finally says of an image: its classes, its detections, its map of classes, or its depth."""

from enum import Enum

import numpy as np

from halfpixel.shapes.declaration import Tensors

# One image's answer, by the names of the graph's outputs. Each array has a row for each class or box, best first, and
# no padding. A map is a single row.
Answer = dict[str, np.ndarray]
COUNT = "count"
OUTPUTS = (COUNT, "boxes", "scores", "labels", "keypoints", "masks", "depth")
# The class of a pixel that a crop has kept from the network. Its depth is NaN.
UNSEEN = -1


class Task(str, Enum):
    """A kind of answer. Each equals its name in a file."""

    CLASSIFY = "classify"
    DETECT = "detect"
    SEGMENT = "segment"
    DEPTH = "depth"

    @property
    def gives_map(self) -> bool:
        return self in (Task.SEGMENT, Task.DEPTH)

    @property
    def main_output(self) -> str:
        """The output that stands for the whole answer in a report."""
        return {Task.DETECT: "boxes", Task.DEPTH: "depth"}.get(self, "labels")


def answers_in(outputs: Tensors, task: Task) -> list[Answer]:
    """A graph's outputs as an answer for each image."""
    arrays = {name: y for name, y in outputs.items() if name != COUNT}
    images = range(len(outputs[task.main_output]))
    if task.gives_map:
        return [{name: y[image : image + 1] for name, y in arrays.items()} for image in images]
    counts = outputs[COUNT] if task is Task.DETECT else [None for _ in images]
    return [{name: y[image, : counts[image]] for name, y in arrays.items()} for image in images]


def best_first(answer: Answer, most: int | None = None) -> Answer:
    """With its rows sorted by their scores, and with no more than `most` of them."""
    order = np.argsort(-answer["scores"], kind="stable")[:most]
    if np.array_equal(order, np.arange(len(answer["scores"]))):
        return answer
    return {name: y[order] for name, y in answer.items()}
