"""TensorRT allows uint8 only at a network's ends, so an image is moved around its resize in float32."""

import onnx_ir as ir

from halfpixel.graph.editing import cast_after, cast_node
from halfpixel.shapes.specs import DType
from halfpixel.sources.export import Export

_MOVES = ("Unsqueeze", "Squeeze", "Transpose", "Reshape", "Slice", "Gather", "Expand")
_FLOAT, _UINT8 = ir.DataType.FLOAT, ir.DataType.UINT8


def widen_moves(export: Export) -> None:
    graph = export.model.graph
    images = {node.outputs[0] for node, site in export.sites.items() if site.resize.output.dtype is DType.U8}
    images |= {value for value in graph.inputs if value.dtype == _UINT8}
    # For an image that was moved in float32: that float32 tensor.
    wide: dict[ir.Value, ir.Value] = {}
    for node in list(graph):
        x, is_move = node.inputs[0] if node.inputs else None, node.op_type in _MOVES
        if x is None or x not in images:
            continue
        if is_move and x not in wide:
            graph.insert_before(node, cast := cast_node(x, _FLOAT, f"{x.name}/float"))
            wide[x] = cast.outputs[0]
        if x in wide and (is_move or node.op_type in ("Cast", "Shape") or node in export.sites):
            node.replace_input_with(0, wide[x])
        if is_move:
            narrow = cast_after(node, node.outputs[0], _FLOAT, _UINT8)
            images.add(narrow)
            wide[narrow] = node.outputs[0]
