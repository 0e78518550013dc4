"""Put each trial to a graph on each of its runtimes, and look inside it on the CPU."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import count

from halfpixel import progress
from halfpixel.errors import RunnerError
from halfpixel.graph.pixel_inputs import pixel_inputs
from halfpixel.parity.answer_check import AnswerCheck
from halfpixel.parity.backends import Loaded
from halfpixel.parity.compare.layers import Layers
from halfpixel.parity.feeds import feeds_for, source_names
from halfpixel.parity.inspector import Inspector
from halfpixel.parity.observations import Graph, RuntimeObservations
from halfpixel.parity.options import CheckOptions
from halfpixel.parity.reference.trials import Reference, Trial, shapes_of
from halfpixel.parity.report.results import Finding, Status
from halfpixel.parity.resize_check import Effects, ResizeCheck
from halfpixel.parity.runtime_check import RuntimeCheck
from halfpixel.parity.verdict import uncompared_shapes
from halfpixel.runtimes.overflow import Overflow
from halfpixel.shapes.declaration import Tensors, Values
from halfpixel.shapes.specs import DType

# So many more inputs are drawn at a size at which an output could not be compared.
_RETRIES = 2


class GraphCheck:
    """The check of one graph or engine.

    Args:
        reference: The source's side.
        backends: The artefact on each runtime.
        inspector: Its graph, unless it is a lone engine.
        options: What the user asked.
        graph: Which graph it is.
        dequantised: The same graph without its activations' Q/DQ, if it has such.
    """

    def __init__(
        self,
        reference: Reference,
        backends: Sequence[Loaded],
        inspector: Inspector | None,
        options: CheckOptions,
        graph: Graph = Graph.ARTEFACT,
        dequantised: Inspector | None = None,
    ) -> None:
        self._reference = reference
        self._inspector = inspector
        self._options = options
        self._resizes = ResizeCheck(reference, inspector, backends) if inspector else None
        is_float_source = not reference.is_quantised
        self._runtimes = [RuntimeCheck(backend, graph, inspector, options, is_float_source) for backend in backends]
        self._dequantised = None
        if dequantised:
            # It computes in float32, but some of its constants may be rounded to a half type.
            pinned = replace(options, precision=dequantised.file.stored_in)
            self._dequantised = RuntimeCheck(dequantised.cpu, Graph.DEQUANTISED, dequantised, pinned, is_float_source)
        # What the resizes do to the outputs, by the shapes of the trial that probed them.
        self._effects: dict[str, dict[Loaded, Effects]] = {}
        self._overflow: Overflow | None = None
        self._scan_error: RunnerError | None = None

    @property
    def runs_here(self) -> bool:
        return any(runtime.backend.runner for runtime in self._runtimes)

    @property
    def found(self) -> Tensors | None:
        """What the first runtime gave in the last trial."""
        return self._runtimes[0].found

    def add(self, trial: Trial) -> None:
        """Decide the trial's resizes, and compare its outputs."""
        self._look_inside(trial)
        effects, unseen = self._effects.get(shapes_of(trial.inputs), {}), Effects.unseen(trial)
        for runtime in self._runtimes:
            runtime.add(trial, effects.get(runtime.backend, unseen))
        if self._dequantised and self._inspector:
            self._dequantised.add(trial, effects.get(self._inspector.cpu, unseen).in_float32(trial))

    def add_rejected(self) -> None:
        """Note the declared sizes that the source has rejected, on the first runtime that runs."""
        runtime = next(runtime for runtime in self._runtimes if runtime.backend.runner)
        for rejection in self._reference.rejections:
            runtime.add_rejected(rejection, self._reference.declaration)

    def differing_sizes(self) -> list[Values]:
        """Further sizes at which a resize may be wrong. There are none once something has failed."""
        if self._resizes is None or self._resizes.has_failed or any(each.worst_failure for each in self._runtimes):
            return []
        return self._resizes.differing_sizes()

    def uncompared_shapes(self) -> set[str]:
        """The shapes at which some output has not been compared yet. There are none once something has failed."""
        if any(runtime.worst_failure for runtime in self._runtimes):
            return set()
        return {shapes for runtime in self._runtimes for _, shapes in uncompared_shapes(runtime.outputs)}

    def pixel_inputs(self) -> list[str]:
        """The source's inputs that the graph normalises itself."""
        runner = self._inspector.cpu.runner if self._inspector else None
        if self._inspector is None or runner is None:
            return []
        names = source_names(runner.inputs, self._reference.declaration.specs)
        return [names[name] for name in pixel_inputs(self._inspector.file.typed.graph)]

    def observations(self) -> list[RuntimeObservations]:
        """What each runtime has shown, once all trials are done."""
        observed = []
        for runtime in self._runtimes:
            own = runtime.observations()
            if self._resizes:
                resizes, reason = self._resizes.results_on(
                    runtime.backend, has_run=bool(own.outputs and not own.reason)
                )
                own = replace(own, resizes=tuple(resizes), reason=own.reason or reason)
            if self._inspector and runtime.backend is self._inspector.cpu:
                own = replace(own, overflow=self._overflow, findings=self._scan_findings())
            observed.append(own)
        return [*observed, self._dequantised.observations()] if self._dequantised else observed

    @property
    def notes(self) -> Sequence[str]:
        return self._resizes.notes if self._resizes else ()

    def layers(self) -> Layers | None:
        """Both sides' inner tensors, if the graph runs on the CPU."""
        return next(filter(None, (runtime.layers() for runtime in self._runtimes)), None)

    def _look_inside(self, trial: Trial) -> None:
        """Decide the graph's resizes, and scan it for an overflow."""
        inspector = self._inspector
        if inspector is None or inspector.cpu.runner is None or self._resizes is None:
            return
        feeds = feeds_for(inspector.cpu.runner, trial.inputs)
        if trial.resizes is not None:
            compared = self._options.rules.pairs(list(trial.outputs), inspector.cpu.runner.outputs)
            self._effects[shapes_of(trial.inputs)] = self._resizes.run(trial, feeds, compared)
        if inspector.file.precision is DType.F16 and self._overflow is None:
            try:
                self._overflow = inspector.overflows.run(feeds)
            except RunnerError as error:
                self._scan_error = error

    def _scan_findings(self) -> tuple[Finding, ...]:
        if self._scan_error is None:
            return ()
        return (Finding(status=Status.NOT_DECIDED, node=None, cause=f"no scan for overflow: {self._scan_error}"),)


class AnswerGraphCheck(GraphCheck):
    """The check of a graph or an engine that ends in an answer.

    Args:
        reference: The source's side.
        backends: The artefact on each runtime.
        options: What the user asked.
        answers: Judges each answer.
        network: The check of its network alone, which takes each trial first, and the back end that it goes with.
    """

    def __init__(
        self,
        reference: Reference,
        backends: Sequence[Loaded],
        options: CheckOptions,
        answers: AnswerCheck,
        network: tuple[GraphCheck, Loaded] | None,
    ) -> None:
        super().__init__(reference, backends, None, options)
        self._answers = answers
        self._network = network

    def add(self, trial: Trial) -> None:
        for runtime in self._runtimes:
            inner = self._network[0].found if self._network and self._network[1] is runtime.backend else None
            runtime.add(trial, Effects(), partial(self._answers.run, trial, inner=inner))


def run_trials(reference: Reference, checks: Sequence[GraphCheck]) -> None:
    """Put the same trials to each check: the reference's own, and then those that any of the graphs calls for."""
    running, counts = [check for check in checks if check.runs_here], count(1)

    def put(trials: Iterable[Trial]) -> None:
        for trial in trials:
            progress.step(f"Comparing on {trial.label}")
            for check in running:
                check.add(trial)
            progress.step("", next(counts))
            # Its tensors go before the next trial's are made.
            del trial

    if not running:
        return
    progress.stage("Checking")
    put(reference.trials())
    put(reference.trials_on_pixels({name for check in running for name in check.pixel_inputs()}))
    put(reference.trials_at([sizes for check in running for sizes in check.differing_sizes()]))
    for _ in range(_RETRIES):
        put(reference.trials_again({shapes for check in running for shapes in check.uncompared_shapes()}))
    running[0].add_rejected()
