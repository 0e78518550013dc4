"""How positions become a table: pick a pixel, filter around it, or average an area."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from halfpixel.arrays import Array, arange, cast, ceil_index, floor_index, is_known, quotient
from halfpixel.errors import HalfpixelError
from halfpixel.limits import MAX_TABLE
from halfpixel.resize.coordinates import Coordinates
from halfpixel.resize.kernels import Kernel
from halfpixel.resize.sizes import Extent
from halfpixel.resize.tables import Table
from halfpixel.shapes.specs import DType

# Keeps an output pixel that covers none of the input from a division by zero.
_SMALLEST_AREA = 1e-9


class Rounding(Enum):
    """How nearest turns a position into an index."""

    FLOOR = "floor"
    CEIL = "ceil"
    HALF_UP = "halves up"
    HALF_DOWN = "halves down"
    HALF_EVEN = "halves to even"
    # ONNX Runtime's rule before opset 11.
    CEIL_WHEN_SHRINKING = "ceil when shrinking, else floor"


@dataclass(frozen=True)
class Nearest:
    """Copy the one input pixel that the position rounds to."""

    rounding: Rounding = Rounding.FLOOR
    # Added to the position first, in its own precision, as the source does.
    nudge: float = 0.0
    # How close to a half still counts as one.
    tie_width: float = 0.0
    # PyTorch rounds with floorf, whatever the precision of the position.
    in_float32: bool = False

    def table(self, coordinates: Coordinates, extent: Extent) -> Table:
        """One tap for each output, clamped to the image."""
        x = coordinates.positions(extent) + self.nudge
        if self.in_float32:
            x = cast(x, np.float32)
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
        # A deferred array has no shape, so there a single weight is broadcast.
        shape = indices.shape if is_known(indices) else 1
        return Table(indices, np.ones(shape, np.float32))

    def __str__(self) -> str:
        return "nearest"


class Edges(Enum):
    """What happens where a filter reaches past the border of the image."""

    REPEAT = auto()  # A tap outside reads the border pixel.
    DROP = auto()  # A tap outside is left out, and the others are scaled up to sum to one.
    PIN = auto()  # A position outside moves onto the border pixel. Unlike REPEAT only in fixed point.
    MERGE = auto()  # As REPEAT, with the border pixel's weights added up. That too shows only in fixed point.


@dataclass(frozen=True)
class Filter:
    """Weigh the input pixels around the position by a kernel."""

    kernel: Kernel
    edges: Edges = Edges.REPEAT
    # Widen the kernel by the step when shrinking.
    antialias: bool = False
    # TensorFlow's bicubic reads its weights from a table with this many entries per pixel.
    phases: int | None = None
    # OpenCV narrows its float64 positions to this before it weighs.
    precision: DType | None = None

    def table(self, coordinates: Coordinates, extent: Extent) -> Table:
        """The taps and weights for each output."""
        x = coordinates.positions(extent)
        if self.precision:
            x = cast(x, self.precision.numpy)
        if self.edges is Edges.PIN:
            x = np.minimum(np.maximum(x, 0), cast(extent.n - 1, x.dtype))
        if self.antialias or self.edges is Edges.DROP or self.kernel.radius % 1:
            return self._windowed(x, coordinates, extent)
        return self._fixed_taps(x, extent)

    def _fixed_taps(self, x: Array, extent: Extent) -> Table:
        """Interpolate: `radius` taps on either side of each position, whatever the step."""
        radius = int(self.kernel.radius)
        below = np.floor(x)
        taps = np.arange(2 * radius)
        from_first_tap = self._phase(x - below) + (radius - 1)
        weights = self.kernel.weigh(from_first_tap[..., None] - cast(taps, x.dtype))
        indices = cast(below, np.int64)[..., None] + (taps + 1 - radius)
        if self.edges is Edges.MERGE:
            for border, outside in ((0, indices < 0), (extent.n - 1, indices >= extent.n)):
                spilled = np.sum(np.where(outside, weights, 0), axis=-1, keepdims=True)
                weights = np.where(outside, 0, weights) + np.where(indices == border, spilled, 0)
        indices = _clamp(indices, extent)
        # Interpolating polynomials sum to one as they are.
        if not self.kernel.pieces:
            weights = self.kernel.normalise(weights)
        return Table(indices, weights)

    def _windowed(self, x: Array, coordinates: Coordinates, extent: Extent) -> Table:
        """Weigh every pixel within the kernel's support, which antialiasing widens, and normalise each row.

        The terms and the order of operations are Pillow's, which PyTorch, TensorFlow and ONNX Runtime have taken over.
        """
        if self.phases:
            x = np.floor(x) + self._phase(x - np.floor(x))
        stretch = cast(1, x.dtype)
        taps = np.int64(2 * self.kernel.radius)
        if self.antialias:
            stretch = cast(np.maximum(coordinates.step(extent), 1), x.dtype)
            taps = np.maximum(coordinates.most_pixels(2 * self.kernel.radius, extent), taps)

        centre = x + 0.5
        support = stretch * self.kernel.radius
        if self._includes_window_edges:
            first = ceil_index(centre - support - 0.5)
            last = floor_index(centre + support - 0.5)
        else:
            first = floor_index(centre - support + 0.5)
            last = floor_index(centre + support + 0.5) - 1
        if self.edges is Edges.DROP:
            first = _clamp(first, extent)
            last = _clamp(last, extent)
        indices, real = window(first, last, taps + 1)

        distance = (cast(indices, x.dtype) - centre[..., None] + 0.5) * (1 / stretch)
        weights = self.kernel.normalise(np.where(real, self.kernel.weigh(distance), 0))
        if self.edges is not Edges.DROP:
            indices = _clamp(indices, extent)
        return Table(indices, weights, real)

    @property
    def _includes_window_edges(self) -> bool:
        """Whether a pixel right on either edge of the window is a tap, as for the Gaussian, which jumps there."""
        return self.kernel.jumps and self.kernel.radius > 1

    def _phase(self, fraction: Array) -> Array:
        """The fraction of a pixel, rounded to the nearest of the source's phases if it has them."""
        return np.rint(fraction * self.phases) / self.phases if self.phases else fraction

    def __str__(self) -> str:
        return f"antialiased {self.kernel.name}" if self.antialias else self.kernel.name


@dataclass(frozen=True)
class Bins:
    """Adaptive average pooling: the plain mean of every pixel that the output pixel touches."""

    def table(self, coordinates: Coordinates, extent: Extent) -> Table:
        """Equal weights over each bin. The bins are found in integers, so the coordinates give only the precision."""
        n, o = extent.n, extent.o
        i = arange(o)
        first = quotient(i * n, o)
        last = quotient((i + 1) * n - 1, o)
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
        """Each input's share of each output's area. The coordinates give each output pixel's left edge."""
        step = coordinates.step(extent)
        left = coordinates.positions(extent)
        right = left + step
        if self.edges is Edges.DROP:
            right = np.minimum(right, coordinates.real(extent.n))
        first = floor_index(left)
        last = np.maximum(ceil_index(right) - 1, first)
        indices, real = window(first, last, coordinates.most_pixels(1, extent) + 2)
        start = coordinates.real(indices)
        covered = np.minimum(right[..., None], start + 1) - np.maximum(left[..., None], start)
        covered = np.where(real & (covered > self.sliver), covered, 0)
        weights = covered / np.maximum(right - left, _SMALLEST_AREA)[..., None]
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
