"""The artefact's side of a check: a result of ours, or anybody's file."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from halfpixel import files
from halfpixel.convert.passes import half_precision
from halfpixel.convert.results import EngineResult, OnnxResult
from halfpixel.errors import HalfpixelError
from halfpixel.graph import onnx_files, subgraphs
from halfpixel.graph.metadata import input_specs
from halfpixel.runtimes.targets import Target
from halfpixel.runtimes.tensorrt.products import Product
from halfpixel.shapes.declaration import Declaration
from halfpixel.shapes.specs import DType, TensorSpec

_ENGINES = (".engine", ".plan", ".trt")


@dataclass(frozen=True)
class Artefact:
    label: str
    model: ir.Model | None = None
    path: Path | None = None  # The model's own file.
    engine: Path | None = None
    product: Product | None = None  # That built the engine, where we know.
    target: Target | None = None
    plugins: Sequence[Path] = ()
    declaration: Declaration | None = None

    @classmethod
    def open(cls, converted: Any, cleanup: ExitStack) -> Artefact:
        """What is in memory is saved first, since the saved file is what gets deployed."""
        if isinstance(converted, EngineResult):
            inner, options = cls.open(converted.onnx, cleanup), converted.options
            return replace(
                inner, label="the engine", engine=converted.path, product=options.product, plugins=options.plugins
            )
        if isinstance(converted, OnnxResult):
            path = cleanup.enter_context(onnx_files.on_disk(converted.graph))
            return cls(
                "the ONNX model",
                onnx_files.load(path),
                path,
                target=converted.target,
                declaration=converted.declaration,
            )
        if isinstance(converted, onnx.ModelProto):
            path = cleanup.enter_context(onnx_files.on_disk(onnx_files.from_proto(converted)))
            return cls("the ONNX model", onnx_files.load(path), path)
        if not isinstance(converted, str | os.PathLike):
            raise HalfpixelError(
                "what is checked must be a result of to_onnx or to_tensorrt, or a path to .onnx or .engine"
            )
        path = Path(converted).expanduser()
        if path.suffix.lower() not in _ENGINES:
            return cls(str(converted), onnx_files.load(path), path)
        files.require_content(path)
        return cls(str(converted), engine=path)

    @cached_property
    def inlined(self) -> ir.Model | None:
        """A copy to look into, which the CPU can run even if the model is in bfloat16."""
        if self._typed is None or self.precision is not DType.BF16:
            return self._typed
        return half_precision.widened(self._typed)

    @cached_property
    def specs(self) -> dict[str, TensorSpec]:
        if self.declaration:
            return dict(self.declaration.specs)
        return input_specs(self.model) if self.model else {}

    @cached_property
    def precision(self) -> DType:
        """The narrowest type that it computes in. Stored weights that are widened at once don't count."""
        if self._typed is None:
            return DType.F32
        graph = self._typed.graph
        nodes = [node for node in graph.all_nodes() if node.op_type not in ("Cast", "Constant")]
        found = {value.dtype for value in (*graph.outputs, *(value for node in nodes for value in node.outputs))}
        # Any rounding can flip a quantised value to the next level, which float16's tolerance covers.
        if any(node.op_type in ("QuantizeLinear", "DynamicQuantizeLinear") for node in nodes):
            found.add(ir.DataType.FLOAT16)
        floats = (DType.BF16, DType.F16, DType.F32, DType.F64)
        return next((dtype for dtype in floats if ir.DataType.from_numpy(dtype.numpy) in found), DType.F32)

    @cached_property
    def _typed(self) -> ir.Model | None:
        return None if self.model is None else subgraphs.with_types(subgraphs.inlined(self.model))
