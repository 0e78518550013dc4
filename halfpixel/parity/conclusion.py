"""Draw the verdict's culprit, cause and remedy from what the back ends found."""

import glob
from collections.abc import Sequence
from typing import NamedTuple

from halfpixel.graph.precision import LEARNED
from halfpixel.graph.values import label
from halfpixel.parity.checking import Check
from halfpixel.parity.report.results import Backend, OutputResult, ResizeResult, Results, Status
from halfpixel.runtimes.overflow import as_flags
from halfpixel.shapes.specs import DType


class Conclusion(NamedTuple):
    cause: str
    culprit: str | None = None
    remedy: str = ""


def conclude(report: Results, checks: Sequence[Check], command: str) -> Conclusion:
    """`command` converts the source, which fixes a wrong resize. It is empty where that made this very artefact."""
    if report.status is Status.FAILED:
        for check in checks:
            if blamed := _blame(check, command):
                return blamed
        finding = next(each for backend in report.backends for each in backend.findings if each.status is Status.FAILED)
        resizes = {name for check in checks for name in check.resize_names}
        repair = "halfpixel convert on this ONNX file repairs its resizes"
        return Conclusion(finding.cause, finding.node, repair if command and finding.node in resizes else "")
    if report.status is Status.NOT_DECIDED:
        return _what_is_open(next(each for each in report.backends if each.status is Status.NOT_DECIDED), command)
    if report.passed:
        return Conclusion("the artefact matches its source")
    own = report.of_artefact
    return Conclusion(own.reason if own and own.was_prevented else "nothing was compared")


def _blame(check: Check, command: str) -> Conclusion | None:
    """The first wrong resize, or else an overflow, or the first node that differs."""
    backends = [backend.results for backend in check.backends]
    resizes = [result for backend in backends for result in backend.resizes]
    if wrong := [result for result in resizes if result.status is Status.FAILED]:
        return Conclusion(_placed(wrong[0]), wrong[0].node, command)
    if check.overflow:
        return Conclusion(check.overflow.cause, check.overflow.node, check.overflow.remedy)
    outputs = [result for backend in backends for result in backend.outputs if result.status is Status.FAILED]
    if not outputs:
        return None

    cause = f"output '{outputs[0].name}' on {outputs[0].trial}: {outputs[0].cause}"
    if outputs[0].precision == DType.S8.value and (costs := check.costs):
        listed = ", ".join(map(str, costs))
        keep = (
            f"convert with {as_flags([glob.escape(label(costs[0].node))])}" if costs[0].node.op_type in LEARNED else ""
        )
        return Conclusion(
            f"{cause}. The layers that cost most: {listed}", label(costs[0].node), outputs[0].remedy or keep
        )
    layers = check.layers() if check.first_failing else None
    found = layers.first_difference({output.name for output in outputs}) if layers else None
    missing = [result for result in resizes if result.status is Status.NOT_DECIDED and result.node is None]
    if found:
        node, location = found
        near = f", near {location} in the source" if str(location) else ""
        cause = f"the first node that differs is {node.op_type} '{label(node)}'{near}; {cause}"
        return Conclusion(cause, label(node))
    if missing and outputs[0].error is not None:
        return Conclusion(f"{_placed(missing[0])}; {cause}", remedy=command)
    return Conclusion(cause)


def _what_is_open(backend: Backend, command: str) -> Conclusion:
    outputs = [result for result in backend.outputs if result.status is Status.NOT_DECIDED]
    resizes = [result for result in backend.resizes if result.status is Status.NOT_DECIDED]
    if outputs:
        return Conclusion(
            f"output '{outputs[0].name}' was never compared: {outputs[0].cause}",
            remedy=_remedy_for(outputs[0], backend.outputs),
        )
    if resizes:
        name = f"'{resizes[0].node}' " if resizes[0].node else ""
        return Conclusion(f"the resize {name}is open: {_placed(resizes[0])}", remedy="" if resizes[0].node else command)
    return Conclusion(next(each.cause for each in backend.findings if each.status is Status.NOT_DECIDED))


def _remedy_for(output: OutputResult, every: Sequence[OutputResult]) -> str:
    has_others = any(other.status is Status.PASSED for other in every)
    without = "name the other outputs with --outputs" if has_others else ""
    return ", or ".join(filter(None, [output.remedy, without]))


def _placed(resize: ResizeResult) -> str:
    return f"{resize.where}: {resize.cause}" if resize.where and resize.where != resize.node else resize.cause
