"""`cv2.resize`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from halfpixel.errors import HalfpixelError
from halfpixel.limits import MAX_DIMENSION
from halfpixel.mappings.schema import ImageDescriptor, Number, Shape, everywhere, one_of, per_axis, require_input
from halfpixel.resize import kernels
from halfpixel.resize.arithmetic import EvenHalves, RoundOnce
from halfpixel.resize.coordinates import Alignment, AreaFallback, Coordinates, Grid, Stepping
from halfpixel.resize.description import Axis, KernelSwitch, Resize
from halfpixel.resize.sampling import Coverage, Edges, Filter, Nearest, Sampler
from halfpixel.resize.sizes import ByScale, SizeRule, ToSize
from halfpixel.shapes.specs import DType
from halfpixel.sizes.formulas import Op

# In the order of their values.
FLAGS = (
    "INTER_NEAREST", "INTER_LINEAR", "INTER_CUBIC", "INTER_AREA", "INTER_LANCZOS4", "INTER_LINEAR_EXACT",
    "INTER_NEAREST_EXACT",
)  # fmt: skip
_SHORT_NAMES = {flag.removeprefix("INTER_"): flag for flag in FLAGS}
# The output pixels' centres, and their left edges. OpenCV takes the step as 1 / (o / n), in doubles.
_CENTRES = Grid(Alignment.HALF_PIXEL, Stepping.INVERTED, DType.F64)
_EDGES = Grid(Alignment.ASYMMETRIC, Stepping.INVERTED, DType.F64)
# INTER_RESIZE_COEF_BITS.
_COEFFICIENT_BITS = 11
# The bits of INTER_LINEAR_EXACT's weights.
_EXACT_BITS = 8
# INTER_AREA leaves out a pixel of which no more than this is covered.
_AREA_SLIVER = 1e-3


class ImageResize(ImageDescriptor):
    """The arguments of `cv2.resize`, on an image of height, width and perhaps channels."""

    framework = "opencv"

    input: Shape
    dsize: tuple[Annotated[int, Field(ge=0, le=MAX_DIMENSION)], ...] | None = None  # (width, height)
    fx: Annotated[Number, Field(ge=0)] = 0.0
    fy: Annotated[Number, Field(ge=0)] = 0.0
    interpolation: Annotated[str, one_of(*FLAGS, aliases={**dict(enumerate(FLAGS)), **_SHORT_NAMES})] = "INTER_LINEAR"

    def resize(self) -> Resize:
        # As in OpenCV, a dsize that is not empty wins over the factors.
        if self.dsize and all(per_axis("dsize", self.dsize, 2)):
            return self.resize_to([ToSize(size) for size in reversed(self.dsize)])
        if not (self.fx and self.fy):
            raise HalfpixelError("the output has a size of zero: give dsize, or both fx and fy")
        return self.resize_to([ByScale(factor, rounding=Op.ROUND) for factor in (self.fy, self.fx)])

    @classmethod
    def size_arguments(cls, height: int, width: int) -> dict[str, Any]:
        return {"dsize": (width, height)}

    def resize_to(self, sizes: Sequence[SizeRule]) -> Resize:
        require_input(self.input, "OpenCV", (2, 3), (DType.U8, DType.F32, DType.F64))
        resize = self._interpolate(sizes)
        if self.input.dtype is DType.U8:
            halving = self._halving(sizes)
            if halving is not None:
                resize = replace(resize, switches=(halving,))
        if not any(isinstance(size, ByScale) for size in sizes):
            return resize
        # An image whose size is unchanged is copied, whatever the factors.
        copy = KernelSwitch(everywhere(lambda extent: extent.n == extent.o), Resize(self.input, ()))
        return replace(resize, switches=(copy, *resize.switches))

    def _interpolate(self, sizes: Sequence[SizeRule]) -> Resize:
        """The resize that the flag names, before the shortcuts for a halved or an unchanged size."""
        is_uint8 = self.input.dtype is DType.U8
        match self.interpolation:
            case "INTER_NEAREST":
                return self._along(sizes, _EDGES, Nearest())
            case "INTER_NEAREST_EXACT":
                raise HalfpixelError(
                    "INTER_NEAREST_EXACT breaks ties differently from one OpenCV release to the next, so it has no "
                    "exact form; use INTER_NEAREST, or Pillow's NEAREST, which it imitates"
                )
            case "INTER_LINEAR_EXACT" if is_uint8:
                return self._exact_linear(sizes, EvenHalves.NOWHERE)
            case "INTER_LINEAR" | "INTER_LINEAR_EXACT":
                return self._two_taps(sizes, _CENTRES, DType.F32)
            case "INTER_CUBIC":
                return self._along(sizes, _CENTRES, Filter(kernels.cubic(-0.75), precision=DType.F32))
            case "INTER_LANCZOS4":
                resize = self._along(sizes, _CENTRES, Filter(kernels.OPENCV_LANCZOS, precision=DType.F32))
                return replace(resize, arithmetic=RoundOnce(_COEFFICIENT_BITS)) if is_uint8 else resize
        # INTER_AREA averages only where neither axis grows.
        shrinks = everywhere(lambda extent: _EDGES.step(extent) >= 1)
        area = self._along(sizes, _EDGES, Coverage(sliver=_AREA_SLIVER))
        return replace(self._two_taps(sizes, AreaFallback(), None), switches=(KernelSwitch(shrinks, area),))

    def _halving(self, sizes: Sequence[SizeRule]) -> KernelSwitch | None:
        """The switch from uint8 linear to resizeAreaFast at a scale of exactly a half, where that can show.

        Its vector code, for the usual channels, agrees with linear except in the partial cells that a factor can leave.
        """
        channels = self.input.dims[2].size if self.input.rank == 3 else 1
        if self.interpolation not in ("INTER_LINEAR", "INTER_LINEAR_EXACT"):
            return None
        if self.interpolation == "INTER_LINEAR_EXACT" and channels == 2:
            return None
        is_vectorised = channels in (1, 3, 4)
        if is_vectorised and not any(isinstance(size, ByScale) for size in sizes):
            return None
        halves = EvenHalves.PARTIAL_CELLS if is_vectorised else EvenHalves.EVERYWHERE
        is_half = everywhere(lambda extent: _EDGES.step(extent) == 2)
        return KernelSwitch(is_half, self._exact_linear(sizes, halves))

    def _exact_linear(self, sizes: Sequence[SizeRule], even_halves: EvenHalves) -> Resize:
        """Linear on uint8 with no bits dropped between the passes."""
        resize = self._along(sizes, _CENTRES, Filter(kernels.TRIANGLE, Edges.PIN))
        return replace(resize, arithmetic=RoundOnce(_EXACT_BITS, even_halves=even_halves))

    def _two_taps(self, sizes: Sequence[SizeRule], coordinates: Coordinates, precision: DType | None) -> Resize:
        """OpenCV's plain linear kernel, at these coordinates.

        Columns beyond the border are pinned to it, while rows keep their weights and repeat it.
        """
        linear = Filter(kernels.TRIANGLE, precision=precision)
        width = Axis(1, sizes[1], coordinates, replace(linear, edges=Edges.PIN))
        height = Axis(0, sizes[0], coordinates, linear)
        axes = (width, height)
        if self.input.dtype is DType.U8:
            return Resize(self.input, axes, arithmetic=RoundOnce(_COEFFICIENT_BITS, drops_bits=True))
        return Resize(self.input, axes)

    def _along(self, sizes: Sequence[SizeRule], coordinates: Coordinates, sampler: Sampler) -> Resize:
        """The same rules on both axes, width first."""
        return Resize(self.input, tuple(Axis(index, sizes[index], coordinates, sampler) for index in (1, 0)))
