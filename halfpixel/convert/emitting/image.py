"""A tensor on its way through the passes of a resize: its lengths, and how its axes are turned."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from halfpixel.graph.builder import Tensor
from halfpixel.resize.arrays import Array


@dataclass(frozen=True)
class Image:
    """The axes lie in a cycle that starts at `front`. Turning the cycle is one plain 2-D transpose.

    The tensor has the right elements in that order, and their true shape only while `is_upright`.
    """

    tensor: Tensor
    lengths: tuple[Array, ...]
    front: int = 0
    is_upright: bool = True

    @property
    def order(self) -> list[int]:
        return [*range(self.front, len(self.lengths)), *range(self.front)]

    def turned(self, front: int) -> Image:
        if front == self.front:
            return self
        cut = self.order.index(front)
        matrix = self._grouped(self.order[:cut], self.order[cut:])
        return Image(self.tensor.builder.op("Transpose", matrix, perm=[1, 0]), self.lengths, front, is_upright=False)

    def rows(self, axis: int) -> Tensor:
        """The tensor as `[before, axis, after]`."""
        cut = self.order.index(axis)
        return self._grouped(self.order[:cut], [axis], self.order[cut + 1 :])

    def as_single_rows(self) -> Image:
        """An upright image as `[rows, 1, 1, last axis]`."""
        groups: list[list[int]] = [self.order[:-1], [], [], self.order[-1:]]
        return Image(self._grouped(*groups), tuple(map(self._length, groups)))

    def upright(self) -> Image:
        if self.is_upright:
            return self
        return Image(self.turned(0)._grouped(*([axis] for axis in range(len(self.lengths)))), self.lengths)

    def resized(self, tensor: Tensor, sizes: dict[int, Array], *, is_upright: bool = True) -> Image:
        lengths = tuple(sizes.get(axis, length) for axis, length in enumerate(self.lengths))
        return replace(self, tensor=tensor, lengths=lengths, is_upright=is_upright)

    def _grouped(self, *groups: Sequence[int]) -> Tensor:
        builder = self.tensor.builder
        return builder.op("Reshape", self.tensor, builder.vector([self._length(group) for group in groups]))

    def _length(self, group: Sequence[int]) -> Array:
        return reduce(operator.mul, [self.lengths[axis] for axis in group] or [np.int64(1)])
