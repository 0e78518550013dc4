"""Move a uint8 image around its resize in float32, for a target that allows uint8 only at a network's ends."""

import onnx_ir as ir

from halfpixel.convert.passes.base import Pass, resizes_are_marked
from halfpixel.graph import markers
from halfpixel.graph.editing import cast_after, cast_before
from halfpixel.shapes.specs import DType

# Operators that only move their first input's elements.
_MOVES = ("Unsqueeze", "Squeeze", "Transpose", "Reshape", "Slice", "Gather", "Expand")
_FLOAT, _UINT8 = ir.DataType.FLOAT, ir.DataType.UINT8


class WidenUint8Pass(Pass):
    """Have each move of an input image or a resized one work in float32.

    Each result is also there in uint8, for a reader that needs it. The casts that nothing reads are dropped later.
    """

    needs = (resizes_are_marked,)
    gives = (resizes_are_marked,)

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        marked = markers.marked(model)
        images = {node.outputs[0] for node, operator in marked.items() if operator.resize.output.dtype is DType.U8}
        images |= {value for value in model.graph.inputs if value.dtype == _UINT8}
        in_float32: dict[ir.Value, ir.Value] = {}
        for node in list(model.graph):
            x = node.inputs[0] if node.inputs else None
            if x is None or x not in images:
                continue
            if node.op_type in _MOVES:
                if x not in in_float32:
                    in_float32[x] = cast_before(node, x, _FLOAT, f"{x.name}/float")
                node.replace_input_with(0, in_float32[x])
                moved = cast_after(node, node.outputs[0], _FLOAT, _UINT8)
                images.add(moved)
                in_float32[moved] = node.outputs[0]
            elif x in in_float32 and (node.op_type in ("Cast", "Shape") or node in marked):
                node.replace_input_with(0, in_float32[x])
        return ir.passes.PassResult(model, modified=bool(in_float32))
