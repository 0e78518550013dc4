"""The stages of a timm model."""

from typing import Any

from halfpixel.errors import HalfpixelError
from halfpixel.sources.libraries.classifiers import classifier
from halfpixel.sources.postprocessing.postprocessors import Postprocessor


def preprocessing(model: Any) -> object:
    import timm

    return timm.data.create_transform(**timm.data.resolve_model_data_config(model))


def postprocessing(model: Any, processor: object) -> Postprocessor:
    if not getattr(model, "num_classes", 0):
        raise HalfpixelError(f"this {type(model).__name__} gives features and has no classes, so it has no answer")
    return classifier("output", _class_names(model))


def _class_names(model: Any) -> list[str]:
    import timm

    settings = model.pretrained_cfg
    if settings.get("num_classes") != model.num_classes:
        return []
    if names := settings.get("label_names"):
        return list(names)
    subset = timm.data.infer_imagenet_subset(model)
    descriptions = timm.data.ImageNetInfo(subset).label_descriptions() if subset else []
    return [text.partition(",")[0] for text in descriptions]
