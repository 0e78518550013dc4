"""Hide float arithmetic on sizes from Grappler.

It turns a division by a constant into a product, and gathers the constants of several products. Either changes a last
bit, and behind a Floor that is a whole pixel: `resize_with_pad` would be off at about half of all sizes.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from typing import Any

import tensorflow as tf

# For each operator, one that Grappler leaves alone and that gives the same on sizes.
_DISGUISES = {"RealDiv": "DivNoNan", "Mul": "MulNoNan"}
_KEEP_A_SIZE = {
    *_DISGUISES, "AddV2", "Cast", "Ceil", "Floor", "Identity", "Maximum", "Minimum", "Pack", "Round", "StridedSlice",
    "Sub", "Unpack",
}  # fmt: skip
# An attribute that starts with an underscore is kept, and means nothing to a kernel.
_ORIGINAL = "_halfpixel_operator"
_INTEGERS = (tf.int32.as_datatype_enum, tf.int64.as_datatype_enum)


def with_arithmetic_hidden(
    optimize: Callable[..., Any], inputs: Sequence[str], outputs: Sequence[str], graph: Any
) -> Any:
    """What `optimize` makes of a `GraphDef`, with that arithmetic as it was."""
    graph = deepcopy(graph)
    for nodes in _bodies(graph):
        for node in _size_arithmetic(nodes):
            if node.op in _DISGUISES and tf.as_dtype(node.attr["T"].type).is_floating:
                node.attr[_ORIGINAL].s, node.op = node.op.encode(), _DISGUISES[node.op]
    optimized = optimize(inputs, outputs, graph)
    for nodes in _bodies(optimized):
        for node in nodes:
            if _ORIGINAL in node.attr:
                if node.op in _DISGUISES.values():
                    node.op = node.attr[_ORIGINAL].s.decode()
                del node.attr[_ORIGINAL]
    return optimized


def _bodies(graph: Any) -> list[Any]:
    return [graph.node, *(function.node_def for function in graph.library.function)]


def _size_arithmetic(nodes: Iterable[Any]) -> list[Any]:
    """The nodes that compute with floats that were cast from integers."""
    readers, pending = defaultdict(list), []
    for node in nodes:
        for name in node.input:
            readers[name.partition(":")[0]].append(node)
        if node.op == "Cast" and node.attr["SrcT"].type in _INTEGERS:
            pending.append(node)
    found = {}
    while pending:
        node = pending.pop()
        if node.name not in found and node.op in _KEEP_A_SIZE:
            found[node.name] = node
            pending += readers[node.name]
    return list(found.values())
