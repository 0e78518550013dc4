"""A `torch.nn.Module` as a source."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from halfpixel.errors import HalfpixelError
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import DType, TensorSpec, narrowest
from halfpixel.sources.examples import as_array
from halfpixel.sources.export import Export
from halfpixel.sources.interface import Interface
from halfpixel.sources.parameters import positional_names
from halfpixel.sources.request import Request
from halfpixel.sources.source import Observer, Source
from halfpixel.sources.torch import internals
from halfpixel.sources.torch.base import TorchSource, quietly
from halfpixel.sources.torch.observing import observing, stack_locator
from halfpixel.sources.torch.program import ProgramSource
from halfpixel.sources.torch.signature import Arguments
from halfpixel.sources.torch.state import evaluating
from halfpixel.sources.torch.tensors import cast, device_of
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
    if any(kind.__module__ == "ultralytics.engine.model" for kind in type(source).__mro__):
        # Its `train()`, which `eval()` calls, would start a training run.
        raise HalfpixelError(f"{label} is Ultralytics' wrapper around a model, and no network; give its .model")
    return ModuleSource(source, request, label)


class ModuleSource(TorchSource):
    """A module. It is exported and run in eval mode, and is left as it was."""

    def __init__(self, model: Any, request: Request, label: str) -> None:
        self._model = _unwrapped(model)
        self._arguments, examples = Arguments.of(self._model.forward, request)
        request = replace(request, artefact_inputs=_in_own_precision(request.artefact_inputs, self._model))
        interface = Interface.of(request, dict.fromkeys(self._arguments.slots), examples)
        super().__init__(label, request, replace(interface, parameters=positional_names(self._model.forward)))

    @property
    def precision(self) -> DType:
        weights = {weight.dtype for weight in self._model.parameters() if weight.is_floating_point()}
        return narrowest(super().precision, *(DType.named(str(dtype)) for dtype in weights))

    def export(self, opset: int) -> Export:
        arguments = self._arguments.on(device_of(self._model))
        with evaluating(self._model):
            return self._export(opset, self._model, partial(self._call, arguments), pinned=arguments.pinned)

    def _call(self, arguments: Arguments, tensors: Sequence[Any]) -> Any:
        return arguments.call(self._model, self.interface.arguments(tensors, cast))

    def _run(self, inputs: Tensors, observer: Observer) -> Tensors:
        tensors, arguments = self._tensors(inputs, self._model), self._arguments.on(device_of(self._model))
        shapes = ", ".join(str(TensorSpec.of(inputs[name])) for name in self.declaration.specs)
        with quietly(), evaluating(self._model), torch.no_grad(), running(f"{self.label} on {shapes}"):
            with observing(observer, stack_locator(self._model), sizes_vary=bool(self.declaration.variables)):
                result = self._call(arguments, tensors)
            return {name: as_array(tensor).copy() for name, tensor in self._outputs(result).items()}


def _in_own_precision(specs: Mapping[str, TensorSpec], model: Any) -> Mapping[str, TensorSpec]:
    """An artefact's inputs as the model takes them. An engine's may have been narrowed when it was built."""
    if {weight.dtype for weight in model.parameters()} != {torch.float32}:
        return specs
    return {name: replace(spec, dtype=DType.F32) if spec.dtype.is_half else spec for name, spec in specs.items()}


def _unwrapped(model: Any) -> Any:
    """The model inside `DataParallel` and `torch.compile`, which only wrap it."""
    if isinstance(model, torch.nn.DataParallel):
        return _unwrapped(model.module)
    inner = internals.compiled_module(model)
    return model if inner is None else _unwrapped(inner)
