"""What `preprocess=` says: resize, crop, scale, mean, std and layout, in that order."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict

from halfpixel.errors import HalfpixelError
from halfpixel.mappings.descriptors import named_fields, parse_descriptor, schema_for, validate
from halfpixel.mappings.schema import (
    Descriptor,
    ImageDescriptor,
    Number,
    Numbers,
    Size,
    Sizes,
    one_of,
    per_axis,
    spelling,
)
from halfpixel.resize.description import Resize
from halfpixel.resize.sizes import Fit, FitRounding, KeepAspect
from halfpixel.shapes.notation import parse_shape
from halfpixel.shapes.specs import Dim, DType, TensorSpec

_MOST_CHANNELS = 4


class Steps(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    resize: dict[str, Any] | None = None
    # Either of these gives the resize its size.
    shortest_edge: Size | None = None
    letterbox: Sizes | None = None
    pad_value: Number = 114
    crop: Sizes | None = None
    scale: Number | None = None
    mean: Numbers | None = None
    std: Numbers | None = None
    layout: Annotated[str, one_of("NCHW", "NHWC")] | None = None

    @classmethod
    def parse(cls, document: Any) -> Steps:
        steps = validate(cls, named_fields(document, "preprocess"), "preprocess")
        if steps.shortest_edge and steps.letterbox:
            raise HalfpixelError("preprocess: shortest_edge and letterbox conflict: give only one")
        if (steps.shortest_edge or steps.letterbox) and steps.resize is None:
            raise HalfpixelError('preprocess: say which library resizes, as in "resize": {"framework": "pillow"}')
        if 0 in (steps.std or ()):
            raise HalfpixelError("preprocess: std can't be zero")
        return steps

    def stated_input(self) -> TensorSpec | None:
        stated = named_fields(self.resize or {}, "resize").get("input")
        return None if stated is None else parse_shape(stated)


@dataclass(frozen=True)
class Pipeline:
    """The steps for a raw image of this shape: HW, HWC, NHWC or NCHW."""

    steps: Steps
    raw: TensorSpec

    def __post_init__(self) -> None:
        if self.raw.rank not in (2, 3, 4):
            raise HalfpixelError(
                f"the raw image must be HW, HWC, NHWC or NCHW, such as u8[480,640,3], and is {self.raw}"
            )
        channels = self.output.dims[self.output_layout.index("C")].size
        for name, values in (("mean", self.steps.mean), ("std", self.steps.std)):
            if values is not None and channels:
                per_axis(name, values, channels, repeats=True)

    @cached_property
    def raw_layout(self) -> str:
        if self.raw.rank < 4:
            return "HWC"[: self.raw.rank]
        is_last = (self.raw.dims[3].size or _MOST_CHANNELS + 1) <= _MOST_CHANNELS and not self._is_torch
        return "NHWC" if is_last else "NCHW"

    @property
    def resize_layout(self) -> str:
        """PyTorch resizes NCHW, so an HWC image is turned for it."""
        return "NCHW" if self._is_torch else self.raw_layout

    @property
    def output_layout(self) -> str:
        return self.steps.layout or ("NCHW" if self.raw_layout == "NCHW" else "NHWC")

    @cached_property
    def call(self) -> Descriptor | None:
        """Where the size keeps the aspect, this has a stand-in for it."""
        if self.steps.resize is None:
            return None
        fields = named_fields(self.steps.resize, "resize")
        kind = schema_for(fields)
        if self._box is not None:
            if not issubclass(kind, ImageDescriptor):
                raise HalfpixelError("shortest_edge and letterbox work with pillow, opencv, torch and tensorflow")
            if sized := [
                name for name in fields if spelling(name) in ("size", "dsize", "scalefactor", "fx", "fy", "box")
            ]:
                raise HalfpixelError(
                    f"the resize's {sized[0]} conflicts with shortest_edge and letterbox; leave it out"
                )
            fields |= kind.size_arguments(*self._box)
        spec = arranged(self.raw, self.raw_layout, self.resize_layout)
        return parse_descriptor(fields, default_input=spec).with_input(spec)

    @cached_property
    def resize(self) -> Resize | None:
        if not isinstance(self.call, ImageDescriptor) or self._box is None:
            return self.call.resize() if self.call else None
        box = tuple(zip(map(self.resize_layout.index, "HW"), self._box, strict=True))
        fit = (Fit.AROUND, FitRounding.FLOOR) if self.steps.shortest_edge else (Fit.INSIDE, FitRounding.NEAREST)
        return self.call.resize_to([KeepAspect(box, *fit)] * 2)

    def describe_resize(self) -> str:
        assert self.call is not None
        if self._box is None:
            return str(self.call)
        arguments = [f"{name}={value}" for name, value in self.call.arguments().items() if "size" not in name]
        sizing = (
            f"shortest_edge={self.steps.shortest_edge}" if self.steps.shortest_edge else f"letterbox={list(self._box)}"
        )
        return f"{self.call.framework}({', '.join([*arguments, sizing])})"

    @cached_property
    def resized(self) -> TensorSpec:
        return self.resize.output if self.resize else self.raw

    @property
    def letterbox(self) -> tuple[int, ...] | None:
        return self.steps.letterbox and per_axis("letterbox", self.steps.letterbox, 2, repeats=True)

    @property
    def crop(self) -> tuple[int, ...] | None:
        return self.steps.crop and per_axis("crop", self.steps.crop, 2, repeats=True)

    @cached_property
    def output(self) -> TensorSpec:
        spec = arranged(self.resized, self.resize_layout, self.output_layout)
        axes = [self.output_layout.index(letter) for letter in "HW"]
        if self.letterbox:
            spec = spec.with_dims(dict(zip(axes, map(Dim, self.letterbox), strict=True)))
        if self.crop:
            smallest = [max(spec.dims[axis].smallest, self.steps.shortest_edge or 1) for axis in axes]
            if any(size > least for size, least in zip(self.crop, smallest, strict=True)):
                raise HalfpixelError(
                    f"the crop {list(self.crop)} is larger than the image, which may be as small as {smallest}"
                )
            spec = spec.with_dims(dict(zip(axes, map(Dim, self.crop), strict=True)))
        return replace(spec, dtype=DType.F32)

    @property
    def _is_torch(self) -> bool:
        return (
            self.steps.resize is not None and schema_for(named_fields(self.steps.resize, "resize")).framework == "torch"
        )

    @property
    def _box(self) -> tuple[int, ...] | None:
        return (self.steps.shortest_edge,) * 2 if self.steps.shortest_edge else self.letterbox


def rearrangement(source: str, wanted: str) -> tuple[list[int], list[int]]:
    """From one layout to another with at least its axes: the order of the axes there are, and where the new ones go."""
    return [source.index(letter) for letter in wanted if letter in source], [
        i for i, letter in enumerate(wanted) if letter not in source
    ]


def arranged(spec: TensorSpec, source: str, wanted: str) -> TensorSpec:
    return TensorSpec(
        spec.dtype, tuple(spec.dims[source.index(letter)] if letter in source else Dim(1) for letter in wanted)
    )
