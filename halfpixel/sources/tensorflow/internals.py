"""All that we use of TensorFlow's private attributes, and of tf2onnx's modules behind its `convert`."""

import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any
from unittest import mock

import onnx
import onnx_ir as ir
import tensorflow as tf

from halfpixel.errors import require
from halfpixel.graph import markers
from halfpixel.shapes.specs import UNKNOWN, Dim, DType, TensorSpec
from halfpixel.sources.private_api import private_api
from halfpixel.sources.tensorflow.size_arithmetic import with_arithmetic_hidden
from halfpixel.sources.user_code import is_users, users_line

# A function that has one of these is not inlined. If they are renamed, its call stays unconverted and is refused.
_KEEPS_FUNCTION = {"_XlaMustCompile", "_noinline"}

# Keeps AutoGraph from rewriting a function of ours that the model's code calls.
as_written = tf.autograph.experimental.do_not_convert


@dataclass(frozen=True)
class GraphNode:
    """A node of the frozen graph, as tf2onnx met it."""

    operator: str
    name: str
    input: TensorSpec
    attributes: dict[str, Any]


@contextmanager
def tracing(shape_of: Callable[[Any, Any, FrameType], Any]) -> Iterator[None]:
    """Around a trace. `shape_of` says what a frame gets for a tensor's shape, and no `tf.function` keeps a trace.

    A function would use a trace with varying lengths for its later calls too, though that took only one path.
    """
    with private_api("tensorflow", "its symbolic tensors"):
        from tensorflow.python.eager.polymorphic_function.polymorphic_function import Function
        from tensorflow.python.framework.ops import SymbolicTensor

        own_shape, own_call = SymbolicTensor.shape.fget, Function.__call__
    has_signature: list[Any] = []

    def shape(tensor: Any) -> Any:
        return own_shape(tensor) if has_signature else shape_of(tensor, own_shape(tensor), sys._getframe(1))

    def call(function: Any, *args: Any, **kwargs: Any) -> Any:
        if type(function) is Function and not function.input_signature:
            return _converted(function.python_function)(*args, **kwargs)
        # Its owner's calls see None too.
        has_signature.append(function)
        try:
            return own_call(function, *args, **kwargs)
        finally:
            has_signature.pop()

    shapes = mock.patch.multiple(SymbolicTensor, create=True, shape=property(shape), get_shape=as_written(shape))
    with shapes, mock.patch.object(Function, "__call__", as_written(call)):
        yield


@private_api("tensorflow", "AutoGraph")
def _converted(function: Callable[..., Any]) -> Any:
    """A function whose control flow on tensors goes into the graph."""
    from tensorflow.python.autograph.impl.api import convert

    return convert(recursive=True)(function)


def runs_users_code(frame: FrameType | None) -> bool:
    """Whether a frame is the model's own, or AutoGraph's as it makes a call for one."""
    while frame and frame.f_globals.get("__name__", "").startswith("tensorflow.python.autograph"):
        frame = frame.f_back
    return frame is not None and is_users(_written_at(frame)[0])


def traced_line() -> str:
    """The model's own line that is running now."""
    return users_line(_written_at(frame) for frame, _ in reversed(list(traceback.walk_stack(sys._getframe()))))


def _written_at(frame: FrameType) -> tuple[str, int]:
    """A frame's file and line. AutoGraph runs a rewritten copy of a function, which has the original's globals."""
    file, line = frame.f_code.co_filename, frame.f_lineno
    if "__autograph_generated" not in file:
        return file, line
    for outer, _ in traceback.walk_stack(frame):
        origins = getattr(outer.f_locals.get("converted_f"), "ag_source_map", {})
        if origin := origins.get((file, line)):
            return origin.loc.filename, origin.loc.lineno
    return frame.f_globals.get("__file__", file), 0


@contextmanager
def keeping_size_arithmetic() -> Iterator[None]:
    """Around tf2onnx's calls of Grappler, which would round a size in another way."""
    with private_api("tf2onnx", "its loader"):
        from tf2onnx import tf_loader

        optimize = tf_loader.tf_optimize_grappler
    with mock.patch.object(tf_loader, "tf_optimize_grappler", partial(with_arithmetic_hidden, optimize)):
        yield


def frozen(concrete: Any, inputs: Sequence[str], outputs: Sequence[str]) -> Any:
    """A concrete function as a `GraphDef`, with its variables as constants and its nested functions inlined."""
    require("tf2onnx", "halfpixel[tensorflow]", purpose="a TensorFlow model")
    with private_api("tf2onnx", "its loader"):
        from tf2onnx.tf_loader import from_function, tf_optimize

    with keeping_size_arithmetic():
        graph = from_function(concrete, inputs, outputs)
    functions = graph.library.function
    for holder in (*graph.node, *functions, *(node for function in functions for node in function.node_def)):
        for name in _KEEPS_FUNCTION.intersection(holder.attr):
            del holder.attr[name]
    with tf.Graph().as_default(), keeping_size_arithmetic():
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
