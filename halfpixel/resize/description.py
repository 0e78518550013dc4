"""`Resize`: the rules that make each axis's table, in no framework's terms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from halfpixel.arrays import Array
from halfpixel.errors import HalfpixelError
from halfpixel.limits import MAX_AXIS
from halfpixel.resize.arithmetic import Arithmetic, Floating, RoundEachPass, RoundOnce
from halfpixel.resize.coordinates import Coordinates, Grid, is_everywhere_inside
from halfpixel.resize.sampling import Filter, Nearest, Sampler
from halfpixel.resize.sizes import ByScale, Extent, KeepAspect, Lengths, Operand, SizeRule, ToSize
from halfpixel.resize.tables import Table
from halfpixel.shapes.specs import UNKNOWN, Dim, DType, TensorSpec

# How far the sizes of an axis without a bound are listed when rules are compared.
_SURVEYED_LENGTH = 1 << 16
# The most combinations of sizes on which a condition is tried.
_SURVEYED_SHAPES = 1 << 24
# A condition is first tried on one size in so many.
_COARSE_STRIDE = 61


@dataclass(frozen=True)
class Axis:
    """The three rules for one resized axis: how long it becomes, where each output samples, and what it reads there."""

    index: int
    size: SizeRule
    coordinates: Coordinates
    sampler: Sampler

    def extent(self, lengths: Lengths) -> Extent:
        """This axis's lengths before and after, for an input of these lengths."""
        return self.size.extent(self.index, lengths)

    def table(self, extent: Extent) -> Table:
        """The table at this extent, with the outputs marked that take the fill value."""
        inside = self.coordinates.inside(extent)
        table = self.sampler.table(self.coordinates, extent)
        return table if is_everywhere_inside(inside) else replace(table, inside=inside)

    def typical_taps(self, step: Array) -> Array:
        """About how many inputs an output reads, at this many input pixels per output pixel."""
        if isinstance(self.sampler, Nearest):
            return 1
        if isinstance(self.sampler, Filter):
            stretch = step if self.sampler.antialias else 1
            return np.ceil(2 * self.sampler.kernel.radius * np.maximum(stretch, 1))
        return np.ceil(step) + 1

    @property
    def operands(self) -> list[Operand]:
        """The numbers in the size and coordinate rules that are known only at run time."""
        fields = [*vars(self.size).values(), *vars(self.coordinates).values()]
        if isinstance(self.size, KeepAspect):
            fields += [size for _, size in self.size.box]
        return [value for value in fields if isinstance(value, Operand)]

    def __str__(self) -> str:
        alignment = f", {self.coordinates.alignment.label}" if isinstance(self.coordinates, Grid) else ""
        return f"{self.sampler}{alignment}"


# Takes one extent for each resized axis, and gives a boolean array, known or deferred.
Condition = Callable[[Sequence[Extent]], Array]


@dataclass(frozen=True)
class KernelSwitch:
    """Another kernel, which the framework switches to at some sizes."""

    # Given the extents of the main resize's axes, in their order.
    applies: Condition
    resize: Resize


@dataclass(frozen=True)
class Resize:
    """One resize of one input, at every shape that the input may take.

    Building one refuses what has no exact form or is past the limits.

    Attributes:
        input: The input's type and dimensions.
        axes: The resized axes, in the order of the passes.
        fill: The value of an output that samples outside the image.
        arithmetic: How weighted sums of integer pixels become whole levels.
        output_dtype: The output's type, if it is not simply the input's.
        premultiplies: Whether the last channel is alpha, by which the colours are multiplied while they are filtered.
        switches: Other kernels that the framework takes at some sizes. The first that applies is taken.
        notes: What the user should be told about this resize.
    """

    input: TensorSpec
    axes: tuple[Axis, ...]
    fill: float = 0.0
    arithmetic: Arithmetic = field(default_factory=Floating)
    output_dtype: DType | None = None
    premultiplies: bool = False
    switches: tuple[KernelSwitch, ...] = ()
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        dtype = self.output_dtype or self.input.dtype
        if not self.only_copies and dtype in (DType.PRED, DType.S64, DType.U64):
            raise HalfpixelError(f"filtering {self.input.dtype} has no exact form; use nearest, or cast it to float32")
        # The inputs' lengths go first, since checking an output's lists every one of them.
        for axis in self.axes:
            dim = self.input.dims[axis.index]
            _check_length(axis, dim.largest or dim.smallest)
        for axis in self.axes:
            self._check_output_lengths(axis)

    def _check_output_lengths(self, axis: Axis) -> None:
        """Refuse an axis that would come out too long, or empty, at some size of the input."""
        dim = self.input.dims[axis.index]
        if isinstance(axis.size, ByScale) and not axis.operands:
            _check_length(axis, dim.smallest * axis.size.factor)  # type: ignore[operator]
        extents = self.all_extents(axis)
        if extents is None or dim.largest is None:
            return
        _check_length(axis, np.max(extents.o))
        if np.min(extents.o) < 1:
            raise HalfpixelError(f"axis {axis.index} would go from {np.min(extents.n)} pixels to a size of zero")

    @property
    def output(self) -> TensorSpec:
        """The output's type and dimensions."""
        dims = {axis.index: self._output_dim(axis) for axis in self.axes}
        return replace(self.input.with_dims(dims), dtype=self.output_dtype or self.input.dtype)

    @property
    def is_floating(self) -> bool:
        return isinstance(self.arithmetic, Floating)

    @property
    def rounds_once(self) -> bool:
        return isinstance(self.arithmetic, RoundOnce)

    @property
    def meets_ties(self) -> bool:
        """Whether a fixed-point weight can fall on a half.

        With PyTorch's few bits it can, and then only the noise of its doubles decides the rounding.
        """
        return self.arithmetic == RoundEachPass(bits=None)

    @property
    def only_copies(self) -> bool:
        """Whether every axis is nearest, so that no value is computed."""
        return all(isinstance(axis.sampler, Nearest) for axis in self.axes)

    def all_extents(self, axis: Axis) -> Extent | None:
        """Every `(n, o)` that the axis can meet, as two vectors.

        None where `o` hangs on more than `n`, or where the aspect is kept and `n` varies. An axis without a bound is
        listed up to `_SURVEYED_LENGTH`.
        """
        if axis.operands or any(self.input.dims[other].size is None for other in _coupled_axes(axis)):
            return None
        sizes = self.input.dims[axis.index].sizes(_SURVEYED_LENGTH)
        extent = axis.extent(self._mesh([axis.index], [sizes]))
        if isinstance(axis.size, KeepAspect) and len(extent.n) > 1:
            return None
        scale = None if extent.scale is None else float(np.ravel(extent.scale)[0])
        return Extent(extent.n, np.broadcast_to(extent.o, extent.n.shape), scale)

    def known_extent(self, axis: Axis) -> Extent | None:
        """The axis's extent as scalars, if it has only one."""
        extents = self.all_extents(axis)
        if extents is None or len(extents.n) != 1:
            return None
        return Extent(extents.n[0], extents.o[0], extents.scale)

    def outcomes(self, condition: Condition) -> set[bool]:
        """The values that a condition takes over all the shapes of the input. Both, where the shapes can't be tried."""
        sizes = [self.input.dims[axis.index].sizes(_SURVEYED_LENGTH) for axis in self.axes]
        count = np.prod([float(len(along)) for along in sizes])
        if count > _SURVEYED_SHAPES or any(axis.operands for axis in self.axes):
            return {False, True}
        indices = [axis.index for axis in self.axes]
        found: set[bool] = set()
        # A coarse sample first, which settles most questions.
        for stride in (_COARSE_STRIDE, 1):
            lengths = self._mesh(indices, [along[::stride] for along in sizes])
            holds = condition([axis.extent(lengths) for axis in self.axes])
            found |= {bool(np.any(holds)), bool(np.all(holds))}
            if found == {False, True}:
                break
        return found

    def settled(self) -> Resize:
        """This resize without the switches that no shape takes.

        If every shape takes the first switch that is left, the result is that switch's resize.
        """
        switches: list[KernelSwitch] = []
        for switch in self.switches:
            outcomes = self.outcomes(switch.applies)
            if outcomes == {True} and not switches:
                return switch.resize.settled()
            if True in outcomes:
                switches.append(replace(switch, resize=switch.resize.settled()))
        return replace(self, switches=tuple(switches)) if self.switches else self

    def at(self, shape: Sequence[int]) -> Resize:
        """The resize of an input of this very shape."""
        spec = TensorSpec.fixed(self.input.dtype, shape)
        switches = tuple(replace(switch, resize=switch.resize.at(shape)) for switch in self.switches)
        return replace(self, input=spec, switches=switches).settled()

    def batched(self, batch: Dim) -> Resize:
        """The same resize of each image in a batch, which is a new first axis."""
        return replace(
            self,
            input=TensorSpec(self.input.dtype, (batch, *self.input.dims)),
            axes=tuple(replace(axis, index=axis.index + 1) for axis in self.axes),
            switches=tuple(replace(switch, resize=switch.resize.batched(batch)) for switch in self.switches),
        )

    def tables(self) -> dict[int, Table]:
        """The tables of the axes whose sizes are known."""
        extents = {axis: self.known_extent(axis) for axis in self.axes}
        return {axis.index: axis.table(extent) for axis, extent in extents.items() if extent is not None}

    def apply(self, x: np.ndarray) -> np.ndarray:
        """The resize of an array by the tables, in floating point whatever the arithmetic."""
        resize = self.at(x.shape)
        tables = resize.tables()
        x = x.astype(np.float64)
        for index, table in tables.items():
            x = table.apply(x, index)
        for index, table in tables.items():
            if table.inside is not None:
                np.moveaxis(x, index, 0)[~table.inside] = self.fill
        return resize._in_output_type(x)

    def _in_output_type(self, x: np.ndarray) -> np.ndarray:
        """Float sums in the output's type. A filtered integer is rounded and clipped, as a kernel does it."""
        dtype = self.output.dtype
        if not (dtype.is_float or self.only_copies):
            truncates = isinstance(self.arithmetic, Floating) and self.arithmetic.truncates
            levels = np.iinfo(dtype.numpy)
            x = np.clip(x if truncates else np.floor(x + 0.5), levels.min, levels.max)
        return x.astype(dtype.numpy)

    def _mesh(self, indices: Sequence[int], sizes: Sequence[np.ndarray]) -> Lengths:
        """Lengths that broadcast to every combination of these axes' sizes. The other axes are at their smallest."""
        shape: list[Array] = [np.int64(dim.smallest) for dim in self.input.dims]
        for index, along in zip(indices, np.ix_(*sizes), strict=True):
            shape[index] = along
        return Lengths(shape, self.input.dims)

    def _output_dim(self, axis: Axis) -> Dim:
        """A dimension that takes every length that the axis can come out with."""
        if isinstance(axis.size, ToSize):
            size = axis.size.size
            return size.dim if isinstance(size, Operand) else Dim(size)
        involved = [axis.index, *_coupled_axes(axis)]
        dims = [self.input.dims[index] for index in involved]
        if axis.operands or any(dim.largest is None for dim in dims):
            return UNKNOWN
        extents = self.all_extents(axis)
        if extents is not None:
            return Dim.spanning(extents.o)
        # A size that keeps the aspect is monotonic in each length, so its extremes lie at their ends.
        ends = [np.array([dim.smallest, dim.largest]) for dim in dims]
        extremes = axis.extent(self._mesh(involved, ends)).o
        return Dim.spanning(np.arange(extremes.min(), extremes.max() + 1))


def _check_length(axis: Axis, length: float) -> None:
    if length > MAX_AXIS:
        raise HalfpixelError(f"axis {axis.index} would be {length:.0f} pixels long; the limit is {MAX_AXIS}")


def _coupled_axes(axis: Axis) -> list[int]:
    """The other axes on whose lengths this one's output length hangs."""
    if not isinstance(axis.size, KeepAspect):
        return []
    return [other for other, _ in axis.size.box if other != axis.index]
