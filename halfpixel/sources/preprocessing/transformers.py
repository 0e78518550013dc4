"""Read the settings of a `transformers` image processor."""

from typing import Any

from halfpixel.errors import HalfpixelError
from halfpixel.mappings.pillow import FILTERS
from halfpixel.sources.preprocessing.processors import Processor, resizes

# From this shortest edge on, ConvNeXt's processor warps the image and doesn't crop it.
_CONVNEXT_WARPS = 384


def read(processor: Any) -> Processor:
    fields: dict[str, Any] = {}
    if getattr(processor, "do_center_crop", False):
        fields["crop"] = [processor.crop_size["height"], processor.crop_size["width"]]
    if getattr(processor, "do_rescale", False):
        fields["scale"] = processor.rescale_factor
    if getattr(processor, "do_normalize", False):
        fields |= {"mean": processor.image_mean, "std": processor.image_std}
    if getattr(processor, "do_pad", False) and getattr(processor, "pad_size", None):
        fields["pad_to_multiple"] = processor.pad_size["height"]
    resizings = _resizings(processor) if getattr(processor, "do_resize", False) else [{}]
    return Processor(
        type(processor).__name__,
        lambda image: processor(images=image, input_data_format="channels_last")["pixel_values"][0],
        [fields | resizing for resizing in resizings],
    )


def _resizings(processor: Any) -> list[dict[str, Any]]:
    """The steps that resize. With torchvision installed, a processor may do that through PyTorch and not Pillow."""
    size = {key: value for key, value in dict(processor.size).items() if value}
    if share := size.keys() == {"shortest_edge"} and getattr(processor, "crop_pct", None):
        edge = size["shortest_edge"]
        warps = edge >= _CONVNEXT_WARPS
        size = {"height": edge, "width": edge} if warps else {"shortest_edge": int(edge / share), "crop": edge}
    fixed = [size.pop("height"), size.pop("width")] if size.keys() == {"height", "width"} else None
    if not size.keys() <= {"shortest_edge", "longest_edge", "crop"}:
        raise HalfpixelError(
            f"{type(processor).__name__} sizes images by {size}, which has no pipeline; write one by hand"
        )
    return [{"resize": resize, **size} for resize in resizes(FILTERS[int(processor.resample)], fixed)]
