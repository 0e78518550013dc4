"""`Resize`: the rules that make each axis's table, in no framework's terms."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from halfpixel.errors import HalfpixelError
from halfpixel.limits import MAX_AXIS
from halfpixel.resize.arithmetic import Arithmetic, Floating, RoundEachPass, RoundOnce
from halfpixel.resize.arrays import Array
from halfpixel.resize.coordinates import Coordinates, Grid, is_everywhere_inside
from halfpixel.resize.sampling import Filter, Nearest, Sampler
from halfpixel.resize.sizes import ByScale, Extent, KeepAspect, Lengths, Operand, SizeRule, ToSize
from halfpixel.resize.tables import Table
from halfpixel.shapes.specs import UNKNOWN, Dim, DType, TensorSpec

# How far the sizes of an axis without a bound are listed when rules are compared.
_SURVEYED_LENGTH = 1 << 16
# The most combinations of sizes on which a condition is tried.
_SURVEYED_SHAPES = 1 << 24


@dataclass(frozen=True)
class Axis:
    index: int
    size: SizeRule
    coordinates: Coordinates
    sampler: Sampler

    def extent(self, lengths: Lengths) -> Extent:
        return self.size.extent(self.index, lengths)

    def table(self, extent: Extent) -> Table:
        inside = self.coordinates.inside(extent)
        table = self.sampler.table(self.coordinates, extent)
        return table if is_everywhere_inside(inside) else replace(table, inside=inside)

    def typical_taps(self, step: Array) -> Array:
        """About how many inputs an output reads."""
        if isinstance(self.sampler, Filter):
            return np.ceil(2 * self.sampler.kernel.radius * np.maximum(step if self.sampler.antialias else 1, 1))
        return 1 if isinstance(self.sampler, Nearest) else np.ceil(step) + 1

    @property
    def operands(self) -> list[Operand]:
        box = [size for _, size in self.size.box] if isinstance(self.size, KeepAspect) else []
        numbers = [*vars(self.size).values(), *vars(self.coordinates).values(), *box]
        return [number for number in numbers if isinstance(number, Operand)]

    def __str__(self) -> str:
        alignment = f", {self.coordinates.alignment.label}" if isinstance(self.coordinates, Grid) else ""
        return f"{self.sampler}{alignment}"


Condition = Callable[[Sequence[Extent]], Array]


@dataclass(frozen=True)
class KernelSwitch:
    """Another kernel, which the framework switches to at some sizes."""

    # Given the extents of the main resize's axes, in their order.
    applies: Condition
    resize: Resize


@dataclass(frozen=True)
class Resize:
    input: TensorSpec
    axes: tuple[Axis, ...]  # In the order of the passes.
    fill: float = 0.0
    arithmetic: Arithmetic = field(default_factory=Floating)
    output_dtype: DType | None = None
    # The last channel is alpha, and the colours are multiplied by it while they are filtered.
    premultiplies: bool = False
    switches: tuple[KernelSwitch, ...] = ()  # The first that applies is taken.
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.only_copies and (self.output_dtype or self.input.dtype) in (DType.PRED, DType.S64, DType.U64):
            raise HalfpixelError(f"filtering {self.input.dtype} has no exact form; use nearest, or cast it to float32")
        for axis in self.axes:
            source = self.input.dims[axis.index]
            self._limit(axis, source.largest or source.smallest)
        for axis in self.axes:
            if isinstance(axis.size, ByScale) and not axis.operands:
                self._limit(axis, self.input.dims[axis.index].smallest * axis.size.factor)  # type: ignore[operator]
            extents = self.all_extents(axis)
            if extents is not None and self.input.dims[axis.index].largest is not None:
                self._limit(axis, np.max(extents.o))
                if np.min(extents.o) < 1:
                    raise HalfpixelError(
                        f"axis {axis.index} would go from {np.min(extents.n)} pixels to a size of zero"
                    )

    @staticmethod
    def _limit(axis: Axis, length: float) -> None:
        if length > MAX_AXIS:
            raise HalfpixelError(f"axis {axis.index} would be {length:.0f} pixels long; the limit is {MAX_AXIS}")

    @property
    def output(self) -> TensorSpec:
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
        """With PyTorch's few bits, a weight can fall on a half, where only the noise of its doubles decides."""
        return self.arithmetic == RoundEachPass(bits=None)

    @property
    def only_copies(self) -> bool:
        return all(isinstance(axis.sampler, Nearest) for axis in self.axes)

    def all_extents(self, axis: Axis) -> Extent | None:
        """Every `(n, o)` that the axis can meet, as two vectors. None where they hang on more than `n`."""
        if axis.operands or any(self.input.dims[other].size is None for other in self._others(axis)):
            return None
        shape: list[Array] = [np.int64(dim.smallest) for dim in self.input.dims]
        shape[axis.index] = self.input.dims[axis.index].sizes(_SURVEYED_LENGTH)
        extent = axis.extent(Lengths(shape, self.input.dims))
        scale = None if extent.scale is None else float(np.ravel(extent.scale)[0])
        if isinstance(axis.size, KeepAspect) and len(extent.n) > 1:
            return None
        return Extent(extent.n, np.broadcast_to(extent.o, extent.n.shape), scale)

    def known_extent(self, axis: Axis) -> Extent | None:
        extents = self.all_extents(axis)
        return (
            Extent(extents.n[0], extents.o[0], extents.scale) if extents is not None and len(extents.n) == 1 else None
        )

    def outcomes(self, condition: Condition) -> set[bool]:
        """The values that a condition takes over all the shapes of the input."""
        sizes = [self.input.dims[axis.index].sizes(_SURVEYED_LENGTH) for axis in self.axes]
        count = np.prod([float(len(along)) for along in sizes])
        if count > _SURVEYED_SHAPES or any(axis.operands for axis in self.axes):
            return {False, True}
        found: set[bool] = set()
        for lengths in self._meshes(sizes):
            holds = condition([axis.extent(lengths) for axis in self.axes])
            found |= {bool(np.any(holds)), bool(np.all(holds))}
            if len(found) == 2:
                break
        return found

    def settled(self) -> Resize:
        """Without the detours that no shape takes, or the detour that every shape takes."""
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
        return x.astype(resize.output.dtype.numpy)

    def _meshes(self, sizes: Sequence[np.ndarray]) -> Iterator[Lengths]:
        """All combinations of the axes' sizes: a coarse sample first, which settles most questions."""
        for stride in (61, 1):
            shape: list[Array] = [np.int64(dim.smallest) for dim in self.input.dims]
            for axis, along in zip(self.axes, np.ix_(*(along[::stride] for along in sizes)), strict=True):
                shape[axis.index] = along
            yield Lengths(shape, self.input.dims)

    @staticmethod
    def _others(axis: Axis) -> list[int]:
        return [other for other, _ in axis.size.box if other != axis.index] if isinstance(axis.size, KeepAspect) else []

    def _output_dim(self, axis: Axis) -> Dim:
        if isinstance(axis.size, ToSize):
            return axis.size.size.dim if isinstance(axis.size.size, Operand) else Dim(axis.size.size)
        involved = [axis.index, *self._others(axis)]
        if axis.operands or any(self.input.dims[index].largest is None for index in involved):
            return UNKNOWN
        if (extents := self.all_extents(axis)) is not None:
            return Dim.spanning(extents.o)
        # A size that keeps the aspect is monotonic in each length, so its extremes lie at their ends.
        shape: list[Array] = [np.int64(dim.smallest) for dim in self.input.dims]
        ends = np.ix_(*([self.input.dims[index].smallest, self.input.dims[index].largest or 0] for index in involved))
        for index, along in zip(involved, ends, strict=True):
            shape[index] = along
        extremes = axis.extent(Lengths(shape, self.input.dims)).o
        return Dim.spanning(np.arange(extremes.min(), extremes.max() + 1))
