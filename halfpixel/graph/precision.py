"""Which parts of a graph may compute in half precision, and which must not."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import onnx
import onnx_ir as ir

from halfpixel.graph.traversal import bodies_of, upstream
from halfpixel.shapes.specs import DType, narrowest

_FLOAT = ir.DataType.FLOAT
_DEFORM_CONV_OPSET = 19
_PINNED_KEY = "halfpixel.float32"
# Operators that take coordinates, and the input that holds them.
_COORDINATE_INPUTS = {"GridSample": 1, "RoiAlign": 1, "NonMaxSuppression": 0}
# Where learned features turn into coordinates.
LEARNED = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum")
_QUANTISED = ("DequantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul")
_ALWAYS_WIDE = ("QuantizeLinear", "DequantizeLinear", "Range", "Cast", "CastLike", *_COORDINATE_INPUTS)


@dataclass(frozen=True)
class Ends:
    """The positions of a node's inputs and outputs that change type together."""

    inputs: Sequence[int] = ()
    outputs: Sequence[int] = ()


def pin_to_float32(node: ir.Node) -> None:
    """Keep the node in float32 whatever the model's precision."""
    node.meta[_PINNED_KEY] = True


def is_pinned(node: ir.Node) -> bool:
    return _PINNED_KEY in node.meta


def coordinate_arithmetic(nodes: Sequence[ir.Node]) -> set[ir.Node]:
    """The nodes that work out coordinates or boxes, which half precision would move by whole pixels."""
    readers = [node for node in nodes if node.op_type in _COORDINATE_INPUTS]
    coordinates = [node.inputs[_COORDINATE_INPUTS[node.op_type]] for node in readers]
    found = upstream(coordinates, stops_at=lambda node: node.op_type in (*LEARNED, "Shape"))
    # A sum with a coordinate is one too. RAFT's flow is the difference of two, which nothing samples at.
    holds_data = data_values(nodes[0].graph) if found and nodes[0].graph else set()
    for node in nodes if found else ():
        if node.op_type in ("Add", "Sub") and any(x in holds_data and x.producer() in found for x in node.inputs if x):
            found.add(node)
    return found


def data_values(graph: ir.Graph) -> set[ir.Value | None]:
    """The values that follow from what the inputs hold, and not only from their shapes or from indices."""
    values: set[ir.Value | None] = {value for value in graph.inputs if not value.is_initializer()}
    for node in graph.all_nodes():
        if bodies_of(node) or (values.intersection(node.inputs) and not _counts(node)):
            values.update(node.outputs)
    return values


def _counts(node: ir.Node) -> bool:
    """Whether the node gives a length or an index, even as a float."""
    if node.op_type == "Cast":
        return node.inputs[0] is not None and node.inputs[0].dtype == ir.DataType.INT64
    return node.op_type in ("Shape", "Size")


def narrowable_ends(node: ir.Node, opset: int, half: ir.DataType) -> Ends:
    """By the operator's schema: the float32 inputs whose shared type may be `half`, and the outputs of that type."""
    # PyTorch's translations write DeformConv into an opset that has none, and it is rewritten later.
    opset = max(opset, _DEFORM_CONV_OPSET) if node.op_type == "DeformConv" else opset
    if node.op_type in _ALWAYS_WIDE or not onnx.defs.has(node.op_type, opset, node.domain):
        return Ends()
    schema = onnx.defs.get_schema(node.op_type, opset, node.domain)
    input_types = _type_parameters(schema, schema.inputs, len(node.inputs), half)
    output_types = _type_parameters(schema, schema.outputs, len(node.outputs), half)
    floats = [i for i, value in enumerate(node.inputs) if value is not None and value.dtype in (_FLOAT, half)]
    if not floats or input_types[floats[0]] is None:
        return Ends()

    shared = {input_types[floats[0]]}
    if node.op_type == "BatchNormalization":
        # TensorRT wants a normalisation's parameters in the type of its data.
        shared.update(input_types)
    inputs = [i for i, name in enumerate(input_types) if name in shared and node.inputs[i] is not None]
    outputs = [i for i, name in enumerate(output_types) if name in shared]
    is_float32 = set(inputs) <= set(floats) and all(node.outputs[i].dtype in (_FLOAT, None) for i in outputs)
    return Ends(inputs, outputs) if is_float32 else Ends()


def _type_parameters(
    schema: onnx.defs.OpSchema, formals: Sequence[onnx.defs.OpSchema.FormalParameter], count: int, half: ir.DataType
) -> list[str | None]:
    """For each of `count` inputs or outputs: its type parameter, such as `T`, if that may be `half`."""
    half_name = f"tensor({half.name.lower()})"
    may_be_half = {kind.type_param_str for kind in schema.type_constraints if half_name in kind.allowed_type_strs}
    # The last formal parameter may be variadic.
    parameters = [formals[min(position, len(formals) - 1)] for position in range(count)]
    return [p.type_str if p.is_homogeneous and p.type_str in may_be_half else None for p in parameters]


def precision_of(nodes: Iterable[ir.Node], outputs: Iterable[ir.Value]) -> DType:
    """The narrowest float type that these typed nodes compute in. Weights that are widened at once don't count."""
    computing = [node for node in nodes if node.op_type not in ("Cast", "Constant")]
    found = {value.dtype for value in outputs} | {value.dtype for node in computing for value in node.outputs}
    # Any rounding can flip a quantised value to the next level, which float16's allowance covers.
    if any(node.op_type in ("QuantizeLinear", "DynamicQuantizeLinear") for node in computing):
        found.add(ir.DataType.FLOAT16)
    return narrowest(*(dtype for dtype in DType if ir.DataType.from_numpy(dtype.numpy) in found))


def is_quantised(nodes: Iterable[ir.Node]) -> bool:
    """Whether some of these nodes compute on quantised values."""
    return any(node.op_type in _QUANTISED for node in nodes)
