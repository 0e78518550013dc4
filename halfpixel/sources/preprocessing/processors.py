"""A `transformers` image processor as a pipeline."""

from typing import Any

import numpy as np

from halfpixel.errors import HalfpixelError, failing_as
from halfpixel.mappings.pillow import FILTERS
from halfpixel.progress import quietly
from halfpixel.resize import allowances
from halfpixel.shapes.seeded import noise
from halfpixel.shapes.specs import DType, TensorSpec
from halfpixel.sources.preprocessing import oracle
from halfpixel.sources.preprocessing.pipeline import Pipeline, Steps

# From this shortest edge on, ConvNeXt's processor warps the image and doesn't crop it.
_CONVNEXT_WARPS = 384
# Odd and unequal, both ways round, so that each rounding of a size or a crop shows.
_TRIED_SHAPES = ((301, 450, 3), (517, 190, 3))
_TORCH_MODES = {"NEAREST": "nearest-exact", "BILINEAR": "bilinear", "BICUBIC": "bicubic", "LANCZOS": "lanczos"}


def is_processor(candidate: object) -> bool:
    """Whether this is an image processor. Asking doesn't import `transformers`."""
    return any(kind.__name__ == "BaseImageProcessor" for kind in type(candidate).__mro__)


def process(processor: Any, image: np.ndarray) -> np.ndarray:
    """The processor's own result for an HWC image, as a batch of one."""
    with quietly("transformers"), failing_as(f"{type(processor).__name__} fails"):
        return np.asarray(processor(images=image, input_data_format="channels_last")["pixel_values"][0])[None]


def steps_of(processor: Any) -> Steps:
    """The processor as steps. They are read from its settings, and then held to what it really does."""
    name = type(processor).__name__
    fields: dict[str, Any] = {"layout": "NCHW"}
    if getattr(processor, "do_center_crop", False):
        fields["crop"] = [processor.crop_size["height"], processor.crop_size["width"]]
    if getattr(processor, "do_rescale", False):
        fields["scale"] = processor.rescale_factor
    if getattr(processor, "do_normalize", False):
        fields |= {"mean": processor.image_mean, "std": processor.image_std}
    # With torchvision installed, a processor may resize through PyTorch and not through Pillow.
    for library in ("pillow", "torch"):
        steps = Steps.parse(fields | (_resizing(processor, library) if getattr(processor, "do_resize", False) else {}))
        if all(_agrees(steps, processor, shape) for shape in _TRIED_SHAPES):
            return steps
    raise HalfpixelError(f"{name} does more than resize, crop, rescale and normalise; write the pipeline out by hand")


def _resizing(processor: Any, library: str) -> dict[str, Any]:
    """The steps that resize, if the processor does that through this library."""
    size = {key: value for key, value in dict(processor.size).items() if value}
    filter_name = FILTERS[int(processor.resample)]
    resize: dict[str, Any] = {"framework": "pillow", "resample": filter_name}
    if library == "torch":
        resize = {
            "framework": "torch",
            "mode": _TORCH_MODES.get(filter_name, "bilinear"),
            "antialias": filter_name != "NEAREST",
        }
    if size.keys() == {"shortest_edge"}:
        edge, share = size["shortest_edge"], getattr(processor, "crop_pct", None)
        if not share:
            return {"resize": resize, "shortest_edge": edge}
        if edge < _CONVNEXT_WARPS:
            return {"resize": resize, "shortest_edge": int(edge / share), "crop": edge}
        size = {"height": edge, "width": edge}
    if size.keys() != {"height", "width"}:
        raise HalfpixelError(
            f"{type(processor).__name__} sizes images by {size}, which has no pipeline; write one by hand"
        )
    ordered = [size["height"], size["width"]]
    return {"resize": resize | {"size": ordered if library == "torch" else ordered[::-1]}}


def _agrees(steps: Steps, processor: Any, shape: tuple[int, ...]) -> bool:
    """Whether the steps give what the processor gives, on noise of this shape."""
    image = noise(DType.U8, shape, np.random.default_rng(0))
    ours, theirs = oracle.run(Pipeline(steps, TensorSpec.of(image)), image), process(processor, image)
    return ours.shape == theirs.shape and bool(
        np.allclose(ours, theirs, rtol=allowances.PROCESSOR, atol=allowances.PROCESSOR)
    )
