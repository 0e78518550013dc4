"""What a conversion returns."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import onnx_ir as ir

from halfpixel import files
from halfpixel.convert.decisions import Decision
from halfpixel.graph import onnx_files
from halfpixel.runtimes.targets import Target
from halfpixel.runtimes.tensorrt.options import BuildOptions, command
from halfpixel.shapes.declaration import Declaration


@dataclass
class OnnxResult:
    _graph: ir.Model = field(repr=False)
    resizes: list[Decision]
    declaration: Declaration
    target: Target
    notes: Sequence[str] = ()

    @cached_property
    def model(self) -> onnx.ModelProto:
        """The model, with all its weights in memory. Changes to it are saved, checked and built."""
        return onnx_files.to_proto(self._graph)

    @property
    def graph(self) -> ir.Model:
        return ir.from_proto(self.model) if "model" in vars(self) else self._graph

    def save(self, path: files.AnyPath) -> None:
        onnx_files.save(self.graph, path)


@dataclass
class EngineResult:
    onnx: OnnxResult
    options: BuildOptions = field(repr=False)
    # An engine loads only in the product and version that built it.
    built_with: str
    _folder: TemporaryDirectory[str] = field(repr=False)

    @property
    def resizes(self) -> list[Decision]:
        return self.onnx.resizes

    @property
    def path(self) -> Path:
        """Where the engine lies for as long as this object lives."""
        return Path(self._folder.name, "model.engine")

    def save(self, path: files.AnyPath) -> None:
        path = files.destination(path)
        with files.staging(path) as folder:
            files.publish(Path(shutil.copy(self.path, folder)), path)

    def trtexec(self, onnx: files.AnyPath = "model.onnx", engine: files.AnyPath = "model.engine") -> str:
        """The command that builds the same engine on another machine."""
        return command(self.options, onnx, engine)
