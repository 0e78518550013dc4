"""The one interface through which a model runs: on ONNX Runtime's CPU or CUDA provider, or as an engine."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

import onnx_ir as ir

from halfpixel.shapes.declaration import Declaration, Tensors
from halfpixel.shapes.specs import DType


class Runner(Protocol):
    """A model that is loaded and ready to run."""

    @property
    def title(self) -> str:
        """What runs it, for a report."""

    @property
    def inputs(self) -> Sequence[str]: ...

    @property
    def outputs(self) -> Sequence[str]: ...

    @property
    def float_types(self) -> Mapping[str, DType]:
        """The type of each input that takes floats."""

    def takes(self, feeds: Tensors) -> bool:
        """Whether it was made for inputs of these shapes."""

    def run(self, feeds: Tensors) -> Tensors:
        """All the outputs, by name. Raises `UnavailableError` for a fault of this machine."""

    def close(self) -> None:
        """Give back all that it holds on the device."""


class Runtime(Protocol):
    """Something that runs ONNX models."""

    @property
    def title(self) -> str:
        """What to call it where it loads nothing."""

    def load(self, model: ir.Model, declaration: Declaration, path: Path | None = None) -> Runner:
        """Get the model ready for the declared shapes. `path` is its own file, if it has one: that is then what runs.

        Raises:
            UnavailableError: This machine lacks the runtime, or the runtime lacks something that the model needs.
        """
