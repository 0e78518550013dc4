"""What a check asks of the source's side."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

from halfpixel.parity.compare.layers import TracedTensor
from halfpixel.parity.resizes.probing import ProbedCall
from halfpixel.shapes.declaration import Declaration, Tensors


@dataclass(frozen=True)
class Trial:
    label: str
    is_given: bool  # The user gave its inputs, and no seed.
    inputs: Tensors
    outputs: Tensors
    # Only in one trial of each shape.
    resizes: list[ProbedCall] | None = None
    longest_resized: int = 0
    resizes_integers: bool = False
    levels: int = 0  # The most that such a resize may be off.
    trace: list[TracedTensor] = field(default_factory=list)


class Reference(Protocol):
    label: str
    declaration: Declaration
    is_real: bool
    notes: list[str]

    def trials(self) -> Iterator[Trial]: ...

    def trace(self, trial: Trial) -> list[TracedTensor]:
        """Every tensor that the source computes on the way, where it can be followed."""
        ...
