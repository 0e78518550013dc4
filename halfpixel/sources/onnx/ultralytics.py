"""What the metadata of an ONNX file from Ultralytics says about its input. Nothing of theirs is imported."""

import json
from dataclasses import replace

import onnx_ir as ir

from halfpixel.contents import STAGES_KEY
from halfpixel.errors import HalfpixelError, failing_as
from halfpixel.graph.metadata import PREPROCESSES_KEY
from halfpixel.shapes.declaration import Declaration
from halfpixel.shapes.specs import Dim, TensorSpec, Variable

DAMAGED = "Ultralytics' metadata in this file is damaged"


def has_written(model: ir.Model) -> bool:
    """Whether the file is theirs, and no stage of ours has changed its inputs or its outputs."""
    metadata = model.metadata_props
    is_theirs = metadata.get("author") == "Ultralytics" and {"stride", "imgsz"} <= metadata.keys()
    return is_theirs and not {PREPROCESSES_KEY, STAGES_KEY} & metadata.keys()


def engine_header(model: ir.Model) -> bytes:
    """What their loader wants in front of an engine: the length of the metadata, and that as JSON."""
    if not has_written(model) or model.graph.inputs[0].name != "images":
        raise HalfpixelError(
            "Ultralytics' loader takes the bare network, with an input called images; give ultralytics:best.pt or "
            "their ONNX file, without stages or new names"
        )
    text = json.dumps({key: value for key, value in model.metadata_props.items() if not key.startswith("halfpixel.")})
    return len(text).to_bytes(4, "little") + text.encode()


def in_strides(model: ir.Model, declaration: Declaration) -> Declaration:
    """The declaration with only those heights and widths that the model takes: multiples of its stride."""
    name, spec = next(iter(declaration.specs.items()))
    if not has_written(model) or model.metadata_props.get("task") == "classify":
        return declaration
    return Declaration.of({**declaration.specs, name: with_stride(spec, _stride(model))})


def with_stride(spec: TensorSpec, stride: int) -> TensorSpec:
    return spec.with_dims({axis: _stepped(spec.dims[axis], stride) for axis in (2, 3)}) if spec.rank == 4 else spec


def _stride(model: ir.Model) -> int:
    with failing_as(DAMAGED):
        return max(int(model.metadata_props["stride"]), 1)


def _stepped(dim: Dim, stride: int) -> Dim:
    if dim.factor % stride == 0:
        return dim
    low, high = -(-dim.smallest // stride), None if dim.largest is None else dim.largest // stride
    if dim.variable is None or stride % dim.factor or (high is not None and high < low):
        raise HalfpixelError(f"the model takes multiples of its stride, {stride}, and {dim} is declared")
    variable: Variable = replace(dim.variable, low=low, high=high, preferred=None)
    if dim.variable.preferred:
        preferred = max(dim.at(dim.variable.preferred) // stride, low)
        variable = replace(variable, preferred=preferred)
    return Dim(stride, variable)
