"""Put each trial to each back end, and name the culprit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from halfpixel import progress
from halfpixel.errors import HalfpixelError, UnavailableError
from halfpixel.graph import subgraphs
from halfpixel.graph.values import label
from halfpixel.parity.artefacts import OnnxFile
from halfpixel.parity.backends import Loaded
from halfpixel.parity.compare import layers, ties
from halfpixel.parity.compare.outputs import Comparison
from halfpixel.parity.compare.overflow import Overflow, OverflowScan
from halfpixel.parity.compare.rules import OutputRules
from halfpixel.parity.reference.live import LiveReference
from halfpixel.parity.reference.trials import Reference, Trial
from halfpixel.parity.report import Report
from halfpixel.parity.report.results import Finding, OutputResult, ResizeResult, Status
from halfpixel.parity.resizes.deciding import decide
from halfpixel.parity.resizes.pairing import Pair, pair_up
from halfpixel.parity.resizes.probing import ProbedCall
from halfpixel.runtimes.observing import SubgraphObserver, run_alone
from halfpixel.runtimes.runner import Runner
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import DType, TensorSpec
from halfpixel.sources.onnx.model import OnnxSource


@dataclass(frozen=True)
class Inspector:
    """The artefact's graph with ONNX Runtime's CPU, which is where its inner values are read."""

    file: OnnxFile
    cpu: Loaded

    @cached_property
    def resizes(self) -> SubgraphObserver:
        return SubgraphObserver(self.file.inspectable, subgraphs.find(self.file.inspectable))

    @cached_property
    def resizes_in_branches(self) -> list[ResizeResult]:
        names = subgraphs.in_branches(self.file.inspectable, self.resizes.subgraphs)
        return [ResizeResult(status=Status.UNPAIRED, node=name, cause="it is in a branch or a loop") for name in names]

    @cached_property
    def overflows(self) -> OverflowScan:
        return OverflowScan(self.file.inspectable)


class Check:
    """One check. `run` fills in each back end's results, and `conclude` draws the verdict's cause from them.

    Args:
        reference: The source's side.
        backends: The artefact on each runtime.
        inspector: Its graph, unless it is a lone engine.
        rules: What the user asked of the outputs.
        precision: The narrowest type that it computes in.
    """

    def __init__(
        self,
        reference: Reference,
        backends: Sequence[Loaded],
        inspector: Inspector | None,
        rules: OutputRules,
        precision: DType,
    ) -> None:
        self._reference = reference
        self._backends = backends
        self._inspector = inspector
        self._rules = rules
        self._precision = precision
        self._source_failure: str | None = None
        self._first_failing: Trial | None = None
        self._overflow: Overflow | None = None

    def run(self) -> None:
        """Compare the outputs and decide the resizes, trial by trial."""
        running = [backend for backend in self._backends if backend.runner]
        try:
            for trial in self._reference.trials() if running else ():
                progress.step(f"Checking on {trial.label}")
                for backend in running:
                    self._compare_outputs(trial, backend)
                self._look_inside(trial)
        except UnavailableError as error:
            self._source_failure = f"the source can't run: {error}"
            for backend in running:
                backend.results.reason = self._source_failure
        if self._inspector and not self._inspector.cpu.runner and self._inspector.cpu.isolate:
            self._decide_by_name(self._inspector)

    def conclude(self, report: Report, command: str) -> None:
        """Blame the first wrong resize, or else an overflow, the first node that differs, or the audit's finding.

        `command` is the conversion that mends a wrong resize.
        """
        failed = [backend for backend in report.backends if backend.status is Status.FAILED]
        resizes = [part for backend in failed for part in backend.resizes if part.status is Status.FAILED]
        outputs = [part for backend in failed for part in backend.outputs if part.status is Status.FAILED]
        findings = [part for backend in failed for part in backend.findings if part.status is Status.FAILED]
        if resizes:
            wrong = resizes[0]
            where = f"{wrong.where}: " if wrong.where and wrong.where != wrong.node else ""
            report.culprit, report.cause, report.remedy = wrong.node, where + wrong.cause, command
        elif overflow := self._overflow:
            report.culprit, report.cause, report.remedy = overflow.node, overflow.cause, overflow.remedy
        elif outputs:
            report.cause = f"output '{outputs[0].name}' on {outputs[0].trial}: {outputs[0].cause}"
            self._blame_first_difference(report)
        elif findings:
            report.culprit, report.cause = findings[0].node, findings[0].cause
            report.remedy = "halfpixel convert on this ONNX file repairs its resizes"
        elif report.passed:
            report.cause = "the artefact matches its source"
        else:
            report.cause = self._why_not_run(report)

    def _compare_outputs(self, trial: Trial, backend: Loaded) -> None:
        assert backend.runner is not None
        feeds = _feeds(trial.inputs, backend.runner)
        if not backend.runner.takes(feeds):
            return
        results = self._output_results(trial, backend.runner, feeds)
        backend.results.outputs += results
        is_inspected = self._inspector is not None and backend is self._inspector.cpu
        if is_inspected and self._first_failing is None and any(part.status is Status.FAILED for part in results):
            self._first_failing = trial

    def _output_results(self, trial: Trial, runner: Runner, feeds: Tensors) -> list[OutputResult]:
        pairs = self._rules.pairs(list(trial.outputs), runner.outputs)
        try:
            found = runner.run(feeds)
        except HalfpixelError as error:
            given = ", ".join(f"{name}: {TensorSpec.of(x)}" for name, x in feeds.items())
            cause = f"{error} (given {given})"
            return [OutputResult(status=Status.FAILED, name=runner.outputs[0], trial=trial.label, cause=cause)]

        results = []
        for names in pairs:
            comparison = Comparison(
                name=names.artefact or names.source,
                trial=trial.label,
                wanted=trial.outputs[names.source],
                tolerance=self._rules.tolerance(names),
                precision=self._precision,
                longest_resized=trial.longest_resized,
                levels=trial.levels if trial.resizes_integers else None,
            )
            y = found[names.artefact] if names.artefact else None
            result = comparison.against(y)
            differs_in_values = result.status is Status.FAILED and bool(result.error)
            if differs_in_values and y is not None and self._inspector and self._inspector.cpu.runner:
                model = self._inspector.file.inspectable
                undecided = ties.undecided_ranks(model, result.name, y.shape, feeds, self._precision)
                result = result if undecided is None else comparison.against(y, undecided)
            results.append(result)
        return results

    def _look_inside(self, trial: Trial) -> None:
        """Scan the graph for an overflow, and decide its resizes."""
        inspector = self._inspector
        if inspector is None or inspector.cpu.runner is None:
            return
        feeds = _feeds(trial.inputs, inspector.cpu.runner)
        try:
            if self._precision is DType.F16 and self._overflow is None and (found := inspector.overflows.run(feeds)):
                self._overflow = found
                inspector.cpu.results.findings.append(Finding(status=Status.FAILED, node=found.node, cause=found.cause))
            if trial.resizes is not None:
                pairs, unpaired = pair_up(trial.resizes, inspector.resizes.run(feeds))
                for backend in self._backends:
                    if backend.runner and backend.isolate:
                        self._decide(pairs, backend)
                        backend.results.resizes += [*unpaired, *inspector.resizes_in_branches]
        except HalfpixelError as error:
            # Where the graph doesn't run at all, its outputs have failed already.
            self._reference.notes.append(f"the graph can't be looked into on {trial.label}: {error}")

    def _decide(self, pairs: Sequence[Pair], backend: Loaded) -> None:
        assert backend.isolate is not None
        for pair in pairs:
            # A folded resize is a constant, and has nothing to run.
            function = pair.run.rerun if pair.run.input is None else backend.isolate(pair.run)
            backend.results.resizes.append(decide(pair, function, self._precision))

    def _decide_by_name(self, inspector: Inspector) -> None:
        """A file with plugin nodes runs nowhere here, but its resizes do. They pair with its ONNX source's by name."""
        source = self._reference.source if isinstance(self._reference, LiveReference) else None
        if not isinstance(source, OnnxSource):
            return
        by_name = {subgraph.name: subgraph for subgraph in inspector.resizes.subgraphs}
        calls = {call.location.path: call for call in source.run_resizes_alone()}
        inspector.cpu.results.resizes += [
            ResizeResult(status=Status.NOT_RUN, node=name, cause="its sizes come from a part that can't run")
            for name, subgraph in by_name.items()
            if name not in calls and not subgraph.is_pooling
        ]
        for name, call in calls.items():
            subgraph = by_name.get(name)
            if subgraph and subgraph.entry and (run := run_alone(subgraph, call.input)):
                self._decide([Pair(ProbedCall.of(call), run, tuple(range(call.input.ndim)))], inspector.cpu)

    def _blame_first_difference(self, report: Report) -> None:
        trial, inspector = self._first_failing, self._inspector
        if trial is None or inspector is None or inspector.cpu.runner is None:
            return
        progress.step("Looking for the first node that differs")
        try:
            feeds, trace = _feeds(trial.inputs, inspector.cpu.runner), self._reference.trace(trial)
            found = layers.first_difference(inspector.file.inspectable, feeds, trace, self._precision)
        except HalfpixelError:
            return
        if found:
            node, location = found
            near = f", near {location} in the source" if str(location) else ""
            report.culprit = label(node)
            report.cause = f"the first node that differs is {node.op_type} '{report.culprit}'{near}; {report.cause}"

    def _why_not_run(self, report: Report) -> str:
        own = report.of_artefact
        assert own is not None
        if self._source_failure is not None:
            return self._source_failure
        if own.was_prevented:
            return own.reason
        return f"'{own.outputs[0].name}': {own.outputs[0].cause}" if own.outputs else "nothing was compared"


def _feeds(inputs: Tensors, runner: Runner) -> Tensors:
    """The source's inputs under the artefact's names: by name where they agree, else by position."""
    names = runner.inputs
    if set(names) <= set(inputs):
        return {name: inputs[name] for name in names}
    if len(names) != len(inputs):
        raise HalfpixelError(f"the source takes {', '.join(inputs)}, and the artefact takes {', '.join(names)}")
    return dict(zip(names, inputs.values(), strict=True))
