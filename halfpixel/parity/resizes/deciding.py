"""Decide for all inputs whether the two sides of a pair are the same resize."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from halfpixel.parity.report import pictures
from halfpixel.parity.report.results import ResizeResult, Status
from halfpixel.parity.resizes import probing
from halfpixel.parity.resizes.cause import explain_difference
from halfpixel.parity.resizes.fingerprints import Fingerprint
from halfpixel.parity.resizes.impulse_response import Function
from halfpixel.parity.resizes.pairing import Pair, in_source_layout, result_for
from halfpixel.parity.resizes.probing import ProbedCall
from halfpixel.resize import allowances
from halfpixel.resize.tables import Table, distance, identity, worst_case
from halfpixel.runtimes.observing import SubgraphRun
from halfpixel.shapes.specs import DType


@dataclass(frozen=True)
class _AxisComparison:
    """Both sides' tables for one axis, how far apart they are, and how far they may be."""

    index: int
    source: Table
    graph: Table
    # How far either table can amplify the errors of the other axes, and at least one.
    gain: float
    error: float
    allowed: float


def decide(pair: Pair, function: Function, precision: DType) -> ResizeResult:
    """Compare the two sides of a pair: by their weights where both have tables, and otherwise on samples.

    `function` runs the artefact's side alone, and `precision` is the narrowest type that the artefact uses.
    """
    source, run = pair.source, pair.run
    if run.input is None:
        return _decide_constant(source, run, precision)

    shape = source.input.shape
    output_shape = in_source_layout(run.output, pair.order, len(shape)).shape
    if output_shape != source.output.shape:
        in_source = "x".join(map(str, source.output.shape))
        in_graph = "x".join(map(str, output_shape))
        cause = f"the scale or size differs: {in_source} in the source, {in_graph} in the graph"
        return result_for(source, run, Status.FAILED, cause=cause)

    graph = pair.facing_source(function)
    epsilon = max(source.dtype.epsilon, DType.of(run.input.dtype).epsilon, DType.of(run.output.dtype).epsilon)
    if source.response.tables is None:
        return _decide_samples(source, run, probing.sample(graph, shape, source.dtype), epsilon)
    response = probing.measure(graph, shape, source.dtype, epsilon)
    if response.tables is None:
        return _decide_samples(source, run, response.samples, epsilon)
    return _decide_weights(source, run, response, epsilon)


def _decide_weights(source: ProbedCall, run: SubgraphRun, response: probing.Response, epsilon: float) -> ResizeResult:
    """Compare the tables and the fill values. Each axis is held to its own allowance; the totals are only reported."""
    shape = source.input.shape
    axes = _compare_axes(source.response, response, shape, epsilon)
    gains = [axis.gain for axis in axes]
    error = worst_case([axis.error for axis in axes], gains)
    allowed = worst_case([axis.allowed for axis in axes], gains)

    picture = None
    worst = max(axes, key=lambda axis: axis.error / axis.allowed, default=None)
    if worst is not None and worst.error > worst.allowed:
        cause = explain_difference(worst.source, worst.graph, shape[worst.index])
        picture = pictures.picture(worst.index, worst.source, worst.graph)
    elif not np.isclose(source.response.fill, response.fill, rtol=allowances.for_fill(epsilon), equal_nan=True):
        cause = f"the fill value is {source.response.fill:g} in the source, {response.fill:g} in the graph"
        error = abs(source.response.fill - response.fill)
    else:
        return result_for(source, run, Status.PASSED, method="weights", error=error, allowed=allowed)

    source_on_noise, _ = probing.predict(source.response, shape, source.dtype)
    graph_on_noise, _ = probing.predict(response, shape, source.dtype)
    heat = pictures.heat(np.abs(source_on_noise - graph_on_noise), [axis.index for axis in axes])
    details = {"error": error, "allowed": allowed, "cause": cause, "picture": picture, "heat": heat}
    return result_for(source, run, Status.FAILED, method="weights", **details)


def _compare_axes(
    source: probing.Response, graph: probing.Response, shape: Sequence[int], epsilon: float
) -> list[_AxisComparison]:
    """Compare each axis for which either side has a table. A side without one leaves that axis as it is."""
    assert source.tables is not None and graph.tables is not None
    comparisons = []
    for index in source.tables | graph.tables:
        n = shape[index]
        wanted = source.tables.get(index) or identity(n)
        found = graph.tables.get(index) or identity(n)
        gain = max(wanted.gain(), found.gain(), 1)
        allowed = allowances.for_measured_table(n, wanted.taps, epsilon) * gain
        comparisons.append(_AxisComparison(index, wanted, found, gain, distance(wanted, found), allowed))
    return comparisons


def _decide_samples(source: ProbedCall, run: SubgraphRun, found: list[np.ndarray], epsilon: float) -> ResizeResult:
    """Compare what the graph gave on the sample inputs with what the source gives on them."""
    wanted = probing.predict(source.response, source.input.shape, source.dtype)
    # For each output, the largest error over the samples.
    errors = np.max([_errors(a, b) for a, b in zip(wanted, found, strict=True)], axis=0)
    error = float(errors.max(initial=0))

    is_float = DType.of(wanted[0].dtype).is_float
    if is_float:
        magnitude = max(float(np.nanmax(np.abs(y.astype(np.float64)), initial=0)) for y in wanted)
        allowed = allowances.for_samples(magnitude, max(source.input.shape), epsilon)
    else:
        allowed = source.levels

    if not error > allowed:
        return result_for(source, run, Status.PASSED, method="samples", error=error, allowed=allowed)
    amount = f"{error:.2g}" if is_float else f"{error:g} levels"
    cause = f"{np.mean(errors > allowed):.1%} of its outputs differ from the source's, by up to {amount}"
    details = {"error": error, "allowed": allowed, "cause": cause, "heat": pictures.heat(errors)}
    return result_for(source, run, Status.FAILED, method="samples", **details)


def _errors(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`|a − b|`, where equal infinities and two NaNs agree, and a NaN on one side alone is an infinite error."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    with np.errstate(invalid="ignore"):
        agree = (a == b) | (np.isnan(a) & np.isnan(b))
        return np.where(agree, 0, np.nan_to_num(np.abs(a - b), nan=np.inf))


def _decide_constant(source: ProbedCall, run: SubgraphRun, precision: DType) -> ResizeResult:
    """Compare a resize that was folded into a constant with the source's result. It only ever has that one input."""
    error = Fingerprint.of(run.output).distance(source.output)
    longest = max(source.input.shape[-3:])
    allowed = allowances.for_folded_constant(longest, precision.epsilon)
    if error <= allowed:
        return result_for(source, run, Status.PASSED, method="constant", error=error, allowed=allowed)
    cause = "the folded constant is not the source's result"
    return result_for(source, run, Status.FAILED, method="constant", error=error, allowed=allowed, cause=cause)
