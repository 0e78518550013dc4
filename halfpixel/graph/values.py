"""What is known about a graph's values: their shapes, and their contents where those are constant."""

from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from halfpixel.errors import HalfpixelError
from halfpixel.shapes.specs import UNKNOWN, Dim, DType, TensorSpec, Variable

# Operators that only move or convert numbers, or do plain arithmetic on them.
_EVALUATED = frozenset(
    [
        "Add",
        "Cast",
        "Ceil",
        "Concat",
        "Div",
        "Expand",
        "Floor",
        "Gather",
        "Identity",
        "Mul",
        "Reshape",
        "Slice",
        "Squeeze",
        "Sub",
        "Transpose",
        "Unsqueeze",
    ]
)
_DEEPEST_CONSTANT = 32


def spec_of(value: ir.Value, *, keeps_names: bool = False) -> TensorSpec:
    if value.dtype is None or value.shape is None:
        raise HalfpixelError(f"the graph doesn't state the type and rank of '{value.name}'")

    return TensorSpec(DType.of(value.dtype.numpy()), dims_of(value.shape, keeps_names=keeps_names))


def dims_of(shape: ir.Shape, *, keeps_names: bool = False) -> tuple[Dim, ...]:
    def dim(size: int | ir.SymbolicDim) -> Dim:
        if isinstance(size, int):
            return Dim(size) if size > 0 else UNKNOWN
        return Dim(variable=Variable(size.value)) if keeps_names and size.value and size.value != "?" else UNKNOWN

    return tuple(map(dim, shape))


def label(node: ir.Node) -> str:
    """A node's name, which ONNX doesn't require, or else its output's."""
    return str(node.name or node.outputs[0].name)


def typed_value(name: str, spec: TensorSpec) -> ir.Value:
    value = ir.Value(name=name)
    declare(value, spec)
    return value


def declare(value: ir.Value, spec: TensorSpec) -> None:
    value.dtype = ir.DataType.from_numpy(spec.dtype.numpy)
    names = [dim.formula(dim.variable.name) if dim.variable and dim.variable.name else None for dim in spec.dims]
    value.shape = ir.Shape([dim.size or name for dim, name in zip(spec.dims, names, strict=True)])


def cast_node(value: ir.Value, dtype: ir.DataType, name: str) -> ir.Node:
    output = ir.Value(name=name, type=ir.TensorType(dtype), shape=value.shape)
    return ir.node("Cast", [value], {"to": int(dtype)}, outputs=[output], name=f"{name}/Cast")


def cast_after(node: ir.Node, value: ir.Value, computed: ir.DataType, shown: ir.DataType) -> ir.Value:
    """The node now computes `value` in one type, and its readers get it in another under the old name."""
    assert node.graph is not None
    name, value.name = str(value.name), f"{value.name}/{computed.name.lower()}"
    value.type = ir.TensorType(computed)
    cast = cast_node(ir.Value(shape=value.shape), shown, name)
    value.replace_all_uses_with(cast.outputs[0], replace_graph_outputs=True)
    cast.replace_input_with(0, value)
    node.graph.insert_after(node, cast)
    return cast.outputs[0]


def real_inputs(graph: ir.Graph) -> list[ir.Value]:
    """Old files list their weights among the inputs."""
    return [value for value in graph.inputs if value.name not in graph.initializers]


def names_in(nodes: Iterable[ir.Node]) -> set[str]:
    return {named.name for node in nodes for named in (node, *node.inputs, *node.outputs) if named and named.name}


def constant_of(value: ir.Value | None, depth: int = 0) -> np.ndarray | None:
    if value is None:
        return None
    node = value.producer()
    if node is None or (
        node.op_type == "Constant" and not any(attribute.is_ref() for attribute in node.attributes.values())
    ):
        tensor = ir.convenience.get_const_tensor(value)
        return None if tensor is None else tensor.numpy()
    if node.domain != "" or node.graph is None or depth > _DEEPEST_CONSTANT:
        return None
    if node.op_type == "Shape" and node.inputs[0] and node.inputs[0].shape is not None:
        part = node.inputs[0].shape[node.attributes.get_int("start") : node.attributes.get_int("end")]
        return np.array(part, np.int64) if all(isinstance(size, int) and size > 0 for size in part) else None
    if node.op_type not in _EVALUATED:
        return None
    feeds = {}
    for given in filter(None, node.inputs):
        if (known := constant_of(given, depth + 1)) is None:
            return None
        feeds[given.name] = known
    return evaluate(node, feeds)


def evaluate(node: ir.Node, feeds: dict[str | None, np.ndarray]) -> np.ndarray:
    from onnx.reference import ReferenceEvaluator

    takes_axes_attribute = node.op_type in ("Squeeze", "Unsqueeze") and "axes" in node.attributes
    is_old = takes_axes_attribute or "starts" in node.attributes
    evaluator = ReferenceEvaluator(ir.serde.serialize_node(node), opsets={"": 9 if is_old else 18})
    return np.asarray(evaluator.run(None, feeds)[0])  # type: ignore[arg-type, index]
