"""What a `torch.nn.Module` and an `ExportedProgram` share as sources."""

import random
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np
import torch

from halfpixel import progress
from halfpixel.errors import UnavailableError, require
from halfpixel.mappings.releases import release
from halfpixel.shapes.declaration import Tensors, Values
from halfpixel.shapes.specs import TensorSpec
from halfpixel.sizes.paths import BranchPath
from halfpixel.sources.examples import as_array
from halfpixel.sources.export import Export
from halfpixel.sources.source import Observer, Source
from halfpixel.sources.torch.isolation.copying import copy_model
from halfpixel.sources.torch.isolation.state import ModelState
from halfpixel.sources.torch.locations import Locator
from halfpixel.sources.torch.observing.resizes import observing
from halfpixel.sources.torch.subject import Subject
from halfpixel.sources.torch.tensors import device_of, to_tensor
from halfpixel.sources.user_code import running

_OLDEST = (2, 9)


def quietly() -> AbstractContextManager[None]:
    """Call into PyTorch without its warnings, or onnxscript's."""
    parts = (f"torch.{name}" for name in ("onnx", "export", "_export", "_dynamo", "fx"))
    return progress.quietly("torch", *parts, "onnxscript", "onnx_ir", "transformers")


@contextmanager
def _exporter() -> Iterator[ModuleType]:
    """The module that traces and exports, which is slow to import. Running a model needs none of it."""
    if release(torch.__version__) < _OLDEST:
        raise UnavailableError(f"PyTorch {torch.__version__} is too old to export from; halfpixel needs 2.9 or later")
    require("onnxscript", "halfpixel[torch]", purpose="exporting a PyTorch model")
    from halfpixel.sources.torch import exporting

    with quietly(), torch.no_grad():
        yield exporting


def _advance_generators(device: torch.device) -> None:
    """Each run starts from the same random state, which is put back after it. One draw from each makes it another."""
    torch.rand(1)
    torch.rand(1, device=device)
    random.random()
    np.random.random()


class TorchSource(Source):
    """A source whose inputs and outputs are PyTorch tensors. Only a copy of the user's model is ever called."""

    # Whether a declared size that the model doesn't take is an error, and not only worth a note.
    _must_take_all = False
    _branch_paths: Sequence[BranchPath] | None = None

    @property
    def checks_indices(self) -> bool:
        # On a GPU, such an index spoils the whole CUDA context.
        return not torch.cuda.is_initialized()

    @property
    def can_dither(self) -> bool:
        return True

    def branch_paths(self) -> Sequence[BranchPath]:
        if self._branch_paths is None:
            with _exporter() as exporting:
                self._branch_paths = exporting.trace_paths(self._subject).branch_paths
        return self._branch_paths

    def export(self, opset: int) -> Export:
        with _exporter() as exporting:
            traced = exporting.trace_paths(self._subject, opset)
            self._branch_paths = traced.branch_paths
            export: Export = exporting.export(self._subject, traced, self._example_sizes, opset)
        return export

    def _run(self, inputs: Tensors, observer: Observer) -> Tensors:
        shapes = ", ".join(str(TensorSpec.of(inputs[name])) for name in self.declaration.specs)
        with quietly(), torch.no_grad():
            subject, tensors = self._subject, self._tensors(inputs)
            with running(f"{self.label} on {shapes}"), subject.state.restoring():
                if observer.redraws:
                    _advance_generators(device_of(subject.model))
                with observing(observer, subject.locate, tensors, sizes_vary=bool(self.declaration.variables)):
                    outputs = subject.call(tensors)
                return {name: as_array(tensor).copy() for name, tensor in outputs.items()}

    @abstractmethod
    def _users_module(self) -> torch.nn.Module:
        """The module to copy."""

    @abstractmethod
    def _prepare(self, module: torch.nn.Module) -> Locator:
        """Make our copy ready to be called, and return what says where in it a running call is."""

    @abstractmethod
    def _call(self, module: torch.nn.Module, tensors: Sequence[torch.Tensor]) -> Any:
        """Call our copy on a tensor for each declared input."""

    @cached_property
    def _subject(self) -> Subject:
        with running(f"copying {self.label}"):
            module, shared = copy_model(self._users_module())
            locate = self._prepare(module)

        def call(tensors: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
            return self.named_outputs(self._call(module, tensors), torch.is_tensor)

        state = ModelState(module, shared)
        return Subject(self.label, module, state, call, locate, self.declaration, self._inputs_at, self._must_take_all)

    @property
    def _example_sizes(self) -> Values | None:
        return self.declaration.values_of(self.examples) if self.examples else None

    def _inputs_at(self, sizes: Values, seed: int) -> list[torch.Tensor]:
        """Real inputs of these sizes, with the example's values where those fit."""
        inputs = self.declaration.seeded_inputs(sizes, seed)
        for name, spec in self.declaration.specs.items():
            takes_example = seed == 0 or not spec.dtype.is_float or spec.may_be_size
            if takes_example and self.examples and self.examples[name].shape == inputs[name].shape:
                inputs[name] = self.examples[name]
            elif spec.may_be_size and not spec.values:
                # It may be a size or a scale, and then must not be below 1.
                inputs[name] = np.asarray(inputs[name] + 1 if spec.dtype.is_float else np.ones_like(inputs[name]))
        return self._tensors(inputs)

    def _tensors(self, inputs: Tensors) -> list[torch.Tensor]:
        """The inputs in order, on the model's device."""
        return [to_tensor(inputs[name]).to(device_of(self._subject.model)) for name in self.declaration.specs]
