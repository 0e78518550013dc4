"""Put a verdict's cause, culprit and remedy into words."""

import glob
from collections.abc import Sequence
from typing import NamedTuple

from halfpixel.parity.compare.costs import Cost
from halfpixel.parity.observations import Graph, Observations, RuntimeObservations
from halfpixel.parity.report.results import Backend, OutputResult, ResizeResult, Role, Status
from halfpixel.parity.report.rows import worst_failure, worst_trials
from halfpixel.runtimes.overflow import as_flags
from halfpixel.shapes.specs import DType

_NARROW_SHAPES = "declare only sizes that the source takes, with --shape"


class Conclusion(NamedTuple):
    cause: str
    culprit: str | None = None
    remedy: str = ""


class JudgedRuntime(NamedTuple):
    """A runtime's observations, and its part of the report."""

    observed: RuntimeObservations
    backend: Backend


def conclude(status: Status, runtimes: Sequence[JudgedRuntime], observed: Observations) -> Conclusion:
    """The conclusion of a check whose runtimes and audits come to this status."""
    if status is Status.PASSED:
        return Conclusion("the artefact matches its source")
    if status is Status.FAILED:
        for graph in Graph:
            of_graph = [runtime for runtime in runtimes if runtime.observed.graph is graph]
            if conclusion := _failure(of_graph, observed.convert_command):
                return conclusion
        return _failed_finding(runtimes, observed)
    if status is Status.NOT_DECIDED:
        undecided = next(runtime for runtime in runtimes if runtime.backend.status is Status.NOT_DECIDED)
        return _open_part(undecided, observed.convert_command)
    reasons = [runtime.backend.reason for runtime in runtimes if runtime.backend.role is Role.ARTEFACT]
    return Conclusion(next(filter(None, reasons), "nothing was compared"))


def _failure(runtimes: Sequence[JudgedRuntime], command: str) -> Conclusion | None:
    """The first wrong resize of one graph, or else an overflow, or else its worst output."""
    resizes = [result for runtime in runtimes for result in runtime.backend.resizes]
    for resize in resizes:
        if resize.status is Status.FAILED:
            worst = next(
                each for each in worst_trials(resizes) if (each.node, each.where) == (resize.node, resize.where)
            )
            return Conclusion(_placed(worst), worst.node, command)
    for runtime in runtimes:
        if overflow := runtime.observed.overflow:
            return Conclusion(overflow.cause, overflow.node, overflow.remedy)
    for runtime in runtimes:
        if output := worst_failure(runtime.backend.outputs):
            return _wrong_output(output, runtime.observed, command)
    return None


def _wrong_output(output: OutputResult, runtime: RuntimeObservations, command: str) -> Conclusion:
    cause = f"output '{output.name}' on {output.trial}: {output.cause}"
    if runtime.graph is Graph.DEQUANTISED:
        cause = f"{cause}, which quantising doesn't explain"
    if output.precision == DType.S8.value and runtime.costs:
        listed = ", ".join(map(str, runtime.costs))
        remedy = output.remedy or _keeping_in_floats(runtime.costs[0])
        return Conclusion(f"{cause}. The layers that cost most: {listed}", runtime.costs[0].node, remedy)
    if node := runtime.wrong_node:
        near = f", near {node.location} in the source" if str(node.location) else ""
        return Conclusion(f"the first node that differs is {node.operator} '{node.name}'{near}; {cause}", node.name)
    missing = [resize for resize in runtime.resizes if resize.status is Status.NOT_DECIDED and resize.node is None]
    if missing and output.error is not None:
        return Conclusion(f"{_placed(missing[0])}; {cause}", remedy=command)
    return Conclusion(cause, remedy=output.remedy)


def _keeping_in_floats(cost: Cost) -> str:
    return f"convert with {as_flags([glob.escape(cost.node)])}" if cost.is_learned else ""


def _failed_finding(runtimes: Sequence[JudgedRuntime], observed: Observations) -> Conclusion:
    for runtime in runtimes:
        for finding in runtime.backend.findings:
            if finding.status is Status.FAILED:
                return Conclusion(finding.cause, finding.node, _NARROW_SHAPES)
    finding = next(each for audit in observed.audits for each in audit.findings if each.status is Status.FAILED)
    is_repairable = observed.convert_command and finding.node in observed.resize_nodes
    remedy = "halfpixel convert on this ONNX file repairs its resizes" if is_repairable else ""
    return Conclusion(finding.cause, finding.node, remedy)


def _open_part(runtime: JudgedRuntime, command: str) -> Conclusion:
    backend = runtime.backend
    for output in worst_trials(backend.outputs):
        if output.status is Status.NOT_DECIDED:
            cause = f"output '{output.name}' was not compared on {output.trial}: {output.cause}"
            return Conclusion(cause, remedy=_remedy_for(output, backend.outputs))
    for resize in worst_trials(backend.resizes):
        if resize.status is Status.NOT_DECIDED and resize.node:
            return Conclusion(f"the resize '{resize.node}' is open: {_placed(resize)}")
        if resize.status is Status.NOT_DECIDED:
            return Conclusion(f"the resize is open: {_placed(resize)}", remedy=command)
    cause = next(each.cause for each in backend.findings if each.status is Status.NOT_DECIDED)
    return Conclusion(cause, remedy="" if runtime.observed.findings else _NARROW_SHAPES)


def _remedy_for(output: OutputResult, every: Sequence[OutputResult]) -> str:
    has_others = any(other.status is Status.PASSED and other.name != output.name for other in every)
    without = "name the other outputs with --outputs" if has_others else ""
    return ", or ".join(filter(None, [output.remedy, without]))


def _placed(resize: ResizeResult) -> str:
    return f"{resize.where}: {resize.cause}" if resize.where and resize.where != resize.node else resize.cause
