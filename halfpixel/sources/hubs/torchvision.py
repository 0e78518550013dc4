"""`torchvision:NAME`: a model of torchvision's with its default weights, or with those that `NAME.WEIGHTS` names."""

from typing import Any

from halfpixel import progress
from halfpixel.errors import HalfpixelError, failing_as, require, suggest
from halfpixel.sources.hubs.pretrained import Pretrained

_IMAGENET, _SPECIAL = 1000, ("GoogLeNet", "Inception", "SWAG", "Quantized")


def load_model(name: str, *, needs_weights: bool) -> Pretrained:
    weights = _weights(name)
    with progress.quietly(), failing_as(f"torchvision:{name} doesn't load from {weights.url}"):
        is_needed = needs_weights or _shapes_the_model(weights)
        model = _models(name).get_model(name.partition(".")[0], weights=weights if is_needed else None, progress=False)
    # The module doesn't say which weights it has, and its transforms and class names hang on those.
    model.weights = weights
    transforms = weights.transforms()
    size = getattr(transforms, "crop_size", None) or getattr(transforms, "resize_size", None) or []
    return Pretrained(model, (3, size[0], size[0]) if len(size) == 1 else None)


def _shapes_the_model(weights: Any) -> bool:
    """Whether the builder makes another model for these weights than for none. For most classifiers it doesn't."""
    return len(weights.meta.get("categories", ())) != _IMAGENET or any(word in str(weights) for word in _SPECIAL)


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
