"""Half types for ONNX Runtime. Its CPU keeps float32 between nodes, and takes no bfloat16 array from NumPy."""

import numpy as np
import onnx_ir as ir

from halfpixel.graph.editing import cast_after, cast_before
from halfpixel.graph.traversal import all_nodes, bodies_of

_NARROW, _WIDE = ir.DataType.BFLOAT16, ir.DataType.FLOAT
_HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


def with_float32_ends(model: ir.Model) -> ir.Model:
    """A copy whose bfloat16 inputs and outputs pass through float32, under the same names."""
    model = model.clone()
    graph = model.graph
    for position, value in enumerate(graph.inputs):
        if value.dtype == _NARROW and not value.is_initializer():
            outer = ir.Value(name=value.name, type=ir.TensorType(_WIDE), shape=value.shape)
            graph.inputs[position] = outer
            narrow = cast_before(graph[0], outer, _NARROW, f"{value.name}/narrow")
            value.replace_all_uses_with(narrow, replace_graph_outputs=True)
    for position, value in enumerate(graph.outputs):
        if value.dtype == _NARROW:
            outer = ir.Value(name=value.name, type=ir.TensorType(_WIDE), shape=value.shape)
            graph.outputs[position] = outer
            value.name = f"{value.name}/narrow"
            graph.append(ir.node("Cast", [value], {"to": int(_WIDE)}, outputs=[outer]))
    return model


def emulated(model: ir.Model) -> ir.Model:
    """A copy of a typed model that computes each node in float32, and rounds its result as a GPU does."""
    model = model.clone()
    for number, node in enumerate(list(model.graph.all_nodes())):
        if node.op_type in ("Cast", "CastLike", "Constant", "ConstantOfShape") or bodies_of(node) or node.domain:
            continue
        halves = [(position, value) for position, value in enumerate(node.inputs) if value and value.dtype in _HALVES]
        for position, value in halves:
            node.replace_input_with(position, cast_before(node, value, _WIDE, f"{value.name}/wide_{number}_{position}"))
        for value in node.outputs if halves else ():
            if value.dtype in _HALVES:
                cast_after(node, value, _WIDE, value.dtype)
    return model


def widen(model: ir.Model) -> None:
    """Put float32 wherever the model has a half type."""
    values = [value for graph in model.graphs() for value in (*graph.inputs, *graph.initializers.values())]
    for node in all_nodes(model):
        values += node.outputs
        for name, attribute in list(node.attributes.items()):
            if name == "to" and attribute.value in _HALVES:
                node.attributes[name] = ir.AttrInt64(name, _WIDE)
            elif attribute.type is ir.AttributeType.TENSOR and attribute.value.dtype in _HALVES:
                node.attributes[name] = ir.AttrTensor(name, ir.tensor(attribute.value.numpy().astype(np.float32)))
    for value in values:
        if value.dtype in _HALVES:
            value.type = ir.TensorType(_WIDE)
        if value.const_value is not None and value.const_value.dtype in _HALVES:
            value.const_value = ir.tensor(value.const_value.numpy().astype(np.float32), name=value.name)
