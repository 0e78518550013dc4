"""What comparing outputs and measuring their noise both need of an array."""

from collections.abc import Callable
from typing import Any

import numpy as np

# A row or a channel says something about its members if it has this many.
_SMALLEST_SLICE = 8
# No more than this many of its members are read.
_LARGEST_SLICE = 1021
_FEW = 1 / 4


def widened(x: np.ndarray) -> np.ndarray:
    """The values in a float type that holds them: float32 for floats up to that, and otherwise float64."""
    is_narrow_float = "float" in x.dtype.name and x.itemsize <= 4
    return x.astype(np.float32 if is_narrow_float else np.float64, copy=False)


def magnitudes(x: np.ndarray) -> np.ndarray:
    """The absolute values, and zero for those that aren't finite."""
    sizes = np.asarray(np.abs(widened(x)))
    sizes[~np.isfinite(sizes)] = 0
    return sizes


def quietest_slice(sizes: np.ndarray) -> np.ndarray:
    """For each element, the typical size in the quietest row or channel that it lies in, or zero if it has none.

    Typical is the lower quartile of those that aren't zero, so no few loud members speak for the others.
    """
    return _least_over_slices(sizes, _lower_quartiles, default=0)


def loudest_slice(sizes: np.ndarray) -> np.ndarray:
    """For each element, the largest size in its row or its channel, whichever has the smaller."""
    return _least_over_slices(
        sizes, lambda slices: slices.max(axis=_inner_axes(slices)), default=float(sizes.max(initial=0))
    )


def with_whole_slices(jumps: np.ndarray) -> np.ndarray:
    """The jumps, with the least of them for the few other values in a row or a channel that mostly jumps."""
    is_steady = (jumps == 0).astype(np.float32)
    steady_share = _least_over_slices(is_steady, lambda slices: slices.mean(axis=_inner_axes(slices)), default=1)
    return np.where((jumps == 0) & (steady_share < _FEW), jumps.min(where=jumps > 0, initial=np.inf), jumps)


def _least_over_slices(sizes: np.ndarray, measure: Callable[[np.ndarray], np.ndarray], default: float) -> np.ndarray:
    least = np.full((), np.inf, sizes.dtype)
    # A vector's one slice is all of it.
    sizes = sizes[None]
    for axis, length in enumerate(sizes.shape):
        if length and sizes.size // length >= _SMALLEST_SLICE:
            slices = np.moveaxis(sizes, axis, 0)
            shape = [length if other == axis else 1 for other in range(sizes.ndim)]
            least = np.minimum(least, measure(slices).reshape(shape)[0])
    return np.where(np.isfinite(least), least, default)


def _inner_axes(slices: np.ndarray) -> tuple[int, ...]:
    return tuple(range(1, slices.ndim))


def _lower_quartiles(slices: np.ndarray) -> np.ndarray:
    """Each slice's lower quartile without its zeros, or infinity for a slice of zeros."""
    members = slices[0].size
    read = np.random.default_rng(0).integers(0, members, _LARGEST_SLICE) if members > _LARGEST_SLICE else range(members)
    index: tuple[Any, ...] = (slice(None), *np.unravel_index(read, slices.shape[1:]))
    rows = slices[index]
    ranked = np.sort(np.where(rows > 0, rows, np.inf), axis=1)
    return np.asarray(ranked[np.arange(len(rows)), np.count_nonzero(rows > 0, axis=1) // 4])
