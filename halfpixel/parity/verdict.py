"""The verdict: one pure function from a check's observations to its report."""

from collections.abc import Sequence
from dataclasses import replace

from halfpixel.parity.answer_verdict import PooledAnswers, judge_answers
from halfpixel.parity.compare.figures import GivenFloors
from halfpixel.parity.conclusion import JudgedRuntime, conclude
from halfpixel.parity.observations import Graph, Observations, OutputObservation, RejectedSize, RuntimeObservations
from halfpixel.parity.quantised_verdict import has_quantised_source, judge_quantised
from halfpixel.parity.report import Report
from halfpixel.parity.report.results import Backend, Finding, OutputResult, Role, Status, overall_status

_COMPARED = (Status.PASSED, Status.FAILED)
_QUANTISED_SOURCE = "the source is quantised as the graph is, so the graph is not compared without its Q/DQ"


def judge(observed: Observations, floors: GivenFloors) -> Report:
    """The report on these observations. `floors` are the least figures of a quantised output."""
    runtimes, notes = list(observed.runtimes), list(observed.notes)
    if _source_is_quantised(runtimes):
        runtimes = [runtime for runtime in runtimes if runtime.graph is not Graph.DEQUANTISED]
        notes.append(_QUANTISED_SOURCE)

    engine_is_unrun = not observed.needs_engine and _only_the_engine_is_unrun(runtimes, floors)
    if engine_is_unrun:
        engine, model, *others = runtimes
        runtimes = [replace(engine, role=Role.OTHER_RUNTIME), replace(model, role=Role.ARTEFACT), *others]

    judged = [JudgedRuntime(runtime, _backend(runtime, floors)) for runtime in runtimes]
    backends = [*(each.backend for each in judged), *observed.audits]
    status = overall_status(backends)
    cause, culprit, remedy = conclude(status, judged, observed)
    if engine_is_unrun and status is Status.PASSED:
        cause = "the ONNX model matches its source; the engine was not run"
    pooled = next(filter(None, (PooledAnswers.of(runtime.outputs) for runtime in runtimes)), None)
    if pooled and status is Status.PASSED:
        cause = f"{pooled}; {cause}"
    return Report(
        source=observed.source,
        artefact=observed.artefact,
        oracle="framework" if observed.is_real else "formula",
        backends=backends,
        culprit=culprit,
        cause=cause,
        remedy=remedy,
        notes=notes,
        layers=list(observed.layers),
    )


def uncompared_shapes(outputs: Sequence[OutputObservation]) -> set[tuple[str, str]]:
    """Each output's name with the shapes at which it was run, and compared in no trial."""
    compared = {(each.name, each.shapes) for each in outputs if each.result is None or each.result.status in _COMPARED}
    return {(each.name, each.shapes) for each in outputs} - compared


def _backend(runtime: RuntimeObservations, floors: GivenFloors) -> Backend:
    findings = [*runtime.findings, *map(_finding, runtime.rejected)]
    if runtime.overflow:
        findings.append(Finding(status=Status.FAILED, node=runtime.overflow.node, cause=runtime.overflow.cause))
    return Backend(
        name=runtime.name + runtime.graph.value,
        role=runtime.role,
        reason=runtime.reason,
        outputs=[
            *judge_answers(runtime.outputs, floors),
            *_value_results(runtime),
            *judge_quantised(runtime.outputs, floors, runtime.costs),
        ],
        resizes=list(runtime.resizes),
        findings=findings,
    )


def _value_results(runtime: RuntimeObservations) -> list[OutputResult]:
    """What was not compared at some size leaves the verdict open. Without its Q/DQ a graph can only add a failure."""
    uncompared = set() if runtime.graph is Graph.DEQUANTISED else uncompared_shapes(runtime.outputs)
    results = []
    for each in runtime.outputs:
        if each.result and (each.name, each.shapes) in uncompared:
            results.append(each.result.model_copy(update={"status": Status.NOT_DECIDED}))
        elif each.result:
            results.append(each.result)
    return results


def _finding(size: RejectedSize) -> Finding:
    rejection = size.rejection
    if size.crash:
        cause = f"the artefact fails on the declared batch of {rejection.shapes}, as its source does: {size.crash}"
        return Finding(status=Status.FAILED, node=None, cause=cause)
    cause = f"{rejection.shapes} is declared, and nothing was compared there, since {rejection.cause}"
    return Finding(status=Status.NOT_DECIDED, node=None, cause=cause)


def _source_is_quantised(runtimes: Sequence[RuntimeObservations]) -> bool:
    def outputs_of(graph: Graph) -> list[OutputObservation]:
        return [output for runtime in runtimes if runtime.graph is graph for output in runtime.outputs]

    return has_quantised_source(outputs_of(Graph.NETWORK) or outputs_of(Graph.ARTEFACT), outputs_of(Graph.DEQUANTISED))


def _only_the_engine_is_unrun(runtimes: Sequence[RuntimeObservations], floors: GivenFloors) -> bool:
    """Whether the artefact was not run, and the next runtime has run its ONNX model without a failure."""
    statuses = [_backend(runtime, floors).status for runtime in runtimes[:2]]
    return statuses in ([Status.NOT_RUN, Status.PASSED], [Status.NOT_RUN, Status.NOT_DECIDED])
