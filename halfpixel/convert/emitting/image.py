"""A tensor on its way through the passes of a resize: its lengths, and how its axes are turned."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from halfpixel.arrays import Array
from halfpixel.graph.tensor import Tensor
from halfpixel.shapes.specs import Dim


def lengths_of(x: Tensor, dims: Sequence[Dim]) -> tuple[Array, ...]:
    """The length of each of `x`'s axes: a number where it is fixed, and otherwise read from `x` at run time."""
    return tuple(np.int64(dim.size) if dim.size else x.builder.length(x, axis) for axis, dim in enumerate(dims))


@dataclass(frozen=True)
class Image:
    """A tensor with the length of each of its axes, and their order in memory.

    The axes lie in a cycle that starts at `front`, so turning another to the front is one plain 2-D transpose.
    The tensor has the right elements in that order, and their true shape only while `is_upright`.
    """

    tensor: Tensor
    lengths: tuple[Array, ...]  # In the upright order, however the axes are turned.
    front: int = 0
    is_upright: bool = True

    @property
    def order(self) -> list[int]:
        """The axes as they lie in memory, outermost first."""
        return [*range(self.front, len(self.lengths)), *range(self.front)]

    def turned(self, front: int) -> Image:
        """The image with this axis outermost."""
        if front == self.front:
            return self
        cut = self.order.index(front)
        matrix = self._grouped(self.order[:cut], self.order[cut:])
        transposed = self.tensor.builder.op("Transpose", matrix, perm=[1, 0])
        return Image(transposed, self.lengths, front, is_upright=False)

    def rows(self, axis: int) -> Tensor:
        """The tensor as `[before, axis, after]`."""
        cut = self.order.index(axis)
        return self._grouped(self.order[:cut], [axis], self.order[cut + 1 :])

    def as_single_rows(self) -> Image:
        """An upright image as `[rows, 1, 1, last axis]`."""
        groups: list[list[int]] = [self.order[:-1], [], [], self.order[-1:]]
        tensor = self._grouped(*groups)
        return Image(tensor, tuple(self._length(group) for group in groups))

    def upright(self) -> Image:
        """The image with its axes in their own order, and its tensor in its true shape."""
        if self.is_upright:
            return self
        each_axis_alone = [[axis] for axis in range(len(self.lengths))]
        return Image(self.turned(0)._grouped(*each_axis_alone), self.lengths)

    def resized(self, tensor: Tensor, sizes: Mapping[int, Array], *, is_upright: bool = True) -> Image:
        """The image after a step that made `tensor` of it, and gave the axes in `sizes` new lengths."""
        lengths = tuple(sizes.get(axis, length) for axis, length in enumerate(self.lengths))
        return replace(self, tensor=tensor, lengths=lengths, is_upright=is_upright)

    def _grouped(self, *groups: Sequence[int]) -> Tensor:
        """The tensor reshaped to one axis for each group of neighbouring axes."""
        builder = self.tensor.builder
        shape = builder.vector([self._length(group) for group in groups])
        return builder.op("Reshape", self.tensor, shape)

    def _length(self, group: Sequence[int]) -> Array:
        """The product of these axes' lengths."""
        if not group:
            return np.int64(1)
        return reduce(operator.mul, [self.lengths[axis] for axis in group])
