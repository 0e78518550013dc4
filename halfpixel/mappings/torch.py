"""`torch.nn.functional.interpolate` and adaptive average pooling, as PyTorch's CPU kernels compute them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

import numpy as np

from halfpixel.arrays import Array
from halfpixel.errors import HalfpixelError
from halfpixel.mappings.schema import (
    FLOATS,
    ImageDescriptor,
    Scales,
    Shape,
    Sizes,
    one_of,
    per_axis,
    require_input,
    require_one,
)
from halfpixel.resize import kernels
from halfpixel.resize.arithmetic import RoundEachPass
from halfpixel.resize.coordinates import Alignment, Grid, Stepping
from halfpixel.resize.description import Axis, KernelSwitch, Resize
from halfpixel.resize.sampling import Bins, Edges, Filter, Nearest, Sampler
from halfpixel.resize.sizes import ByScale, Extent, SizeRule, ToSize
from halfpixel.shapes.specs import DType, TensorSpec

# The ranks of input that each mode takes.
_RANKS = {
    "nearest": (3, 4, 5), "nearest-exact": (3, 4, 5), "area": (3, 4, 5),
    "linear": (3,), "bilinear": (4,), "bicubic": (4,), "lanczos": (4,), "trilinear": (5,),
}  # fmt: skip
_ANTIALIAS_KERNELS = {"bilinear": kernels.TRIANGLE, "bicubic": kernels.cubic(-0.5), "lanczos": kernels.lanczos(3)}
# _use_vectorized_kernel_cond_2d sends outputs up to this height plus width to the channels-last kernel.
_SMALL_OUTPUT = 128
# A channels-last input with at least this many channels goes to that kernel at any size.
_MANY_CHANNELS = 4
# nearest_idx ignores a given scale where the output is this many times as long as the input.
_SHORTCUT_MULTIPLES = (1, 2)


class Interpolate(ImageDescriptor):
    """The arguments of `interpolate`, and the input's memory format, on which the choice of kernel depends."""

    framework = "torch"

    input: Shape
    size: Sizes | None = None
    scale_factor: Scales | None = None
    mode: Annotated[str, one_of(*_RANKS)] = "nearest"
    align_corners: bool | None = None
    recompute_scale_factor: bool | None = None
    antialias: bool = False
    memory_format: Annotated[str, one_of("contiguous_format", "channels_last", "channels_last_3d")] = (
        "contiguous_format"
    )

    def resize(self) -> Resize:
        require_input(self.input, f"mode '{self.mode}'", _RANKS[self.mode])
        require_one(size=self.size, scale_factor=self.scale_factor)
        count = self.input.rank - 2
        sizes: list[SizeRule]
        if self.size is not None:
            sizes = [ToSize(size) for size in per_axis("size", self.size, count, repeats=True)]
        else:
            keeps_scale = not self.recompute_scale_factor and self.mode != "area"
            factors = per_axis("scale_factor", self.scale_factor or (), count, repeats=True)
            sizes = [ByScale(factor, keeps_scale=keeps_scale) for factor in factors]
        return self.resize_to(sizes)

    def resize_to(self, sizes: Sequence[SizeRule]) -> Resize:
        self._validate()
        channels_last = self.memory_format != "contiguous_format"
        return upsample(self.input, sizes, self.mode, bool(self.align_corners), self.antialias, channels_last)

    def _validate(self) -> None:
        """Refuse an input or a combination of arguments that the mode doesn't take."""
        takes_uint8 = self.mode not in ("area", "linear", "trilinear")
        dtypes = (*FLOATS, DType.U8) if takes_uint8 else FLOATS
        require_input(self.input, f"mode '{self.mode}'", _RANKS[self.mode], dtypes)
        if self.recompute_scale_factor and self.size:
            raise HalfpixelError("recompute_scale_factor conflicts with size; give scale_factor")
        if self.align_corners is not None and self.mode in ("nearest", "nearest-exact", "area"):
            raise HalfpixelError(f"align_corners conflicts with mode '{self.mode}'; leave it out")
        if self.antialias and self.mode not in _ANTIALIAS_KERNELS:
            raise HalfpixelError(
                f"antialias conflicts with mode '{self.mode}'; it is for {', '.join(_ANTIALIAS_KERNELS)}"
            )
        if self.mode == "lanczos" and (self.align_corners or not self.antialias):
            raise HalfpixelError("mode 'lanczos' needs antialias=True and align_corners=False")


def upsample(
    input: TensorSpec,
    sizes: Sequence[SizeRule],
    mode: str,
    align_corners: bool = False,
    antialias: bool = False,
    channels_last: bool = False,
) -> Resize:
    """ATen's upsample operators and adaptive pooling, which resize the last `len(sizes)` axes."""
    precision = DType.F64 if input.dtype is DType.F64 else DType.F32
    if mode == "area":
        return _along(input, sizes, Grid(Alignment.ASYMMETRIC, precision=precision), Bins())
    if mode.startswith("nearest"):
        return _nearest(input, sizes, mode == "nearest-exact", precision, channels_last)

    is_uint8 = input.dtype is DType.U8
    alignment = Alignment.HALF_PIXEL
    if align_corners:
        alignment = Alignment.CORNER_STEP if antialias else Alignment.CORNERS
        sizes = [_without_scale(size) for size in sizes]
    # Every kernel but the plain bicubic one copies an axis whose size is unchanged.
    copies = mode != "bicubic" or antialias or is_uint8
    unscaled_at = (1,) if copies else ()
    # The uint8 kernels work out their weights in doubles.
    grid = Grid(alignment, precision=DType.F64 if is_uint8 else precision, unscaled_at=unscaled_at)
    if antialias:
        sampler = Filter(_ANTIALIAS_KERNELS[mode], Edges.DROP, antialias=True)
    else:
        kernel = kernels.cubic(-0.75) if mode == "bicubic" else kernels.TRIANGLE
        sampler = Filter(kernel, Edges.MERGE if is_uint8 else Edges.REPEAT)
    resize = _along(input, sizes, grid, sampler)
    if is_uint8:
        return replace(resize, arithmetic=RoundEachPass(bits=None))
    if antialias and not channels_last:
        _refuse_lone_column(resize)
    return resize


def _along(input: TensorSpec, sizes: Sequence[SizeRule], grid: Grid, sampler: Sampler) -> Resize:
    """The same rules on the last axes, from the innermost outwards, as the separable kernels go."""
    axes = [Axis(index, size, grid, sampler) for index, size in enumerate(sizes, input.rank - len(sizes))]
    return Resize(input, tuple(reversed(axes)))


def _nearest(
    input: TensorSpec, sizes: Sequence[SizeRule], exact: bool, precision: DType, channels_last: bool
) -> Resize:
    """Modes `nearest` and, with `exact`, `nearest-exact`.

    PyTorch has two nearest kernels, which break ties differently, and picks by layout and output size.
    """
    if exact:
        # Compilers fuse the generic kernel's `scale * (i + 0.5) - 0.5`; the other is nearest_exact_idx.
        stepping = Stepping.FUSED if precision is DType.F32 else Stepping.RATIO
        generic_grid = Grid(Alignment.HALF_PIXEL, stepping, precision)
        generic_sampler = Nearest(nudge=0.5, in_float32=True)
        vectorised_grid = Grid(Alignment.UNSHIFTED)
    else:
        generic_grid = Grid(Alignment.ASYMMETRIC, precision=precision)
        generic_sampler = Nearest(in_float32=True)
        vectorised_grid = Grid(Alignment.ASYMMETRIC, unscaled_at=_SHORTCUT_MULTIPLES)
    generic = _along(input, sizes, generic_grid, generic_sampler)
    vectorised = _along(input, sizes, vectorised_grid, Nearest())

    if channels_last and input.rank > 3 and input.dims[1].smallest >= _MANY_CHANNELS:
        return vectorised
    if input.rank != 4:
        return generic
    kernels_may_differ = exact or precision is DType.F64 or _has_shortcut(generic)
    if not kernels_may_differ:
        return generic
    return replace(generic, switches=(KernelSwitch(_is_small, vectorised),))


def _is_small(extents: Sequence[Extent]) -> Array:
    """Whether a 2-D output is small enough for the vectorised kernel, whatever the layout."""
    return extents[0].o + extents[1].o <= _SMALL_OUTPUT


def _has_shortcut(resize: Resize) -> bool:
    """Whether nearest_idx would drop a scale because the size comes out unchanged or doubled."""
    for axis in resize.axes:
        if isinstance(axis.size, ToSize) and axis.size.step:
            return True
        extents = resize.all_extents(axis)
        if extents is None or extents.scale is None:
            continue
        for multiple in _SHORTCUT_MULTIPLES:
            if extents.scale != multiple and np.any(extents.o == multiple * extents.n):
                return True
    return False


def _without_scale(size: SizeRule) -> SizeRule:
    """The same output length, with no scale for the coordinates to follow: `align_corners` ignores it."""
    if isinstance(size, ByScale):
        return replace(size, keeps_scale=False)
    return replace(size, scale=None, step=None) if isinstance(size, ToSize) else size


def _refuse_lone_column(resize: Resize) -> None:
    """Refuse an antialiased resize that meets PyTorch's fault on an output one pixel wide, at any declared size."""

    def is_faulty(extents: Sequence[Extent]) -> Array:
        width, height = extents
        return (width.o == 1) & (height.o > 1) & (height.o != height.n)

    width = resize.output.dims[-1]
    if width.smallest == 1 and width.largest is not None and True in resize.outcomes(is_faulty):
        raise HalfpixelError(
            "PyTorch's antialias kernel has a fault when the output is one pixel wide: it repeats the first row. "
            "Keep the width at 2 or more, or put the input in channels_last, where the kernel is right"
        )
