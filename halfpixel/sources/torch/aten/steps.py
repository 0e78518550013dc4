"""What a call comes down to."""

from dataclasses import dataclass
from typing import Any

from halfpixel.sizes.formulas import Size
from halfpixel.sources.torch.internals.dispatch import Operator
from halfpixel.sources.torch.trees import Arguments
from halfpixel.sources.torch.values import Value


@dataclass(frozen=True)
class OperatorStep:
    """An ATen operator. Its `arguments` and `result` hold a `Value` for each tensor, and a formula for each size."""

    operator: Operator
    arguments: Arguments
    result: Any


@dataclass(frozen=True)
class WriteStep:
    """A write in place: the `target`, and all that shares its memory, takes the values of the `source`."""

    target: Value
    source: Value


@dataclass(frozen=True)
class ResizeStep:
    """A resize or an adaptive pooling of the last axes.

    Attributes:
        input: What is resized.
        result: What comes of it, whose shape has the output's lengths.
        mode: One of `interpolate`'s, or "max".
        scales: For each axis, the scale that its coordinates follow, if the call has one.
        is_by_scale: Whether the output's lengths follow from those scales.
        align_corners: As for `interpolate`.
        antialias: As for `interpolate`.
        is_channels_last: Whether the input has that memory layout, by which PyTorch picks its kernel.
    """

    input: Value
    result: Value
    mode: str
    scales: tuple[Size | None, ...]
    is_by_scale: bool
    align_corners: bool
    antialias: bool
    is_channels_last: bool


Step = OperatorStep | WriteStep | ResizeStep
