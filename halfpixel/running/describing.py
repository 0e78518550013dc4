"""A model's outputs in words."""

from collections.abc import Iterator, Sequence

import numpy as np

from halfpixel.answers import UNSEEN, Answer, Task, answers_in
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import TensorSpec, is_numeric


def describe(outputs: Tensors, task: Task | None, names: Sequence[str]) -> list[str]:
    """A line for each class or box of an answer, or else for each output."""
    if task is None:
        return [f"{name}: {_summary(y)}" for name, y in outputs.items()]
    answers = answers_in(outputs, task)
    if len(answers) == 1:
        return list(_lines(answers[0], task, names))
    return [f"image {number}: {line}" for number, each in enumerate(answers, 1) for line in _lines(each, task, names)]


def class_name(label: int, names: Sequence[str]) -> str:
    if label == UNSEEN:
        return "outside the crop"
    return names[label] if 0 <= label < len(names) else f"class {label}"


def _lines(answer: Answer, task: Task, names: Sequence[str]) -> Iterator[str]:
    if task is Task.DEPTH:
        yield f"depth: {_summary(answer['depth'][0])}"
    elif task is Task.SEGMENT:
        labels, counts = np.unique(answer["labels"], return_counts=True)
        for place in np.argsort(-counts, kind="stable"):
            yield f"{counts[place] / counts.sum():6.1%}  {class_name(labels[place], names)}"
    elif not len(answer["scores"]):
        yield "nothing is detected"
    else:
        classes = [class_name(label, names) for label in answer["labels"]]
        for row, score in enumerate(answer["scores"]):
            line = f"{score:.3f}  {classes[row]:{max(map(len, classes))}}"
            if task is Task.DETECT:
                line += "  ({:.1f}, {:.1f}) to ({:.1f}, {:.1f})".format(*answer["boxes"][row])
            if "masks" in answer:
                line += f", a mask of {np.count_nonzero(answer['masks'][row]):,} pixels"
            yield line.rstrip()


def _summary(y: np.ndarray) -> str:
    if not is_numeric(y):
        return "no tensor of numbers"
    values = y[y == y].astype(np.float64)
    return (
        f"{TensorSpec.of(y)}, from {values.min():.4g} to {values.max():.4g}" if values.size else str(TensorSpec.of(y))
    )
