"""Decide for all inputs whether the two sides of a pair are the same resize."""

from __future__ import annotations

import numpy as np

from halfpixel.parity.report import pictures
from halfpixel.parity.report.results import ResizeResult, Status
from halfpixel.parity.resizes import probing
from halfpixel.parity.resizes.cause import explain_difference
from halfpixel.parity.resizes.fingerprints import Fingerprint
from halfpixel.parity.resizes.pairing import Pair, result_for, with_rank
from halfpixel.parity.resizes.probing import ProbedCall
from halfpixel.resize import allowances
from halfpixel.resize.tables import distance, identity, worst_case
from halfpixel.runtimes.observing import SubgraphRun
from halfpixel.shapes.specs import DType


def decide(pair: Pair, function: probing.Function, precision: DType) -> ResizeResult:
    """`function` runs the artefact's side alone, and `precision` is the narrowest type that the artefact uses."""
    source, run = pair.source, pair.run
    if run.input is None:
        return _decide_constant(source, run, precision)
    shape, graph = source.input.shape, pair.facing_source(function)
    found = (
        with_rank(run.output.transpose(pair.order), len(shape)).shape
        if run.output.ndim == len(pair.order)
        else run.output.shape
    )
    if found != source.output.shape:
        sizes = ["x".join(map(str, each)) for each in (source.output.shape, found)]
        return result_for(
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


def _decide_weights(source: ProbedCall, run: SubgraphRun, response: probing.Response, epsilon: float) -> ResizeResult:
    wanted, found, shape = source.response.tables or {}, response.tables or {}, source.input.shape
    tables = {
        axis: (wanted.get(axis) or identity(shape[axis]), found.get(axis) or identity(shape[axis]))
        for axis in wanted | found
    }
    gains = {axis: max(a.gain(), b.gain(), 1) for axis, (a, b) in tables.items()}
    errors = {axis: distance(a, b) for axis, (a, b) in tables.items()}
    allowed = {
        axis: allowances.for_measured_table(shape[axis], tables[axis][0].taps, epsilon) * gains[axis] for axis in tables
    }

    def total(parts: dict[int, float]) -> float:
        return worst_case(list(parts.values()), list(gains.values()))

    result = result_for(source, run, Status.PASSED, method="weights", error=total(errors), allowed=total(allowed))
    worst = max(tables, key=lambda axis: errors[axis] / allowed[axis], default=None)
    if worst is not None and errors[worst] > allowed[worst]:
        result.status, result.cause = Status.FAILED, explain_difference(*tables[worst], shape[worst])
        result.picture = pictures.picture(worst, *tables[worst])
    elif not np.isclose(source.response.fill, response.fill, rtol=allowances.for_fill(epsilon), equal_nan=True):
        result.status = Status.FAILED
        result.cause = f"the fill value is {source.response.fill:g} in the source, {response.fill:g} in the graph"
        result.error = abs(source.response.fill - response.fill)
    if result.status is Status.FAILED:
        a, b = (probing.predict(side, shape, source.dtype)[0] for side in (source.response, response))
        result.heat = pictures.heat(np.abs(a - b), list(tables))
    return result


def _decide_samples(source: ProbedCall, run: SubgraphRun, found: list[np.ndarray], epsilon: float) -> ResizeResult:
    wanted = probing.predict(source.response, source.input.shape, source.dtype)
    errors = np.max([_errors(a, b) for a, b in zip(wanted, found, strict=True)], axis=0)
    is_integer = not DType.of(wanted[0].dtype).is_float
    size = max(float(np.nanmax(np.abs(a.astype(np.float64)), initial=0)) for a in wanted)
    allowed = source.levels if is_integer else allowances.for_samples(size, max(source.input.shape), epsilon)
    result = result_for(
        source, run, Status.PASSED, method="samples", error=float(errors.max(initial=0)), allowed=allowed
    )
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
    allowed = allowances.for_folded_constant(max(source.input.shape[-3:]), precision.epsilon)
    status, cause = (
        (Status.PASSED, "") if error <= allowed else (Status.FAILED, "the folded constant is not the source's result")
    )
    return result_for(source, run, status, method="constant", error=error, allowed=allowed, cause=cause)
