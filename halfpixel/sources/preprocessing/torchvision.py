"""Read torchvision's transforms: a `Compose` of either version, which timm uses too, or the preset of some weights."""

import inspect
from functools import partial
from typing import Any

import numpy as np

from halfpixel.errors import HalfpixelError
from halfpixel.mappings.pillow import FILTERS
from halfpixel.sources.preprocessing.processors import Processor, is_a, resizes

PRESETS = ("ImageClassification", "SemanticSegmentation", "ObjectDetection")
_FROM_PILLOW = ("ToTensor", "PILToTensor", "ToImage")
_TO_FLOATS = ("ToTensor", "ConvertImageDtype", "ToDtype")
# What these do, if anything, shows when the steps are tried.
_UNREAD = (*_FROM_PILLOW, "ToPILImage", "ToPureTensor", "RGB", "Lambda")


def read(transforms: Any) -> Processor:
    if is_a(transforms, *PRESETS):
        return Processor(type(transforms).__name__, partial(_on_pillow, transforms), _of_preset(transforms))
    chain = list(transforms.transforms)
    if chain and is_a(chain[0], "ToPILImage"):
        function = transforms
    else:
        function = partial(_on_pillow if any(is_a(each, *_FROM_PILLOW) for each in chain) else _on_tensor, transforms)
    return Processor("the Compose", function, _of_chain(chain))


def _of_preset(preset: Any) -> list[dict[str, Any]]:
    fields = {"scale": 1 / 255} | {name: getattr(preset, name) for name in ("mean", "std") if hasattr(preset, name)}
    fields["crop"] = getattr(preset, "crop_size", None)
    size = getattr(preset, "resize_size", None)
    return [fields | resizing for resizing in _resizings(preset, size)] if size else [fields]


def _of_chain(chain: list[Any]) -> list[dict[str, Any]]:
    fields: dict[str, Any] = {"rounding": "torchvision"}
    resizings: list[dict[str, Any]] = [{}]
    has_floats = False
    for each in chain:
        if is_a(each, "Resize"):
            resizings = _resizings(each, each.size)
            fields |= {"longest_edge": each.max_size, "resize_floats": has_floats}
        elif is_a(each, "CenterCrop"):
            fields["crop"] = list(each.size)
        elif is_a(each, "Normalize"):
            fields |= {name: np.asarray(getattr(each, name)).tolist() for name in ("mean", "std")}
        elif is_a(each, *_TO_FLOATS):
            is_float = getattr(getattr(each, "dtype", None), "is_floating_point", True)
            if is_float and not has_floats and getattr(each, "scale", True):
                fields["scale"] = 1 / 255
            has_floats = has_floats or is_float
        elif not (is_a(each, *_UNREAD) or inspect.isfunction(each)):
            raise HalfpixelError(f"{type(each).__name__} has no step in a pipeline; give the transforms for evaluation")
    # Pillow resizes no floats with channels.
    return [fields | resizing for resizing in resizings[bool(fields.get("resize_floats")) :]]


def _resizings(transform: Any, size: Any) -> list[dict[str, Any]]:
    lengths = [] if size is None else np.ravel(size).tolist()
    mode = transform.interpolation
    name = FILTERS[mode] if isinstance(mode, int) else str(getattr(mode, "value", mode)).upper()
    calls = resizes(name.removesuffix("-EXACT"), lengths[1:] and lengths, antialias=bool(transform.antialias))
    if name == "NEAREST":
        calls[-1]["mode"] = "nearest"
    return [{"resize": call, "shortest_edge": lengths[0] if len(lengths) == 1 else None} for call in calls]


def _on_pillow(transforms: Any, image: np.ndarray) -> Any:
    from PIL import Image

    return transforms(Image.fromarray(image))


def _on_tensor(transforms: Any, image: np.ndarray) -> Any:
    import torch

    return transforms(torch.from_numpy(image.transpose(2, 0, 1).copy()))
