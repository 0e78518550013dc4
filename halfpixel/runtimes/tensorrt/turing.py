"""TensorRT-RTX has no float32 matrix product on Turing, such as a T4, and our weighted sums are taken in float32."""

import re

import numpy as np
import onnx_ir as ir

from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.editing import replace_node
from halfpixel.graph.traversal import all_nodes
from halfpixel.graph.values import names_in

CAPABILITY = (7, 5)


def without_matrix_products(model: ir.Model) -> ir.Model:
    """A copy in which each weighted sum of gathered rows is a Mul and a ReduceSum."""
    model = model.clone()
    taken = names_in(all_nodes(model))
    for node in list(filter(_sums_taps, all_nodes(model))):
        builder = NodeBuilder(str(node.name), model.opset_imports[""], taken=taken)
        weights, taps = (builder.tensor(value, np.float32) for value in node.inputs if value)
        products = builder.along("Unsqueeze", weights, [-1]) * builder.along("Unsqueeze", taps, [-3])
        replace_node(node, builder.along("ReduceSum", products, [-2], keepdims=0))
    return model


def _sums_taps(node: ir.Node) -> bool:
    """Whether it is a MatMul of one of our forms, which name their nodes so."""
    taps = node.inputs[1].producer() if node.op_type == "MatMul" and node.inputs[1] else None
    return taps is not None and re.search(r"/Gather_\d+_output$", str(taps.outputs[0].name)) is not None
