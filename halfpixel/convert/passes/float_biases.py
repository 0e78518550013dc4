"""Work out each bias that is stored in int32 behind a DequantizeLinear. TensorRT takes no such node."""

import numpy as np
import onnx_ir as ir

from halfpixel.convert.passes.base import Pass
from halfpixel.graph.constants import constant_of
from halfpixel.graph.editing import remove_unused


class FloatBiasesPass(Pass):
    """Put a Constant of the same values in the place of each."""

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        nodes = [node for node in model.graph.all_nodes() if node.op_identifier() == ("", "DequantizeLinear", "")]
        biases = {node: bias for node in nodes if (bias := _bias_of(node)) is not None}
        for node, bias in biases.items():
            stored = list(node.inputs)
            node.op_type = "Constant"
            node.resize_inputs(0)
            node.attributes.clear()
            node.attributes["value"] = ir.AttrTensor("value", ir.tensor(bias))
            remove_unused(stored)
        return ir.passes.PassResult(model, modified=bool(biases))


def _bias_of(node: ir.Node) -> np.ndarray | None:
    stored = ir.convenience.get_const_tensor(node.inputs[0]) if node.inputs[0] else None
    if stored is None or stored.dtype != ir.DataType.INT32 or len(stored.shape) > 1:
        return None
    scale, zero = (constant_of(value) for value in (*node.inputs, None)[1:3])
    if scale is None:
        return None
    return np.asarray((stored.numpy() - (0 if zero is None else zero)).astype(np.float32) * scale, scale.dtype)
