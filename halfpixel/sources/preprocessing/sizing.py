"""The sizes that keep an image's aspect, as formulas in the arithmetic of the library that each comes from."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil, floor, trunc

from halfpixel.shapes.declaration import Declaration
from halfpixel.shapes.specs import Dim, TensorSpec
from halfpixel.sizes.algebra import Algebra
from halfpixel.sizes.formulas import Op, Size
from halfpixel.sizes.lengths import dim_of
from halfpixel.sources.preprocessing.steps import Steps


class Sizing:
    """The resized height and width of a raw image, whose own lie along these `axes`.

    Attributes:
        algebra: What the formulas were made with. Its one input is the raw image.
        raw: The raw image's height and width.
        sizes: The resized image's.
    """

    def __init__(self, steps: Steps, raw: TensorSpec, axes: list[int]) -> None:
        declaration = Declaration.of({"image": raw})
        self.algebra = Algebra(declaration, simplifies=False)
        self._steps = steps
        self.raw = [self.algebra.length(declaration.specs["image"].dims[axis]) for axis in axes]
        self.sizes: list[Size] = [Op.MAX(size, steps.size_multiple or 1) for size in self._sizes(*self.raw)]

    def dims(self) -> list[Dim]:
        """The ranges of the height and the width. Where the raw image has no bound, the steps may set one."""
        longest = self._steps.longest_edge or max(self._steps.box or [0])
        if longest and self._steps.size_multiple:
            longest += -longest % self._steps.size_multiple
        dims = []
        for size in self.sizes:
            # A size is monotonic in each length, but for roundings that are too frequent to miss.
            dim = dim_of(self.algebra, size, is_monotonic=not self._steps.aim)
            if longest and dim.variable and dim.largest is None:
                dim = Dim(variable=replace(dim.variable, high=longest))
            dims.append(dim)
        return dims

    def letterbox(self) -> Sequence[Size]:
        """The height and the width to which a letterbox pads."""
        box, multiple = self._steps.box, self._steps.pad_to_multiple
        assert box is not None
        return [n + (side - n) % multiple for n, side in zip(self.sizes, box, strict=True)] if multiple else box

    def _sizes(self, height: Size, width: Size) -> list[Size]:
        steps = self._steps
        if steps.box:
            return self._letterboxed(height, width)
        if steps.aim:
            return [self._in_multiples(size, is_whole=False) for size in self._scaled_least(height, width)]
        sizes = self._by_edges(height, width) if steps.shortest_edge or steps.longest_edge else [height, width]
        return [self._in_multiples(size, is_whole=True) for size in sizes] if steps.size_multiple else sizes

    def _in_multiples(self, size: Size, *, is_whole: bool) -> Size:
        multiple = self._steps.size_multiple or 1
        if self._steps.size_rounding == "nearest":
            return round(size / multiple) * multiple
        if self._steps.size_rounding == "down":
            return (size // multiple if is_whole else floor(size / multiple)) * multiple
        return ((size + multiple - 1) // multiple if is_whole else ceil(size / multiple)) * multiple

    def _scaled_least(self, height: Size, width: Size) -> list[Size]:
        """DPT's `get_resize_output_image_size`, before it rounds."""
        assert self._steps.aim is not None
        down, across = self._steps.aim[0] / height, self._steps.aim[1] / width
        scale = Op.WHERE(abs(1 - across) < abs(1 - down), across, down)
        return [scale * height, scale * width]

    def _letterboxed(self, height: Size, width: Size) -> list[Size]:
        """Ultralytics' `LetterBox`."""
        assert self._steps.box is not None
        rows, columns = self._steps.box
        ratio = Op.MIN(rows / height, columns / width)
        return [round(height * ratio), round(width * ratio)]

    def _by_edges(self, height: Size, width: Size) -> list[Size]:
        rule = self._as_torchvision if self._steps.rounding == "torchvision" else self._as_transformers
        short, long = rule(Op.MIN(height, width), Op.MAX(height, width))
        is_upright = width < height
        return [Op.WHERE(is_upright, long, short), Op.WHERE(is_upright, short, long)]

    def _as_torchvision(self, short: Size, long: Size) -> tuple[Size, Size]:
        """`_compute_resized_output_size`."""
        shortest, longest = self._steps.shortest_edge, self._steps.longest_edge
        if shortest:
            short, long = shortest, long * shortest // short
        if not longest:
            return short, long
        capped = short * longest // long
        if not shortest:
            return capped, longest
        return Op.MIN(short, capped), Op.MIN(long, longest)

    def _as_transformers(self, short: Size, long: Size) -> tuple[Size, Size]:
        """`get_size_with_aspect_ratio`, and for a longest edge alone SAM's `_get_preprocess_shape`."""
        shortest, longest = self._steps.shortest_edge, self._steps.longest_edge
        if not longest:
            return self._as_torchvision(short, long)
        if not shortest:
            return trunc(short * (longest / long) + 0.5), longest
        is_capped = long / short * shortest > longest
        unrounded = longest * short / long
        new_short = Op.WHERE(is_capped, round(unrounded), shortest)
        # In floats, the capped length often falls one short of the longest edge.
        new_long = Op.WHERE(is_capped, trunc(unrounded * long / short), long * shortest // short)
        return new_short, Op.WHERE(Op.EQUAL(new_short, short), long, new_long)
