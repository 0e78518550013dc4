"""What a check asks of the source's side."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

from halfpixel.parity.compare.layers import TracedTensor
from halfpixel.parity.resizes.probing import ProbedCall
from halfpixel.shapes.declaration import Declaration, Tensors


@dataclass(frozen=True)
class Trial:
    """One run of the source.

    Attributes:
        label: Its inputs in a few words.
        is_given: Whether the user gave the inputs, and no seed.
        inputs: What went in.
        outputs: What came out.
        resizes: Its resizes, probed. Only the first trial of each shape has them.
        longest_resized: The length of the longest axis that was resized.
        resizes_integers: Whether some resize gave integers.
        levels: The most that such a resize may be off.
        trace: Its inner tensors, in a recording.
    """

    label: str
    is_given: bool
    inputs: Tensors
    outputs: Tensors
    resizes: list[ProbedCall] | None = None
    longest_resized: int = 0
    resizes_integers: bool = False
    levels: int = 0
    trace: list[TracedTensor] = field(default_factory=list)


class Reference(Protocol):
    """The source's side of a check, live or recorded. A check may add to its `notes`."""

    label: str
    declaration: Declaration
    is_real: bool
    notes: list[str]

    def trials(self) -> Iterator[Trial]:
        """Each run in turn, so that only one need be in memory."""

    def trace(self, trial: Trial) -> list[TracedTensor]:
        """Every tensor that the source computes on the way, where it can be followed."""
