"""What a `torch.nn.Module` and an `ExportedProgram` share as sources."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch

from halfpixel import progress
from halfpixel.errors import UnavailableError, require
from halfpixel.mappings.releases import release
from halfpixel.shapes.declaration import Tensors, Values
from halfpixel.sources.export import Export
from halfpixel.sources.source import Source
from halfpixel.sources.torch.tensors import device_of, to_tensor

_OLDEST = (2, 9)
_TORCH_LOGGERS = ("onnx", "export", "_export", "_dynamo", "_subclasses", "fx", "fx.experimental.symbolic_shapes")


def quietly() -> AbstractContextManager[None]:
    """Call into PyTorch without its warnings, or its exporter's."""
    parts = (f"torch.{name}" for name in _TORCH_LOGGERS)
    return progress.quietly("torch", *parts, "onnxscript", "onnx_ir", "transformers")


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
        return [to_tensor(inputs[name]).to(device_of(model)) for name in self.declaration.specs]

    def _export(self, opset: int, model: Any, call: Callable[[Sequence[Any]], Any], **options: Any) -> Export:
        """Export the `call` of a module on a tensor for each input. `options` are further fields of the `Subject`."""
        if release(torch.__version__) < _OLDEST:
            raise UnavailableError(
                f"PyTorch {torch.__version__} is too old to export from; halfpixel needs 2.9 or later"
            )
        require("onnxscript", "halfpixel[torch]", purpose="exporting a PyTorch model")
        # Only an export needs this, which is slow to import. Running a model for a check does not.
        from halfpixel.sources.torch import capturing

        def try_sizes(sizes: Values) -> object:
            is_example = self.examples and self.declaration.values_of(self.examples) == sizes
            return self.run(self.examples if self.examples and is_example else self.declaration.seeded_inputs(sizes, 0))

        subject = capturing.Subject(
            self.label, model, lambda inputs: self._outputs(call(inputs)), self.declaration, try_sizes, **options
        )
        with quietly(), torch.no_grad():
            return capturing.export(subject, opset)
