"""Every allowance: how far two results may differ and still count as the same.

The planner, the check and the diagnostics all take theirs from here. None depends on a plan, so a conversion can't
widen what it is held to. An `epsilon` is always that of the narrowest type that took part.
"""

import math

import numpy as np

from halfpixel.limits import MAX_STORED
from halfpixel.resize import ranges
from halfpixel.resize.description import Axis, Resize
from halfpixel.shapes.specs import DType, narrowest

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


# A model's outputs
#
# A value's noise is how far it moves when the source's inputs are nudged by two units in the last place. The figures
# for real errors below are the largest on ResNet-50, DINOv2, DETR and the test suite's models.

# A value may be off by so many times its noise. Real errors reach 7 times it in float32, and 3 in half precision,
# but for DETR's tail in bfloat16.
_TIMES_NOISE, _TIMES_NOISE_IN_HALF = 16, 5
# The root mean square of the errors may be this share of their allowances. Real errors reach a tenth.
_MEAN_SHARE = 1 / 4
# Where the noise can't be measured, it is taken to be so many nudges of a channel's typical or largest value.
_GUESS_OF_TYPICAL, _GUESS_OF_LARGEST = 64, 4
# float64's noise is measured as float32's is, and is taken to be no smaller than this share of that.
_FLOAT64_SHARE = 2.0**-17
# One level of a uint8 image, as a share of a typical pixel.
LEVEL = 2.0**-7
# What a resize's measured difference does to a value, where the source can't be run with it, in nudges of that size.
_TIMES_DIFFERENCE = 4
# How far a runtime's Sigmoid and its like may be off. They are approximated to an absolute error, not a relative one.
APPROXIMATION = 2.0**-22
# The most that this may come to in an output, relative to its channel. A logarithm behind a Sigmoid amplifies it.
MOST_APPROXIMATION = 2.0**-16
# Where half precision could lose an output altogether, a graph that comes this near has kept it.
_MOST_IN_HALF = 1 / 32
# Past this, a sum is too far off to be deployed, whatever the reason.
_MOST_FOR_SUMS = 1e-3
# A nudge that also redraws the rounding of a large sum of which the input is a small part, as behind a large bias.
LARGE_NUDGE = 2.0**-16
# A value jumps if a nudge and its opposite leave it this share of its noise, scaled to the nudge, from where it was.
_JUMP = 0.5
# An undecided float may be off by so many times the largest jump in its channel.
TIMES_JUMP = 2
# The nudge under which a value must jump to count as undecided. It is well above what rounding does to its scores.
DECIDING_NUDGES = {DType.F64: 2.0**-30, DType.F32: 2.0**-15, DType.F16: 2.0**-6, DType.BF16: 2.0**-4}
# The scores of a TopK or an argmax are themselves moved by this share of that nudge, a few units in their last place.
SCORES_SHARE = 1 / 8
# The share of an integer output that may flip, where no fine nudge can show which entries are undecided.
_FLIPPED = {DType.F64: 0.0, DType.F32: 1e-3, DType.F16: 2e-2, DType.BF16: 1e-1}
# An output counts as compared if this share of its values is.
LEAST_COMPARED = 0.5
# An overlap of two boxes is a quotient of differences, which loses about this share in float32.
_POSTPROCESSING = 2.0**-13
# The size that stands for a jump between a number and a NaN or an infinity.
TO_INFINITY = float(np.finfo(np.float32).max)
# After a second look, one value in so many may pass its allowance, and none by more than this factor.
_ONE_OUTLIER_IN, _FURTHEST_OUTLIER = 50, 3
# A value that is so many allowances off gets no second look.
BEYOND_A_SECOND_LOOK = 100
# The chance of a false alarm at which an output's largest error is weighed against the number of its values.
_FALSE_ALARM = 1e-3
# What ONNX Runtime's own kernels may lose beside those in float64, relative to a channel's largest value.
_MOST_FOR_KERNELS = 0.01
# A weight that is known only to within its step is moved by up to so many steps, which is four times its rounding.
WEIGHT_DITHER = 2.0
# A value may be off by so many times the root mean square of what that does to it.
TIMES_WEIGHT_DITHER = 4


def nudge_for(precision: DType) -> float:
    """The relative change of its inputs that draws a source's roundings anew, if it computes in this type."""
    return 2 * max(precision.epsilon, DType.F32.epsilon)


def noise_scale(measured_in: DType, computed_in: DType) -> float:
    """What a noise that was measured in one type must be multiplied by for another."""
    return max(2 * computed_in.epsilon / nudge_for(measured_in), _FLOAT64_SHARE)


def guessed_noise(typical: np.ndarray, largest: np.ndarray, precision: DType) -> np.ndarray:
    """A stand-in for the noise, from the `typical` and the `largest` size in each value's row or channel."""
    typical = np.where(typical > 0, typical, largest)
    return np.asarray(nudge_for(precision) * np.minimum(_GUESS_OF_TYPICAL * typical, _GUESS_OF_LARGEST * largest))


def unseen_noise(sizes: np.ndarray) -> np.ndarray:
    """A stand-in for the noise of values that nudges hardly move, and whose roundings are therefore not drawn anew."""
    # A box near the image's edge is a difference of larger numbers, whose last places it has.
    return np.asarray(2 * nudge_for(DType.F32) * sizes)


def for_jump(noise: np.ndarray, measured_in: DType, nudge: float) -> np.ndarray:
    """How far from where it was a nudge and its opposite together may leave a value that moves smoothly."""
    return np.asarray(noise * (_JUMP * nudge / nudge_for(measured_in)))


def for_values(
    sizes: np.ndarray, noise: np.ndarray, measured_in: DType, computed_in: DType, difference: float = 0.0
) -> np.ndarray:
    """How far floats of these `sizes` may be off. `difference` is the relative one of the resizes in front."""
    times = _TIMES_NOISE_IN_HALF if computed_in.is_half else _TIMES_NOISE
    scale = times * noise_scale(measured_in, computed_in) + _TIMES_DIFFERENCE * difference / nudge_for(measured_in)
    # Near zero a type's steps stop shrinking, which in float16 happens among ordinary scores. In the other types, a
    # kernel may flush subnormal numbers.
    least_step = computed_in.smallest if computed_in is DType.F16 else computed_in.smallest / computed_in.epsilon
    last_place = sizes * computed_in.epsilon / 2 + least_step
    return np.asarray(noise * scale + times * last_place)


def most_outliers(count: int) -> int:
    """How many of an output's `count` values may pass their allowance, and still get a second look."""
    return max(1, count // _ONE_OUTLIER_IN)


def for_outliers(first: np.ndarray, second: np.ndarray, count: int) -> np.ndarray:
    """How far a few of so many values may be off, given their `first` allowance and that of a `second` measurement."""
    # The largest of n normal samples grows with the root of ln n.
    growth = math.sqrt(math.log(count / _FALSE_ALARM) / math.log(1 / _FALSE_ALARM))
    return np.asarray(np.minimum(growth * np.maximum(first, second), _FURTHEST_OUTLIER * first))


def for_inexact_kernels(largest: np.ndarray) -> np.ndarray:
    """How far ONNX Runtime may be from itself with float64 kernels, given the `largest` size in each channel."""
    return np.asarray(_MOST_FOR_KERNELS * largest)


def capped(allowed: np.ndarray, largest: np.ndarray) -> np.ndarray:
    """An allowance in half precision that zeros don't pass, given the `largest` size in each value's channel."""
    return np.asarray(np.minimum(allowed, _MOST_IN_HALF * largest))


def for_sums(sizes: np.ndarray, typical: np.ndarray, terms: int) -> np.ndarray:
    """What values of these `sizes` may lose in a float32 sum of so many `terms`, when it is taken one by one."""
    # Roundings mostly cancel. Once the sum dwarfs its terms they lean one way, which ONNX Runtime shows from 10⁵ on.
    share = min((math.sqrt(terms) + terms / 128) * DType.F32.epsilon, _MOST_FOR_SUMS)
    # A value near zero is a difference of ordinary ones, whose mean size is three times the `typical` lower quartile.
    return np.asarray(np.maximum(sizes, 3 * typical) * share)


def for_mean(count: int) -> float:
    """The root mean square that so many errors may have, in allowances. A few may all be large by chance."""
    return _MEAN_SHARE * (1 + 4 / math.sqrt(count))


def deciding_nudge(computed_in: DType, difference: float) -> float:
    """The nudge that shows which values are undecided, behind resizes that differ by this much."""
    return min(max(DECIDING_NUDGES[computed_in], _TIMES_DIFFERENCE * difference), DECIDING_NUDGES[DType.BF16])


def for_unseen_resize(longest: int) -> float:
    """The difference that is granted to resizes that can't be probed, as in an engine, by their longest axis."""
    # Real kernels differ by a quarter of what the probes allow them.
    return rounding_allowance(longest) / 4 if longest else 0.0


def for_postprocessing(y: np.ndarray, *, is_resized: bool) -> np.ndarray:
    """A change of a network's output that moves the answer as far as rounding in the steps behind it may."""
    sizes = np.abs(np.nan_to_num(y.astype(np.float32), posinf=0, neginf=0))
    if not (is_resized or y.ndim == 4):
        return np.asarray(_POSTPROCESSING * sizes)
    # A rounded coordinate mixes in the neighbours, however small the value itself is.
    for axis in range(1, y.ndim):
        places = np.arange(y.shape[axis])
        before, after = (sizes.take(places + step, axis, mode="clip") for step in (-1, 1))
        sizes = np.maximum(sizes, np.maximum(before, after))
    return np.asarray(max(_POSTPROCESSING, for_unseen_resize(max(y.shape[1:]))) * sizes)


def most_flipped(count: int, precision: DType) -> int:
    """How many of an integer output's `count` entries may differ, where the undecided ones aren't known."""
    return int(count * _FLIPPED[precision])


def most_in_tail(count: int) -> int:
    """How many of a smooth output's `count` values may jump. Half precision can round across a steep slope."""
    return count // 200


def most_filtered(rows: int, change: int, precision: DType) -> int:
    """How many rows may be on one side only, where a nudge changes their number by up to so many."""
    # Rows that come cancel those that go, so the change shows only a part of them.
    return max(2 * change, most_flipped(rows, precision))


def for_shape_guard(wanted: np.ndarray, longest: int) -> float:
    """An absolute tolerance for telling whether a graph took the source's branch. A check judges it more finely."""
    magnitudes = np.abs(wanted.astype(np.result_type(np.float32, wanted.dtype)))
    size = float(np.max(magnitudes, where=np.isfinite(magnitudes), initial=0)) or 1e-3
    return size * (max(1e-4, 32 * DType.of(wanted.dtype).epsilon) + rounding_allowance(longest))


# Inner tensors, as distances between fingerprints

# Where two tensors count as the same one, and where as unrelated.
SAME_INPUT = 1e-3
UNRELATED_INPUT = 0.5
# Where a layer's result is a wrong version of a tensor of the source, and where it is no version of it.
NEAR_MISS = 0.35
UNRELATED_LAYER = 0.9
# Where a layer's result counts as the source's, if its noise isn't known.
_SAME_LAYER = {DType.F64: 1e-6, DType.F32: 2e-5, DType.F16: 1e-2, DType.BF16: 5e-2}
# Where it does however little noise it has. In float32 that leaves room for an approximated Sigmoid.
_LEAST_LAYER = {DType.F64: 1e-6, DType.F32: 1e-5, DType.F16: 1.3e-3, DType.BF16: 1e-2}
_TIMES_LAYER_NOISE_IN_HALF = 2
# What weights that are rounded to 8 bits may come to in a deep network.
ROUNDED_WEIGHTS_LAYER = 0.05


def for_layer(noise: float | None, measured_in: DType, computed_in: DType, difference: float) -> float:
    """How far a layer's result may be from the source's, given how far one nudge moves that."""
    if noise is None:
        return _SAME_LAYER[computed_in] + difference
    times = _TIMES_LAYER_NOISE_IN_HALF if computed_in.is_half else _TIMES_NOISE
    scaled = times * noise * max(noise_scale(measured_in, computed_in), 1)
    return max(scaled, _LEAST_LAYER[narrowest(measured_in, computed_in)]) + difference


# Diagnostics and preprocessing

# Between a runtime and our tables, on the self-test's small images within [0, 1).
SELFTEST = 5e-5
# Between an image processor and the pipeline that was read from its settings, absolute and relative.
PROCESSOR = 1e-5
# The same for its postprocessing: in pixels for a box, and as a share for a map or a depth.
POSTPROCESSOR = 1e-3
# Between a uint8 resize and its tables applied in floating point, in levels on average.
_ROUGH_LEVELS = 4


def for_identical_fit(magnitude: float, epsilon: float) -> float:
    """The error up to which `identify` takes all candidates to fit equally well."""
    return 16 * epsilon * magnitude


def for_rough_fit(x: np.ndarray, output: DType) -> float:
    """The mean error past which `identify` gives a candidate no closer look."""
    return 0.01 * float(np.std(x.astype(np.float32))) if output.is_float else _ROUGH_LEVELS
