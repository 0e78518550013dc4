"""Run one graph on one runtime in each trial, and find where a wrong output starts to differ."""

from collections.abc import Callable
from dataclasses import dataclass

import onnx_ir as ir

from halfpixel import progress
from halfpixel.errors import RunnerError, UnavailableError
from halfpixel.graph.values import label
from halfpixel.parity.backends import Loaded
from halfpixel.parity.compare.costs import Cost, costs
from halfpixel.parity.compare.layers import Layers
from halfpixel.parity.feeds import feeds_for
from halfpixel.parity.inspector import Inspector
from halfpixel.parity.observations import Graph, OutputObservation, RejectedSize, RuntimeObservations, WrongNode
from halfpixel.parity.options import CheckOptions
from halfpixel.parity.output_check import OutputCheck
from halfpixel.parity.quantised_verdict import worst_inputs
from halfpixel.parity.reference.trials import Rejection, Trial
from halfpixel.parity.report.results import OutputResult, Status
from halfpixel.parity.report.rows import worst_failure
from halfpixel.parity.resize_check import Effects
from halfpixel.resize import allowances
from halfpixel.shapes.declaration import Declaration, Tensors

_FEW_WEIGHTS = 2


@dataclass(frozen=True)
class _KeptTrial:
    """A trial whose inner tensors may be compared later, with the sum of its resizes' differences."""

    trial: Trial
    difference: float


class RuntimeCheck:
    """The outputs of one graph on one runtime.

    Args:
        backend: The graph on that runtime.
        graph: Which graph it is.
        inspector: The same graph on the CPU, unless it is a lone engine.
        options: What the user asked.
        is_float_source: Whether the source is not known to have quantised layers of its own.

    Attributes:
        outputs: What has been observed so far.
        found: What it gave in the last trial, if it ran.
    """

    def __init__(
        self, backend: Loaded, graph: Graph, inspector: Inspector | None, options: CheckOptions, is_float_source: bool
    ) -> None:
        self.backend = backend
        self.outputs: list[OutputObservation] = []
        self.found: Tensors | None = None
        self._graph = graph
        self._inspector = inspector
        self._options = options
        self._is_float_source = is_float_source
        self._is_inspected = inspector is not None and backend is inspector.cpu
        self._reason = backend.reason
        self._rejected: list[RejectedSize] = []
        # The trials that the verdict may cite, by their labels. The others are let go, since each holds its tensors.
        self._kept: dict[str, _KeptTrial] = {}

    def add(
        self, trial: Trial, effects: Effects, judge: Callable[[Tensors], list[OutputObservation]] | None = None
    ) -> None:
        """Run a trial, and compare its outputs, by a `judge` if it has one. `effects` are those of its resizes."""
        runner, self.found = self.backend.runner, None
        if runner is None or self._reason:
            return
        feeds = feeds_for(runner, trial.inputs)
        if not runner.takes(feeds):
            return
        check = OutputCheck(trial, feeds, effects, self._inspector, self._options, is_on_cpu=self._is_inspected)
        try:
            self.found = found = runner.run(feeds)
        except UnavailableError as error:
            self._reason = str(error)
        except RunnerError as error:
            self.outputs.append(check.crashed(runner.outputs[0], error))
        else:
            self.outputs += judge(found) if judge else check.run(found, is_float_source=self._is_float_source)
        if self._is_inspected:
            kept = self._kept | {trial.label: _KeptTrial(trial, effects.total)}
            self._kept = {label: kept[label] for label in self._cited_trials() if label in kept}

    def add_rejected(self, rejection: Rejection, declaration: Declaration) -> None:
        """Note a declared size that the source rejects. If its batch is the cause, the artefact is run there too."""
        runner = self.backend.runner
        if runner is None or self._reason:
            return
        crash = ""
        if rejection.batch_sizes:
            feeds = feeds_for(runner, declaration.seeded_inputs(rejection.batch_sizes, seed=0))
            if not runner.takes(feeds):
                return
            try:
                runner.run(feeds)
            except RunnerError as error:
                crash = str(error)
        self._rejected.append(RejectedSize(rejection, crash))

    @property
    def worst_failure(self) -> OutputResult | None:
        return worst_failure([each.result for each in self.outputs if each.result])

    def observations(self) -> RuntimeObservations:
        """All that was observed, with the wrong node and the costliest layers where those are needed."""
        return RuntimeObservations(
            name=self.backend.name,
            role=self.backend.role,
            graph=self._graph,
            reason=self._reason,
            outputs=tuple(self.outputs),
            rejected=tuple(self._rejected),
            wrong_node=self._wrong_node(),
            costs=tuple(self._costs()),
        )

    def layers(self) -> Layers | None:
        """Both sides' inner tensors in the trial that the verdict cites, or else in the first."""
        kept = next(iter(self._kept.values()), None)
        if kept is None or self._inspector is None or self.backend.runner is None:
            return None
        try:
            return self._layers(kept, self._inspector.model, feeds_for(self.backend.runner, kept.trial.inputs))
        except RunnerError:
            # The graph fails on these inputs, which the report says.
            return None

    def _cited_trials(self) -> list[str]:
        """The labels of the trials that may be cited: the worst failure, the noisiest input, and the first."""
        failure = self.worst_failure
        noisiest = [worst.observed.trial for worst in worst_inputs(self.outputs, self._options.floors)]
        first = [each.trial for each in self.outputs[:1] if self._options.layers]
        return [*([failure.trial] if failure else []), *noisiest, *first]

    def _wrong_node(self) -> WrongNode | None:
        failed = {each.name for each in self.outputs if each.result and each.result.status is Status.FAILED}
        # An output that the graph lacks has no nodes.
        failed &= set(self.backend.runner.outputs if self.backend.runner else ())
        layers = self.layers() if failed else None
        found = layers.first_difference(failed, self._layers_with_other_weights()) if layers else None
        if found is None:
            return None
        node, location = found
        return WrongNode(label(node), node.op_type, location)

    def _layers_with_other_weights(self) -> list[ir.Node]:
        """In a dequantised graph: the readers of the weights that are no rounding of the source's, if they are few."""
        assert self._inspector is not None
        names, weights = self._inspector.file.weight_steps, self._inspector.model.graph.initializers
        if len(names) > _FEW_WEIGHTS:
            return []
        return [node for name in names if name in weights for node in weights[name].consumers()]

    def _costs(self) -> list[Cost]:
        floors, runner = self._options.floors, self.backend.runner
        noisy = [worst for worst in worst_inputs(self.outputs, floors) if worst.is_noisy]
        noisy.sort(key=lambda worst: not worst.shortfalls)
        kept = self._kept.get(noisy[0].observed.trial) if noisy else None
        if kept is None or self._inspector is None or runner is None:
            return []
        feeds = feeds_for(runner, kept.trial.inputs)
        try:
            return costs(self._inspector.model, feeds, lambda model, switched: self._layers(kept, model, switched))
        except RunnerError:
            # Quantised operators have no Q/DQ to switch off.
            return []

    def _layers(self, kept: _KeptTrial, model: ir.Model, feeds: Tensors) -> Layers:
        assert self._inspector is not None
        progress.step("Comparing the layers")
        file = self._inspector.file
        precision = self._options.precision if self._graph is Graph.DEQUANTISED else None
        difference = kept.difference + (
            allowances.ROUNDED_WEIGHTS_LAYER if len(file.weight_steps) > _FEW_WEIGHTS else 0
        )
        return Layers(model, feeds, kept.trial.reruns.trace, precision or file.precision, difference)
