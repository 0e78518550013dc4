"""Pair the source's resizes with the artefact's, by the tensors that flow into them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from halfpixel.parity.report.results import ResizeResult, Status
from halfpixel.parity.resizes.fingerprints import Fingerprint
from halfpixel.parity.resizes.impulse_response import Function
from halfpixel.parity.resizes.probing import ProbedCall
from halfpixel.resize import allowances
from halfpixel.runtimes.observing import SubgraphRun
from halfpixel.shapes.specs import TensorSpec


@dataclass(frozen=True)
class Pair:
    """One of the source's resizes, and the subgraph of the artefact that stands for it."""

    source: ProbedCall
    run: SubgraphRun
    # The artefact's axes in the source's order, where an exporter has moved the channels.
    order: tuple[int, ...]

    def facing_source(self, function: Function) -> Function:
        """Wrap the artefact's side so that it takes and gives tensors in the source's layout."""
        assert self.run.input is not None
        reordered_shape = [self.run.input.shape[axis] for axis in self.order]
        back_to_artefact = np.argsort(self.order)
        order, rank = self.order, len(self.source.input.shape)

        def run(x: np.ndarray) -> np.ndarray:
            given = np.ascontiguousarray(x.reshape(reordered_shape).transpose(back_to_artefact))
            return in_source_layout(function(given), order, rank)

        return run


@dataclass(frozen=True, order=True)
class _Match:
    """A way to pair one call with one run. Matches sort by these fields in turn, so that the best comes first."""

    has_unrelated_input: bool
    has_other_output_shape: bool
    # Between the inputs' fingerprints. It is the same for all that differ only by rounding.
    input_distance: float
    has_other_output: bool
    # Between the two sides' places in their order of execution.
    places_apart: int
    source_index: int
    run_index: int
    order: tuple[int, ...]


def pair_up(
    sources: Sequence[ProbedCall], runs: Sequence[SubgraphRun]
) -> tuple[list[Pair], list[ProbedCall], list[SubgraphRun]]:
    """Pair calls with runs, in the source's order, and give those of each side that are left over.

    What flows in decides: its shape, and then its values. What comes out breaks ties, and after that the order of
    execution, which an exporter may change.
    """
    matches = sorted(_matches(sources, runs))

    chosen: dict[int, _Match] = {}
    source_of_run: dict[int, ProbedCall] = {}
    for match in matches:
        if match.source_index not in chosen and match.run_index not in source_of_run:
            chosen[match.source_index] = match
            source_of_run[match.run_index] = sources[match.source_index]

    # An exporter computes a repeated call once, so a call may share the run of another that gave the very same result.
    for match in matches:
        if match.source_index in chosen or match.has_unrelated_input or match.has_other_output_shape:
            continue
        twin = source_of_run[match.run_index]
        if twin.output.distance(sources[match.source_index].output) == 0:
            chosen[match.source_index] = match

    pairs = [Pair(sources[index], runs[match.run_index], match.order) for index, match in sorted(chosen.items())]
    lone_calls = [source for index, source in enumerate(sources) if index not in chosen]
    # Most pooling nodes are no resize, so one that is left over doesn't count.
    lone_runs = [run for index, run in enumerate(runs) if index not in source_of_run and not run.subgraph.is_pooling]
    return pairs, lone_calls, lone_runs


def in_source_layout(x: np.ndarray, order: tuple[int, ...], rank: int) -> np.ndarray:
    """One of the artefact's tensors with its axes in this order, less leading ones of length one beyond `rank`.

    A tensor that has another number of axes than `order` is left as it is.
    """
    if x.ndim != len(order):
        return x
    x = x.transpose(order)
    surplus = x.ndim - rank
    if surplus > 0 and math.prod(x.shape[:surplus]) == 1:
        return x.reshape(x.shape[surplus:])
    return x


def result_for(source: ProbedCall, run: SubgraphRun | None, status: Status, **details: object) -> ResizeResult:
    """A result that says where the resize is on both sides. `details` are further fields of `ResizeResult`."""
    fields = {
        "status": status,
        "node": None if run is None else run.subgraph.name,
        "path": source.location.path,
        "line": source.location.line,
        "call": source.call,
        "input": str(TensorSpec.fixed(source.dtype, source.input.shape)),
    }
    return ResizeResult.model_validate(fields | details)


def _matches(sources: Sequence[ProbedCall], runs: Sequence[SubgraphRun]) -> Iterator[_Match]:
    """Every way in which a call and a run may be the same resize."""
    # Only tensors with as many elements can have the same shape, so the others need no look.
    sources_by_size: dict[int, list[int]] = defaultdict(list)
    for source_index, source in enumerate(sources):
        for size in {math.prod(source.input.shape), math.prod(source.output.shape)}:
            sources_by_size[size].append(source_index)

    for run_index, run in enumerate(runs):
        # A resize that was folded into a constant has no input, so there the outputs are compared.
        is_folded = run.input is None
        tensor = run.output if run.input is None else run.input
        for order in axis_orders(tensor.ndim):
            # Each reads a whole tensor, so it is made once, and only if some shape fits.
            fingerprint = result = None
            for source_index in sources_by_size[tensor.size]:
                source = sources[source_index]
                wanted = source.output if is_folded else source.input
                rank = len(wanted.shape)
                if in_source_layout(tensor, order, rank).shape != wanted.shape:
                    continue
                if fingerprint is None:
                    fingerprint = Fingerprint.of(tensor.transpose(order))
                distance = fingerprint.distance(wanted)
                output_shape = in_source_layout(run.output, order, rank).shape
                same_output_shape = run.output.ndim == tensor.ndim and output_shape == source.output.shape
                if _is_plausible(run, distance, same_output_shape=same_output_shape):
                    result = result or Fingerprint.of(in_source_layout(run.output, order, rank))
                    yield _Match(
                        has_unrelated_input=distance > allowances.UNRELATED_INPUT,
                        has_other_output_shape=not same_output_shape,
                        input_distance=max(distance, allowances.SAME_INPUT),
                        has_other_output=result.distance(source.output) > allowances.SAME_INPUT,
                        places_apart=abs(source_index - run_index),
                        source_index=source_index,
                        run_index=run_index,
                        order=order,
                    )


def axis_orders(rank: int) -> list[tuple[int, ...]]:
    """The axes as they are, and with the channels moved from second to last, where that is another order."""
    unchanged = tuple(range(rank))
    if rank < 3:
        return [unchanged]
    channels_last = (0, *range(2, rank), 1)
    return [unchanged, channels_last]


def _is_plausible(run: SubgraphRun, input_distance: float, *, same_output_shape: bool) -> bool:
    """Whether a run may stand for a call whose input has the same shape.

    A pooling node, or a resize to another size, does so only if the very same tensor flows in.
    """
    same_input = input_distance < allowances.SAME_INPUT
    if run.subgraph.is_pooling:
        return same_input and same_output_shape
    return same_input or same_output_shape
