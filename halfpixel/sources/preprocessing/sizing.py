"""The sizes that keep an image's aspect, as formulas in the arithmetic of the library that each comes from."""

import numpy as np

from halfpixel.shapes.declaration import Declaration
from halfpixel.shapes.specs import UNKNOWN, Dim, TensorSpec
from halfpixel.sizes.algebra import Algebra
from halfpixel.sizes.formulas import Formula, Op, Size
from halfpixel.sizes.ranges import Grid
from halfpixel.sources.preprocessing.steps import Steps

# Along each axis, so many sizes are tried for a formula's extremes.
_TRIED = 2048


class Sizing:
    """The resized height and width of a raw image, whose own lie along these `axes`.

    Attributes:
        algebra: What the formulas were made with. Its one input is the raw image.
        sizes: The height and the width.
    """

    def __init__(self, steps: Steps, raw: TensorSpec, axes: list[int]) -> None:
        declaration = Declaration.of({"image": raw})
        self.algebra = Algebra(declaration)
        self._apply = self.algebra.verbatim
        self._steps = steps
        height, width = (self.algebra.length(declaration.specs["image"].dims[axis]) for axis in axes)
        sizes = self._letterboxed(height, width) if steps.box else self._by_edges(height, width)
        self.sizes = [self._apply(Op.MAX, size, 1) for size in sizes]

    def dim_of(self, size: Size) -> Dim:
        """A dimension that takes every value of a size."""
        if not isinstance(size, Formula):
            return Dim(int(size))
        ranges = self.algebra.ranges
        if not all(map(ranges.is_complete, size.variables)):
            most = self._steps.longest_edge or max(self._steps.box or [0])
            return Dim.spanning(np.arange(1, most + 1)) if most else UNKNOWN
        # A size is monotonic in each length, but for roundings that are too frequent to miss.
        counts = {name: ranges.values[name].size for name in size.variables}
        grid = Grid({name: np.linspace(0, n - 1, min(n, _TRIED), dtype=int) for name, n in counts.items()})
        found = grid.evaluate(size)
        return Dim.spanning(np.arange(found.min(), found.max() + 1))

    def _letterboxed(self, height: Size, width: Size) -> list[Size]:
        """Ultralytics' `LetterBox`."""
        assert self._steps.box is not None
        apply, (rows, columns) = self._apply, self._steps.box
        ratio = apply(Op.MIN, apply(Op.DIVIDE, rows, height), apply(Op.DIVIDE, columns, width))
        return [apply(Op.ROUND, apply(Op.MULTIPLY, length, ratio)) for length in (height, width)]

    def _by_edges(self, height: Size, width: Size) -> list[Size]:
        apply = self._apply
        rule = self._as_torchvision if self._steps.rounding == "torchvision" else self._as_transformers
        short, long = rule(apply(Op.MIN, height, width), apply(Op.MAX, height, width))
        is_upright = apply(Op.LESS, width, height)
        return [apply(Op.WHERE, is_upright, long, short), apply(Op.WHERE, is_upright, short, long)]

    def _as_torchvision(self, short: Size, long: Size) -> tuple[Size, Size]:
        """`_compute_resized_output_size`."""
        apply, shortest, longest = self._apply, self._steps.shortest_edge, self._steps.longest_edge
        if shortest:
            short, long = shortest, self._scaled(long, shortest, short)
        if not longest:
            return short, long
        capped = self._scaled(short, longest, long)
        return (apply(Op.MIN, short, capped), apply(Op.MIN, long, longest)) if shortest else (capped, longest)

    def _as_transformers(self, short: Size, long: Size) -> tuple[Size, Size]:
        """`get_size_with_aspect_ratio`, and for a longest edge alone SAM's `_get_preprocess_shape`."""
        apply, shortest, longest = self._apply, self._steps.shortest_edge, self._steps.longest_edge
        if not longest:
            return self._as_torchvision(short, long)
        if not shortest:
            scale = apply(Op.DIVIDE, longest, long)
            return apply(Op.INT, apply(Op.ADD, apply(Op.MULTIPLY, short, scale), 0.5)), longest
        is_capped = apply(Op.LESS, longest, apply(Op.MULTIPLY, apply(Op.DIVIDE, long, short), shortest))
        unrounded = apply(Op.DIVIDE, apply(Op.MULTIPLY, longest, short), long)
        new_short = apply(Op.WHERE, is_capped, apply(Op.ROUND, unrounded), shortest)
        # In floats, this often falls one short of the longest edge.
        capped = apply(Op.INT, apply(Op.DIVIDE, apply(Op.MULTIPLY, unrounded, long), short))
        new_long = apply(Op.WHERE, is_capped, capped, self._scaled(long, shortest, short))
        return new_short, apply(Op.WHERE, apply(Op.EQUAL, new_short, short), long, new_long)

    def _scaled(self, length: Size, numerator: Size, denominator: Size) -> Size:
        return self._apply(Op.FLOOR_DIVIDE, self._apply(Op.MULTIPLY, length, numerator), denominator)
