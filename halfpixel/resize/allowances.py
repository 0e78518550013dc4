"""How far a model's outputs may be from the source's by rounding alone."""

import numpy as np

from halfpixel.shapes.specs import DType

# As a share of the output's largest magnitude. In half precision this is 32 and 16 units in the last place.
_RELATIVE = {DType.F64: 1e-9, DType.F32: 1e-4, DType.F16: 2.0**-5, DType.BF16: 2.0**-3}
# The share of a class map's entries that may flip, since near a tie between two classes any rounding decides.
_FLIPPED = {DType.F64: 0.0, DType.F32: 1e-3, DType.F16: 2e-2, DType.BF16: 1e-1}


def default_tolerance(wanted: np.ndarray, precision: DType, longest_resized: int, inputs_off: float = 0.0) -> float:
    """An absolute tolerance for one output. float32 coordinates cost more the longer a resized axis is."""
    magnitudes = np.abs(wanted.astype(np.result_type(np.float32, wanted.dtype)))
    size = float(np.max(magnitudes, where=np.isfinite(magnitudes), initial=0)) or 1e-3
    coordinates = rounding_allowance(longest_resized) if precision is not DType.F64 else 0
    return size * (_RELATIVE[precision] + coordinates + inputs_off)


def most_flipped(count: int, precision: DType) -> int:
    return int(count * _FLIPPED[precision])


def rounding_allowance(n: int) -> float:
    """The distance that float32's rounding of coordinates can put between two tables on an axis of `n` pixels."""
    # On the shortest axes the rounding of the weights themselves is the larger part.
    return 8 * max(n, 4) * 2.0**-23
