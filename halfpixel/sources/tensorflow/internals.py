"""All that we use of TensorFlow's private attributes, and of tf2onnx's modules behind its `convert`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir
import tensorflow as tf

from halfpixel.errors import require
from halfpixel.graph import markers
from halfpixel.shapes.specs import UNKNOWN, Dim, DType, TensorSpec
from halfpixel.sources.private_api import private_api

# A function that has one of these is not inlined. If they are renamed, its call stays unconverted and is refused.
_KEEPS_FUNCTION = {"_XlaMustCompile", "_noinline"}


@dataclass(frozen=True)
class GraphNode:
    """A node of the frozen graph, as tf2onnx met it."""

    operator: str
    name: str
    input: TensorSpec
    attributes: dict[str, Any]


def frozen(concrete: Any, inputs: Sequence[str], outputs: Sequence[str]) -> Any:
    """A concrete function as a `GraphDef`, with its variables as constants and its nested functions inlined."""
    require("tf2onnx", "halfpixel[tensorflow]", purpose="a TensorFlow model")
    with private_api("tf2onnx", "its loader"):
        from tf2onnx.tf_loader import from_function, tf_optimize

    graph = from_function(concrete, inputs, outputs)
    functions = graph.library.function
    for holder in (*graph.node, *functions, *(node for function in functions for node in function.node_def)):
        for name in _KEEPS_FUNCTION.intersection(holder.attr):
            del holder.attr[name]
    with tf.Graph().as_default():
        return tf_optimize(inputs, outputs, graph)


def placeholder_handler(ledger: markers.Ledger[GraphNode]) -> Callable[..., Any]:
    """One of tf2onnx's `custom_op_handlers`, which enters its node in the ledger and makes a placeholder of it."""

    @private_api("tf2onnx", "the nodes that it gives to a handler")
    def handle(graph: Any, node: Any, name: str, arguments: Any) -> Any:
        shape = graph.get_shape(node.input[0]) or [-1] * 4
        dtype = DType.of(ir.DataType(graph.get_dtype(node.input[0])).numpy())
        spec = TensorSpec(dtype, tuple(Dim(size) if size and size > 0 else UNKNOWN for size in shape))
        attributes = {key: onnx.helper.get_attribute_value(value) for key, value in node.attr.items()}
        number = ledger.issue(GraphNode(node.type, name, spec, attributes))
        node.attr.clear()
        node.set_attr(markers.NUMBER_ATTRIBUTE, number)
        node.type, node.domain = markers.OP_TYPE, markers.DOMAIN
        return node

    return handle
