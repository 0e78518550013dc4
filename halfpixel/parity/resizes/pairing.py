"""Pair the source's resizes with the artefact's, and decide each pair for all inputs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from halfpixel.parity.report.results import ResizeResult, Status
from halfpixel.parity.resizes import probing
from halfpixel.parity.resizes.fingerprints import Fingerprint
from halfpixel.parity.resizes.probing import ProbedCall
from halfpixel.resize import allowances
from halfpixel.runtimes.observing import SubgraphRun
from halfpixel.shapes.specs import TensorSpec


@dataclass(frozen=True)
class Pair:
    source: ProbedCall
    run: SubgraphRun
    # The artefact's axes in the source's order, where an exporter has moved the channels.
    order: tuple[int, ...]

    def facing_source(self, function: probing.Function) -> probing.Function:
        assert self.run.input is not None
        shape, order, rank = self.run.input.shape, self.order, len(self.source.input.shape)

        def run(x: np.ndarray) -> np.ndarray:
            y = function(np.ascontiguousarray(x.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))))
            return with_rank(y.transpose(order), rank) if y.ndim == len(order) else y

        return run


def pair_up(sources: Sequence[ProbedCall], runs: Sequence[SubgraphRun]) -> tuple[list[Pair], list[ResizeResult]]:
    """By what flows in: its shape, then its values, then the order. Whatever is left is unpaired."""
    by_size: dict[int, list[int]] = {}
    for j, run in enumerate(runs):
        by_size.setdefault((run.output if run.input is None else run.input).size, []).append(j)
    prints: dict[tuple[int, tuple[int, ...]], Fingerprint] = {}
    options = []
    for i, source in enumerate(sources):
        sizes = {math.prod(source.input.shape), math.prod(source.output.shape)}
        for j in (j for size in sizes for j in by_size.get(size, [])):
            options += [(*score, abs(i - j), i, j, order) for score, order in _scores(source, runs[j], j, prints)]
    pairs, taken_sources, taken_runs = {}, set(), set()
    for *_, i, j, order in sorted(options):
        if i not in taken_sources and j not in taken_runs:
            pairs[i] = Pair(sources[i], runs[j], order)
            taken_sources.add(i)
            taken_runs.add(j)
    # An exporter computes a repeated call once.
    for is_unrelated, resizes_otherwise, _, _, i, j, order in sorted(options):
        if i not in pairs and not is_unrelated and not resizes_otherwise:
            twin = next(pair.source for pair in pairs.values() if pair.run is runs[j])
            if twin.output.distance(sources[i].output) == 0:
                pairs[i] = Pair(sources[i], runs[j], order)
    unpaired = [
        result_for(
            source, None, Status.UNPAIRED, cause="no such resize shows in the graph: it may be folded, or in a branch"
        )
        for i, source in enumerate(sources)
        if i not in pairs
    ]
    unpaired += [
        ResizeResult(status=Status.UNPAIRED, node=run.subgraph.name, cause="the source showed no such resize")
        for j, run in enumerate(runs)
        if j not in taken_runs and not run.subgraph.is_pooling
    ]
    return [pairs[i] for i in sorted(pairs)], unpaired


def _scores(
    source: ProbedCall, run: SubgraphRun, number: int, prints: dict[tuple[int, tuple[int, ...]], Fingerprint]
) -> Iterator[tuple[tuple[bool, bool, float], tuple[int, ...]]]:
    """Each order of axes in which the two fit, with how badly."""
    x, wanted = (run.output, source.output) if run.input is None else (run.input, source.input)
    axes, rank = tuple(range(x.ndim)), len(wanted.shape)
    for order in dict.fromkeys([axes, (*axes[:1], *axes[2:], *axes[1:2])]):
        if with_rank(x.transpose(order), rank).shape != wanted.shape:
            continue
        if (number, order) not in prints:
            prints[number, order] = Fingerprint.of(x.transpose(order))
        apart = prints[number, order].distance(wanted)
        same_output = (
            run.output.ndim == x.ndim and with_rank(run.output.transpose(order), rank).shape == source.output.shape
        )
        # A pooling node, or a resize to another size, is this resize only if the very same tensor flows in.
        is_doubtful = run.subgraph.is_pooling or not same_output
        if not is_doubtful or (apart < allowances.SAME_INPUT and (same_output or not run.subgraph.is_pooling)):
            yield (apart > allowances.UNRELATED_INPUT, not same_output, max(apart, allowances.SAME_INPUT)), order


def with_rank(x: np.ndarray, rank: int) -> np.ndarray:
    """Without leading axes of length one that the source doesn't have."""
    return x.reshape(x.shape[x.ndim - rank :]) if x.ndim > rank and math.prod(x.shape[: x.ndim - rank]) == 1 else x


def result_for(source: ProbedCall, run: SubgraphRun | None, status: Status, **details: object) -> ResizeResult:
    spec = str(TensorSpec.fixed(source.dtype, source.input.shape))
    known = {
        "node": run and run.subgraph.name,
        "path": source.location.path,
        "line": source.location.line,
        "call": source.call,
    }
    return ResizeResult.model_validate({"status": status, "input": spec, **known, **details})
