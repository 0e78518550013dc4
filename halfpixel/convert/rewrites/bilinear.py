"""Bilinear sampling by Gather, for RoiAlign and DeformConv.

GridSample would round each coordinate once more, to the range -1 to 1, and takes no image index for a sample.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from halfpixel.arrays import Array, floor_index
from halfpixel.graph.shaping import clip, gather
from halfpixel.graph.tensor import Tensor


@dataclass(frozen=True)
class Tap:
    """One of the two pixels around each coordinate along an axis, and its weight."""

    index: Array
    weight: Array


def taps_around(coordinates: Tensor, length: Array, origin: int = 0) -> list[Tap]:
    """The pixel at or before each float32 coordinate, and the next. `origin` is the index of coordinate 0."""
    # Clipped as an integer too, since a NaN casts to any number.
    low = clip(floor_index(coordinates) + origin, 0, length - 1)
    fraction = coordinates - np.floor(coordinates)
    return [Tap(low, 1 - fraction), Tap(np.minimum(low + 1, length - 1), fraction)]


def corners(rows: list[Tap], columns: list[Tap], width: Array, first_pixel: Array) -> Iterator[Tap]:
    """The four pixels around each sample, as rows of a table in which its image starts at `first_pixel`."""
    for row in rows:
        for column in columns:
            yield Tap(first_pixel + row.index * width + column.index, row.weight * column.weight)


def weighted(pixels: Tensor, tap: Tap) -> Array:
    """The tap's rows of a table of pixels by channels, times its weights."""
    return gather(pixels, tap.index) * tap.weight.astype(pixels.dtype)[..., None]
