"""Work out the values that don't depend on a graph's inputs."""

import numpy as np
import onnx_ir as ir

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
