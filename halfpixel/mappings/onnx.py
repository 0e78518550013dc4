"""ONNX's Resize and Upsample, as ONNX Runtime computes them, and the way back: a Resize node's settings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from halfpixel.errors import HalfpixelError
from halfpixel.mappings.releases import installed
from halfpixel.mappings.schema import Descriptor, Number, Numbers, Scales, Shape, Sizes, one_of, per_axis, require_one
from halfpixel.resize import kernels
from halfpixel.resize.arithmetic import Floating
from halfpixel.resize.coordinates import Alignment, Coordinates, Crop, Grid, OnnxCorners, Stepping
from halfpixel.resize.description import Axis, Resize
from halfpixel.resize.sampling import Edges, Filter, Nearest, Rounding, Sampler
from halfpixel.resize.sizes import ByScale, Fit, FitRounding, KeepAspect, Operand, SizeRule, ToSize
from halfpixel.shapes.specs import DType, TensorSpec

ALIGNMENTS = {
    "half_pixel": Alignment.HALF_PIXEL,
    "pytorch_half_pixel": Alignment.HALF_PIXEL,
    "align_corners": Alignment.CORNERS,
    "asymmetric": Alignment.ASYMMETRIC,
    "half_pixel_symmetric": Alignment.HALF_PIXEL,
    "tf_half_pixel_for_nn": Alignment.UNSHIFTED,
    "tf_crop_and_resize": Alignment.CORNERS,
}
ROUNDINGS = {
    "floor": Rounding.FLOOR,
    "round_prefer_floor": Rounding.HALF_DOWN,
    "round_prefer_ceil": Rounding.HALF_UP,
    "ceil": Rounding.CEIL,
}
# Before opset 11 there was no nearest_mode.
LEGACY_ROUNDING = "legacy"
_FITS = {"not_larger": Fit.INSIDE, "not_smaller": Fit.AROUND}
# ONNX Runtime's kNearestModeEps, and the release that brought it.
TIE_WIDTH = 1e-6
_TIE_WIDTH_RELEASE = (1, 27)
# The opset that brought each of the later attributes and inputs.
_FIRST_OPSETS = {
    "roi": 11, "sizes": 11, "coordinate_transformation_mode": 11, "nearest_mode": 11, "cubic_coeff_a": 11,
    "exclude_outside": 11, "extrapolation_value": 11, "antialias": 18, "axes": 18, "keep_aspect_ratio_policy": 18,
}  # fmt: skip

# The start and the end of a crop along one axis, as fractions of it.
Region = tuple[float | Operand, float | Operand]
_WHOLE_AXIS = (0.0, 1.0)


class Departure(Enum):
    """A way in which ONNX Runtime plainly contradicts the specification. The specification then holds."""

    SKIPS_UNCHANGED_SIZE = "skips a resize whose size is unchanged, whatever its scale or roi"
    IGNORES_NEGATIVE_AXES = "ignores negative axes under an aspect policy"
    CROPS_CHANNELS_LAST = "crops NHWC wrongly"

    def __str__(self) -> str:
        return f"follows the ONNX specification, which ONNX Runtime contradicts here: it {self.value}"


@dataclass(frozen=True)
class Settings:
    """How a Resize node samples, whatever its sizes are."""

    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False

    def attributes(self) -> dict[str, Any]:
        """The node's attributes, less those that its mode ignores."""
        attributes: dict[str, Any] = {
            "mode": self.mode,
            "coordinate_transformation_mode": self.coordinate_transformation_mode,
        }
        if self.mode == "nearest":
            attributes["nearest_mode"] = self.nearest_mode
        if self.mode == "cubic":
            attributes["cubic_coeff_a"] = float(self.cubic_coeff_a)
        if self.mode == "cubic" or self.antialias:
            attributes["exclude_outside"] = int(self.exclude_outside)
        if self.antialias:
            attributes["antialias"] = 1
        return attributes

    def __str__(self) -> str:
        words = []
        for name, value in self.attributes().items():
            if value:
                words.append(value if isinstance(value, str) else f"{name}={value:g}")
        return ", ".join(words)

    def grid(self, stepping: Stepping, precision: DType = DType.F32) -> Grid:
        """The coordinate mode as a grid, in the arithmetic of whichever runtime reads it."""
        name = self.coordinate_transformation_mode
        return Grid(
            ALIGNMENTS[name],
            stepping,
            precision,
            lone_pixel_first=name == "pytorch_half_pixel",
            centred=name == "half_pixel_symmetric",
        )

    def sampler(self) -> Sampler:
        """The mode as a sampler, without any runtime's own handling of ties."""
        if self.mode == "nearest":
            return Nearest(ROUNDINGS.get(self.nearest_mode, Rounding.CEIL_WHEN_SHRINKING))
        kernel = kernels.TRIANGLE if self.mode == "linear" else kernels.cubic(self.cubic_coeff_a)
        return Filter(kernel, Edges.DROP if self.exclude_outside else Edges.REPEAT, self.antialias)

    def axis(self, index: int, size: SizeRule, region: Region = _WHOLE_AXIS) -> Axis:
        """One axis as the installed ONNX Runtime computes it. `region` matters only to tf_crop_and_resize."""
        coordinates: Coordinates = self.grid(Stepping.DIVIDED)
        if self.coordinate_transformation_mode == "tf_crop_and_resize":
            coordinates = Crop(start=region[0], end=region[1])
        elif self.coordinate_transformation_mode == "align_corners":
            coordinates = OnnxCorners()
        sampler = self.sampler()
        if isinstance(sampler, Nearest) and installed("onnxruntime", "onnxruntime-gpu") >= _TIE_WIDTH_RELEASE:
            sampler = replace(sampler, tie_width=TIE_WIDTH)
        return Axis(index, size, coordinates, sampler)


class Attributes(Descriptor):
    """The attributes of a Resize or Upsample node. Its inputs are in `ResizeNode`, or in a graph."""

    framework = "onnx"

    input: Shape
    op_type: Annotated[str, one_of("Resize", "Upsample")] = "Resize"
    opset: Annotated[int, Field(ge=7)] | None = None
    mode: Annotated[str, one_of("nearest", "linear", "cubic", aliases={"bilinear": "linear"})] = "nearest"
    coordinate_transformation_mode: Annotated[str, one_of(*ALIGNMENTS)] = "half_pixel"
    nearest_mode: Annotated[str, one_of(*ROUNDINGS)] = "round_prefer_floor"
    cubic_coeff_a: Number = -0.75
    exclude_outside: bool = False
    extrapolation_value: float = 0.0
    antialias: bool = False
    axes: tuple[int, ...] | None = None
    keep_aspect_ratio_policy: Annotated[str, one_of("stretch", *_FITS)] = "stretch"

    @property
    def version(self) -> int:
        """The stated opset, or else Upsample's last, or for Resize one that has every attribute."""
        if self.opset:
            return self.opset
        return 9 if self.op_type == "Upsample" else 19

    def settings(self) -> Settings:
        """How the node samples. Before opset 11 the coordinates and the rounding were not a choice."""
        if self.version < 11:
            return Settings(self.mode, "asymmetric", LEGACY_ROUNDING)
        filters = self.mode != "nearest"
        return Settings(
            self.mode,
            self.coordinate_transformation_mode,
            self.nearest_mode,
            cubic_coeff_a=float(np.float32(self.cubic_coeff_a)),
            exclude_outside=self.exclude_outside and filters,
            antialias=self.antialias and filters,
        )

    def listed_axes(self) -> list[int]:
        """The axes that the scales, sizes and roi speak of, counted from the front."""
        rank = self.input.rank
        if not self.axes:
            return list(range(rank))
        axes = [axis % rank for axis in self.axes if -rank <= axis < rank]
        if len(set(axes)) != len(self.axes):
            raise HalfpixelError(f"axes {list(self.axes)} must be distinct axes of an input of rank {rank}")
        return axes

    def size_rules(
        self, scales: Sequence[float | Operand] | None, sizes: Sequence[int | Operand] | None
    ) -> dict[int, SizeRule]:
        """The size rule of each listed axis, from the node's `scales` or its `sizes`."""
        require_one(scales=scales, sizes=sizes)
        axes = self.listed_axes()
        if scales is not None:
            if self.op_type == "Upsample" and any(isinstance(scale, float) and scale < 1 for scale in scales):
                raise HalfpixelError("Upsample only enlarges, and a scale is below 1; export with opset 11 or later")
            rules: dict[int, SizeRule] = {}
            for axis, scale in zip(axes, per_axis("scales", scales, len(axes)), strict=True):
                factor = scale if isinstance(scale, Operand) else float(np.float32(scale))
                rules[axis] = ByScale(factor, DType.F32)
            return rules
        box = tuple(zip(axes, per_axis("sizes", sizes or (), len(axes)), strict=True))
        if self.keep_aspect_ratio_policy == "stretch":
            return {axis: ToSize(size) for axis, size in box}
        return dict.fromkeys(axes, KeepAspect(box, _FITS[self.keep_aspect_ratio_policy], FitRounding.ONNX))

    def regions(self, roi: Sequence[float | Operand] | None) -> dict[int, Region]:
        """The crop of each listed axis, if the node crops. `roi` holds all the starts, and then all the ends."""
        if self.settings().coordinate_transformation_mode != "tf_crop_and_resize" or not roi:
            return {}
        axes = self.listed_axes()
        roi = per_axis("roi", roi, 2 * len(axes))
        return {axis: (roi[i], roi[i + len(axes)]) for i, axis in enumerate(axes)}

    def along(self, sizes: Mapping[int, SizeRule], regions: Mapping[int, Region]) -> Resize:
        """The resize with these size rules and crops, innermost axis first, less the axes that stay as they are."""
        settings = self.settings()
        axes = []
        for index, size in sorted(sizes.items(), reverse=True):
            region = regions.get(index, _WHOLE_AXIS)
            if region != _WHOLE_AXIS or not _is_unchanged(self.input, index, size):
                axes.append(settings.axis(index, size, region))
        # ONNX Runtime truncates an interpolated integer, except in its antialias kernels.
        resize = Resize(self.input, tuple(axes), self.extrapolation_value, Floating(truncates=not settings.antialias))
        return replace(resize, notes=tuple(map(str, self.departures(resize))))

    def resize(self) -> Resize:
        raise HalfpixelError("scales and sizes are both missing: give one")

    def departures(self, resize: Resize) -> list[Departure]:
        """Where ONNX Runtime would not compute `resize`, which is what these attributes mean."""
        found = []
        extents = [resize.known_extent(axis) for axis in resize.axes]
        unchanged = [extent is not None and extent.n == extent.o for extent in extents]
        is_skipped = any(unchanged) if self.antialias else all(unchanged)
        if resize.axes and is_skipped:
            found.append(Departure.SKIPS_UNCHANGED_SIZE)
        if self.keep_aspect_ratio_policy != "stretch" and any(axis < 0 for axis in self.axes or ()):
            found.append(Departure.IGNORES_NEGATIVE_AXES)
        is_channels_last = self.input.rank == 4 and any(axis.index == 1 for axis in resize.axes)
        if is_channels_last and self.mode != "nearest" and self.coordinate_transformation_mode == "tf_crop_and_resize":
            found.append(Departure.CROPS_CHANNELS_LAST)
        return found


class ResizeNode(Attributes):
    """A whole Resize or Upsample node: its attributes, and its other inputs as constants."""

    roi: Numbers | None = None
    scales: Scales | None = None
    sizes: Sizes | None = None

    def resize(self) -> Resize:
        for name in sorted(self.model_fields_set & _FIRST_OPSETS.keys()):
            if self.version < _FIRST_OPSETS[name]:
                raise HalfpixelError(f"{name} needs opset {_FIRST_OPSETS[name]} or later, not {self.version}")
        if self.mode == "cubic" and self.version < 11:
            raise HalfpixelError(f"mode 'cubic' needs opset 11 or later, not {self.version}")
        if self.op_type == "Upsample" and self.version > 9:
            raise HalfpixelError("Upsample ended with opset 9; use Resize")
        if self.antialias and self.mode == "nearest":
            raise HalfpixelError("antialias conflicts with mode 'nearest'")
        if self.input.rank == 0:
            raise HalfpixelError("a scalar can't be resized: its rank is 0")
        return self.along(self.size_rules(self.scales or None, self.sizes or None), self.regions(self.roi))


def has_runtime_kernel(resize: Resize, settings: Settings) -> bool:
    """Whether ONNX Runtime has a kernel for this mode on these axes, as its ScalesValidation decides."""
    rank = resize.input.rank
    indices = {axis.index for axis in resize.axes}
    is_nchw = rank == 4 and indices <= {2, 3}
    is_nhwc = rank == 4 and indices <= {1, 2}
    is_ncdhw = rank == 5 and indices <= {2, 3, 4}
    if settings.mode == "nearest" or rank == 2 or is_nchw:
        return True
    if settings.mode == "linear":
        return rank == 3 or is_nhwc or is_ncdhw
    return is_nhwc and settings.antialias


def _is_unchanged(input: TensorSpec, index: int, size: SizeRule) -> bool:
    """Whether the rule is a scale of one, or the axis's own fixed length."""
    if isinstance(size, ByScale):
        return size.factor == 1
    return isinstance(size, ToSize) and size.size == input.dims[index].size
