"""Fix the scales that a tool narrowed with the rest of a graph. ONNX allows only float32 there."""

import numpy as np
import onnx_ir as ir

from halfpixel.graph.constants import constant_of
from halfpixel.graph.editing import cast_node
from halfpixel.graph.traversal import all_nodes, is_resize
from halfpixel.graph.values import label

_HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


def widen_scales(model: ir.Model) -> list[str]:
    """Give each Resize its scales in float32, with the values that they have now. Returns a note if any needed it."""
    position, widened = 2 if model.opset_imports[""] >= 11 else 1, []
    for node in list(filter(is_resize, all_nodes(model))):
        scales = node.inputs[position] if len(node.inputs) > position else None
        if scales is None or _type_of(scales) not in _HALVES:
            continue
        name = f"{label(node)}/scales"
        if (known := constant_of(scales)) is None:
            wide = cast_node(scales, ir.DataType.FLOAT, name)
        else:
            wide = ir.node("Constant", [], {"value": ir.tensor(known.astype(np.float32))}, outputs=[ir.val(name)])
        node.prepend(wide)
        node.replace_input_with(position, wide.outputs[0])
        widened.append(label(node))
    return [f"the scales of {', '.join(widened)} were in half precision, and are now in float32"] if widened else []


def _type_of(value: ir.Value) -> ir.DataType | None:
    """A value's type, which files seldom state. What computes scales keeps the type of its data."""
    while (node := value.producer()) is not None and node.inputs and node.op_type != "Cast":
        earlier = node.inputs[-1 if node.op_type in ("Where", "CastLike") else 0]
        if value.dtype or earlier is None:
            return value.dtype
        value = earlier
    if node is not None and node.op_type == "Cast":
        return ir.DataType(node.attributes["to"].as_int())
    tensor = ir.convenience.get_const_tensor(value)
    return value.dtype if tensor is None else tensor.dtype
