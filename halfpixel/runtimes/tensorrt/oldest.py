"""What a recent parser takes, and TensorRT 10.3 doesn't. JetPack 6 has that release."""

from collections.abc import Iterator

import onnx_ir as ir

from halfpixel.graph.constants import is_stored
from halfpixel.graph.inferred import InferredShapes
from halfpixel.graph.traversal import all_nodes, downstream
from halfpixel.limits import MAX_SHAPE_TENSOR

_LATER_OPERATORS = {
    "Attention", "BlackmanWindow", "CausalConvWithState", "HammingWindow", "HannWindow", "LinearAttention",
    "RMSNormalization", "RotaryEmbedding", "STFT", "Swish", "TensorScatter",
}  # fmt: skip
SCALES_BY_CHANNEL_OPSET = 21


def too_recent(model: ir.Model) -> Iterator[tuple[ir.Node, str]]:
    """Each such node, with what it is, and the first release that takes it where that is known."""
    shapes = InferredShapes(model, {}, trusts_stated=True)
    for node in all_nodes(model):
        if node.domain == "" and (what := _what(node, model, shapes)):
            yield node, what


def _what(node: ir.Node, model: ir.Model, shapes: InferredShapes) -> str | None:
    def is_integer(value: ir.Value | None) -> bool:
        dtype = shapes.dtype(value) if value else None
        return dtype is not None and dtype.is_integer()

    match node.op_type, node.inputs:
        case operator, _ if operator in _LATER_OPERATORS:
            return operator
        case "GridSample", ends if any(len(shapes.lengths(value) or ()) == 5 for value in (*ends, *node.outputs)):
            return "GridSample in 5-D"
        case "ScatterND", _ if "reduction" in node.attributes:
            return "ScatterND with a `reduction` attribute (since 10.9)"
        case "Einsum", _ if "..." in node.attributes.get_string("equation", ""):
            return "Einsum with an ellipsis (since 10.12)"
        case "Pow", [base, _] if is_integer(base):
            return "Pow of an integer (since 10.12)"
        case "Pow", [_, exponent] if is_integer(exponent):
            return "Pow with an integer exponent (since 10.8)"
        case "GroupNormalization", _ if model.opset_imports[""] >= SCALES_BY_CHANNEL_OPSET:
            return "the GroupNormalization of opset 21 (since 10.9)"
        case "Pad", [_, _, _, ir.Value() as axes] if not is_stored(axes):
            return "Pad with computed axes (since 10.4)"
        case "Gather", [table, index] if is_integer(table) and _is_long_table_of_sizes(table, index, model, shapes):
            return f"a table of sizes with over {MAX_SHAPE_TENSOR} entries"
    return None


def _is_long_table_of_sizes(
    table: ir.Value | None, index: ir.Value | None, model: ir.Model, shapes: InferredShapes
) -> bool:
    stored = ir.convenience.get_const_tensor(table) if table else None
    if stored is None or stored.size <= MAX_SHAPE_TENSOR or len(stored.shape) != 1 or shapes.lengths(index) != []:
        return False
    return index not in downstream(model.graph.inputs)
