"""The artefact's side of a check: a result of ours, or anybody's file."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from halfpixel.convert import files, onnx_files, regions
from halfpixel.convert.planning.plan import Target
from halfpixel.convert.results import EngineResult, OnnxResult
from halfpixel.convert.sources.onnx.model import input_specs
from halfpixel.convert.tensorrt.products import Product
from halfpixel.errors import HalfpixelError
from halfpixel.resize.shapes import DType, TensorSpec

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

    @classmethod
    def open(cls, converted: Any, cleanup: ExitStack) -> Artefact:
        """What is in memory is saved first, since the saved file is what gets deployed."""
        if isinstance(converted, EngineResult):
            inner, options = cls.open(converted.onnx, cleanup), converted.options
            return cls(
                "the engine", inner.model, inner.path, converted.path, options.product, inner.target, options.plugins
            )
        if isinstance(converted, OnnxResult | onnx.ModelProto):
            model = converted.graph if isinstance(converted, OnnxResult) else onnx_files.from_proto(converted)
            path = cleanup.enter_context(onnx_files.on_disk(model))
            return cls("the ONNX model", onnx_files.load(path), path, target=getattr(converted, "target", None))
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
        """A copy to look into, with the type of each value."""
        return self.model and regions.with_types(regions.inlined(self.model))

    @cached_property
    def specs(self) -> dict[str, TensorSpec]:
        return input_specs(self.model) if self.model else {}

    @cached_property
    def precision(self) -> DType:
        """The narrowest type that it computes in. Stored weights that are widened at once don't count."""
        nodes = (
            [node for node in self.inlined.graph.all_nodes() if node.op_type not in ("Cast", "Constant")]
            if self.inlined
            else []
        )
        found = {value.dtype for node in nodes for value in node.outputs}
        if self.inlined:
            found |= {value.dtype for value in self.inlined.graph.outputs}
        for dtype in (DType.BF16, DType.F16, DType.F32, DType.F64):
            if ir.DataType.from_numpy(dtype.numpy) in found:
                return dtype
        return DType.F32
