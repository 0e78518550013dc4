"""What a check asks of the source's side."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import onnx_ir as ir

from halfpixel.graph.stages import StoredStages
from halfpixel.parity.compare.layers import TracedTensor
from halfpixel.parity.reference.rounding import Effort, Jumps, Noise
from halfpixel.parity.resizes.impulse_response import Function
from halfpixel.parity.resizes.probing import ProbedCall
from halfpixel.shapes.declaration import Declaration, Tensors, Values
from halfpixel.shapes.specs import DType, TensorSpec
from halfpixel.sources.postprocessing.stage import Postprocessing


@dataclass(frozen=True)
class Influence:
    """Whether a resize is constant, whatever the source's inputs, and the outputs that it `reaches`."""

    is_constant: bool
    reaches: frozenset[str]


class Reruns(Protocol):
    """What further runs of the source show about one trial. A live source makes them only when it is asked."""

    def noise(self, effort: Effort) -> Mapping[str, Noise]:
        """How far rounding moves each value of each float output, where that can be measured."""

    @property
    def inner_noise(self) -> Mapping[str, Noise]:
        """The same, measured by moving the result of each operator. That needs no input that can be nudged."""

    @property
    def trace(self) -> Sequence[TracedTensor]:
        """Every tensor that the source computes on the way, where it can be followed."""

    @property
    def branch_resizes(self) -> Sequence[ProbedCall]:
        """The resizes in branches and loops, which a plain run doesn't show."""

    def jumps(self, nudge: float) -> Jumps:
        """The values that are undecided under a nudge of this size."""

    def influences(self, positions: Sequence[int]) -> Sequence[Influence | None]:
        """What part the trial's resizes at these positions play, where that is known."""

    def with_results(self, replacements: Mapping[int, Function]) -> Variant:
        """The source, where these functions stand in for the replaceable resizes at these positions."""

    def with_picks(self, picks: Sequence[np.ndarray], precision: DType, difference: float) -> Variant | None:
        """The source, where it decides its near ties as the artefact has.

        `picks` are its indices and its comparisons' results, `precision` is its own, and `difference` is that of its
        resizes. The result is None if there is nothing to follow.
        """


@dataclass(frozen=True)
class Variant:
    """A trial's outputs and reruns, for the source as it is or with a part of the artefact in the place of its own.

    `follows_all_comparisons` says that each of the artefact's comparisons has fallen the same way in it.
    """

    outputs: Tensors
    reruns: Reruns
    follows_all_comparisons: bool = False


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
        random_outputs: The outputs that a second run gives other values for.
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
    random_outputs: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Rejection:
    """Declared `shapes` that the source rejects, and its error. `batch_sizes` are theirs if the batch is the cause."""

    shapes: str
    cause: str
    batch_sizes: Values | None = None


class Reference(Protocol):
    """The source's side of a check, live or recorded."""

    @property
    def label(self) -> str: ...

    @property
    def declaration(self) -> Declaration: ...

    @property
    def is_real(self) -> bool: ...

    @property
    def postprocessing(self) -> Postprocessing | None:
        """What makes an answer of each trial's outputs, which are then those of the network."""

    @property
    def stages(self) -> StoredStages: ...

    @property
    def notes(self) -> Sequence[str]:
        """Remarks on the trials so far."""

    @property
    def rejections(self) -> Sequence[Rejection]:
        """The declared sizes that the source has rejected so far, where nothing explains that."""

    @property
    def example(self) -> Tensors | None:
        """The first set of inputs that the user gave."""

    @property
    def is_quantised(self) -> bool:
        """Whether the source is known to have quantised layers of its own."""

    @property
    def hides_resizes(self) -> bool:
        """Whether the source is known to have resizes in branches or loops."""

    def trials(self) -> Iterator[Trial]:
        """Each run in turn, so that only one need be in memory."""

    def trials_at(self, sizes: Sequence[Values]) -> Iterator[Trial]:
        """Further runs at these sizes, where the source can still be run."""

    def trials_again(self, shapes: Collection[str]) -> Iterator[Trial]:
        """Further runs on other random values, at shapes that have had a trial."""

    def trials_on_pixels(self, names: Collection[str]) -> Iterator[Trial]:
        """A further run with these inputs from 0 to 255, unless their values are declared."""

    def float_graph(self) -> ir.Model | None:
        """A graph with the source's own weights, where one can be had."""


def shapes_of(inputs: Tensors) -> str:
    """The inputs' shapes, as a trial's label has them. Integers that may be a size stand there themselves."""

    def shape_of(x: np.ndarray) -> str:
        is_size = x.dtype in (np.int32, np.int64) and x.size > 0 and TensorSpec.of(x).may_be_size
        return str(x.tolist()).replace(" ", "") if is_size else "x".join(map(str, x.shape))

    return ", ".join(map(shape_of, inputs.values()))
