"""The mathematics is written once, in NumPy, and runs on two kinds of array.

Known arrays are NumPy's own. A `Deferred` array exists only at run time: it takes the same operators and
NumPy functions, and writes them into a graph.
"""

from abc import ABCMeta, abstractmethod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

# A number, a NumPy array or a `Deferred`. NumPy's annotations can't follow a deferred array through its functions.
Array: TypeAlias = Any
# Long division takes this many bits at a time.
DIGIT_BITS = 8


class Deferred(np.lib.mixins.NDArrayOperatorsMixin, metaclass=ABCMeta):
    """An array whose values exist only when the graph runs.

    Each operation on it writes nodes, so the order of operations is the order of the graph. Asking for its value or its
    truth raises `TypeError`, which keeps a Python branch from depending on it.
    """

    @abstractmethod
    def arange(self) -> Array:
        """0, 1, … up to this scalar."""

    @abstractmethod
    def look_up(self, table: np.ndarray) -> Array:
        """The table's rows at these indices."""

    @abstractmethod
    def quotient(self, dividend: Array, divisor: Array) -> Array:
        """The integer quotient, rounded towards zero. This array is one of the two operands."""

    @abstractmethod
    def power(self, base: Array, exponent: Array) -> Array:
        """The power in float32. This array is one of the two operands."""

    def __array__(self) -> np.ndarray:
        raise TypeError("a deferred array has no value yet")

    def __bool__(self) -> bool:
        return bool(self.__array__())


def is_known(array: Array) -> bool:
    """Whether the value is at hand now, and not deferred."""
    return not isinstance(array, Deferred)


def arange(count: Array) -> Array:
    """`np.arange` for a known or a deferred count."""
    return np.arange(count) if is_known(count) else count.arange()


def cast(array: Array, dtype: DTypeLike) -> Array:
    """`astype` for a number, a known array or a deferred one."""
    if is_known(array):
        array = np.asarray(array)
    return array.astype(dtype)


def quotient(dividend: Array, divisor: Array) -> Array:
    """The integer quotient rounded towards zero, as ONNX's Div has it. On what isn't negative, that is `//`.

    A graph would need four more nodes to round down, so a deferred array has no `//`.
    """
    for operand in (dividend, divisor):
        if isinstance(operand, Deferred):
            return operand.quotient(dividend, divisor)
    return (dividend - np.fmod(dividend, divisor)) // divisor


def remainder(dividend: Array, divisor: Array) -> Array:
    """What `quotient` leaves over. On what isn't negative, that is `%`."""
    return dividend - quotient(dividend, divisor) * divisor


def power(base: Array, exponent: Array) -> Array:
    """The power in float32, where an operand is deferred. Its last bit is not NumPy's, so there is no `**`."""
    deferred = base if isinstance(base, Deferred) else exponent
    return deferred.power(base, exponent)


def floor_index(array: Array) -> Array:
    return cast(np.floor(array), np.int64)


def ceil_index(array: Array) -> Array:
    return cast(np.ceil(array), np.int64)


def row_sums(weights: Array) -> Array:
    """The sum along the last axis, which is kept with a length of one.

    Known weights are added from left to right, as the frameworks' loops do. NumPy's own sum goes pairwise.
    """
    if is_known(weights):
        return np.cumsum(weights, axis=-1)[..., -1:]
    return np.sum(weights, axis=-1, keepdims=True)


def long_division(dividend: Array, divisor: Array, bits: int) -> tuple[Array, Array]:
    """`divmod(dividend · 2^bits, divisor)` in int64, where that product would overflow."""
    digits: Array = 0
    for done in range(0, bits, DIGIT_BITS):
        base = 1 << min(DIGIT_BITS, bits - done)
        digit = quotient(dividend * base, divisor)
        digits = digits * base + digit
        dividend = dividend * base - digit * divisor
    return digits, dividend
