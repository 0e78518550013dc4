"""`torchvision:NAME`: a model of torchvision's with its default weights, or with those that `NAME.WEIGHTS` names."""

from typing import Any

from halfpixel import progress
from halfpixel.errors import HalfpixelError, failing_as, require, suggest
from halfpixel.sources.hubs.pretrained import Pretrained


def load_model(name: str) -> Pretrained:
    weights = _weights(name)
    with progress.quietly(), failing_as(f"torchvision:{name} doesn't load from {weights.url}"):
        model = _models(name).get_model(name.partition(".")[0], weights=weights, progress=False)
    # The module doesn't say which weights it has, and its transforms and class names hang on those.
    model.weights = weights
    transforms = weights.transforms()
    size = getattr(transforms, "crop_size", None) or getattr(transforms, "resize_size", None) or []
    return Pretrained(model, (3, size[0], size[0]) if len(size) == 1 else None)


def _weights(name: str) -> Any:
    models, (architecture, _, tag) = _models(name), name.partition(".")
    if architecture.lower() not in models.list_models():
        raise HalfpixelError(
            f"torchvision has no model '{architecture}'; {suggest(architecture, models.list_models())}"
        )
    published, tag = models.get_model_weights(architecture).__members__, tag.upper() or "DEFAULT"
    if tag not in published:
        raise HalfpixelError(f"torchvision:{architecture} has no weights '{tag}'; {suggest(tag, published)}")
    return published[tag]


def _models(name: str) -> Any:
    with progress.quietly():
        return require("torchvision.models", "halfpixel[torchvision]", purpose=f"torchvision:{name}")
