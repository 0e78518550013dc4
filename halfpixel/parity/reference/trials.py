"""What a check asks of the source's side."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from halfpixel.parity.compare.layers import TracedTensor
from halfpixel.parity.reference.rounding import Jumps, Noise
from halfpixel.parity.resizes.impulse_response import Function
from halfpixel.parity.resizes.probing import ProbedCall
from halfpixel.shapes.declaration import Declaration, Tensors, Values
from halfpixel.shapes.specs import DType, TensorSpec


@dataclass(frozen=True)
class Influence:
    """Whether a resize is constant, whatever the source's inputs, and the outputs that it `reaches`."""

    is_constant: bool
    reaches: frozenset[str]


class Reruns(Protocol):
    """What further runs of the source show about one trial. A live source makes them only when it is asked."""

    @property
    def noise(self) -> Mapping[str, Noise]:
        """How far rounding moves each value of each float output, where that can be measured."""

    @property
    def thorough(self) -> Reruns:
        """The same, with the noise measured from more runs."""

    @property
    def trace(self) -> Sequence[TracedTensor]:
        """Every tensor that the source computes on the way, where it can be followed."""

    @property
    def branch_resizes(self) -> Sequence[ProbedCall]:
        """The resizes in branches and loops, which a plain run doesn't show."""

    def jumps(self, nudge: float) -> Jumps:
        """The values that are undecided under a nudge of this size."""

    def influence(self, position: int) -> Influence | None:
        """What part the trial's resize at this position plays, if that is known."""

    def with_results(self, replacements: Mapping[int, Function]) -> Variant:
        """The source, where these functions stand in for the replaceable resizes at these positions."""

    def with_picks(self, picks: Sequence[np.ndarray], precision: DType, difference: float) -> Variant | None:
        """The source, where it decides its near ties as the artefact has.

        `picks` are the artefact's indices, `precision` is its own, and `difference` is that of its resizes. The result
        is None if that changes nothing, or if the source shows no rankings.
        """


@dataclass(frozen=True)
class Variant:
    """A trial's outputs and reruns, for the source as it is or with a part of the artefact in the place of its own."""

    outputs: Tensors
    reruns: Reruns


@dataclass(frozen=True)
class Trial:
    """One run of the source.

    Attributes:
        label: Its inputs in a few words.
        is_given: Whether the user gave the inputs, and no seed.
        inputs: What went in.
        outputs: What came out.
        reruns: What further runs show.
        resizes: Its resizes, probed. Only the first trial of each shape has them.
        longest_resized: The length of the longest axis that was resized.
        resizes_integers: Whether some resize gave integers.
        levels: The most that such a resize may be off.
    """

    label: str
    is_given: bool
    inputs: Tensors
    outputs: Tensors
    reruns: Reruns
    resizes: list[ProbedCall] | None = None
    longest_resized: int = 0
    resizes_integers: bool = False
    levels: int = 0


class Reference(Protocol):
    """The source's side of a check, live or recorded. A check may add to its `notes`."""

    label: str
    declaration: Declaration
    is_real: bool
    notes: list[str]

    @property
    def hides_resizes(self) -> bool:
        """Whether the source is known to have resizes in branches or loops."""

    def trials(self) -> Iterator[Trial]:
        """Each run in turn, so that only one need be in memory."""

    def trials_at(self, sizes: Sequence[Values]) -> Iterator[Trial]:
        """Further runs at these sizes, where the source can still be run."""


def shapes_of(inputs: Tensors) -> str:
    """The inputs' shapes, as a trial's label has them. Integers that may be a size stand there themselves."""

    def shape_of(x: np.ndarray) -> str:
        is_size = x.dtype in (np.int32, np.int64) and x.size > 0 and TensorSpec.of(x).may_be_size
        return str(x.tolist()).replace(" ", "") if is_size else "x".join(map(str, x.shape))

    return ", ".join(map(shape_of, inputs.values()))
