"""TensorRT's `IResizeLayer`, by its documented formulas in exact arithmetic, and the way back: a layer's settings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator

from halfpixel.errors import HalfpixelError
from halfpixel.limits import MAX_RANK
from halfpixel.mappings.onnx import Settings
from halfpixel.mappings.schema import (
    Descriptor,
    Number,
    Scales,
    Shape,
    Sizes,
    one_of,
    per_axis,
    require_input,
    require_one,
)
from halfpixel.resize.coordinates import Stepping
from halfpixel.resize.description import Axis, Resize
from halfpixel.resize.sizes import ByScale, SizeRule, ToSize
from halfpixel.shapes.specs import DType

# Each in the order of TensorRT's enum, with ONNX's word for it.
_MODES = {"NEAREST": "nearest", "LINEAR": "linear", "CUBIC": "cubic"}
_TRANSFORMATIONS = {"ALIGN_CORNERS": "align_corners", "ASYMMETRIC": "asymmetric", "HALF_PIXEL": "half_pixel"}
_ROUNDINGS = {"HALF_UP": "round_prefer_ceil", "HALF_DOWN": "round_prefer_floor", "FLOOR": "floor", "CEIL": "ceil"}
_ROUNDING_NAMES = {word: name for name, word in _ROUNDINGS.items()}

# The enum that each of the layer's attributes takes.
ENUMS = {
    "resize_mode": "InterpolationMode",
    "coordinate_transformation": "ResizeCoordinateTransformation",
    "selector_for_single_pixel": "ResizeSelector",
    "nearest_rounding": "ResizeRoundMode",
}
# The coordinate modes of ONNX that a layer has.
COORDINATE_MODES = frozenset({*_TRANSFORMATIONS.values(), "pytorch_half_pixel"})
# How many of the innermost axes a layer can resize.
INNERMOST_AXES = {"nearest": 3, "linear": 3, "cubic": 2}


def _enum(*names: str) -> BeforeValidator:
    """A validator for one of TensorRT's enums, by Python's name, by C++'s `kNAME`, or by value."""
    aliases: dict[str | int, str] = {}
    for value, name in enumerate(names):
        aliases[value] = name
        aliases[f"k{name}"] = name
    return one_of(*names, aliases=aliases)


class ResizeLayer(Descriptor):
    """The attributes of an `IResizeLayer`."""

    framework = "tensorrt"

    input: Shape
    shape: Sizes | None = None
    scales: Scales | None = None
    resize_mode: Annotated[str, _enum(*_MODES)] = "NEAREST"
    coordinate_transformation: Annotated[str, _enum(*_TRANSFORMATIONS)] = "ASYMMETRIC"
    selector_for_single_pixel: Annotated[str, _enum("FORMULA", "UPPER")] = "FORMULA"
    nearest_rounding: Annotated[str, _enum(*_ROUNDINGS)] = "FLOOR"
    cubic_coeff: Number = -0.75
    exclude_outside: bool = False

    def resize(self) -> Resize:
        require_input(self.input, "IResizeLayer", range(1, MAX_RANK + 1), (DType.F16, DType.BF16, DType.F32))
        require_one(shape=self.shape, scales=self.scales)
        settings = read_layer(dict(self))
        most = INNERMOST_AXES[settings.mode]
        first_resizable = self.input.rank - most
        sizes = self._size_rules(first_resizable)
        if sizes and min(sizes) < first_resizable:
            raise HalfpixelError(f"{self.resize_mode} resizes only the innermost {most} axes, not axis {min(sizes)}")
        resize = Resize(self.input, tuple(exact_axis(settings, index, size) for index, size in sizes.items()))
        return Resize(self.input, resize.axes, notes=self._notes(resize))

    def _size_rules(self, first_resizable: int) -> dict[int, SizeRule]:
        """The size rule of each axis that changes, from `shape` or from `scales`."""
        rules: dict[int, SizeRule] = {}
        if self.shape is not None:
            for index, size in enumerate(per_axis("shape", self.shape, self.input.rank)):
                length = self.input.dims[index].size
                # A fixed shape leaves a varying batch as it is.
                is_varying_batch = index < first_resizable and length is None
                if size != length and not is_varying_batch:
                    rules[index] = ToSize(size)
        else:
            for index, scale in enumerate(per_axis("scales", self.scales or (), self.input.rank)):
                factor = float(np.float32(scale))
                if factor != 1:
                    rules[index] = ByScale(factor, DType.F32, keeps_scale=False)
        return rules

    def _notes(self, resize: Resize) -> tuple[str, ...]:
        """A note where a given scale is not `o / n`, since the two readings of the layer then differ."""
        for axis in resize.axes:
            extents = resize.all_extents(axis)
            if self.scales and extents is not None and np.any(extents.n * self.scales[axis.index] != extents.o):
                return (
                    "the step is n/o, as TensorRT documents it; whether a layer uses the given scale is unconfirmed",
                )
        return ()


def exact_axis(settings: Settings, index: int, size: SizeRule) -> Axis:
    """One axis by TensorRT's documented formulas, with ties decided as exact arithmetic decides them."""
    return Axis(index, size, settings.grid(Stepping.PRODUCT_FIRST, DType.F64), settings.sampler())


def read_layer(layer: Mapping[str, Any]) -> Settings:
    """Translate a layer's attributes, with enums by name, into ONNX's words."""
    coordinates = _TRANSFORMATIONS[layer["coordinate_transformation"]]
    if coordinates == "half_pixel" and layer["selector_for_single_pixel"] == "UPPER":
        coordinates = "pytorch_half_pixel"
    mode = _MODES[layer["resize_mode"]]
    return Settings(
        mode,
        coordinates,
        nearest_mode=_ROUNDINGS[layer["nearest_rounding"]],
        cubic_coeff_a=float(np.float32(layer["cubic_coeff"])),
        exclude_outside=bool(layer["exclude_outside"]) and mode == "cubic",
    )


def planned_attributes(node: Mapping[str, Any], opset: int) -> dict[str, Any]:
    """The attributes that a layer should have for an ONNX node with these attributes, at this opset."""
    if opset < 11:
        mode = node.get("mode", "nearest").replace("bilinear", "linear")
        return layer_attributes(Settings(mode, "asymmetric", "floor"))
    stated = {field.name: node[field.name] for field in fields(Settings) if field.name in node}
    return layer_attributes(Settings(**stated))


def layer_attributes(settings: Settings) -> dict[str, Any]:
    """What to set on an `IResizeLayer`, with enums by name."""
    coordinates = settings.coordinate_transformation_mode
    attributes: dict[str, Any] = {
        "resize_mode": settings.mode.upper(),
        "coordinate_transformation": coordinates.removeprefix("pytorch_").upper(),
        "selector_for_single_pixel": "UPPER" if coordinates == "pytorch_half_pixel" else "FORMULA",
    }
    if settings.mode == "nearest":
        attributes["nearest_rounding"] = _ROUNDING_NAMES[settings.nearest_mode]
    if settings.mode == "cubic":
        attributes |= {"cubic_coeff": settings.cubic_coeff_a, "exclude_outside": bool(settings.exclude_outside)}
    return attributes
