"""Put each trial to each back end."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial

import onnx_ir as ir

from halfpixel import progress
from halfpixel.errors import HalfpixelError, UnavailableError
from halfpixel.parity.backends import Loaded
from halfpixel.parity.compare.costs import Cost, costs
from halfpixel.parity.compare.layers import Layers
from halfpixel.parity.inspector import Inspector
from halfpixel.parity.options import CheckOptions
from halfpixel.parity.output_check import OutputCheck
from halfpixel.parity.pooling import Pool
from halfpixel.parity.reference.live import LiveReference
from halfpixel.parity.reference.trials import Reference, Trial, shapes_of
from halfpixel.parity.report.results import Backend, Finding, OutputResult, Status
from halfpixel.parity.resize_check import Effects, ResizeCheck
from halfpixel.runtimes.overflow import Overflow
from halfpixel.runtimes.runner import Runner
from halfpixel.shapes.declaration import Tensors, Values
from halfpixel.shapes.specs import DType
from halfpixel.sources.onnx.model import OnnxSource


class Check:
    """The check of one graph or engine, which fills in its back ends' results.

    Args:
        reference: The source's side.
        backends: The artefact on each runtime.
        inspector: Its graph, unless it is a lone engine.
        options: What the user asked.

    Attributes:
        overflow: The first overflow of float16, if there is one.
        first_failing: The first trial in which an output failed.
        costs: The layers that cost most, if a quantised output is noisy.
    """

    def __init__(
        self, reference: Reference, backends: Sequence[Loaded], inspector: Inspector | None, options: CheckOptions
    ) -> None:
        self.backends = backends
        self.running = [backend for backend in backends if backend.runner]
        self.overflow: Overflow | None = None
        self.first_failing: Trial | None = None
        self._first: Trial | None = None
        self._reference = reference
        self._inspector = inspector
        self._options = options
        self._resizes = ResizeCheck(reference, inspector, backends) if inspector else None
        self._is_float_source = not (isinstance(reference, LiveReference) and reference.source.is_quantised)
        self.costs: list[Cost] = []
        self._pools = {backend: Pool() for backend in self.running}
        # What the resizes do to the outputs, by the shapes of the trial that probed them.
        self._effects: dict[str, dict[Loaded, Effects]] = {}

    def add(self, trial: Trial) -> None:
        """Decide the trial's resizes, and compare its outputs."""
        self._first = self._first or trial
        self._look_inside(trial)
        for backend in self.running:
            assert backend.runner is not None
            feeds = _feeds(trial.inputs, backend.runner)
            if backend.results.was_prevented or not backend.runner.takes(feeds):
                continue
            effects = self._effects.get(shapes_of(trial.inputs), {}).get(backend) or Effects.unseen(trial)
            check = OutputCheck(trial, feeds, effects, self._inspector, self._options, self._is_float_source)
            try:
                found = backend.runner.run(feeds)
            except UnavailableError as error:
                backend.results.reason = str(error)
                continue
            except HalfpixelError as error:
                results = [check.not_running(backend.runner.outputs[0], error)]
            else:
                results = check.run(found)
            backend.results.outputs += results
            self._pools[backend].add(trial, check.tallies)
            is_inspected = self._inspector is not None and backend is self._inspector.cpu
            if is_inspected and any(result.status is Status.FAILED for result in results):
                self.first_failing = self.first_failing or trial

    @property
    def resize_names(self) -> list[str]:
        """The names of the graph's Resize nodes."""
        return list(self._inspector.rules) if self._inspector else []

    def differing_sizes(self) -> list[Values]:
        """Further sizes that are worth a trial. There are none once something has failed."""
        has_failed = any(backend.results.status is Status.FAILED for backend in self.backends)
        return self._resizes.differing_sizes() if self._resizes and not has_failed else []

    def finish(self) -> None:
        """Report what no trial has decided."""
        for backend in self.running:
            backend.results.outputs += self._judged(self._pools[backend])
            _mark_never_compared(backend.results)
        if self._inspector is None or self._resizes is None:
            return
        source = self._reference.source if isinstance(self._reference, LiveReference) else None
        if self._inspector.cpu.runner:
            self._resizes.finish()
        elif self._inspector.cpu.isolate and isinstance(source, OnnxSource):
            self._resizes.run_by_name(source)

    def layers(self) -> Layers | None:
        """Both sides' inner tensors, in the first trial that failed or else in the first, if the graph runs here."""
        trial, inspector = self.first_failing or self._first, self._inspector
        if trial is None or inspector is None or inspector.cpu.runner is None:
            return None
        with suppress(HalfpixelError):
            return self._layers(trial, inspector, inspector.model, _feeds(trial.inputs, inspector.cpu.runner))
        return None

    def _judged(self, pool: Pool) -> list[OutputResult]:
        """The quantised outputs' results. The layers' costs are measured only for one that fails or is noisy."""
        floors = self._options.floors
        results = pool.judged(floors)
        noisy = [result for result in results if result.figures and floors.is_noisy(result.figures)]
        if noisy and pool.noisiest and not self.costs:
            self.costs = self._costs_in(pool.noisiest)
        if self.costs and self.costs[0].noise > floors.for_one_layer:
            for result in noisy:
                result.status = Status.FAILED
                result.cause = result.cause or f"one layer alone adds more than {floors.for_one_layer:.0%} of noise"
        if any(result.status is Status.FAILED for result in results):
            self.first_failing = self.first_failing or pool.noisiest
        return results

    def _costs_in(self, trial: Trial) -> list[Cost]:
        inspector = self._inspector
        if inspector is None or inspector.cpu.runner is None:
            return []
        with suppress(HalfpixelError):
            feeds = _feeds(trial.inputs, inspector.cpu.runner)
            return costs(inspector.model, feeds, partial(self._layers, trial, inspector))
        return []

    def _layers(self, trial: Trial, inspector: Inspector, model: ir.Model, feeds: Tensors) -> Layers:
        progress.step("Comparing the layers")
        difference = self._effects.get(shapes_of(trial.inputs), {}).get(inspector.cpu, Effects()).total
        return Layers(model, feeds, trial.reruns.trace, inspector.file.precision, difference)

    def _look_inside(self, trial: Trial) -> None:
        """Scan the graph for an overflow, and decide its resizes."""
        inspector = self._inspector
        if inspector is None or inspector.cpu.runner is None or self._resizes is None:
            return
        feeds = _feeds(trial.inputs, inspector.cpu.runner)
        if trial.resizes is not None:
            compared = self._options.rules.pairs(list(trial.outputs), inspector.cpu.runner.outputs)
            self._effects[shapes_of(trial.inputs)] = self._resizes.run(trial, feeds, compared)
        if inspector.file.precision is DType.F16 and self.overflow is None:
            findings = inspector.cpu.results.findings
            try:
                self.overflow = inspector.overflows.run(feeds)
            except HalfpixelError as error:
                findings.append(Finding(status=Status.NOT_DECIDED, node=None, cause=f"no scan for overflow: {error}"))
            if self.overflow:
                findings.append(Finding(status=Status.FAILED, node=self.overflow.node, cause=self.overflow.cause))


def run_checks(reference: Reference, checks: Sequence[Check]) -> None:
    """Put the same trials to each check, and then those at the sizes that any of them suspects."""

    def put(trials: Iterable[Trial]) -> None:
        for trial in trials:
            for check in checks:
                progress.step(f"Checking on {trial.label}")
                check.add(trial)

    running = [backend for check in checks for backend in check.running]
    try:
        if running:
            put(reference.trials())
            suspects = {tuple(values.items()): values for check in checks for values in check.differing_sizes()}
            put(reference.trials_at(list(suspects.values())))
    except UnavailableError as error:
        for backend in running:
            backend.results.reason = f"the source can't run: {error}"
    for check in checks:
        check.finish()


def _mark_never_compared(backend: Backend) -> None:
    compared = {output.name for output in backend.outputs if output.status in (Status.PASSED, Status.FAILED)}
    for output in backend.outputs:
        if output.name not in compared:
            output.status = Status.NOT_DECIDED


def _feeds(inputs: Tensors, runner: Runner) -> Tensors:
    """The source's inputs under the artefact's names: by name where they agree, and the others by position."""
    names = runner.inputs
    others = [name for name in names if name not in inputs]
    left = [x for name, x in inputs.items() if name not in names]
    if others and len(others) != len(left):
        raise HalfpixelError(f"the source takes {', '.join(inputs)}, and the artefact takes {', '.join(names)}")
    by_position = dict(zip(others, left, strict=False))
    return {name: inputs[name] if name in inputs else by_position[name] for name in names}
