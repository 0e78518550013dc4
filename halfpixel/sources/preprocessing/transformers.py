"""Read the settings of a `transformers` image processor."""

from typing import Any

import numpy as np

from halfpixel.errors import HalfpixelError
from halfpixel.mappings.pillow import FILTERS
from halfpixel.sources.preprocessing.processors import Processor, is_a, resizes
from halfpixel.sources.preprocessing.steps import ROUNDINGS

# From this shortest edge on, ConvNeXt's processor warps the image and doesn't crop it.
_CONVNEXT_WARPS = 384
_YOLOS_PATCH = 16


def read(processor: Any) -> Processor:
    fields = _normalising(processor) | _framing(processor)
    resizings = _resizings(processor) if getattr(processor, "do_resize", False) else [{}]
    return Processor(
        type(processor).__name__,
        lambda image: processor(images=image, input_data_format="channels_last")["pixel_values"][0],
        [fields | resizing for resizing in resizings],
    )


def _normalising(processor: Any) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if getattr(processor, "do_flip_channel_order", False):
        fields["model_channels"] = "BGR"
    if getattr(processor, "do_rescale", False):
        fields["scale"] = processor.rescale_factor
    if getattr(processor, "do_normalize", False):
        fields |= {"mean": processor.image_mean, "std": processor.image_std}
    # EfficientNet's processor may take one off, and may divide by the deviation twice.
    if getattr(processor, "rescale_offset", False) and "scale" in fields:
        fields["mean"] = np.add(fields.get("mean", 0), 1).tolist()
    if getattr(processor, "include_top", False):
        fields["std"] = np.multiply(fields.get("std", 1), processor.image_std).tolist()
    return fields


def _framing(processor: Any) -> dict[str, Any]:
    """The steps that crop and pad."""
    if getattr(processor, "do_center_crop", False):
        crop = [processor.crop_size["height"], processor.crop_size["width"]]
        least = min(filter(None, _size(processor).values()), default=max(crop))
        return {"crop": crop, "pad_value": 0} if least < max(crop) else {"crop": crop}
    if not getattr(processor, "do_pad", False):
        return {}
    if getattr(processor, "pad_size", None):
        return {"pad_to_multiple": processor.pad_size["height"]}
    if _is_of(processor, "DPT"):
        return {"pad_to_multiple": processor.size_divisor, "pad_centred": True}
    return {"pad_to_square": True, "blur": True} if _is_of(processor, "Owlv2") else {}


def _resizings(processor: Any) -> list[dict[str, Any]]:
    """The steps that resize. With torchvision installed, a processor may do that through PyTorch and not Pillow."""
    size, multiples = _size(processor), _multiples(processor)
    if share := size.keys() == {"shortest_edge"} and getattr(processor, "crop_pct", None):
        edge = size["shortest_edge"]
        warps = edge >= _CONVNEXT_WARPS
        size = {"height": edge, "width": edge} if warps else {"shortest_edge": int(edge / share), "crop": edge}
    fixed = [size.pop("height"), size.pop("width")] if size.keys() == {"height", "width"} else None
    if not (fixed or size or multiples) or not size.keys() <= {"shortest_edge", "longest_edge", "crop"}:
        raise HalfpixelError(
            f"{type(processor).__name__} sizes images by {size}, which has no pipeline; write one by hand"
        )

    sizings: list[tuple[list[int] | None, dict[str, Any]]] = [(fixed, size)] if fixed or size else []
    if fixed and getattr(processor, "keep_aspect_ratio", False):
        sizings = [(None, {"least_scaling": fixed} | multiples)]
    elif fixed and multiples:
        rounded, multiple = ROUNDINGS[multiples["size_rounding"]], multiples["size_multiple"]
        sizings.append(([rounded(length / multiple) * multiple for length in fixed], {}))
    elif multiples:
        sizings.insert(0, (None, size | multiples))

    readings, name = [], FILTERS[int(processor.resample)]
    for lengths, keys in sizings:
        pillow, torch = resizes(name, lengths, antialias=not _is_of(processor, "Owlv2"))
        on_floats: dict[str, Any] = {"resize": torch, "resize_floats": True}
        calls = [on_floats] if _is_of(processor, "Owlv2") else [{"resize": pillow}, {"resize": torch}, on_floats]
        readings += [call | keys for call in calls]
    return readings


def _size(processor: Any) -> dict[str, Any]:
    return {key: value for key, value in dict(getattr(processor, "size", None) or {}).items() if value}


def _multiples(processor: Any) -> dict[str, Any]:
    """How it may round the resized image's size."""
    if _is_of(processor, "Yolos"):
        return {"size_multiple": _YOLOS_PATCH, "size_rounding": "down"}
    if multiple := getattr(processor, "ensure_multiple_of", None):
        return {"size_multiple": multiple, "size_rounding": "nearest"}
    if multiple := getattr(processor, "size_divisor", None):
        return {"size_multiple": multiple, "size_rounding": "down" if _is_of(processor, "GLPN") else "up"}
    return {}


def _is_of(processor: Any, model: str) -> bool:
    return is_a(processor, *(f"{model}ImageProcessor{backend}" for backend in ("", "Fast", "Pil")))
