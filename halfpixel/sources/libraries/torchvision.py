"""The stages of a torchvision model. `weights` is the attribute in which a model by name gets its `Weights`."""

from collections.abc import Sequence
from typing import Any

from halfpixel.answers import Answer
from halfpixel.errors import HalfpixelError
from halfpixel.shapes.declaration import Tensors
from halfpixel.sources.libraries.classifiers import classifier
from halfpixel.sources.postprocessing.postprocessors import Postprocessor
from halfpixel.sources.postprocessing.steps import Segment
from halfpixel.sources.preprocessing.pipeline import Placement

_FAMILIES = ("detection", "segmentation", "optical_flow", "video")


def preprocessing(model: Any) -> object:
    from torchvision import models

    if weights := _weights(model):
        return weights.transforms()
    # All the weights of each of these two families have the same transforms.
    if _family(model) == "detection":
        return models.detection.FasterRCNN_ResNet50_FPN_Weights.DEFAULT.transforms()
    if _family(model) == "segmentation":
        return models.segmentation.FCN_ResNet50_Weights.DEFAULT.transforms()
    raise HalfpixelError(
        f"the transforms of a {type(model).__name__} hang on its weights, which the module doesn't name; "
        "give preprocess=weights.transforms(), or name it as torchvision:NAME.WEIGHTS"
    )


def postprocessing(model: Any, processor: object) -> Postprocessor:
    names = _weights(model).meta.get("categories", ()) if _weights(model) else ()
    match _family(model):
        case "detection":
            from halfpixel.sources.torch.detectors.source import Detector

            detector = Detector(model)
            return Postprocessor(
                type(model).__name__,
                [{"task": "detect", "names": names, **detector.settings()}],
                lambda steps, outputs, _: detector.answer(steps.model_dump(), outputs),
                takes=("confidence", "iou", "max_detections"),
                load_network=lambda request, label, steps: detector.load(steps.model_dump(), request, label),
                end_to_end=lambda steps, inputs: detector.answers(steps.model_dump(), inputs),
            )
        case "segmentation":
            return Postprocessor(
                "PyTorch's interpolate", [{"task": "segment", "output": "out", "names": names}], _segmented
            )
        case None:
            return classifier("", names)
    raise HalfpixelError(f"a {type(model).__name__} has none of the tasks of postprocess")


def _segmented(steps: Segment, outputs: Tensors, placements: Sequence[Placement]) -> Answer:
    """torchvision stops at the logits of the resized image. Its segmenters resize logits in this way."""
    import torch

    logits = torch.tensor(outputs["out"]).float()
    resized = torch.nn.functional.interpolate(logits, [each.raw for each in placements], mode="bilinear")
    return {"labels": (resized.max(1).indices if resized.shape[1] > 1 else (resized[:, 0] > 0).long()).numpy()}


def _weights(model: Any) -> Any:
    weights = vars(model).get("weights")
    return weights if hasattr(weights, "transforms") else None


def _family(model: Any) -> str | None:
    """The folder of torchvision's models that it comes from. The classifiers are in none."""
    folders = [
        part
        for kind in type(model).__mro__
        for part in kind.__module__.split(".")[:3]
        if kind.__module__.startswith("torchvision.")
    ]
    return next((folder for folder in folders if folder in _FAMILIES), None)
