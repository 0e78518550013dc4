"""Put each trial to each back end, and name the culprit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from halfpixel import progress
from halfpixel.errors import HalfpixelError, UnavailableError
from halfpixel.graph import subgraphs
from halfpixel.graph.values import label
from halfpixel.parity.artefacts import Artefact
from halfpixel.parity.backends import Runner
from halfpixel.parity.compare import layers, outputs, overflow, ties
from halfpixel.parity.reference.live import LiveReference
from halfpixel.parity.reference.trials import Reference, Trial
from halfpixel.parity.report.results import Finding, OutputResult, Report, ResizeResult, Status
from halfpixel.parity.resizes import pairing
from halfpixel.parity.resizes.deciding import decide
from halfpixel.parity.resizes.probing import ProbedCall
from halfpixel.runtimes.observing import SubgraphObserver, run_alone
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import DType, TensorSpec
from halfpixel.sources.onnx.model import OnnxSource


@dataclass
class Check:
    reference: Reference
    artefact: Artefact
    runners: Sequence[Runner]
    rules: outputs.OutputRules
    precision: DType
    # The back end that the graph is looked into with.
    cpu: Runner | None
    _source_absent: str = ""
    _failing: Trial | None = None
    _overflow: overflow.Overflow | None = None

    def run(self) -> None:
        active = [runner for runner in self.runners if runner.run]
        try:
            for trial in self.reference.trials() if active else ():
                self._put(trial, active)
        except UnavailableError as error:
            self._source_absent = f"the source can't run: {error}"
            for runner in active:
                runner.report.reason = self._source_absent
        if self.cpu and not self.cpu.run and self.cpu.isolate:
            self._decide_alone(self.cpu)

    def conclude(self, report: Report, command: str) -> None:
        """The first wrong resize, or else an overflow, the first node that differs, or the audit's finding."""
        failed = [backend for backend in report.backends if backend.status is Status.FAILED]
        wrong = next((r for backend in failed for r in backend.resizes if r.status is Status.FAILED), None)
        output = next((o for backend in failed for o in backend.outputs if o.status is Status.FAILED), None)
        finding = next((f for backend in failed for f in backend.findings if f.status is Status.FAILED), None)
        if wrong:
            where = f"{wrong.where}: " if wrong.where and wrong.where != wrong.node else ""
            report.culprit, report.cause, report.remedy = wrong.node, where + wrong.cause, command
        elif overflowed := self._overflow:
            report.culprit, report.cause, report.remedy = overflowed.node, overflowed.cause, overflowed.remedy
        elif output:
            report.cause = f"output '{output.name}' on {output.trial}: {output.cause}"
            self._trace(report)
        elif finding:
            report.culprit, report.cause = finding.node, finding.cause
            report.remedy = "halfpixel convert on this ONNX file repairs its resizes"
        elif report.passed:
            report.cause = "the artefact matches its source"
        else:
            itself = report.backends[0]
            left_out = next((f"'{o.name}': {o.cause}" for o in itself.outputs), "nothing was compared")
            report.cause = self._source_absent or itself.reason or left_out

    def _put(self, trial: Trial, runners: Sequence[Runner]) -> None:
        progress.step(f"Checking on {trial.label}")
        for runner in runners:
            feeds = _feeds(trial.inputs, runner.inputs)
            if runner.takes(feeds):
                results = self._outputs(trial, runner, feeds)
                runner.report.outputs += results
                if runner is self.cpu and self._failing is None and any(r.status is Status.FAILED for r in results):
                    self._failing = trial
        if self.cpu is None or self.cpu.run is None:
            return
        feeds = _feeds(trial.inputs, self.cpu.inputs)
        try:
            if self.precision is DType.F16 and self._overflow is None and (found := self._scan.run(feeds)):
                self._overflow = found
                self.cpu.report.findings.append(Finding(status=Status.FAILED, node=found.node, cause=found.cause))
            if trial.resizes is not None:
                pairs, unpaired = pairing.pair_up(trial.resizes, self._exposed.run(feeds))
                self._decide(pairs, unpaired + self._in_branches, runners)
        except HalfpixelError as error:
            # Where the graph doesn't run at all, its outputs have failed already.
            self.reference.notes.append(f"the graph can't be looked into on {trial.label}: {error}")

    def _outputs(self, trial: Trial, runner: Runner, feeds: Tensors) -> list[OutputResult]:
        assert runner.run is not None
        pairs = self.rules.pairs(list(trial.outputs), runner.outputs)
        try:
            found = runner.run(feeds)
        except HalfpixelError as error:
            given = ", ".join(f"{name}: {TensorSpec.of(x)}" for name, x in feeds.items())
            return [
                OutputResult(
                    status=Status.FAILED, name=runner.outputs[0], trial=trial.label, cause=f"{error} (given {given})"
                )
            ]
        results = []
        for names in pairs:
            y = found.get(str(names[1]))
            result = outputs.compare(names, trial, y, self.rules, self.precision)
            if (
                result.status is Status.FAILED
                and result.error
                and self.artefact.inlined
                and self.cpu
                and self.cpu.run
                and y is not None
            ):
                undecided = ties.undecided_ranks(self.artefact.inlined, result.name, y.shape, feeds, self.precision)
                if undecided is not None:
                    result = outputs.compare(names, trial, y, self.rules, self.precision, undecided)
            results.append(result)
        return results

    def _decide(
        self, pairs: Sequence[pairing.Pair], unpaired: Sequence[ResizeResult], runners: Sequence[Runner]
    ) -> None:
        for runner in runners:
            if runner.isolate is None:
                continue
            for pair in pairs:
                function = runner.isolate(pair.run) if pair.run.input is not None else pair.run.rerun
                runner.report.resizes.append(decide(pair, function, self.precision))
            runner.report.resizes += unpaired

    def _decide_alone(self, runner: Runner) -> None:
        """A file with plugin nodes runs nowhere here, but its resizes do. They pair up by name."""
        source = self.reference.source if isinstance(self.reference, LiveReference) else None
        if not isinstance(source, OnnxSource) or self.artefact.inlined is None:
            return
        by_name = {subgraph.name: subgraph for subgraph in subgraphs.find(self.artefact.inlined)}
        sightings = {seen.location.path: seen for seen in source.run_resizes_alone()}
        runner.report.resizes += [
            ResizeResult(status=Status.NOT_RUN, node=name, cause="its sizes come from a part that can't run")
            for name, subgraph in by_name.items()
            if name not in sightings and not subgraph.is_pooling
        ]
        for seen in sightings.values():
            subgraph = by_name.get(seen.location.path)
            if subgraph and subgraph.entry and (run := run_alone(subgraph, seen.input)):
                self._decide([pairing.Pair(ProbedCall.of(seen), run, tuple(range(seen.input.ndim)))], [], [runner])

    def _trace(self, report: Report) -> None:
        if self._failing is None or self.artefact.inlined is None or self.cpu is None:
            return
        progress.step("Looking for the first node that differs")
        try:
            feeds = _feeds(self._failing.inputs, self.cpu.inputs)
            found = layers.first_difference(
                self.artefact.inlined, feeds, self.reference.trace(self._failing), self.precision
            )
        except HalfpixelError:
            return
        if found:
            node, location = found
            report.culprit = label(node)
            near = f", near {location} in the source" if str(location) else ""
            report.cause = f"the first node that differs is {node.op_type} '{report.culprit}'{near}; {report.cause}"

    @cached_property
    def _exposed(self) -> SubgraphObserver:
        assert self.artefact.inlined is not None
        return SubgraphObserver(self.artefact.inlined, subgraphs.find(self.artefact.inlined))

    @cached_property
    def _in_branches(self) -> list[ResizeResult]:
        assert self.artefact.inlined is not None
        names = subgraphs.in_branches(self.artefact.inlined, self._exposed.subgraphs)
        return [ResizeResult(status=Status.UNPAIRED, node=name, cause="it is in a branch or a loop") for name in names]

    @cached_property
    def _scan(self) -> overflow.Scan:
        assert self.artefact.inlined is not None
        return overflow.Scan(self.artefact.inlined)


def _feeds(inputs: Tensors, names: Sequence[str]) -> Tensors:
    """The source's inputs under the artefact's names: by name where they agree, else by position."""
    if set(names) <= set(inputs):
        return {name: inputs[name] for name in names}
    if len(names) != len(inputs):
        raise HalfpixelError(f"the source takes {', '.join(inputs)}, and the artefact takes {', '.join(names)}")
    return dict(zip(names, inputs.values(), strict=True))
