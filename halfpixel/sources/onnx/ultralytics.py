"""What the metadata of an ONNX file from Ultralytics says about its input. Nothing of theirs is imported."""

import json
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from halfpixel.errors import HalfpixelError, failing_as
from halfpixel.graph.values import real_inputs
from halfpixel.shapes.declaration import Declaration
from halfpixel.shapes.specs import Dim, Variable

_DAMAGED = "Ultralytics' metadata in this file is damaged"


def has_written(model: ir.Model) -> bool:
    metadata = model.metadata_props
    return metadata.get("author") == "Ultralytics" and {"stride", "imgsz"} <= metadata.keys()


def pipeline_of(model: ir.Model) -> dict[str, Any]:
    """What their predictor does to a frame for this file."""
    metadata = model.metadata_props
    with failing_as(_DAMAGED):
        height, width = json.loads(metadata["imgsz"])
    steps: dict[str, Any] = {"scale": 1 / 255, "layout": "NCHW"}
    if metadata.get("channels", "3") == "3":
        steps["channels"] = "BGR"
    if metadata.get("task") == "classify":
        resize = {"framework": "pillow", "resample": "BILINEAR"}
        sizing = {"shortest_edge": height} if height == width else {"resize": resize | {"size": [width, height]}}
        return steps | {"resize": resize, "crop": [height, width], "rounding": "torchvision"} | sizing
    if "RTDETR" in metadata.get("head", metadata.get("description", "")).upper().replace("-", ""):
        return steps | {"resize": {"framework": "opencv", "dsize": [width, height]}}
    steps |= {"resize": {"framework": "opencv"}, "letterbox": [height, width]}
    shape = real_inputs(model.graph)[0].shape
    return steps if shape is None or shape.is_static(2) else steps | {"pad_to_multiple": _stride(model)}


def in_strides(model: ir.Model, declaration: Declaration) -> Declaration:
    """The declaration with only those heights and widths that the model takes: multiples of its stride."""
    name, spec = next(iter(declaration.specs.items()))
    if not has_written(model) or model.metadata_props.get("task") == "classify" or spec.rank != 4:
        return declaration
    stepped = {axis: _stepped(spec.dims[axis], _stride(model)) for axis in (2, 3)}
    return Declaration.of({**declaration.specs, name: spec.with_dims(stepped)})


def _stride(model: ir.Model) -> int:
    with failing_as(_DAMAGED):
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
