"""What `preprocess=` says: resize, crop, scale, mean, std and layout, in that order."""

from __future__ import annotations

from dataclasses import dataclass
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
_SIZE_ARGUMENTS = ("size", "dsize", "scalefactor", "fx", "fy", "box")


class Steps(BaseModel):
    """A pipeline as the user writes it. Users keep these in files, so the keys are fixed for good."""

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
        """The steps in a mapping, with its keys in any spelling."""
        steps = validate(cls, named_fields(document, "preprocess"), "preprocess")
        if steps.shortest_edge and steps.letterbox:
            raise HalfpixelError("preprocess: shortest_edge and letterbox conflict: give only one")
        if (steps.shortest_edge or steps.letterbox) and steps.resize is None:
            raise HalfpixelError('preprocess: say which library resizes, as in "resize": {"framework": "pillow"}')
        if 0 in (steps.std or ()):
            raise HalfpixelError("preprocess: std can't be zero")
        return steps

    def stated_input(self) -> TensorSpec | None:
        """The raw image's shape, if the resize's descriptor gives it."""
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
        """The raw image's axes. A batch has its channels last if that axis is short, unless PyTorch resizes it."""
        if self.raw.rank < 4:
            return "HWC"[: self.raw.rank]
        last = self.raw.dims[3].size
        return "NHWC" if last and last <= _MOST_CHANNELS and not self._is_torch else "NCHW"

    @property
    def resize_layout(self) -> str:
        """The axes that the resize sees. PyTorch resizes NCHW, so an HWC image is turned for it."""
        return "NCHW" if self._is_torch else self.raw_layout

    @property
    def output_layout(self) -> str:
        return self.steps.layout or ("NCHW" if self.raw_layout == "NCHW" else "NHWC")

    @cached_property
    def call(self) -> Descriptor | None:
        """The resize's descriptor. Where the size keeps the aspect, it has the box as a stand-in for it."""
        if self.steps.resize is None:
            return None
        fields = named_fields(self.steps.resize, "resize")
        kind = schema_for(fields)
        if self._box is not None:
            if not issubclass(kind, ImageDescriptor):
                raise HalfpixelError("shortest_edge and letterbox work with pillow, opencv, torch and tensorflow")
            if sized := [name for name in fields if spelling(name) in _SIZE_ARGUMENTS]:
                raise HalfpixelError(
                    f"the resize's {sized[0]} conflicts with shortest_edge and letterbox; leave it out"
                )
            fields |= kind.size_arguments(*self._box)
        spec = arranged(self.raw, self.raw_layout, self.resize_layout)
        return parse_descriptor(fields, default_input=spec).with_input(spec)

    @cached_property
    def resize(self) -> Resize | None:
        """The resize over all the raw shapes, with the size rule that keeps the aspect."""
        if not isinstance(self.call, ImageDescriptor) or self._box is None:
            return self.call.resize() if self.call else None
        box = tuple(zip(map(self.resize_layout.index, "HW"), self._box, strict=True))
        fit = (Fit.AROUND, FitRounding.FLOOR) if self.steps.shortest_edge else (Fit.INSIDE, FitRounding.NEAREST)
        return self.call.resize_to([KeepAspect(box, *fit)] * 2)

    def describe_resize(self) -> str:
        """The resize in a few words."""
        assert self.call is not None
        if self._box is None:
            return str(self.call)
        arguments = [f"{name}={value}" for name, value in self.call.arguments().items() if "size" not in name]
        edge = self.steps.shortest_edge
        sizing = f"shortest_edge={edge}" if edge else f"letterbox={list(self._box)}"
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
        """What the model is fed."""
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
        return TensorSpec(DType.F32, spec.dims)

    @property
    def _is_torch(self) -> bool:
        if self.steps.resize is None:
            return False
        return schema_for(named_fields(self.steps.resize, "resize")).framework == "torch"

    @property
    def _box(self) -> tuple[int, ...] | None:
        """The height and width that a resize which keeps the aspect fits the image around or inside."""
        return (self.steps.shortest_edge,) * 2 if self.steps.shortest_edge else self.letterbox


def rearrangement(source: str, wanted: str) -> tuple[list[int], list[int]]:
    """From one layout to another with at least its axes: the order of the axes there are, and where the new ones go."""
    order = [source.index(letter) for letter in wanted if letter in source]
    added = [axis for axis, letter in enumerate(wanted) if letter not in source]
    return order, added


def arranged(spec: TensorSpec, source: str, wanted: str) -> TensorSpec:
    """The shape in another layout, whose new axes have a length of one."""
    dims = dict(zip(source, spec.dims, strict=True))
    return TensorSpec(spec.dtype, tuple(dims.get(letter, Dim(1)) for letter in wanted))
