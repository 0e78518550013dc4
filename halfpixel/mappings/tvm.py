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

# get_closest_index, with its nudges against rounding errors on GPUs.
_ROUNDINGS = {
    "round": Nearest(Rounding.HALF_EVEN),
    "round_prefer_floor": Nearest(Rounding.CEIL, nudge=-0.5),
    "round_prefer_ceil": Nearest(Rounding.FLOOR, nudge=0.5),
    "floor": Nearest(Rounding.FLOOR, nudge=1e-5),
    "ceil": Nearest(Rounding.CEIL, nudge=-1e-5),
}
_COORDINATES = [name for name in ALIGNMENTS if name != "half_pixel_symmetric"]
FIELDS = (
    "roi", "layout", "method", "coordinate_transformation_mode", "rounding_method", "cubic_alpha", "cubic_exclude",
    "extrapolation_value", "out_dtype",
)  # fmt: skip


class ResizeAttrs(Descriptor):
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
        """`attrs` holds the nine fields, as a dict or as TVM's own object."""
        given = dict(fields)
        attrs = given.pop("attrs", {})
        if not isinstance(attrs, Mapping):
            if not all(hasattr(attrs, name) for name in FIELDS):
                raise ValueError(
                    f"attrs must be a Resize2DAttrs, a Resize3DAttrs or a dict, not {type(attrs).__name__}"
                )
            attrs = read_attrs(attrs)
        if repeated := sorted(given.keys() & attrs.keys()):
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
        ignores_dtype = self.out_dtype not in (None, "", "void") and DType.named(self.out_dtype) is not self.input.dtype
        notes = ("out_dtype is ignored, as TVM ignores it when it lowers the operator",) * ignores_dtype
        return Resize(
            self.input, tuple(reversed(axes)), self.extrapolation_value, Floating(truncates=True), notes=notes
        )

    @property
    def layout_name(self) -> str:
        layout = (self.layout or ("NCDHW" if self.input.rank == 5 else "NCHW")).strip()
        return re.sub(r"(?<=[0-9])[A-Z]", lambda letter: letter[0].lower(), layout.upper())

    def spatial_axes(self) -> list[int]:
        layout = self.layout_name
        # In a packed layout such as NCHW4c, a small letter has its factor in front.
        letters = re.findall(r"[0-9]+[a-z]|[A-Z]", layout)
        spatial = "DHW" if "D" in letters else "HW"
        is_valid = len("".join(letters)) == len(layout) and len(set(letters)) == len(letters)
        if not is_valid or not set(spatial) <= set(letters) or any(letter[-1] in "dhw" for letter in letters):
            raise HalfpixelError(f"'{layout:.40}' is not a layout to resize; write one such as NCHW, NDHWC or NCHW4c")
        require_input(self.input, f"layout {layout}", [len(letters)])
        return [letters.index(letter) for letter in spatial]

    def _coordinates(self, count: int) -> list[Coordinates]:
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
        if self.method == "linear":
            return Filter(kernels.TRIANGLE)
        if self.method == "cubic":
            if self.cubic_exclude and count == 3:
                raise HalfpixelError(
                    "TVM's 3-D cubic_exclude is not separable, so no exact form exists; export with cubic_exclude=0"
                )
            return Filter(kernels.cubic(self.cubic_alpha), Edges.DROP if self.cubic_exclude else Edges.REPEAT)
        rounding = "round" if self.rounding_method is None and count == 2 else self.rounding_method
        return _ROUNDINGS[rounding or ("round" if self.coordinate_transformation_mode == "align_corners" else "floor")]

    def _for_axis(self, sampler: Sampler, index: int, size: int, count: int) -> Sampler:
        """can_convert_multiply_to_intdiv: in 2-D, a whole multiple is divided in integers."""
        n = self.input.dims[index].size
        divides = count == 2 and self.coordinate_transformation_mode == "asymmetric" and sampler == _ROUNDINGS["floor"]
        if divides and n and size % n == 0 and size / n <= 1 / (1e-5 * n + 1e-5):
            return Nearest(nudge=n / size / 2)
        return sampler


def read_attrs(attrs: Any) -> dict[str, Any]:
    fields = {name: getattr(attrs, name) for name in FIELDS}
    return fields | {
        "roi": [float(getattr(edge, "value", edge)) for edge in fields["roi"]],
        "out_dtype": str(fields["out_dtype"] or ""),
    }
