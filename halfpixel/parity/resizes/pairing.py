"""Pair the source's resizes with the artefact's, and decide each pair for all inputs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from halfpixel.graph.subgraphs import SubgraphRun
from halfpixel.parity.reference.live import ProbedCall
from halfpixel.parity.report import pictures
from halfpixel.parity.report.results import ResizeResult, Status
from halfpixel.parity.resizes import probing
from halfpixel.parity.resizes.cause import explain_difference
from halfpixel.parity.resizes.fingerprints import Fingerprint
from halfpixel.resize.tables import Table, distance, identity, rounding_allowance, worst_case
from halfpixel.shapes.specs import DType, TensorSpec

# Between fingerprints: where two tensors count as the same one, and where as unrelated.
_SAME, _UNRELATED = 1e-3, 0.5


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
            return _with_rank(y.transpose(order), rank) if y.ndim == len(order) else y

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
        _result(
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


def decide(pair: Pair, function: probing.Function, precision: DType) -> ResizeResult:
    """`function` runs the artefact's side alone, and `precision` is the narrowest type that the artefact uses."""
    source, run = pair.source, pair.run
    if run.input is None:
        return _decide_constant(source, run, precision)
    shape, graph = source.input.shape, pair.facing_source(function)
    found = (
        _with_rank(run.output.transpose(pair.order), len(shape)).shape
        if run.output.ndim == len(pair.order)
        else run.output.shape
    )
    if found != source.output.shape:
        sizes = ["x".join(map(str, each)) for each in (source.output.shape, found)]
        return _result(
            source,
            run,
            Status.FAILED,
            cause=f"the scale or size differs: {sizes[0]} in the source, {sizes[1]} in the graph",
        )
    epsilon = max(source.dtype.epsilon, *(DType.of(x.dtype).epsilon for x in (run.input, run.output)))
    if source.response.tables is not None:
        response = probing.measure(graph, shape, source.dtype, epsilon)
        if response.tables is not None:
            return _decide_weights(source, run, response, epsilon)
        return _decide_samples(source, run, response.samples, epsilon)
    return _decide_samples(source, run, probing.sample(graph, shape, source.dtype), epsilon)


def _scores(
    source: ProbedCall, run: SubgraphRun, number: int, prints: dict[tuple[int, tuple[int, ...]], Fingerprint]
) -> Iterator[tuple[tuple[bool, bool, float], tuple[int, ...]]]:
    """Each order of axes in which the two fit, with how badly."""
    x, wanted = (run.output, source.output) if run.input is None else (run.input, source.input)
    axes, rank = tuple(range(x.ndim)), len(wanted.shape)
    for order in dict.fromkeys([axes, (*axes[:1], *axes[2:], *axes[1:2])]):
        if _with_rank(x.transpose(order), rank).shape != wanted.shape:
            continue
        if (number, order) not in prints:
            prints[number, order] = Fingerprint.of(x.transpose(order))
        apart = prints[number, order].distance(wanted)
        same_output = (
            run.output.ndim == x.ndim and _with_rank(run.output.transpose(order), rank).shape == source.output.shape
        )
        # A pooling node, or a resize to another size, is this resize only if the very same tensor flows in.
        is_doubtful = run.subgraph.is_pooling or not same_output
        if not is_doubtful or (apart < _SAME and (same_output or not run.subgraph.is_pooling)):
            yield (apart > _UNRELATED, not same_output, max(apart, _SAME)), order


def _with_rank(x: np.ndarray, rank: int) -> np.ndarray:
    """Without leading axes of length one that the source doesn't have."""
    return x.reshape(x.shape[x.ndim - rank :]) if x.ndim > rank and math.prod(x.shape[: x.ndim - rank]) == 1 else x


def _decide_weights(source: ProbedCall, run: SubgraphRun, response: probing.Response, epsilon: float) -> ResizeResult:
    wanted, found, shape = source.response.tables or {}, response.tables or {}, source.input.shape
    tables = {
        axis: (wanted.get(axis) or identity(shape[axis]), found.get(axis) or identity(shape[axis]))
        for axis in wanted | found
    }
    gains = {axis: max(a.gain(), b.gain(), 1) for axis, (a, b) in tables.items()}
    errors = {axis: distance(a, b) for axis, (a, b) in tables.items()}
    allowances = {axis: _allowance(tables[axis][0], shape[axis], epsilon) * gains[axis] for axis in tables}

    def total(parts: dict[int, float]) -> float:
        return worst_case(list(parts.values()), list(gains.values()))

    result = _result(source, run, Status.PASSED, method="weights", error=total(errors), allowed=total(allowances))
    worst = max(tables, key=lambda axis: errors[axis] / allowances[axis], default=None)
    if worst is not None and errors[worst] > allowances[worst]:
        result.status, result.cause = Status.FAILED, explain_difference(*tables[worst], shape[worst])
        result.picture = pictures.picture(worst, *tables[worst])
    elif not np.isclose(source.response.fill, response.fill, rtol=2 * epsilon, equal_nan=True):
        result.status = Status.FAILED
        result.cause = f"the fill value is {source.response.fill:g} in the source, {response.fill:g} in the graph"
        result.error = abs(source.response.fill - response.fill)
    if result.status is Status.FAILED:
        a, b = (probing.predict(side, shape, source.dtype)[0] for side in (source.response, response))
        result.heat = pictures.heat(np.abs(a - b), list(tables))
    return result


def _allowance(table: Table, n: int, epsilon: float) -> float:
    """Nearest has no coordinates to round. The weights were read through the data's own type."""
    return rounding_allowance(1 if table.taps == 1 else n) + (2 * epsilon if epsilon > DType.F32.epsilon else 0)


def _decide_samples(source: ProbedCall, run: SubgraphRun, found: list[np.ndarray], epsilon: float) -> ResizeResult:
    wanted = probing.predict(source.response, source.input.shape, source.dtype)
    errors = np.max([_errors(a, b) for a, b in zip(wanted, found, strict=True)], axis=0)
    is_integer = not DType.of(wanted[0].dtype).is_float
    size = max(float(np.nanmax(np.abs(a.astype(np.float64)), initial=0)) for a in wanted)
    allowed = source.levels if is_integer else size * (rounding_allowance(max(source.input.shape)) + 4 * epsilon)
    result = _result(source, run, Status.PASSED, method="samples", error=float(errors.max(initial=0)), allowed=allowed)
    if errors.max(initial=0) > allowed:
        amount = f"{errors.max():g} levels" if is_integer else f"{errors.max():.2g}"
        result.status, result.heat = Status.FAILED, pictures.heat(errors)
        result.cause = f"{np.mean(errors > allowed):.1%} of its outputs differ from the source's, by up to {amount}"
    return result


def _errors(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    a, b = a.astype(np.float64), b.astype(np.float64)
    with np.errstate(invalid="ignore"):
        return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.nan_to_num(np.abs(a - b), nan=np.inf))


def _decide_constant(source: ProbedCall, run: SubgraphRun, precision: DType) -> ResizeResult:
    """Its one input is known, so its one output decides."""
    error = Fingerprint.of(run.output).distance(source.output)
    allowed = rounding_allowance(max(source.input.shape[-3:])) + 2 * precision.epsilon
    status, cause = (
        (Status.PASSED, "") if error <= allowed else (Status.FAILED, "the folded constant is not the source's result")
    )
    return _result(source, run, status, method="constant", error=error, allowed=allowed, cause=cause)


def _result(source: ProbedCall, run: SubgraphRun | None, status: Status, **details: object) -> ResizeResult:
    spec = str(TensorSpec.fixed(source.dtype, source.input.shape))
    known = {
        "node": run and run.subgraph.name,
        "path": source.location.path,
        "line": source.location.line,
        "call": source.call,
    }
    return ResizeResult.model_validate({"status": status, "input": spec, **known, **details})
