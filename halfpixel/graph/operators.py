"""What a marker stands for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from halfpixel.graph.builder import Tensor
from halfpixel.mappings.schema import Descriptor
from halfpixel.resize.description import Resize
from halfpixel.shapes.specs import DType


@dataclass(frozen=True)
class Location:
    """Where a resize is in its source."""

    path: str = ""  # Of the module, layer or node.
    line: str = ""  # file:line

    def __str__(self) -> str:
        return f"{self.path} ({self.line})" if self.path and self.line else self.path or self.line


@dataclass(frozen=True)
class OperandInput:
    """Where a node gets an operand: one of its inputs, and an element of that if it is a vector."""

    position: int
    element: int | None = None
    dtype: DType = DType.S64


@dataclass(frozen=True)
class MarkedResize:
    resize: Resize
    call: str
    location: Location = field(default_factory=Location)
    operands: tuple[OperandInput, ...] = ()  # One for each of the resize's.
    # Why the node can stay as it is, if it can.
    kept_because: str | None = None
    # Why it can't.
    fault: str | None = None
    descriptor: Descriptor | None = None
    # Writes a resize that has a table for each of several boxes, given the node's inputs and the operands.
    per_box: Callable[[Resize, Sequence[Tensor], Sequence[Tensor]], Tensor] | None = None
