"""Try the graph at the declared sizes at which the exporter's assumptions are false."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from halfpixel import progress
from halfpixel.convert.passes.base import Log, Pass, resizes_are_marked
from halfpixel.convert.passes.lower_markers import LowerMarkersPass
from halfpixel.errors import HalfpixelError, UnavailableError
from halfpixel.resize import allowances
from halfpixel.runtimes.onnxruntime import OnnxRuntimeRunner
from halfpixel.runtimes.targets import ONNXRUNTIME
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import DType
from halfpixel.sources.export import ShapeGuard
from halfpixel.sources.source import Source


class CheckShapeGuardsPass(Pass):
    """Refuse a graph that differs from its source where a shape guard fails. Many branches on a size are harmless.

    It tries a copy in the model's own precision, so that the verdict depends on no option.
    """

    needs = (resizes_are_marked,)

    def __init__(self, guards: Sequence[ShapeGuard], source: Source, log: Log) -> None:
        self._guards = guards
        self._source = source
        self._log = log

    @property
    def changes_input(self) -> bool:
        return False

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        progress.step("Trying the sizes at which the model's code branches")
        lowered = LowerMarkersPass(ONNXRUNTIME, Log(), folds_constants=True)(model.clone()).model
        try:
            runner = OnnxRuntimeRunner(lowered)
        except UnavailableError as error:
            raise UnavailableError(
                f"{self._guards[0].line} branches on a size, so the graph must be tried: {error}"
            ) from error
        by_size = {tuple(guard.values.items()): guard for guard in self._guards}
        for guard in by_size.values():
            self._try(guard, runner)
        return ir.passes.PassResult(model, modified=False)

    def _try(self, guard: ShapeGuard, runner: OnnxRuntimeRunner) -> None:
        inputs = self._source.declaration.seeded_inputs(guard.values, seed=0)
        shapes = ", ".join("x".join(map(str, x.shape)) for x in inputs.values())
        try:
            wanted = self._source.run(inputs)
        except HalfpixelError as error:
            self._log.notes.append(f"the model itself doesn't take the declared size {shapes}: {error}")
            return
        longest = max(max(x.shape, default=1) for x in inputs.values())
        try:
            is_right = _agree(wanted, runner.run(inputs), longest)
        except HalfpixelError:
            is_right = False
        if not is_right:
            raise guard.refusal(f", and the graph is wrong at {shapes}")


def _agree(wanted: Tensors, found: Tensors, longest: int) -> bool:
    for a, b in zip(wanted.values(), found.values(), strict=True):
        if a.shape != b.shape:
            return False
        if DType.of(a.dtype).is_float:
            tolerance = allowances.for_shape_guard(a, longest)
            if not np.allclose(a.astype(float), b.astype(float), rtol=0, atol=tolerance, equal_nan=True):
                return False
        elif np.sum(a != b) > allowances.most_flipped(a.size, DType.F32):
            return False
    return True
