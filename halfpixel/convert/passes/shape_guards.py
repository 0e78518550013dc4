"""An exporter follows the model's code at one size. Where the code asks about sizes, try the other answer too."""

import numpy as np

from halfpixel import progress
from halfpixel.convert.passes.lower_markers import lower
from halfpixel.errors import HalfpixelError, UnavailableError
from halfpixel.resize import allowances
from halfpixel.runtimes.onnxruntime import OnnxRuntimeRunner
from halfpixel.runtimes.targets import ONNXRUNTIME
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import DType
from halfpixel.sources.export import Export, ShapeGuard
from halfpixel.sources.source import Source


def settle(export: Export, source: Source) -> None:
    """Tried on a copy in the model's own precision, so that the verdict doesn't hang on any option."""
    if not export.doubts:
        return
    progress.step("Trying the sizes at which the model's code branches")
    doubts = {tuple(doubt.values.items()): doubt for doubt in export.doubts}
    trial = export.copy()
    lower(trial, ONNXRUNTIME)
    try:
        session = OnnxRuntimeRunner(trial.model)
    except UnavailableError as error:
        raise UnavailableError(
            f"{export.doubts[0].line} branches on a size, so the graph must be tried: {error}"
        ) from error
    export.doubts = []
    for doubt in doubts.values():
        inputs = source.declaration.seeded_inputs(doubt.values, seed=0)
        shapes = ", ".join("x".join(map(str, x.shape)) for x in inputs.values())
        try:
            wanted = source.run(inputs)
        except HalfpixelError as error:
            raise HalfpixelError(f"the model itself doesn't take the declared size {shapes}: {error}") from error
        try:
            is_right = _agree(wanted, session.run(inputs), max(max(x.shape, default=1) for x in inputs.values()))
        except HalfpixelError:
            is_right = False
        if not is_right:
            raise frozen(doubt, f", and the graph is wrong at {shapes}")


def frozen(doubt: ShapeGuard, detail: str = "") -> HalfpixelError:
    return HalfpixelError(
        f"{doubt.line}: the model's code freezes a size here: the export holds only while {doubt.condition}{detail}. "
        "Keep the size symbolic (no int(), float() or branch on it), or declare only sizes for which that is true"
    )


def _agree(wanted: Tensors, found: Tensors, longest: int) -> bool:
    for a, b in zip(wanted.values(), found.values(), strict=True):
        if a.shape != b.shape:
            return False
        if DType.of(a.dtype).is_float:
            tolerance = allowances.for_output(a, DType.of(a.dtype), longest)
            if not np.allclose(a.astype(float), b.astype(float), rtol=0, atol=tolerance, equal_nan=True):
                return False
        elif np.sum(a != b) > allowances.most_flipped(a.size, DType.F32):
            return False
    return True
