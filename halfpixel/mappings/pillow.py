"""`PIL.Image.resize`, on modes F, L, LA, RGB and RGBA."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from halfpixel.arrays import Array
from halfpixel.errors import HalfpixelError
from halfpixel.mappings.releases import installed, release
from halfpixel.mappings.schema import (
    ImageDescriptor,
    Number,
    Numbers,
    Shape,
    Sizes,
    everywhere,
    one_of,
    per_axis,
    require_input,
)
from halfpixel.resize import kernels
from halfpixel.resize.arithmetic import RoundEachPass
from halfpixel.resize.coordinates import Alignment, Box, Coordinates, Grid
from halfpixel.resize.description import Axis, KernelSwitch, Resize
from halfpixel.resize.sampling import Edges, Filter, Nearest, Sampler
from halfpixel.resize.sizes import Extent, SizeRule, ToSize
from halfpixel.shapes.specs import DType

_KERNELS = {
    "LANCZOS": kernels.lanczos(3),
    "BILINEAR": kernels.TRIANGLE,
    "BICUBIC": kernels.cubic(-0.5),
    "BOX": kernels.BOX,
    "HAMMING": kernels.HAMMING,
}
# In the order of Image.Resampling.
FILTERS = ("NEAREST", *_KERNELS)
# The bits of a weight's fraction in Pillow's uint8 kernels.
_WEIGHT_BITS = 22


class ImageResize(ImageDescriptor):
    """The arguments of `Image.resize`, on an image of height, width and perhaps channels."""

    framework = "pillow"

    input: Shape
    size: Sizes  # (width, height)
    resample: Annotated[str, one_of(*FILTERS, aliases={**dict(enumerate(FILTERS)), "ANTIALIAS": "LANCZOS"})] = "BICUBIC"
    box: Numbers | None = None
    reducing_gap: Annotated[Number, Field(ge=1)] | None = None
    # The release whose order of passes is followed. The default is the installed one.
    version: Annotated[str, Field(pattern=r"^\d{1,4}(\.\d{1,4})*$"), BeforeValidator(str)] | None = None

    def resize(self) -> Resize:
        return self.resize_to([ToSize(size) for size in reversed(per_axis("size", self.size, 2))])

    @classmethod
    def size_arguments(cls, height: int, width: int) -> dict[str, Any]:
        return {"size": (width, height)}

    def resize_to(self, sizes: Sequence[SizeRule]) -> Resize:
        require_input(self.input, "Pillow", (2, 3), (DType.U8, DType.F32))
        channels = self.input.dims[2].size if self.input.rank == 3 else 1
        channels_with_a_mode = (1, 2, 3, 4) if self.input.dtype is DType.U8 else (1,)
        if channels not in channels_with_a_mode:
            raise HalfpixelError(f"Pillow has no mode for {self.input}: it takes u8[H,W], u8[H,W,2 to 4] and f32[H,W]")
        height = Axis(0, sizes[0], self._coordinates(0), self._sampler())
        width = Axis(1, sizes[1], self._coordinates(1), self._sampler())
        resize = Resize(self.input, (width, height))
        if self.resample == "NEAREST":
            return resize
        if self.reducing_gap:
            self._refuse_reduction(resize, self.reducing_gap)
        if self.input.dtype is DType.F32:
            return resize

        has_alpha = channels in (2, 4)
        resize = replace(resize, arithmetic=RoundEachPass(_WEIGHT_BITS), premultiplies=has_alpha)
        switches = []
        if has_alpha and self._covers_image():
            # An unchanged image is copied, and so escapes the rounding of the premultiplication.
            is_unchanged = everywhere(lambda extent: extent.n == extent.o)
            switches.append(KernelSwitch(is_unchanged, Resize(self.input, ())))
        # Each pass rounds and clips, so their order shows.
        switches.append(KernelSwitch(self._goes_vertically_first, replace(resize, axes=(height, width))))
        return replace(resize, switches=tuple(switches))

    def _sampler(self) -> Sampler:
        if self.resample == "NEAREST":
            return Nearest()
        return Filter(_KERNELS[self.resample], Edges.DROP, antialias=True)

    def _coordinates(self, index: int) -> Coordinates:
        """The coordinate rule of the height (0) or the width (1), within the box if there is one."""
        is_nearest = self.resample == "NEAREST"
        if self.box is None:
            return Box(running_sum=True) if is_nearest else Grid(Alignment.HALF_PIXEL, precision=DType.F64)
        left, top, right, bottom = per_axis("box", self.box, 4)
        start, end = (top, bottom) if index == 0 else (left, right)
        if not 0 <= start < end <= self.input.dims[index].smallest:
            raise HalfpixelError(f"the box {list(self.box)} is empty or reaches outside the image, {self.input}")
        return Box(start, end, running_sum=is_nearest)

    def _covers_image(self) -> bool:
        """Whether the box, if there is one, is the whole image."""
        return self.box in (None, (0, 0, self.input.dims[1].size, self.input.dims[0].size))

    def _goes_vertically_first(self, extents: Sequence[Extent]) -> Array:
        """Whether Pillow resizes the height before the width. It never did before 12.2, and 13 changed the rule."""
        width, height = extents
        followed = release(self.version) if self.version else installed("pillow")
        if followed >= (13, 0):
            return (height.n > height.o) & (height.n - height.o > 2 * (width.n - width.o))
        return (height.n > height.o) & (height.n > 100 * width.n) & (followed >= (12, 2))

    def _refuse_reduction(self, resize: Resize, gap: float) -> None:
        """Refuse a `reducing_gap` that takes effect at some size, which it does from a step of twice the gap."""

        def reduces(extents: Sequence[Extent]) -> Array:
            steps = [axis.coordinates.step(extent) for axis, extent in zip(resize.axes, extents, strict=True)]
            return (steps[0] >= 2 * gap) | (steps[1] >= 2 * gap)

        if True in resize.outcomes(reduces):
            raise HalfpixelError("reducing_gap makes Pillow call reduce() first, which has no exact form; leave it out")
