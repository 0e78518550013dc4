"""Show the model's own code something to compare, where a traced tensor's shape has None.

None equals no number, so a Python branch on a size would silently take one side for all sizes.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from numbers import Real
from types import FrameType
from typing import Any

import numpy as np
import tensorflow as tf

from halfpixel.errors import HalfpixelError
from halfpixel.sizes.formulas import COMPARISONS, Op, Size
from halfpixel.sizes.paths import PathRecorder
from halfpixel.sources.bytecode import is_writing_message
from halfpixel.sources.tensorflow import internals
from halfpixel.sources.tensorflow.shape_rules import ShapeRules, UnknownLengthError

_ARITHMETIC = {
    "add": Op.ADD, "sub": Op.SUBTRACT, "mul": Op.MULTIPLY, "truediv": Op.DIVIDE, "floordiv": Op.FLOOR_DIVIDE,
    "mod": Op.MODULO,
}  # fmt: skip


@dataclass
class Asking:
    """What one trace's code does with varying lengths. Each place that reads a shape goes by its line.

    Attributes:
        recorder: Answers the comparisons.
        given_none: The places that get None as ever, since they hand it on to TensorFlow or test for it.
        read: The other places.
        compared: Those on whose lengths something was decided.
        misused: Those whose lengths were taken for a plain number.
        rules: Knows the lengths, once the trace has its inputs.
    """

    recorder: PathRecorder
    given_none: set[str]
    read: set[str] = field(default_factory=set)
    compared: set[str] = field(default_factory=set)
    misused: set[str] = field(default_factory=set)
    rules: ShapeRules | None = None

    def shape_of(self, tensor: Any, shape: Any, frame: FrameType) -> Any:
        """What `tensor.shape` gives to this frame."""
        if shape.rank is None or shape.is_fully_defined() or not internals.runs_users_code(frame):
            return shape
        line = internals.traced_line()
        if line in self.given_none:
            return shape
        self.read.add(line)

        def length(axis: int) -> Length:
            rules = self.rules
            assert rules is not None
            return Length(self, frozenset([line]), lambda: rules.length(tensor, axis), is_an_axis=True)

        return _Shape([length(axis) if n is None else n for axis, n in enumerate(shape)])

    def decided(self, places: frozenset[str], size: Callable[[], Size]) -> Any:
        self.compared |= places
        try:
            return self.recorder.decide(size())
        except UnknownLengthError:
            raise HalfpixelError(
                f"{internals.traced_line()}: the model branches on a length that can't be followed back to its inputs; "
                "declare a fixed size, or branch with tf.shape and tf.cond"
            ) from None


@dataclass(frozen=True, eq=False)
class Length:
    """A number that follows from the lengths that were read in these places. Its formula is made on demand."""

    asking: Asking
    places: frozenset[str]
    formula: Callable[[], Size]
    is_an_axis: bool = False

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` believes this. The model's own code sees an `int`, as it does when it is called eagerly."""
        frame = sys._getframe(1)
        asker = frame.f_back if frame.f_code.co_name == "__instancecheck__" else frame
        return int if self.is_an_axis and asker and internals.runs_users_code(asker) else Length

    def step(self, other: Any, function: Callable[[Size, Size], Size]) -> Any:
        if isinstance(other, Length):
            return Length(self.asking, self.places | other.places, lambda: function(self.formula(), other.formula()))
        if isinstance(other, Real):
            return Length(self.asking, self.places, lambda: function(self.formula(), np.asarray(other).item()))
        return NotImplemented

    def _is_not_zero(self) -> Size:
        condition: Size = COMPARISONS["ne"](self.formula(), 0)
        return condition

    def __neg__(self) -> Any:
        return self * -1  # type: ignore[operator]

    def __bool__(self) -> bool:
        # An axis is never empty, and `x.shape[1] or …` only tests for None.
        return self.is_an_axis or bool(self.asking.decided(self.places, self._is_not_zero))

    def __hash__(self) -> int:
        return hash(self.asking.decided(self.places, self.formula))

    def __format__(self, format_spec: str) -> str:
        return self._text(sys._getframe(1), format_spec)

    def __str__(self) -> str:
        return self._text(sys._getframe(1), "")

    def _text(self, frame: FrameType, format_spec: str) -> str:
        """The digits, for the model's own code, where they may pick a layer."""
        if internals.runs_users_code(frame) and not is_writing_message(frame):
            return format(self.asking.decided(self.places, self.formula), format_spec)
        return repr(self)

    def __repr__(self) -> str:
        # TensorFlow describes what it refuses.
        self.asking.misused |= self.places
        return "a varying length"


def _add_operators() -> None:
    def arithmetic(op: Op, *, is_reflected: bool) -> Callable[[Length, Any], Any]:
        def method(self: Length, other: Any) -> Any:
            return self.step(other, lambda a, b: op(b, a) if is_reflected else op(a, b))

        return method

    def comparison(name: str) -> Callable[[Length, Any], Any]:
        def method(self: Length, other: Any) -> Any:
            asked = self.step(other, COMPARISONS[name])
            return asked if asked is NotImplemented else self.asking.decided(asked.places, asked.formula)

        return method

    for name, op in _ARITHMETIC.items():
        setattr(Length, f"__{name}__", arithmetic(op, is_reflected=False))
        setattr(Length, f"__r{name}__", arithmetic(op, is_reflected=True))
    for name in COMPARISONS:
        setattr(Length, f"__{name}__", comparison(name))


_add_operators()


class _Shape(tf.TensorShape):  # type: ignore[misc]
    """A shape that has a `Length` for the model's code, and None for TensorFlow's."""

    def __init__(self, lengths: list[Any]) -> None:
        super().__init__([None if isinstance(n, Length) else n for n in lengths])
        self.lengths = lengths

    def __getitem__(self, key: Any) -> Any:
        if not internals.runs_users_code(sys._getframe(1)):
            return super().__getitem__(key)
        return _Shape(self.lengths[key]) if isinstance(key, slice) else self.lengths[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.lengths if internals.runs_users_code(sys._getframe(1)) else super().as_list())

    @internals.as_written  # type: ignore[untyped-decorator]
    def as_list(self) -> list[Any]:
        return list(self.lengths if internals.runs_users_code(sys._getframe(1)) else super().as_list())

    def __eq__(self, other: object) -> bool:
        return self._equals(other, sys._getframe(1))

    def __ne__(self, other: object) -> bool:
        return not self._equals(other, sys._getframe(1))

    __hash__ = tf.TensorShape.__hash__

    def _equals(self, other: Any, frame: FrameType) -> bool:
        if not (internals.runs_users_code(frame) and isinstance(other, tf.TensorShape | list | tuple)):
            return bool(super().__eq__(other))
        return self.lengths == list(other.lengths if isinstance(other, _Shape) else other)
