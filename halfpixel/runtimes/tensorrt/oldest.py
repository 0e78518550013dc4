"""What a recent parser takes, and TensorRT 10.3 doesn't. JetPack 6 has that release."""

from collections.abc import Iterator

import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from halfpixel.graph.traversal import all_nodes

_LATER_OPERATORS = {
    "Attention", "BlackmanWindow", "CausalConvWithState", "HammingWindow", "HannWindow", "LinearAttention",
    "RMSNormalization", "RotaryEmbedding", "STFT", "Swish", "TensorScatter",
}  # fmt: skip


def too_recent(model: ir.Model) -> Iterator[tuple[ir.Node, str]]:
    """Each such node, with what it is."""
    if any(node.op_type == "GridSample" for node in all_nodes(model)):
        model = ShapeInferencePass(check_type=False, strict_mode=False)(model.clone()).model
    for node in all_nodes(model):
        if node.domain == "" and node.op_type in _LATER_OPERATORS:
            yield node, node.op_type
        elif node.domain == "" and node.op_type == "GridSample":
            ranks = [len(value.shape) for value in (*node.inputs, *node.outputs) if value and value.shape]
            if 5 in ranks:
                yield node, "GridSample in 5-D"
