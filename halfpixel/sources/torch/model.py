"""A `torch.nn.Module` as a source."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from halfpixel import progress
from halfpixel.errors import HalfpixelError
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import DType, TensorSpec, narrowest
from halfpixel.sources.export import Export
from halfpixel.sources.interface import Interface, as_array
from halfpixel.sources.request import Request
from halfpixel.sources.source import Observer, Source
from halfpixel.sources.torch import internals
from halfpixel.sources.torch.base import TorchSource, quietly, require_exporter
from halfpixel.sources.torch.lines import CallingLines
from halfpixel.sources.torch.observing import observing, stack_locator
from halfpixel.sources.torch.program import ProgramSource
from halfpixel.sources.torch.signature import Arguments
from halfpixel.sources.user_code import running


def load_torch(source: object, request: Request, label: str) -> Source:
    """A module or an exported program."""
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
    """A module. It is exported and run in eval mode, and is left as it was."""

    def __init__(self, model: Any, request: Request, label: str) -> None:
        self._model = _unwrapped(model)
        self._arguments, examples = Arguments.of(self._model.forward, request)
        super().__init__(label, request, Interface.of(request, dict.fromkeys(self._arguments.slots), examples))

    @property
    def precision(self) -> DType:
        weights = {weight.dtype for weight in self._model.parameters() if weight.is_floating_point()}
        return narrowest(super().precision, *(DType.named(str(dtype)) for dtype in weights))

    def export(self, opset: int) -> Export:
        require_exporter()
        from halfpixel.sources.torch.exporting import export_program

        progress.step(f"Tracing {self.label}")
        inputs = self._traced_inputs()
        with quietly(), _evaluating(self._model), torch.no_grad():
            try:
                program, outputs = self._traced(inputs)
            except HalfpixelError:
                # If the model doesn't even run on these inputs, that is the better message.
                self.run(inputs)
                raise
            return export_program(program, self.declaration, outputs, opset, prefix="model")

    def _run(self, inputs: Tensors, observer: Observer) -> Tensors:
        tensors = self._tensors(inputs, self._model)
        shapes = ", ".join(str(TensorSpec.of(inputs[name])) for name in self.declaration.specs)
        with quietly(), _evaluating(self._model), torch.no_grad(), running(f"{self.label} on {shapes}"):
            with observing(observer, stack_locator(self._model), sizes_vary=bool(self.declaration.variables)):
                result = self._arguments.call(self._model, tensors)
            return {name: as_array(tensor).copy() for name, tensor in self._outputs(result).items()}

    def _traced(self, inputs: Tensors) -> tuple[Any, list[str]]:
        """The model as a program from flat inputs to flat outputs, and the names of those outputs."""
        source = self
        names: list[str] = []
        lines = CallingLines()

        class Flat(torch.nn.Module):  # type: ignore[misc]
            def __init__(self) -> None:
                super().__init__()
                self.model = source._model

            def forward(self, *inputs: Any) -> tuple[Any, ...]:
                with lines:
                    outputs = source._outputs(source._arguments.call(self.model, inputs))
                names[:] = outputs
                return tuple(outputs.values())

        with running(f"exporting {self.label}"):
            tensors, varying = tuple(self._tensors(inputs, self._model)), tuple(self._varying_axes())
            program = torch.export.export(Flat(), tensors, dynamic_shapes=(varying,), strict=False)
        lines.annotate(program)
        return program, names


def _unwrapped(model: Any) -> Any:
    """The model inside `DataParallel` and `torch.compile`, which only wrap it."""
    if isinstance(model, torch.nn.DataParallel):
        return _unwrapped(model.module)
    inner = internals.compiled_module(model)
    return model if inner is None else _unwrapped(inner)


@contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    """Eval mode. Each module's own flag is put back afterwards, and so is any buffer that the model wrote to."""
    flags = [(module, module.training) for module in model.modules()]
    writable = [buffer for buffer in model.buffers() if not buffer.is_inference()]
    buffers = [(buffer, internals.write_count(buffer), buffer.clone()) for buffer in writable]
    for module, _ in flags:
        module.training = False
    try:
        yield
    finally:
        for module, training in flags:
            module.training = training
        for buffer, writes, content in buffers:
            if internals.write_count(buffer) != writes:
                buffer.detach().copy_(content)
