"""`tf.image.resize`, its `compat.v1` forebears, and the kernels behind both."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

from halfpixel.errors import HalfpixelError
from halfpixel.mappings.schema import ImageDescriptor, Shape, Sizes, one_of, per_axis, require_input
from halfpixel.resize import kernels
from halfpixel.resize.coordinates import Alignment, Coordinates, Crop, Grid, Stepping
from halfpixel.resize.description import Axis, Resize
from halfpixel.resize.sampling import Coverage, Edges, Filter, Nearest, Rounding, Sampler
from halfpixel.resize.sizes import Fit, FitRounding, KeepAspect, SizeRule, ToSize
from halfpixel.shapes.specs import DType, TensorSpec

# The kernel types of ScaleAndTranslate.
KERNELS = {
    "triangle": kernels.TRIANGLE,
    "keyscubic": kernels.cubic(-0.5),
    "lanczos1": kernels.lanczos(1),
    "lanczos3": kernels.lanczos(3),
    "lanczos5": kernels.lanczos(5),
    "gaussian": kernels.GAUSSIAN,
    "mitchellcubic": kernels.MITCHELL,
    "box": kernels.SHARED_BOX,
}
# tf.image.resize hands ScaleAndTranslate the scale o/n, which the kernel inverts.
RESIZE_GRID = Grid(Alignment.HALF_PIXEL, Stepping.INVERTED)
# The methods that have a kernel of their own, in the order of compat.v1's ResizeMethod.
_LEGACY_METHODS = ("bilinear", "nearest", "bicubic", "area")
_NEAREST = {"nearest_neighbor": "nearest"}
# The methods whose kernel type in ScaleAndTranslate has another name.
_KERNEL_TYPES = {"bilinear": "triangle", "bicubic": "keyscubic"}
# kTableSize in resize_bicubic_op.cc.
_BICUBIC_PHASES = 1024


class _Image(ImageDescriptor):
    """What both versions of the call share: an HWC or NHWC image, and its size."""

    input: Shape
    size: Sizes
    preserve_aspect_ratio: bool = False

    def resize(self) -> Resize:
        require_input(self.input, "TensorFlow's resize", (3, 4))
        sizes = per_axis("size", self.size, 2)
        if not self.preserve_aspect_ratio:
            return self.resize_to([ToSize(size) for size in sizes])
        height_axis = self.input.rank - 3
        box = tuple(enumerate(sizes, start=height_axis))
        return self.resize_to([KeepAspect(box, Fit.INSIDE, FitRounding.TENSORFLOW)] * 2)


class ImageResize(_Image):
    """The arguments of `tf.image.resize`."""

    framework = "tensorflow"

    method: Annotated[
        str, one_of(*_LEGACY_METHODS, "lanczos3", "lanczos5", "gaussian", "mitchellcubic", aliases={**_NEAREST})
    ] = "bilinear"
    antialias: bool = False

    def resize_to(self, sizes: Sequence[SizeRule]) -> Resize:
        kernel = _KERNEL_TYPES.get(self.method, self.method)
        if kernel in KERNELS and (self.antialias or self.method not in _LEGACY_METHODS):
            return scale_and_translate(self.input, sizes, [RESIZE_GRID] * 2, kernel, self.antialias)
        return resize_kernel(
            self.input, sizes, self.method, align_corners=False, half_pixel_centers=self.method != "area"
        )


class LegacyResize(_Image):
    """The arguments of `tf.compat.v1.image.resize_bilinear` and its siblings."""

    framework = "tensorflow-v1"

    method: Annotated[str, one_of(*_LEGACY_METHODS, aliases={**_NEAREST, **dict(enumerate(_LEGACY_METHODS))})] = (
        "bilinear"
    )
    align_corners: bool = False
    half_pixel_centers: bool = False

    def resize_to(self, sizes: Sequence[SizeRule]) -> Resize:
        if self.half_pixel_centers and (self.align_corners or self.method == "area"):
            raise HalfpixelError("half_pixel_centers conflicts with align_corners, and with method 'area'")
        return resize_kernel(self.input, sizes, self.method, self.align_corners, self.half_pixel_centers)


def resize_kernel(
    input: TensorSpec, sizes: Sequence[SizeRule], method: str, align_corners: bool, half_pixel_centers: bool
) -> Resize:
    """The operator ResizeBilinear, ResizeNearestNeighbor, ResizeBicubic or ResizeArea, as `method` says."""
    alignment = Alignment.CORNERS if align_corners else Alignment.ASYMMETRIC
    if half_pixel_centers:
        alignment = Alignment.UNSHIFTED if method == "nearest" else Alignment.HALF_PIXEL
    sampler: Sampler
    if method == "nearest":
        sampler = Nearest(Rounding.HALF_UP if align_corners else Rounding.FLOOR)
    elif method == "bilinear":
        sampler = Filter(kernels.TRIANGLE)
    elif method == "area":
        sampler = Coverage(Edges.REPEAT)
    elif half_pixel_centers:
        sampler = Filter(kernels.cubic(-0.5), Edges.DROP, phases=_BICUBIC_PHASES)
    else:
        sampler = Filter(kernels.cubic(-0.75), phases=_BICUBIC_PHASES)
    # CalculateResizeScale aligns corners only where there are two of them, which an area can tell.
    grids = []
    for size in sizes:
        has_one_corner = align_corners and size == ToSize(1)
        grids.append(Grid(Alignment.ASYMMETRIC if has_one_corner else alignment))
    return _along(input, sizes, grids, sampler)


def scale_and_translate(
    input: TensorSpec, sizes: Sequence[SizeRule], coordinates: Sequence[Coordinates], kernel: str, antialias: bool
) -> Resize:
    """The operator ScaleAndTranslate. `kernel` is its kernel type, a key of `KERNELS`."""
    return _along(input, sizes, coordinates, Filter(KERNELS[kernel], Edges.DROP, antialias))


def crop_and_resize(input: TensorSpec, sizes: Sequence[SizeRule], method: str, fill: float) -> Resize:
    """The operator CropAndResize, for one box that covers the image. Each real box puts its own edges in."""
    sampler = Filter(kernels.TRIANGLE) if method == "bilinear" else Nearest(Rounding.HALF_UP)
    resize = _along(input, sizes, [Crop(stepping=Stepping.RATIO)] * 2, sampler)
    return replace(resize, fill=fill, output_dtype=DType.F32)


def _along(
    input: TensorSpec, sizes: Sequence[SizeRule], coordinates: Sequence[Coordinates], sampler: Sampler
) -> Resize:
    """The resize of the height and the width. Every kernel but nearest gives float32, whatever it is given."""
    height_axis = input.rank - 3
    rules = enumerate(zip(sizes, coordinates, strict=True), start=height_axis)
    axes = tuple(Axis(index, size, coordinate_rule, sampler) for index, (size, coordinate_rule) in rules)
    return Resize(input, axes, output_dtype=None if isinstance(sampler, Nearest) else DType.F32)
