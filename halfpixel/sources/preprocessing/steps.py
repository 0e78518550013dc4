"""What `preprocess=` says: resize, pad or crop, scale, mean, std and layout, in that order."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import product
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict

from halfpixel.errors import HalfpixelError
from halfpixel.mappings.descriptors import named_fields, validate
from halfpixel.mappings.schema import Number, Numbers, Size, Sizes, one_of, per_axis
from halfpixel.shapes.notation import parse_shape
from halfpixel.shapes.specs import TensorSpec

# The name of the output that `box_mapping` adds.
BOX_MAPPING = "box_mapping"
ROUNDINGS: dict[str, Callable[[float], int]] = {"nearest": round, "down": math.floor, "up": math.ceil}
_SIZING = ("shortest_edge", "longest_edge", "letterbox", "least_scaling", "size_multiple")
_CONFLICTS = (
    *product(["letterbox", "least_scaling"], ["shortest_edge", "longest_edge"]),
    *product(["letterbox"], ["least_scaling", "size_multiple"]),
    *product(["pad_to_square"], [*_SIZING, "pad_to_multiple", "crop", "box_mapping"]),
    ("crop", "pad_to_multiple"),
)
_LETTERBOX_GREY = 114


class Steps(BaseModel):
    """A pipeline as the user writes it. Users keep these in files, so the keys are fixed for good."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, protected_namespaces=())

    channels: Annotated[str, one_of("RGB", "BGR")] = "RGB"
    model_channels: Annotated[str, one_of("RGB", "BGR")] = "RGB"
    pad_to_square: bool = False
    blur: bool = False
    resize: dict[str, Any] | None = None
    resize_floats: bool = False
    # These give the resize its size.
    shortest_edge: Size | None = None
    longest_edge: Size | None = None
    letterbox: Sizes | None = None
    least_scaling: Sizes | None = None
    size_multiple: Size | None = None
    size_rounding: Annotated[str, one_of(*ROUNDINGS)] = "nearest"
    rounding: Annotated[str, one_of("transformers", "torchvision")] = "transformers"
    pad_to_multiple: Size | None = None
    pad_centred: bool = False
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
        if (steps.sizing or steps.resize_floats or steps.pad_to_square) and steps.resize is None:
            raise HalfpixelError('preprocess: say which library resizes, as in "resize": {"framework": "pillow"}')
        if steps.longest_edge and steps.longest_edge < (steps.shortest_edge or 0):
            raise HalfpixelError("preprocess: longest_edge can't be less than shortest_edge")
        if steps.blur and not (steps.pad_to_square and steps.resize_floats):
            raise HalfpixelError("preprocess: blur goes only with pad_to_square and resize_floats")
        if 0 in (steps.std or ()):
            raise HalfpixelError("preprocess: std can't be zero")
        return steps

    @property
    def sizing(self) -> dict[str, object]:
        """The keys that work out the resize's size from the raw image's."""
        given = {key: value for key in _SIZING if (value := getattr(self, key))}
        return {key: _pair(key, value) if isinstance(value, tuple) else value for key, value in given.items()}

    @property
    def flips_channels(self) -> bool:
        return self.channels != self.model_channels

    @property
    def pads_both_sides(self) -> bool:
        return bool(self.letterbox or self.pad_centred)

    @property
    def aim(self) -> list[int] | None:
        """The height and the width of `least_scaling`."""
        return _pair("least_scaling", self.least_scaling) if self.least_scaling else None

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
        if self.pad_value is None and (self.letterbox or self.pad_to_square):
            return _LETTERBOX_GREY if self.letterbox else 0
        return self.pad_value

    def stated_input(self) -> TensorSpec | None:
        """The raw image's shape, if the resize's descriptor gives it."""
        stated = named_fields(self.resize or {}, "resize").get("input")
        return None if stated is None else parse_shape(stated)


def _pair(key: str, lengths: tuple[int, ...]) -> list[int]:
    return list(per_axis(key, lengths, 2, repeats=True))
