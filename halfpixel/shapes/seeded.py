"""Seeded arrays: white noise, and images with the structure that shows a graph's faults."""

from collections.abc import Sequence

import numpy as np

from halfpixel.limits import MAX_RANK
from halfpixel.shapes.specs import DType, ValueRange

# An axis up to this long is a batch or the channels, along which nothing is smooth.
_SHORT_AXIS = 4
# About how many patches lie along each long axis, in each layer of an image.
_PATCHES = (1, 3, 9, 27)
# The weight of the white noise in an image, beside one for each layer of patches.
_GRAIN = 1.0


def noise(dtype: DType, shape: Sequence[int], rng: np.random.Generator) -> np.ndarray:
    """A random array: floats in [0, 1), any uint8 pixel, and otherwise 0 or 1, which suits an index or a mask."""
    if dtype.is_float:
        return np.asarray(rng.random(shape, np.float32)).astype(dtype.numpy, copy=False)
    levels = 256 if dtype is DType.U8 else 2
    return np.asarray(rng.integers(0, levels, shape, np.uint8)).astype(dtype.numpy, copy=False)


def patches(shape: Sequence[int], count: int, rng: np.random.Generator) -> np.ndarray:
    """Rectangles of random sizes, about `count` along each long axis, each with one value from [0, 1)."""
    cells = []
    for n in shape:
        edges = np.arange(1, n) if n <= _SHORT_AXIS else np.sort(rng.integers(1, n, min(count, n) - 1))
        cells.append(np.searchsorted(edges, np.arange(n), side="right"))
    field = np.asarray(rng.random([along.max(initial=0) + 1 for along in cells], np.float32))
    for axis, along in enumerate(cells):
        field = field.take(along, axis)
    return field


def image(shape: Sequence[int], rng: np.random.Generator) -> np.ndarray:
    """Values that span [0, 1]: patches at several scales, in another colour for each channel, under some grain.

    White noise looks the same in every channel and at every scale, so it hides swapped channels and a missing resize.
    """
    field = _GRAIN * np.asarray(rng.random(shape, np.float32))
    # A short vector has no room for patches, and is not stretched, so that a scalar isn't always at an end.
    if field.size <= _SHORT_AXIS**2:
        return field
    for count in _PATCHES:
        field += patches(shape, count, rng)
    return np.asarray((field - field.min()) / np.ptp(field))


def within(unit: np.ndarray, dtype: DType, ranges: Sequence[ValueRange]) -> np.ndarray:
    """Values from [0, 1] stretched over one range, or over one for each element of a vector."""
    low, high = np.array([[each.low, each.high] for each in ranges]).T.squeeze()
    if dtype.is_float:
        wide = np.result_type(np.float32, dtype.numpy)
        return np.asarray(low.astype(wide) + unit * (high - low).astype(wide)).astype(dtype.numpy)
    return np.asarray(np.minimum(np.floor(low + unit * (high - low + 1)), high)).astype(dtype.numpy)


def is_discrete(x: np.ndarray) -> bool:
    """Whether an input is a mask or a few sizes, which a model may compare or truncate."""
    is_mask = bool(np.all((x == 0) | (x == 1)))
    return is_mask or (x.size <= MAX_RANK and bool(np.all(x.astype(np.float64) % 1 == 0)))
