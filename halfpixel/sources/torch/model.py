"""A `torch.nn.Module` as a source."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from halfpixel.errors import HalfpixelError
from halfpixel.shapes.specs import DType, TensorSpec, narrowest
from halfpixel.sources.interface import Interface
from halfpixel.sources.parameters import positional_names
from halfpixel.sources.request import Request
from halfpixel.sources.source import Source
from halfpixel.sources.torch.base import TorchSource
from halfpixel.sources.torch.internals import modules
from halfpixel.sources.torch.locations import Locator, stack_locator
from halfpixel.sources.torch.program import ProgramSource
from halfpixel.sources.torch.script import ScriptSource
from halfpixel.sources.torch.signature import Arguments
from halfpixel.sources.torch.tensors import cast


def load_torch(source: object, request: Request, label: str) -> Source:
    """A module, TorchScript or an exported program."""
    if isinstance(source, torch.export.ExportedProgram):
        return ProgramSource(source, request, label)
    if isinstance(source, torch.jit.ScriptModule):
        return ScriptSource(source, request, label)
    if not isinstance(source, torch.nn.Module):
        raise HalfpixelError(f"{label} is not a torch.nn.Module or an ExportedProgram")
    if any(kind.__module__ == "ultralytics.engine.model" for kind in type(source).__mro__):
        # Its `train()`, which `eval()` calls, would start a training run.
        raise HalfpixelError(f"{label} is Ultralytics' wrapper around a model, and no network; give its .model")
    return ModuleSource(source, request, label)


class ModuleSource(TorchSource):
    """A module. A copy of it is exported and run, in eval mode."""

    def __init__(self, model: torch.nn.Module, request: Request, label: str) -> None:
        self._model = unwrapped(model)
        self._arguments, examples = Arguments.of(self._model, request)
        request = replace(request, artefact_inputs=_in_own_precision(request.artefact_inputs, self._model))
        interface = Interface.of(request, dict.fromkeys(self._arguments.slots), examples)
        super().__init__(label, request, replace(interface, parameters=positional_names(self._model.forward)))

    @property
    def precision(self) -> DType:
        weights = {weight.dtype for weight in self._model.parameters() if weight.is_floating_point()}
        return narrowest(super().precision, *(DType.named(str(dtype)) for dtype in weights))

    def _users_module(self) -> torch.nn.Module:
        return self._model

    def _prepare(self, module: torch.nn.Module) -> Locator:
        module.eval()
        return stack_locator(module)

    def _call(self, module: torch.nn.Module, tensors: Sequence[torch.Tensor]) -> Any:
        return self._arguments.call(module, self.interface.arguments(tensors, cast))


def _in_own_precision(specs: Mapping[str, TensorSpec], model: torch.nn.Module) -> Mapping[str, TensorSpec]:
    """An artefact's inputs as the model takes them. An engine's may have been narrowed when it was built."""
    if {weight.dtype for weight in model.parameters()} != {torch.float32}:
        return specs
    return {name: replace(spec, dtype=DType.F32) if spec.dtype.is_half else spec for name, spec in specs.items()}


def unwrapped(model: torch.nn.Module) -> torch.nn.Module:
    """The model inside `DataParallel` and `torch.compile`, which only wrap it."""
    if isinstance(model, torch.nn.DataParallel):
        return unwrapped(model.module)
    inner = modules.compiled_module(model)
    return model if inner is None else unwrapped(inner)
