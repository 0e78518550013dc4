"""Every allowance: how far two results may differ and still count as the same.

The planner, the check and the diagnostics all take theirs from here. None depends on a plan, so a conversion can't
widen what it is held to. An `epsilon` is always that of the narrowest type that took part.
"""

import numpy as np

from halfpixel.limits import MAX_STORED
from halfpixel.resize import ranges
from halfpixel.resize.description import Axis, Resize
from halfpixel.shapes.specs import DType

# Tables, in the planner

# The planner compares tables, and leaves the rest of the allowance to the check, which compares real kernels.
_PLANNERS_SHARE = 0.75
# Past this, the allowance of a very long axis would let one kernel pass for another.
_BETWEEN_KERNELS = 1e-3


def rounding_allowance(n: int) -> float:
    """The distance that float32's rounding of coordinates can put between two tables on an axis of `n` pixels."""
    # On the shortest axes the rounding of the weights themselves is the larger part.
    return 8 * max(n, 4) * 2.0**-23


def for_native_table(n: int, *, is_nearest: bool, is_same_kernel: bool) -> float:
    """How far a native Resize's table may be from the source's, on an axis of `n` pixels."""
    allowance = _PLANNERS_SHARE * rounding_allowance(1 if is_nearest else n)
    return allowance if is_same_kernel else min(allowance, _BETWEEN_KERNELS)


def for_identity(dtype: DType) -> float:
    """How far a table may be from the identity, and its axis still be left as it is."""
    return 1e-12 if dtype is DType.F64 else rounding_allowance(1) / 4


# Integer images

# What is allowed where a filtered integer can't be reproduced bit for bit.
ONE_LEVEL = 1


def levels_off(resize: Resize) -> int:
    """How many levels a right graph's integer result may be from the source's, on any target."""
    resize = resize.settled()
    if resize.output.dtype.is_float:
        return 0
    if resize.is_floating:
        # A float sum that falls near a level's edge is rounded by the order of its additions.
        is_exact = resize.only_copies
    else:
        is_exact = all(_has_exact_fixed_point_weights(resize, axis) for axis in resize.axes)
    own = 0 if is_exact else ONE_LEVEL
    return max([own, *(levels_off(switch.resize) for switch in resize.switches)])


def _has_exact_fixed_point_weights(resize: Resize, axis: Axis) -> bool:
    """Whether a graph without float64 can come by the source's very weights at every size."""
    if resize.known_extent(axis) is not None or axis.coordinates.precision is not DType.F64:
        return True
    # Such a kernel would be off by whole pixels, so it is exact or it is refused.
    if ranges.jumps_at_ties(axis):
        return True
    if ranges.has_rational_weights(resize, axis) and not resize.meets_ties:
        return True
    return ranges.stored_entries(resize, axis) <= MAX_STORED


# One resize, in a check


def for_probes(epsilon: float) -> float:
    """How far measured weights may miss a kernel's output on noise, and still be taken for its weights."""
    return 8 * epsilon + 1e-5


def for_measured_table(n: int, taps: int, epsilon: float) -> float:
    """How far two measured tables may be apart on an axis of `n` pixels."""
    # Nearest has no coordinates to round.
    coordinates = rounding_allowance(1 if taps == 1 else n)
    # The weights were read through the data's own type.
    reading = 2 * epsilon if epsilon > DType.F32.epsilon else 0
    return coordinates + reading


def for_fill(epsilon: float) -> float:
    """How far two fill values may be apart, relative to their size."""
    return 2 * epsilon


def for_samples(magnitude: float, longest: int, epsilon: float) -> float:
    """How far apart two float resizes may be on a probe input, where outputs reach `magnitude`."""
    return magnitude * (rounding_allowance(longest) + 4 * epsilon)


def for_folded_constant(longest: int, epsilon: float) -> float:
    """How far a folded resize's fingerprint may be from that of the source's result."""
    return rounding_allowance(longest) + 2 * epsilon


# Inner tensors, as distances between fingerprints

# Where two resizes' inputs count as the same tensor, and where as unrelated.
SAME_INPUT = 1e-3
UNRELATED_INPUT = 0.5
# Where a layer's result counts as the source's, after rounding in each precision.
SAME_LAYER = {DType.F64: 1e-6, DType.F32: 2e-5, DType.F16: 1e-2, DType.BF16: 5e-2}


# A model's outputs

# As a share of the output's largest magnitude. In half precision this is 32 and 16 units in the last place.
_RELATIVE = {DType.F64: 1e-9, DType.F32: 1e-4, DType.F16: 2.0**-5, DType.BF16: 2.0**-3}
# What one level of a uint8 image, where a resize may be that far off, can grow to in the outputs.
_PER_LEVEL = 8 / 255
# The share of a class map's entries that may flip, since near a tie between two classes any rounding decides.
_FLIPPED = {DType.F64: 0.0, DType.F32: 1e-3, DType.F16: 2e-2, DType.BF16: 1e-1}


def for_output(wanted: np.ndarray, precision: DType, longest_resized: int, levels: int = 0) -> float:
    """An absolute tolerance for one float output. float32 coordinates cost more the longer a resized axis is."""
    magnitudes = np.abs(wanted.astype(np.result_type(np.float32, wanted.dtype)))
    size = float(np.max(magnitudes, where=np.isfinite(magnitudes), initial=0)) or 1e-3
    coordinates = rounding_allowance(longest_resized) if precision is not DType.F64 else 0
    return size * (_RELATIVE[precision] + coordinates + levels * _PER_LEVEL)


def most_flipped(count: int, precision: DType) -> int:
    """How many of a class map's `count` entries may differ."""
    return int(count * _FLIPPED[precision])


# Diagnostics and preprocessing

# Between a runtime and our tables, on the self-test's small images within [0, 1).
SELFTEST = 5e-5
# Between an image processor and the pipeline that was read from its settings, absolute and relative.
PROCESSOR = 1e-5
# Between a uint8 resize and its tables applied in floating point, in levels on average.
_ROUGH_LEVELS = 4


def for_identical_fit(magnitude: float, epsilon: float) -> float:
    """The error up to which `identify` takes all candidates to fit equally well."""
    return 16 * epsilon * magnitude


def for_rough_fit(x: np.ndarray, output: DType) -> float:
    """The mean error past which `identify` gives a candidate no closer look."""
    return 0.01 * float(np.std(x.astype(np.float32))) if output.is_float else _ROUGH_LEVELS
