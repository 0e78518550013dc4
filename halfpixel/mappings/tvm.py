"""TVM Relax's `Resize2DAttrs` and `Resize3DAttrs`, as TOPI lowers them."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

from pydantic import model_validator

from halfpixel.errors import HalfpixelError
from halfpixel.mappings.onnx import ALIGNMENTS
from halfpixel.mappings.schema import Descriptor, Number, Numbers, Shape, Sizes, one_of, per_axis, require_input
from halfpixel.resize import kernels
from halfpixel.resize.arithmetic import Floating
from halfpixel.resize.coordinates import Coordinates, Crop, Grid
from halfpixel.resize.description import Axis, Resize
from halfpixel.resize.sampling import Edges, Filter, Nearest, Rounding, Sampler
from halfpixel.resize.sizes import ToSize
from halfpixel.shapes.specs import DType

# What get_closest_index adds before a floor, and takes off before a ceil, against rounding errors on GPUs.
_EPSILON = 1e-5
# The rounding methods of get_closest_index.
_ROUNDINGS = {
    "round": Nearest(Rounding.HALF_EVEN),
    "round_prefer_floor": Nearest(Rounding.CEIL, nudge=-0.5),
    "round_prefer_ceil": Nearest(Rounding.FLOOR, nudge=0.5),
    "floor": Nearest(Rounding.FLOOR, nudge=_EPSILON),
    "ceil": Nearest(Rounding.CEIL, nudge=-_EPSILON),
}
_COORDINATES = [name for name in ALIGNMENTS if name != "half_pixel_symmetric"]
# The fields of both of TVM's attrs objects.
FIELDS = (
    "roi", "layout", "method", "coordinate_transformation_mode", "rounding_method", "cubic_alpha", "cubic_exclude",
    "extrapolation_value", "out_dtype",
)  # fmt: skip


class ResizeAttrs(Descriptor):
    """The attributes of `resize2d` or `resize3d`, with the output size. The layout says which of the two it is."""

    framework = "tvm"

    input: Shape
    size: Sizes
    roi: Numbers | None = None
    layout: str | None = None
    method: Annotated[str, one_of("nearest_neighbor", "linear", "cubic")] = "linear"
    coordinate_transformation_mode: Annotated[str, one_of(*_COORDINATES)] = "half_pixel"
    rounding_method: Annotated[str, one_of("", *_ROUNDINGS)] | None = None
    cubic_alpha: Number = -0.75
    cubic_exclude: bool = False
    extrapolation_value: float = 0.0
    out_dtype: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _unpack_attrs(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Move the fields under `attrs`, a dict or TVM's own object, up beside the others."""
        given = dict(fields)
        attrs = given.pop("attrs", {})
        if not isinstance(attrs, Mapping):
            if not all(hasattr(attrs, name) for name in FIELDS):
                raise ValueError(
                    f"attrs must be a Resize2DAttrs, a Resize3DAttrs or a dict, not {type(attrs).__name__}"
                )
            attrs = read_attrs(attrs)
        repeated = sorted(given.keys() & attrs.keys())
        if repeated:
            raise ValueError(f"{', '.join(repeated)} is given both in attrs and beside it")
        return {**attrs, **given}

    def resize(self) -> Resize:
        indices = self.spatial_axes()
        count = len(indices)
        sizes = per_axis("size", self.size, count, repeats=True)
        if self.coordinate_transformation_mode == "align_corners" and 1 in sizes:
            raise HalfpixelError("align_corners with an output size of 1 divides by zero, and TVM doesn't compile it")
        sampler = self._sampler(count)
        axes = [
            Axis(index, ToSize(size), coordinates, self._for_axis(sampler, index, size, count))
            for index, size, coordinates in zip(indices, sizes, self._coordinates(count), strict=True)
        ]
        notes: tuple[str, ...] = ()
        if self.out_dtype not in (None, "", "void") and DType.named(self.out_dtype) is not self.input.dtype:
            notes = ("out_dtype is ignored, as TVM ignores it when it lowers the operator",)
        return Resize(
            self.input, tuple(reversed(axes)), self.extrapolation_value, Floating(truncates=True), notes=notes
        )

    @property
    def layout_name(self) -> str:
        """The layout as TVM spells it: capitals, but a small letter after a factor, as in NCHW4c."""
        default = "NCDHW" if self.input.rank == 5 else "NCHW"
        layout = (self.layout or default).strip()
        return re.sub(r"(?<=[0-9])[A-Z]", lambda letter: letter[0].lower(), layout.upper())

    def spatial_axes(self) -> list[int]:
        """The axes of the depth, if the layout has one, the height and the width."""
        layout = self.layout_name
        # In a packed layout such as NCHW4c, a small letter has its factor in front.
        letters = re.findall(r"[0-9]+[a-z]|[A-Z]", layout)
        spatial = "DHW" if "D" in letters else "HW"
        is_valid = len("".join(letters)) == len(layout) and len(set(letters)) == len(letters)
        has_spatial_axes = set(spatial) <= set(letters)
        packs_spatial_axis = any(letter[-1] in "dhw" for letter in letters)
        if not is_valid or not has_spatial_axes or packs_spatial_axis:
            raise HalfpixelError(f"'{layout:.40}' is not a layout to resize; write one such as NCHW, NDHWC or NCHW4c")
        require_input(self.input, f"layout {layout}", [len(letters)])
        return [letters.index(letter) for letter in spatial]

    def _coordinates(self, count: int) -> list[Coordinates]:
        """The coordinate rule of each of the `count` spatial axes, outermost first."""
        name = self.coordinate_transformation_mode
        if name != "tf_crop_and_resize":
            return [Grid(ALIGNMENTS[name], lone_pixel_first=name == "pytorch_half_pixel")] * count
        roi = per_axis("roi", self.roi or (0.0,), 2 * count, repeats=True)
        crops = [Crop(start=start, end=end) for start, end in zip(roi[:count], roi[count:], strict=True)]
        if count == 2:
            return list(crops)
        # _resize_3d reads the roi as W, H, D, and overwrites its own test of the depth.
        return [replace(crops[2], fills=False), crops[1], crops[0]]

    def _sampler(self, count: int) -> Sampler:
        """The sampler for the method, on `count` spatial axes."""
        if self.method == "linear":
            return Filter(kernels.TRIANGLE)
        if self.method == "cubic":
            if self.cubic_exclude and count == 3:
                raise HalfpixelError(
                    "TVM's 3-D cubic_exclude is not separable, so no exact form exists; export with cubic_exclude=0"
                )
            return Filter(kernels.cubic(self.cubic_alpha), Edges.DROP if self.cubic_exclude else Edges.REPEAT)
        return _ROUNDINGS[self._rounding(count)]

    def _rounding(self, count: int) -> str:
        """The rounding method. The default is `round` in 2-D, and in 3-D the empty one, which goes by the alignment."""
        if self.rounding_method:
            return self.rounding_method
        if self.rounding_method is None and count == 2:
            return "round"
        return "round" if self.coordinate_transformation_mode == "align_corners" else "floor"

    def _for_axis(self, sampler: Sampler, index: int, size: int, count: int) -> Sampler:
        """The sampler for one axis. In 2-D, can_convert_multiply_to_intdiv has a whole multiple divided in integers."""
        if count != 2 or self.coordinate_transformation_mode != "asymmetric" or sampler != _ROUNDINGS["floor"]:
            return sampler
        n = self.input.dims[index].size
        if n and size % n == 0 and size / n <= 1 / (_EPSILON * n + _EPSILON):
            # Half a step keeps each position clear of a tie, so that its floor is the integer quotient.
            return Nearest(nudge=n / size / 2)
        return sampler


def read_attrs(attrs: Any) -> dict[str, Any]:
    """The fields of TVM's own attrs object, with the roi and the type as Python's floats and text."""
    fields = {name: getattr(attrs, name) for name in FIELDS}
    return fields | {
        "roi": [float(getattr(edge, "value", edge)) for edge in fields["roi"]],
        "out_dtype": str(fields["out_dtype"] or ""),
    }
