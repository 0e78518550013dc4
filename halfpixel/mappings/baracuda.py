"""baracuda's `InterpolateDescriptor`, as JSON or as Rust prints it."""

import re
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from halfpixel.errors import HalfpixelError
from halfpixel.mappings.schema import Descriptor, Scale, Size, one_of, require_input
from halfpixel.resize import kernels
from halfpixel.resize.coordinates import Alignment, Grid
from halfpixel.resize.description import Axis, Resize
from halfpixel.resize.sampling import Filter
from halfpixel.resize.sizes import ToSize
from halfpixel.shapes.notation import parse_shape
from halfpixel.shapes.specs import Dim, DType, TensorSpec

_MODES = ("Bilinear2d", "Nearest2d", "Bicubic2d", "Area2d", "Linear1d", "Trilinear3d")
_STRUCT = re.compile(r"\bInterpolateDescriptor\s*\{")
# `Some(2.0)`, which `{:#?}` prints over several lines and with a trailing comma.
_OPTION = re.compile(r"Some\(([^(),]*),?\s*\)")
_FIELD = re.compile(r"(\w+)\s*:(.+)", re.DOTALL)


def _dim(value: object) -> Dim:
    """Read one input length, in the notation of a shape's dimension."""
    dims = parse_shape(f"[{value}]").dims
    if len(dims) != 1:
        raise ValueError(f"{value!r:.80} is not one size")
    return dims[0]


# An input length may be a range, as in a shape.
Length = Annotated[Dim, PlainValidator(_dim), PlainSerializer(lambda dim: dim.size or str(dim))]


class InterpolateDescriptor(Descriptor):
    """The fields of baracuda's struct: an NCHW input of `n`, `c`, `ih` and `iw`, resized to `oh` by `ow`."""

    framework = "baracuda"

    n: Length
    c: Length
    ih: Length
    iw: Length
    oh: Size
    ow: Size
    mode: Annotated[str, one_of(*_MODES)]
    element: Annotated[str, one_of("F16", "Bf16", "F32", "F64")]
    align_corners: bool = False
    scale_h: Scale | None = None
    scale_w: Scale | None = None

    def resize(self) -> Resize:
        if self.mode != "Bilinear2d":
            raise HalfpixelError(
                f"baracuda's {self.mode} is a reserved name and has no kernel; only Bilinear2d has one"
            )
        dtype = DType.named(self.element)
        # Unlike PyTorch, a given scale sets the step under align_corners too.
        alignment = Alignment.CORNERS if self.align_corners else Alignment.HALF_PIXEL
        grid = Grid(alignment, precision=DType.F64 if dtype is DType.F64 else DType.F32)
        linear = Filter(kernels.TRIANGLE)
        axes = (
            Axis(3, ToSize(self.ow, self.scale_w), grid, linear),
            Axis(2, ToSize(self.oh, self.scale_h), grid, linear),
        )
        return Resize(TensorSpec(dtype, (self.n, self.c, self.ih, self.iw)), axes)

    def with_input(self, spec: TensorSpec) -> Descriptor:
        """The same call on another input. The struct holds the input's lengths as four fields of its own."""
        require_input(spec, "baracuda", [4], [DType.named(self.element)])
        return self.model_copy(update=dict(zip(("n", "c", "ih", "iw"), spec.dims, strict=True)))


def is_debug_text(text: str) -> bool:
    """Whether the text holds an `InterpolateDescriptor` as Rust prints it."""
    return bool(_STRUCT.search(text))


def read_debug_text(text: str) -> dict[str, Any]:
    """Read a descriptor's fields from the output of `{:?}` or `{:#?}`, which may stand in a line of a log."""
    _, *structs = _STRUCT.split(text)
    body, closed, _ = structs[0].partition("}")
    if len(structs) > 1 or not closed:
        raise HalfpixelError("the text must hold exactly one InterpolateDescriptor { … }, with its closing brace")
    fields: dict[str, Any] = {"framework": "baracuda"}
    items = [item.strip() for item in _OPTION.sub(r"\1", body).split(",")]
    for item in items:
        if not item:
            continue
        match = _FIELD.fullmatch(item)
        if match is None or match[1] in fields:
            raise HalfpixelError(
                f"'{item:.80}' in the InterpolateDescriptor is not a new field of the form name: value"
            )
        value = match[2].strip()
        fields[match[1]] = None if value == "None" else value
    return fields
