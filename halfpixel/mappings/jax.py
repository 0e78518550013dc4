"""`jax.image.resize` and `scale_and_translate`, as XLA compiles them for the CPU."""

from collections.abc import Mapping
from typing import Annotated

from halfpixel.errors import HalfpixelError
from halfpixel.mappings.schema import Descriptor, Shape, Size, one_of, per_axis
from halfpixel.resize import kernels
from halfpixel.resize.coordinates import Alignment, Coordinates, Grid, Stepping
from halfpixel.resize.description import Axis, Resize
from halfpixel.resize.sampling import Coverage, Edges, Filter, Nearest, Sampler
from halfpixel.resize.sizes import SizeRule, ToSize
from halfpixel.shapes.specs import DType, TensorSpec

_KERNELS = {
    "linear": kernels.TRIANGLE,
    "cubic": kernels.cubic(-0.5),
    "cubic-pytorch": kernels.cubic(-0.5),
    "lanczos3": kernels.lanczos(3),
    "lanczos5": kernels.lanczos(5),
}
# In the order of the values of jax.image.ResizeMethod.
_NUMBERED_METHODS = ("nearest", "linear", "lanczos3", "lanczos5", "cubic", "cubic-pytorch", "area")
METHOD = one_of(
    "nearest",
    *_KERNELS,
    "area",
    aliases={
        "bilinear": "linear", "trilinear": "linear", "triangle": "linear", "bicubic": "cubic", "tricubic": "cubic",
        "bicubic-pytorch": "cubic-pytorch",
        **dict(enumerate(_NUMBERED_METHODS)),
    },
)  # fmt: skip


class ImageResize(Descriptor):
    """The arguments of `jax.image.resize`."""

    framework = "jax"

    input: Shape
    # None keeps an axis as it is, which a varying batch needs.
    shape: tuple[Size | None, ...]
    method: Annotated[str, METHOD]
    antialias: bool = True
    # Of the matrix product on an accelerator. It doesn't change the weights.
    precision: Annotated[str, one_of("default", "high", "highest")] | None = None

    def resize(self) -> Resize:
        sizes = {index: ToSize(size) for index, size in self.sizes().items()}
        return image_resize(self.input, sizes, self.method, self.antialias)

    def sizes(self) -> dict[int, int]:
        """The output length of each axis that changes. A varying batch is never one of them."""
        shape = per_axis("shape", self.shape, self.input.rank)
        sizes = {}
        for index, (size, dim) in enumerate(zip(shape, self.input.dims, strict=True)):
            is_varying_batch = index == 0 and self.input.rank > 3 and dim.size is None
            if size is not None and size != dim.size and not is_varying_batch:
                sizes[index] = size
        return sizes


def image_resize(input: TensorSpec, sizes: Mapping[int, SizeRule], method: str, antialias: bool) -> Resize:
    """`jax.image.resize`, with a size rule for each axis that changes."""
    if method == "nearest":
        # XLA turns the division by a constant into a multiplication, and folds the two constants.
        grid = Grid(Alignment.UNSHIFTED, Stepping.RECIPROCAL)
    else:
        alignment = Alignment.ASYMMETRIC if method == "area" else Alignment.HALF_PIXEL
        grid = Grid(alignment, precision=DType.F64 if input.dtype is DType.F64 else DType.F32)
    return _along(input, {index: (size, grid) for index, size in sizes.items()}, method, antialias)


def warp(input: TensorSpec, rules: Mapping[int, tuple[SizeRule, Coordinates]], method: str, antialias: bool) -> Resize:
    """`jax.image.scale_and_translate`, with a size rule and a coordinate rule for each axis that it warps."""
    if method not in ("linear", "cubic", "lanczos3", "lanczos5"):
        raise HalfpixelError(
            f"scale_and_translate with method '{method}' has no exact form; use linear, cubic or Lanczos"
        )
    return _along(input, rules, method, antialias)


def _along(
    input: TensorSpec, rules: Mapping[int, tuple[SizeRule, Coordinates]], method: str, antialias: bool
) -> Resize:
    """The resize of these axes with the method's sampler. Filtering an integer image gives float32."""
    sampler: Sampler
    if method == "nearest":
        sampler = Nearest()
    elif method == "area":
        sampler = Coverage()
    elif method == "cubic-pytorch" and not antialias:
        sampler = Filter(kernels.cubic(-0.75))
    else:
        sampler = Filter(_KERNELS[method], Edges.DROP, antialias)
    axes = tuple(Axis(index, size, coordinates, sampler) for index, (size, coordinates) in rules.items())
    keeps_dtype = input.dtype.is_float or method == "nearest"
    return Resize(input, axes, output_dtype=None if keeps_dtype else DType.F32)
