"""`add_resize`: a resize in a hand-built network. It is planned and written as for ONNX, then put into layers."""

import sys
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from halfpixel.convert.emitting.forms import emit
from halfpixel.convert.planning.planner import plan
from halfpixel.errors import HalfpixelError
from halfpixel.graph.builder import NodeBuilder
from halfpixel.mappings.descriptors import parse_descriptor
from halfpixel.runtimes.targets import TENSORRT
from halfpixel.runtimes.tensorrt.layers import OPSET, TYPES, Layers
from halfpixel.shapes.specs import UNKNOWN, Dim, TensorSpec


def add_resize(network: Any, tensor: Any, descriptor: object) -> Any:
    """Add an exact resize to a TensorRT network: one `IResizeLayer` where that will do, and otherwise several layers.

    Args:
        network: The `INetworkDefinition`, of TensorRT or of TensorRT-RTX.
        tensor: Its `ITensor` to resize.
        descriptor: The call. Its `input` may be left out, and is needed only to state the ranges of varying lengths.

    Returns:
        The resized `ITensor`.
    """
    # The network itself says which product it is from.
    trt = sys.modules[type(network).__module__]
    if (type(network).__name__, type(tensor).__name__) != ("INetworkDefinition", "ITensor"):
        raise HalfpixelError("add_resize takes an INetworkDefinition and one of its ITensors")
    dtype = next((dtype for dtype, name in TYPES.items() if name == tensor.dtype.name), None)
    if dtype is None:
        raise HalfpixelError(f"a tensor of type {tensor.dtype.name} can't be resized")
    found = TensorSpec(dtype, tuple(Dim(size) if size > 0 else UNKNOWN for size in tensor.shape))
    call = parse_descriptor(descriptor, default_input=found)
    resize = call.with_input(_narrowed(found, call.resize().input)).resize()

    builder, x = NodeBuilder("resize", OPSET), ir.Value(name="input")
    result = emit(plan(resize, TENSORRT), builder.tensor(x, dtype.numpy))
    layers = Layers(trt, network, {x: tensor})
    return network.add_identity(tensor).get_output(0) if result.value is x else layers.tensor(result.value)


def _narrowed(found: TensorSpec, stated: TensorSpec) -> TensorSpec:
    """The tensor's shape, with the descriptor's ranges on the axes that vary."""
    pairs = list(zip(found.dims, stated.dims, strict=False))
    fits = all(given.value_for(dim.size) if dim.size else given.size is None for dim, given in pairs)
    if found.rank != stated.rank or (stated.states_dtype and found.dtype is not stated.dtype) or not fits:
        raise HalfpixelError(f"the tensor is {found}, and the descriptor's input is {stated}")
    return replace(found, dims=tuple(dim if dim.size else given for dim, given in pairs))
