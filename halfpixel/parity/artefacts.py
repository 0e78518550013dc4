"""The artefact's side of a check: a result of ours, or anybody's file."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from halfpixel import files
from halfpixel.contents import ENGINE_SUFFIXES
from halfpixel.convert.results import EngineResult, OnnxResult
from halfpixel.errors import HalfpixelError
from halfpixel.graph import onnx_files
from halfpixel.graph.editing import infer_types, inlined
from halfpixel.graph.metadata import input_specs
from halfpixel.graph.precision import precision_of
from halfpixel.graph.traversal import contributors
from halfpixel.runtimes import half_types
from halfpixel.runtimes.targets import Target
from halfpixel.runtimes.tensorrt.products import Product
from halfpixel.shapes.declaration import Declaration
from halfpixel.shapes.specs import DType, TensorSpec


@dataclass(frozen=True)
class OnnxFile:
    """An ONNX model.

    Attributes:
        path: The file that it was read from, unless the check has made it from another model.
        model: The model.
        weight_steps: For a dequantised graph, the step of each weight that is known only to within that.
        stored_in: For a dequantised graph, the narrowest float type that one of its constants is still rounded to.
    """

    path: Path | None
    model: ir.Model
    weight_steps: Mapping[str, np.ndarray] = field(default_factory=dict)
    stored_in: DType | None = None

    @classmethod
    def open(cls, path: Path) -> OnnxFile:
        return cls(path, onnx_files.load(path))

    @cached_property
    def inspectable(self) -> ir.Model:
        """The typed copy as the CPU can run it, with bfloat16 emulated."""
        return self.rounded if self.precision is DType.BF16 else self.typed

    @cached_property
    def rounded(self) -> ir.Model:
        """The typed copy, with each result rounded to its half type."""
        return half_types.emulated(self.typed) if self.precision.is_half else self.typed

    @cached_property
    def precision(self) -> DType:
        """The narrowest type that it computes an output in."""
        outputs = self.typed.graph.outputs
        return precision_of(contributors(outputs), outputs)

    @cached_property
    def typed(self) -> ir.Model:
        """A copy without functions, with every type stated."""
        model = inlined(self.model)
        infer_types(model)
        return model


@dataclass(frozen=True)
class Artefact:
    """What is checked: an ONNX file, an engine, or an engine with the file that it was built from.

    Attributes:
        label: Its name in the report.
        onnx: The ONNX file, if there is one.
        engine: The engine's file, if there is one.
        product: What built the engine, where we know.
        plugins: The libraries that the engine needs.
        target: What it was converted for, where we know.
        declaration: The shapes that it was converted for, where we know.
    """

    label: str
    onnx: OnnxFile | None = None
    engine: Path | None = None
    product: Product | None = None
    plugins: Sequence[Path] = ()
    target: Target | None = None
    declaration: Declaration | None = None

    @classmethod
    def open(cls, converted: object, cleanup: ExitStack) -> Artefact:
        """What is in memory is saved first, until `cleanup`, since the saved file is what gets deployed."""
        if isinstance(converted, EngineResult):
            inner, options = cls.open(converted.onnx, cleanup), converted.options
            return replace(
                inner, label="the engine", engine=converted.path, product=options.product, plugins=options.plugins
            )
        if isinstance(converted, OnnxResult):
            file = OnnxFile.open(cleanup.enter_context(onnx_files.on_disk(converted.graph)))
            return cls("the ONNX model", file, target=converted.target, declaration=converted.declaration)
        if isinstance(converted, onnx.ModelProto):
            file = OnnxFile.open(cleanup.enter_context(onnx_files.on_disk(onnx_files.from_proto(converted))))
            return cls("the ONNX model", file)
        if not isinstance(converted, str | os.PathLike):
            raise HalfpixelError(
                "what is checked must be a result of to_onnx or to_tensorrt, or a path to .onnx or .engine"
            )
        path = files.expanded(converted)
        if path.suffix.lower() not in ENGINE_SUFFIXES:
            file = OnnxFile.open(path)
            if not onnx_files.is_self_contained(path):
                file = OnnxFile.open(cleanup.enter_context(onnx_files.on_disk(file.model)))
            return cls(str(converted), file)
        files.require_content(path)
        return cls(str(converted), engine=path)

    @cached_property
    def specs(self) -> dict[str, TensorSpec]:
        """Its inputs. Those of a lone engine are known only once it is loaded."""
        if self.declaration:
            return dict(self.declaration.specs)
        return input_specs(self.onnx.model) if self.onnx else {}
