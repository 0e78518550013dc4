"""A `torch.nn.Module` as a source."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from halfpixel import progress
from halfpixel.errors import HalfpixelError
from halfpixel.runtimes.targets import Target
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import TensorSpec
from halfpixel.sources.export import Export
from halfpixel.sources.interface import Interface, as_array
from halfpixel.sources.request import Request
from halfpixel.sources.source import Observer, Source
from halfpixel.sources.torch.base import TorchSource, exporter, quietly
from halfpixel.sources.torch.observing import run_observed
from halfpixel.sources.torch.program import ProgramSource
from halfpixel.sources.torch.signature import Arguments
from halfpixel.sources.user_code import running


def load(source: Any, request: Request, label: str) -> Source:
    if isinstance(source, torch.export.ExportedProgram):
        return ProgramSource(source, request, label)
    if isinstance(source, torch.jit.ScriptModule):
        raise HalfpixelError(
            f"{label} is TorchScript, which PyTorch's exporter doesn't take; give the original nn.Module"
        )
    if not isinstance(source, torch.nn.Module):
        raise HalfpixelError(f"{label} is not a torch.nn.Module or an ExportedProgram")
    return ModuleSource(source, request, label)


class ModuleSource(TorchSource):
    def __init__(self, model: Any, request: Request, label: str) -> None:
        # torch.compile and DataParallel only wrap the model.
        while isinstance(model, torch.nn.DataParallel) or hasattr(model, "_orig_mod"):
            model = model.module if isinstance(model, torch.nn.DataParallel) else model._orig_mod
        self._model, self._request, self.label = model, request, label
        self._arguments, examples = Arguments.of(model.forward, request)
        interface = Interface.of(request, dict.fromkeys(self._arguments.slots), examples)
        self.declaration, self.examples = interface.declaration, interface.examples

    def export(self, opset: int, target: Target) -> Export:
        exporting, source = exporter(), self
        names: list[str] = []

        class Flat(torch.nn.Module):  # type: ignore[misc]
            def __init__(self) -> None:
                super().__init__()
                self.model = source._model

            def forward(self, *inputs: Any) -> tuple[Any, ...]:
                outputs = source._outputs(source._arguments.call(self.model, inputs))
                names[:] = outputs
                return tuple(outputs.values())

        progress.step(f"Tracing {self.label}")
        inputs = self._traced_inputs()
        with quietly(), _evaluating(self._model), torch.no_grad():
            try:
                with running(f"exporting {self.label}"):
                    tensors = tuple(self._tensors(inputs, self._model))
                    program = torch.export.export(
                        Flat(), tensors, dynamic_shapes=(tuple(self._varying_axes()),), strict=False
                    )
            except HalfpixelError:
                # If the model doesn't even run on these inputs, that is the better message.
                self.run(inputs)
                raise
            return exporting.to_export(program, self.declaration, names, opset, "model")  # type: ignore[no-any-return]

    def run(self, inputs: Tensors, observer: Observer | None = None) -> Tensors:
        tensors = self._tensors(inputs, self._model)

        def call() -> Any:
            return self._arguments.call(self._model, tensors)

        shapes = ", ".join(str(TensorSpec.of(inputs[name])) for name in self.declaration.specs)
        with (
            quietly(),
            _evaluating(self._model),
            torch.no_grad(),
            running(f"{self.label} on {shapes}"),
        ):
            result = (
                run_observed(self._model, observer, call, sizes_vary=bool(self.declaration.variables))
                if observer
                else call()
            )
            return {name: as_array(tensor).copy() for name, tensor in self._outputs(result).items()}


@contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    """Eval mode. Each module's own flag is put back afterwards, and so is any buffer that the model wrote to."""
    flags = [(module, module.training) for module in model.modules()]
    buffers = [(buffer, buffer._version, buffer.clone()) for buffer in model.buffers() if not buffer.is_inference()]
    for module, _ in flags:
        module.training = False
    try:
        yield
    finally:
        for module, training in flags:
            module.training = training
        for buffer, version, content in buffers:
            if buffer._version != version:
                buffer.detach().copy_(content)
