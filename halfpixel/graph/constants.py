"""Work out the values that don't depend on what a graph's inputs hold."""

import numpy as np
import onnx_ir as ir

# Operators that only move or convert numbers, or do plain arithmetic on them.
_EVALUATED = {
    "Add", "Cast", "Ceil", "Concat", "Div", "Expand", "Floor", "Gather", "Identity", "Max", "Min", "Mul", "Reshape",
    "Slice", "Squeeze", "Sub", "Transpose", "Unsqueeze",
}  # fmt: skip


def constant_of(value: ir.Value | None) -> np.ndarray | None:
    """The value's content, if it follows from weights and fixed shapes alone. Each node is evaluated once."""
    if value is None:
        return None
    known: dict[ir.Value, np.ndarray] = {}
    entered: set[ir.Value] = set()
    # The nodes to evaluate, each after those that it reads. None is evaluated until all the leaves are known.
    order: list[ir.Node] = []
    pending: list[ir.Value | ir.Node] = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, ir.Node):
            order.append(item)
        elif item not in entered:
            entered.add(item)
            node = item.producer()
            if node is not None and node.domain == "" and node.op_type in _EVALUATED:
                pending += [node, *filter(None, node.inputs)]
            elif (content := _leaf(item)) is not None:
                known[item] = content
            else:
                return None
    for node in order:
        inputs = list(filter(None, node.inputs))
        # Only in a damaged graph, with a cycle, is an input still unknown.
        if not all(given in known for given in inputs):
            return None
        known[node.outputs[0]] = _evaluate(node, {str(given.name): known[given] for given in inputs})
    return known.get(value)


def _leaf(value: ir.Value) -> np.ndarray | None:
    """A weight, a Constant's value, or the Shape of a tensor whose lengths are fixed."""
    node = value.producer()
    if node is not None and node.domain == "" and node.op_type == "Shape":
        shape = node.inputs[0].shape if node.inputs[0] else None
        if shape is None:
            return None
        lengths = shape[node.attributes.get_int("start") : node.attributes.get_int("end")]
        return np.array(lengths, np.int64) if all(isinstance(n, int) and n > 0 for n in lengths) else None
    tensor = ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def _evaluate(node: ir.Node, feeds: dict[str, np.ndarray]) -> np.ndarray:
    # Importing it takes a tenth of a second, which most conversions don't need to spend.
    from onnx.reference import ReferenceEvaluator

    # A node doesn't know its opset, but the old forms of these operators show in their attributes.
    takes_axes_attribute = node.op_type in ("Squeeze", "Unsqueeze") and "axes" in node.attributes
    is_old = takes_axes_attribute or "starts" in node.attributes
    evaluator = ReferenceEvaluator(ir.serde.serialize_node(node), opsets={"": 9 if is_old else 18})
    return np.asarray(evaluator.run(None, feeds)[0])  # type: ignore[index]


def is_stored(value: ir.Value) -> bool:
    """Whether the file holds the value itself, as a weight or a Constant."""
    return ir.convenience.get_const_tensor(value) is not None
