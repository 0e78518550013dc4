"""How positions become a table: pick a pixel, filter around it, or average an area."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from halfpixel.errors import HalfpixelError
from halfpixel.limits import MAX_TABLE
from halfpixel.resize.arrays import Array, arange, cast, ceil_index, floor_index, is_known, quotient
from halfpixel.resize.coordinates import Coordinates
from halfpixel.resize.kernels import Kernel
from halfpixel.resize.sizes import Extent
from halfpixel.resize.tables import Table
from halfpixel.shapes.specs import DType


class Rounding(Enum):
    FLOOR = "floor"
    CEIL = "ceil"
    HALF_UP = "halves up"
    HALF_DOWN = "halves down"
    HALF_EVEN = "halves to even"
    # ONNX Runtime's rule before opset 11.
    CEIL_WHEN_SHRINKING = "ceil when shrinking, else floor"


@dataclass(frozen=True)
class Nearest:
    rounding: Rounding = Rounding.FLOOR
    # Added to the position first, in its own precision, as the source does.
    nudge: float = 0.0
    # How close to a half still counts as one.
    tie_width: float = 0.0
    # PyTorch rounds with floorf, whatever the precision of the position.
    in_float32: bool = False

    def table(self, coordinates: Coordinates, extent: Extent) -> Table:
        x = coordinates.positions(extent) + self.nudge
        x = cast(x, np.float32) if self.in_float32 else x
        below = np.floor(x)
        match self.rounding:
            case Rounding.FLOOR:
                whole = below
            case Rounding.CEIL:
                whole = np.ceil(x)
            case Rounding.HALF_UP:
                whole = np.where(x - below - 0.5 >= -self.tie_width, below + 1, below)
            case Rounding.HALF_DOWN:
                whole = np.where(x - below - 0.5 > self.tie_width, below + 1, below)
            case Rounding.HALF_EVEN:
                whole = np.rint(x)
            case Rounding.CEIL_WHEN_SHRINKING:
                whole = np.where(coordinates.step(extent) > 1, np.ceil(x), below)
        indices = _clamp(cast(whole, np.int64), extent)[..., None]
        return Table(indices, np.ones(indices.shape if is_known(indices) else 1, np.float32))

    def __str__(self) -> str:
        return "nearest"


class Edges(Enum):
    REPEAT = auto()  # A tap outside reads the border pixel.
    DROP = auto()  # A tap outside is left out, and the others are scaled up to sum to one.
    PIN = auto()  # A position outside moves onto the border pixel. Unlike REPEAT only in fixed point.
    MERGE = auto()  # As REPEAT, with the border pixel's weights added up. That too shows only in fixed point.


@dataclass(frozen=True)
class Filter:
    kernel: Kernel
    edges: Edges = Edges.REPEAT
    # Widen the kernel by the step when shrinking.
    antialias: bool = False
    # TensorFlow's bicubic reads its weights from a table with this many entries per pixel.
    phases: int | None = None
    # OpenCV narrows its float64 positions to this before it weighs.
    precision: DType | None = None

    def table(self, coordinates: Coordinates, extent: Extent) -> Table:
        x = coordinates.positions(extent)
        if self.precision:
            x = cast(x, self.precision.numpy)
        if self.edges is Edges.PIN:
            x = np.minimum(np.maximum(x, 0), cast(extent.n - 1, x.dtype))
        if self.antialias or self.edges is Edges.DROP or self.kernel.radius % 1:
            return self._windowed(x, coordinates, extent)
        return self._fixed_taps(x, extent)

    def _fixed_taps(self, x: Array, extent: Extent) -> Table:
        radius, below = int(self.kernel.radius), np.floor(x)
        taps = np.arange(2 * radius)
        weights = self.kernel.weigh((self._phase(x - below) + (radius - 1))[..., None] - cast(taps, x.dtype))
        indices = cast(below, np.int64)[..., None] + (taps + 1 - radius)
        if self.edges is Edges.MERGE:
            for border, outside in ((0, indices < 0), (extent.n - 1, indices >= extent.n)):
                spilled = np.sum(np.where(outside, weights, 0), axis=-1, keepdims=True)
                weights = np.where(outside, 0, weights) + np.where(indices == border, spilled, 0)
        # Interpolating polynomials sum to one as they are.
        return Table(_clamp(indices, extent), weights if self.kernel.pieces else self.kernel.normalise(weights))

    def _windowed(self, x: Array, coordinates: Coordinates, extent: Extent) -> Table:
        """In Pillow's terms and order of operations, which PyTorch, TensorFlow and ONNX Runtime have taken over."""
        if self.phases:
            x = np.floor(x) + self._phase(x - np.floor(x))
        stretch, taps = cast(1, x.dtype), np.int64(2 * self.kernel.radius)
        if self.antialias:
            stretch = cast(np.maximum(coordinates.step(extent), 1), x.dtype)
            taps = np.maximum(coordinates.most_pixels(2 * self.kernel.radius, extent), taps)
        centre, support = x + 0.5, stretch * self.kernel.radius
        # A pixel right on the edge of the window still counts for a kernel that jumps there.
        first = ceil_index(centre - support - 0.5) if self._is_closed else floor_index(centre - support + 0.5)
        last = floor_index(centre + support - 0.5) if self._is_closed else floor_index(centre + support + 0.5) - 1
        if self.edges is Edges.DROP:
            first, last = _clamp(first, extent), _clamp(last, extent)
        indices, real = window(first, last, taps + 1)
        weights = self.kernel.weigh((cast(indices, x.dtype) - centre[..., None] + 0.5) * (1 / stretch))
        weights = self.kernel.normalise(np.where(real, weights, 0))
        return Table(indices if self.edges is Edges.DROP else _clamp(indices, extent), weights, real)

    @property
    def _is_closed(self) -> bool:
        return self.kernel.jumps and self.kernel.radius > 1

    def _phase(self, fraction: Array) -> Array:
        return np.rint(fraction * self.phases) / self.phases if self.phases else fraction

    def __str__(self) -> str:
        return f"antialiased {self.kernel.name}" if self.antialias else self.kernel.name


@dataclass(frozen=True)
class Bins:
    """Adaptive average pooling: the plain mean of every pixel that the output pixel touches."""

    def table(self, coordinates: Coordinates, extent: Extent) -> Table:
        n, o, i = extent.n, extent.o, arange(extent.o)
        first, last = quotient(i * n, o), quotient((i + 1) * n - 1, o)
        indices, real = window(first, last, quotient(n + o - 1, o) + 1)
        return Table(indices, coordinates.real(real) / coordinates.real(last - first + 1)[..., None], real)

    def __str__(self) -> str:
        return "adaptive average"


@dataclass(frozen=True)
class Coverage:
    """The mean over the output pixel's area, each input weighted by how much of it is covered."""

    edges: Edges = Edges.DROP
    # OpenCV leaves out a pixel of which no more than this is covered.
    sliver: float = 0.0

    def table(self, coordinates: Coordinates, extent: Extent) -> Table:
        """The coordinates give each output pixel's left edge."""
        step, left = coordinates.step(extent), coordinates.positions(extent)
        right = left + step
        if self.edges is Edges.DROP:
            right = np.minimum(right, coordinates.real(extent.n))
        first = floor_index(left)
        indices, real = window(first, np.maximum(ceil_index(right) - 1, first), coordinates.most_pixels(1, extent) + 2)
        start = coordinates.real(indices)
        covered = np.minimum(right[..., None], start + 1) - np.maximum(left[..., None], start)
        weights = np.where(real & (covered > self.sliver), covered, 0) / np.maximum(right - left, 1e-9)[..., None]
        return Table(_clamp(indices, extent), weights, real)

    def __str__(self) -> str:
        return "area"


Sampler = Nearest | Filter | Bins | Coverage


def window(first: Array, last: Array, at_most: Array) -> tuple[Array, Array]:
    """The indices from `first` to `last` in each row, and which of them are real and not padding.

    A graph's shapes must not hang on its data, so there the width is the bound `at_most`.
    """
    taps = at_most
    if is_known(first) and is_known(last):
        taps = int(np.max(last - first)) + 1
        if taps * first.size > MAX_TABLE:
            raise HalfpixelError(f"the table would hold {taps * first.size} weights; the limit is {MAX_TABLE}")
    indices = first[..., None] + arange(taps)
    return np.minimum(indices, last[..., None]), indices <= last[..., None]


def _clamp(indices: Array, extent: Extent) -> Array:
    return np.minimum(np.maximum(indices, 0), extent.n - 1)
