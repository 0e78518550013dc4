"""The answer of a classifier whose library leaves it to PyTorch's own functions."""

from collections.abc import Mapping, Sequence

from halfpixel.answers import Answer
from halfpixel.shapes.declaration import Tensors
from halfpixel.sources.postprocessing.postprocessors import Postprocessor
from halfpixel.sources.postprocessing.steps import Classify
from halfpixel.sources.preprocessing.pipeline import Placement


def classifier(output: str, names: Sequence[str] | Mapping[int, str], activation: str = "softmax") -> Postprocessor:
    steps = {"task": "classify", "output": output, "activation": activation, "names": names}
    return Postprocessor("PyTorch's topk", [steps], _best_classes, takes=("top", "activation"))


def _best_classes(steps: Classify, outputs: Tensors, placements: Sequence[Placement]) -> Answer:
    import torch

    logits = torch.tensor(next(iter(outputs.values()))[0]).float()
    scores = {"softmax": logits.softmax(0), "sigmoid": logits.sigmoid(), "none": logits}[steps.activation]
    best = scores.topk(min(steps.top, len(scores)))
    return {"scores": best.values.numpy(), "labels": best.indices.numpy()}
