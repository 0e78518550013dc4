"""What a `torch.nn.Module` and an `ExportedProgram` share as sources."""

from contextlib import AbstractContextManager
from typing import Any

import torch

from halfpixel import progress
from halfpixel.errors import require
from halfpixel.shapes.declaration import Tensors, Values
from halfpixel.sources.source import Source
from halfpixel.sources.torch.tensors import to_tensor

_TORCH_LOGGERS = ("onnx", "export", "_export", "_dynamo", "_subclasses", "fx", "fx.experimental.symbolic_shapes")
# How far a traced size may be from the preferred one.
_NEARBY = 8


def quietly() -> AbstractContextManager[None]:
    """Call into PyTorch without its warnings, or its exporter's."""
    parts = (f"torch.{name}" for name in _TORCH_LOGGERS)
    return progress.quietly("torch", *parts, "onnxscript", "onnx_ir", "transformers")


def require_exporter() -> None:
    """Only an export needs onnxscript, which is slow to import. Running a model for a check does not."""
    require("onnxscript", "halfpixel[torch]", purpose="exporting a PyTorch model")


class TorchSource(Source):
    """A source whose inputs and outputs are PyTorch tensors."""

    @property
    def checks_indices(self) -> bool:
        # On a GPU, such an index spoils the whole CUDA context.
        return not torch.cuda.is_initialized()

    def _outputs(self, result: Any) -> dict[str, Any]:
        return self.named_outputs(result, torch.is_tensor)

    def _tensors(self, inputs: Tensors, model: Any) -> list[Any]:
        """The inputs in order, on the model's device."""
        device = next((parameter.device for parameter in model.parameters()), "cpu")
        return [to_tensor(inputs[name]).to(device) for name in self.declaration.specs]

    def _varying_axes(self) -> list[dict[int, Any]]:
        """Each input's `dynamic_shapes`. They have no ranges: what the exporter assumes is checked later."""
        specs = self.declaration.specs.values()
        return [{axis: torch.export.Dim.AUTO for axis, dim in enumerate(spec.dims) if dim.variable} for spec in specs]

    def _traced_inputs(self) -> Tensors:
        """Inputs to trace on: the examples, or noise of nearby sizes if theirs are unfit.

        The exporter takes a size of 1 for a constant, and sizes that are equal by chance may hide a branch.
        """
        declaration = self.declaration
        values: Values = declaration.values_of(self.examples) if self.examples else declaration.preferred()
        wanted: Values = {}
        for name, variable in declaration.variables.items():
            given = values[name]
            low = max(variable.low, 2, given - _NEARBY)
            high = min(variable.high or given + _NEARBY, given + _NEARBY)
            near = range(low, high + 1)
            wanted[name] = min(near, key=lambda value: (value in wanted.values(), abs(value - given)))
        return self.examples if self.examples and wanted == values else declaration.seeded_inputs(wanted, seed=0)
