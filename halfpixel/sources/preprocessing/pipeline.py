"""A pipeline's steps for a raw image of some shape: its layouts, its resize, and what the model is fed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from halfpixel.arrays import Array, is_known, quotient, remainder
from halfpixel.errors import HalfpixelError
from halfpixel.mappings.descriptors import named_fields, parse_descriptor, schema_for
from halfpixel.mappings.schema import Descriptor, ImageDescriptor, per_axis, spelling
from halfpixel.resize.description import Resize
from halfpixel.resize.sizes import Operand, ToSize
from halfpixel.shapes.specs import Dim, DType, TensorSpec, Variable
from halfpixel.sources.images import ImageFile
from halfpixel.sources.preprocessing.sizing import Sizing
from halfpixel.sources.preprocessing.steps import Steps

_MOST_CHANNELS = 4
_SIZE_ARGUMENTS = ("size", "dsize", "scalefactor", "fx", "fy", "box")
_ONE_IMAGE_AT_A_TIME = ("pillow", "opencv")


@dataclass(frozen=True)
class Placement:
    """Where the raw image lies in what the network is fed, along the height or the width.

    Attributes:
        raw: The raw image's length.
        length: Its length once it is resized.
        offset: Where it then starts. That is negative if it is cropped.
        size: The length of what is fed. With `pad_to_square`, all four are in the raw image's pixels.
    """

    raw: Array
    length: Array
    offset: Array
    size: Array

    @property
    def fills(self) -> bool:
        """Whether it is known to be neither padded nor cropped."""
        return (
            bool(self.length == self.size)
            if is_known(self.length) and is_known(self.size)
            else self.length is self.size
        )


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
        if self.steps.pad_to_square and None in (self.raw.dims[axis].largest for axis in self._image_axes):
            raise HalfpixelError(f"pad_to_square needs the raw image's largest size, and it is {self.raw}")
        if "BGR" in (self.steps.channels, self.steps.model_channels) and self.channels != 3:
            raise HalfpixelError(f"channels 'BGR' needs a raw image with three channels, and it is {self.raw}")
        for name, values in (("mean", self.steps.mean), ("std", self.steps.std)):
            if values is not None and self.channels:
                per_axis(name, values, self.channels, repeats=True)

    @cached_property
    def raw_layout(self) -> str:
        """The raw image's axes. A batch has its channels last if that axis is short, and PyTorch's own is not."""
        if self.raw.rank < 4:
            return "HWC"[: self.raw.rank]
        first, last = (0 < (self.raw.dims[axis].size or 0) <= _MOST_CHANNELS for axis in (1, 3))
        return "NHWC" if last and not (first and self._framework == "torch") else "NCHW"

    @property
    def resize_layout(self) -> str:
        """The axes that the resize sees. PyTorch resizes NCHW, and the image libraries HWC."""
        if self._framework == "torch":
            return "NCHW"
        return "NHWC" if self.resizes_each_image else self.raw_layout

    @property
    def output_layout(self) -> str:
        return self.steps.layout or ("NCHW" if self.raw_layout == "NCHW" else "NHWC")

    @property
    def channels(self) -> int | None:
        return self.raw.dims[self.raw_layout.index("C")].size if "C" in self.raw_layout else 1

    @property
    def moves_image(self) -> bool:
        """Whether it pads or crops, so that the raw image doesn't just fill what is fed."""
        return bool(self.steps.box or self.steps.pad_to_multiple or self.steps.window or self.steps.pad_to_square)

    @property
    def resizes_each_image(self) -> bool:
        """Whether the raw image is a batch, which the library doesn't take."""
        return self.raw.rank == 4 and self._framework in _ONE_IMAGE_AT_A_TIME

    @cached_property
    def call(self) -> Descriptor | None:
        """The resize's descriptor. Where the size keeps the aspect, it has a stand-in for it."""
        if self.steps.resize is None:
            return None
        fields = named_fields(self.steps.resize, "resize")
        kind, keys = schema_for(fields), " and ".join(self.steps.sizing)
        if keys:
            if not issubclass(kind, ImageDescriptor):
                raise HalfpixelError(f"{keys} works with pillow, opencv, torch and tensorflow")
            if sized := [name for name in fields if spelling(name) in _SIZE_ARGUMENTS]:
                raise HalfpixelError(f"the resize's {sized[0]} conflicts with {keys}; leave it out")
            fields |= kind.size_arguments(1, 1)
        spec = arranged(self._squared if self.steps.pad_to_square else self.raw, self.raw_layout, self.resize_layout)
        dtype = DType.F32 if self.steps.resize_floats else spec.dtype
        spec = TensorSpec(dtype, spec.dims[1:] if self.resizes_each_image else spec.dims)
        return parse_descriptor(fields, default_input=spec).with_input(spec)

    @cached_property
    def sizing(self) -> Sizing | None:
        """The formulas of a size that keeps the aspect. The resize takes those that vary as its operands."""
        return Sizing(self.steps, self.raw, self._image_axes) if self.steps.sizing else None

    @cached_property
    def resize(self) -> Resize | None:
        """The resize over all the raw shapes."""
        if self.call is None:
            return None
        if self.sizing and isinstance(self.call, ImageDescriptor):
            dims = self.sizing.dims()
            resize = self.call.resize_to([ToSize(dim.size or Operand(slot, dim)) for slot, dim in enumerate(dims)])
        else:
            resize = self.call.resize()
        return resize.batched(self.raw.dims[0]) if self.resizes_each_image else resize

    def read(self, file: ImageFile) -> np.ndarray:
        """An image file as a raw image, with the declared channels, in their order, and axes."""
        raw, pixels = self.raw, file.pixels(self.channels or 3)
        if pixels.dtype not in (np.uint8, raw.dtype.numpy):
            raise HalfpixelError(
                f"{file.path} has {8 * pixels.itemsize} bits a pixel, which a loader for {raw.dtype} would clip "
                f"to white; scale it to 8 bits, or declare the image as {DType.of(pixels.dtype)}"
            )
        pixels = pixels[..., ::-1] if self.steps.channels == "BGR" else pixels
        if raw.rank == 2:
            return pixels[..., 0]
        pixels = rearranged(pixels, "HWC", self.raw_layout)
        return np.repeat(pixels, raw.dims[0].smallest, axis=0) if raw.rank == 4 else pixels

    def describe_resize(self) -> str:
        """The resize in a few words."""
        assert self.call is not None
        if not self.steps.sizing:
            return str(self.call)
        arguments = {name: value for name, value in self.call.arguments().items() if "size" not in name}
        listed = ", ".join(f"{name}={value}" for name, value in (arguments | self.steps.sizing).items())
        return f"{self.call.framework}({listed})"

    @cached_property
    def resized(self) -> TensorSpec:
        return self.resize.output if self.resize else self.raw

    @property
    def square(self) -> int:
        """The length to which `pad_to_square` is resized."""
        height, width = (self.resized.dims[self.resize_layout.index(letter)].size for letter in "HW")
        if height is None or height != width:
            raise HalfpixelError("preprocess: behind pad_to_square, the resize must be to a fixed square")
        return height

    def padded(self, length: Array, side: int) -> Array:
        """The length to which the resized height (side 0) or width (side 1) is padded."""
        box, multiple = self.steps.box, self.steps.pad_to_multiple
        if not multiple:
            return box[side] if box else length
        if box:
            return length + remainder(box[side] - length, multiple)
        return quotient(length + multiple - 1, multiple) * multiple

    @cached_property
    def output(self) -> TensorSpec:
        """What the model is fed."""
        spec = arranged(self.resized, self.resize_layout, self.output_layout)
        axes = [self.output_layout.index(letter) for letter in "HW"]
        dims = [self._padded_dim(spec.dims[axis], side) for side, axis in enumerate(axes)]
        if window := self.steps.window:
            edge = 1 if self.steps.longest_edge else self.steps.shortest_edge or 1
            smallest = [max(dim.smallest, edge) for dim in dims]
            if self.steps.pad_value is None and any(size > least for size, least in zip(window, smallest, strict=True)):
                raise HalfpixelError(
                    f"the crop {list(window)} is larger than the image, which may be as small as {smallest}; "
                    "give a pad_value to pad it"
                )
            dims = list(map(Dim, window))
        return TensorSpec(DType.F32, spec.dims).with_dims(dict(zip(axes, dims, strict=True)))

    def _padded_dim(self, dim: Dim, side: int) -> Dim:
        multiple = self.steps.pad_to_multiple
        if not (multiple or self.steps.box):
            return dim
        if dim.largest is None:
            return Dim(multiple or 1, Variable())
        return Dim.spanning(self.padded(np.arange(dim.smallest, dim.largest + 1), side))

    @property
    def _image_axes(self) -> list[int]:
        return [self.raw_layout.index(letter) for letter in "HW"]

    @property
    def _squared(self) -> TensorSpec:
        """The raw image, once it is padded to a square."""
        dims = [self.raw.dims[axis] for axis in self._image_axes]
        sides = np.arange(max(dim.smallest for dim in dims), max(dim.largest or 0 for dim in dims) + 1)
        return self.raw.with_dims({axis: Dim.spanning(sides) for axis in self._image_axes})

    @property
    def _framework(self) -> str | None:
        return None if self.steps.resize is None else schema_for(named_fields(self.steps.resize, "resize")).framework


def rearrangement(source: str, wanted: str) -> tuple[list[int], list[int]]:
    """From one layout to another with at least its axes: the order of the axes there are, and where the new ones go."""
    order = [source.index(letter) for letter in wanted if letter in source]
    added = [axis for axis, letter in enumerate(wanted) if letter not in source]
    return order, added


def rearranged(x: np.ndarray, source: str, wanted: str) -> np.ndarray:
    order, added = rearrangement(source, wanted)
    return np.ascontiguousarray(np.expand_dims(x.transpose(order), added))


def arranged(spec: TensorSpec, source: str, wanted: str) -> TensorSpec:
    """The shape in another layout, whose new axes have a length of one."""
    dims = dict(zip(source, spec.dims, strict=True))
    return TensorSpec(spec.dtype, tuple(dims.get(letter, Dim(1)) for letter in wanted))
