"""What a conversion returns."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import onnx_ir as ir

from halfpixel import files
from halfpixel.contents import read_contents
from halfpixel.convert.decisions import Decision, Rewrite
from halfpixel.graph import onnx_files
from halfpixel.graph.stages import StoredStages
from halfpixel.runtimes.targets import Target
from halfpixel.runtimes.tensorrt import builder
from halfpixel.runtimes.tensorrt.options import BuildOptions
from halfpixel.shapes.declaration import Declaration
from halfpixel.sources.onnx import ultralytics

_ENGINE_NAME = "model.engine"


@dataclass
class OnnxResult:
    """A converted ONNX model, as `to_onnx` returns it.

    Attributes:
        resizes: What became of each resize, and why.
        declaration: The input shapes that it is exact for.
        target: Where it is exact.
        notes: What else the user should know.
        confirmed_sizes: At how many sizes the model itself was run, and did what its trace predicts.
        rewrites: What became of each other operator that the target lacks, and why.
    """

    _graph: ir.Model = field(repr=False)
    resizes: list[Decision]
    declaration: Declaration
    target: Target
    notes: Sequence[str] = ()
    confirmed_sizes: int = 0
    rewrites: Sequence[Rewrite] = ()

    @cached_property
    def model(self) -> onnx.ModelProto:
        """The model, with all its weights in memory. Changes to it are saved, checked and built."""
        return onnx_files.to_proto(self._graph)

    @property
    def graph(self) -> ir.Model:
        """The model as onnx-ir has it, with large weights left on disk unless `model` was asked for."""
        return ir.from_proto(self.model) if "model" in vars(self) else self._graph

    def save(self, path: files.AnyPath) -> list[Path]:
        """Write the model to `path`, whole or not at all. Large weights go to a data file beside it.

        Returns the data files of earlier saves to `path`. They are left, since a copy of that model may need them.
        """
        onnx_files.save(self.graph, path)
        return onnx_files.older_data(path)


@dataclass
class EngineResult:
    """A built engine, as `to_tensorrt` returns it.

    Attributes:
        onnx: The model that it was built from.
        options: How it was built.
        built_with: The product and its version. The engine loads in no other.
    """

    onnx: OnnxResult
    options: BuildOptions = field(repr=False)
    built_with: str
    _folder: TemporaryDirectory[str] = field(repr=False)
    _header: bytes = field(default=b"", repr=False)

    @classmethod
    def build(cls, onnx: OnnxResult, options: BuildOptions) -> EngineResult:
        """Build the engine of `onnx` with these `options`."""
        model = onnx.graph
        options = options.for_model(model)
        header = ultralytics.engine_header(model) if options.ultralytics_header else b""
        folder = TemporaryDirectory(prefix="halfpixel-")
        try:
            with onnx_files.on_disk(model) as path:
                built_with = builder.build(model, path, options, Path(folder.name, _ENGINE_NAME))
        except BaseException:
            folder.cleanup()
            raise
        return cls(onnx, options, built_with, folder, header)

    @property
    def resizes(self) -> list[Decision]:
        """What became of each resize, and why."""
        return self.onnx.resizes

    @property
    def has_class_names(self) -> bool:
        """Whether it keeps all those of the ONNX model, if that has any."""
        own = StoredStages.of(self.onnx.graph).steps.get("postprocess", {}).get("names")
        return not own or bool(read_contents(self.path).stages.get("postprocess", {}).get("names"))

    @property
    def path(self) -> Path:
        """Where the engine lies for as long as this object lives."""
        return Path(self._folder.name, _ENGINE_NAME)

    def save(self, path: files.AnyPath) -> None:
        """Write the engine to `path`, whole or not at all."""
        path = files.destination(path)
        with files.staging(path) as folder:
            with (folder / _ENGINE_NAME).open("wb") as staged, self.path.open("rb") as engine:
                staged.write(self._header)
                shutil.copyfileobj(engine, staged)
            files.publish(folder / _ENGINE_NAME, path)

    def trtexec(self, onnx: files.AnyPath = "model.onnx", engine: files.AnyPath = _ENGINE_NAME) -> str:
        """The command that builds the same engine on another machine, from the file `onnx` into the file `engine`."""
        return self.options.trtexec(onnx, engine)
