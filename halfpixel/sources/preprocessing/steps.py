"""What `preprocess=` says: resize, pad or crop, scale, mean, std and layout, in that order."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict

from halfpixel.errors import HalfpixelError
from halfpixel.mappings.descriptors import named_fields, validate
from halfpixel.mappings.schema import Number, Numbers, Size, Sizes, one_of, per_axis
from halfpixel.shapes.notation import parse_shape
from halfpixel.shapes.specs import TensorSpec

# The name of the output that `box_mapping` adds.
BOX_MAPPING = "box_mapping"
_CONFLICTS = (("shortest_edge", "letterbox"), ("longest_edge", "letterbox"), ("crop", "pad_to_multiple"))
_LETTERBOX_GREY = 114


class Steps(BaseModel):
    """A pipeline as the user writes it. Users keep these in files, so the keys are fixed for good."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    channels: Annotated[str, one_of("RGB", "BGR")] = "RGB"
    resize: dict[str, Any] | None = None
    resize_floats: bool = False
    # These give the resize its size.
    shortest_edge: Size | None = None
    longest_edge: Size | None = None
    letterbox: Sizes | None = None
    rounding: Annotated[str, one_of("transformers", "torchvision")] = "transformers"
    pad_to_multiple: Size | None = None
    pad_value: Number | None = None
    crop: Sizes | None = None
    scale: Number | None = None
    mean: Numbers | None = None
    std: Numbers | None = None
    layout: Annotated[str, one_of("NCHW", "NHWC")] | None = None
    box_mapping: bool = False

    @classmethod
    def parse(cls, document: Any) -> Steps:
        """The steps in a mapping, with its keys in any spelling."""
        steps = validate(cls, named_fields(document, "preprocess"), "preprocess")
        for first, second in _CONFLICTS:
            if getattr(steps, first) and getattr(steps, second):
                raise HalfpixelError(f"preprocess: {first} and {second} conflict: give only one")
        if (steps.sizing or steps.resize_floats) and steps.resize is None:
            raise HalfpixelError('preprocess: say which library resizes, as in "resize": {"framework": "pillow"}')
        if steps.longest_edge and steps.longest_edge < (steps.shortest_edge or 0):
            raise HalfpixelError("preprocess: longest_edge can't be less than shortest_edge")
        if 0 in (steps.std or ()):
            raise HalfpixelError("preprocess: std can't be zero")
        return steps

    @property
    def sizing(self) -> dict[str, object]:
        """The keys that give the resize a size which keeps the aspect."""
        box = self.box and list(self.box)
        keys = {"shortest_edge": self.shortest_edge, "longest_edge": self.longest_edge, "letterbox": box}
        return {name: value for name, value in keys.items() if value}

    @property
    def box(self) -> tuple[int, ...] | None:
        """The letterbox's height and width."""
        return self.letterbox and per_axis("letterbox", self.letterbox, 2, repeats=True)

    @property
    def window(self) -> tuple[int, ...] | None:
        """The crop's height and width."""
        return self.crop and per_axis("crop", self.crop, 2, repeats=True)

    @property
    def padding(self) -> float | None:
        """The raw level of a padded pixel, or None where it is zero once the image is normalised."""
        return _LETTERBOX_GREY if self.pad_value is None and self.letterbox else self.pad_value

    def stated_input(self) -> TensorSpec | None:
        """The raw image's shape, if the resize's descriptor gives it."""
        stated = named_fields(self.resize or {}, "resize").get("input")
        return None if stated is None else parse_shape(stated)
