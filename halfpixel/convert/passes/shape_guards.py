"""Try the graph at the declared sizes at which an export's assumptions are false."""

from collections.abc import Sequence
from functools import cached_property

import onnx_ir as ir

from halfpixel import progress
from halfpixel.convert.passes.base import Log, Pass, resizes_are_marked
from halfpixel.convert.passes.lower_markers import LowerMarkersPass
from halfpixel.errors import HalfpixelError, RunnerError, SourceError, UnavailableError
from halfpixel.runtimes.onnxruntime import OnnxRuntimeRunner
from halfpixel.runtimes.targets import ONNXRUNTIME
from halfpixel.shapes.declaration import Tensors, Values
from halfpixel.sources.confirming import outputs_agree
from halfpixel.sources.export import ShapeGuard
from halfpixel.sources.seeding import Seeder
from halfpixel.sources.source import Source


class CheckShapeGuardsPass(Pass):
    """Refuse a graph that differs from its source where a shape guard fails.

    The branches on both sides of a guard often agree, as with two forms of one operator, or a resize that is skipped.

    It tries a copy in the model's own precision, so that the verdict depends on no option.
    """

    needs = (resizes_are_marked,)

    def __init__(self, guards: Sequence[ShapeGuard], source: Source) -> None:
        self._guards = guards
        self._source = source

    @property
    def changes_input(self) -> bool:
        return False

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        progress.step("Trying the sizes at which the export's assumptions fail")
        lowered = LowerMarkersPass(ONNXRUNTIME, Log(), folds_constants=True)(model.clone()).model
        try:
            runner = OnnxRuntimeRunner(lowered)
        except UnavailableError as error:
            raise UnavailableError(
                f"the model was traced for some sizes only, so its graph must be tried: {error}"
            ) from error
        for guard in {tuple(guard.values.items()): guard for guard in self._guards}.values():
            if self._is_right(runner, guard.values):
                continue
            # A graph that differs where it was traced, too, does so for another reason, which a check can name.
            if guard.traced is None or self._is_right(runner, guard.traced):
                raise HalfpixelError(
                    f"{guard.refusal} (the graph is wrong on {self._source.declaration.describe(guard.values)})"
                )
        return ir.passes.PassResult(model, modified=False)

    def _is_right(self, runner: OnnxRuntimeRunner, values: Values) -> bool:
        inputs = self._inputs_at(values)
        try:
            wanted = self._source.run(inputs)
        except SourceError as error:
            # No graph is wrong at a size that the model doesn't take. But it may be the values that it rejects.
            if self._takes_random_values:
                return True
            raise SourceError(
                f"the graph must be tried at some sizes, and the model rejects random inputs: {error}. "
                "Give example inputs, or add a range to the shape, as in 'in 0..1'"
            ) from error
        try:
            return outputs_agree(wanted, runner.run(inputs), inputs)
        except RunnerError:
            return False

    def _inputs_at(self, values: Values) -> Tensors:
        return Seeder(self._source, self._source.examples).tame(values, seed=0)

    @cached_property
    def _takes_random_values(self) -> bool:
        declaration = self._source.declaration
        sizes = [*declaration.samples(), *(guard.values for guard in self._guards)]
        return any(self._source.takes(self._inputs_at(declaration.runnable(values))) for values in sizes)
