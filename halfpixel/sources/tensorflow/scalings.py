"""Tell `tf.image.resize` from a warp. Both end in ScaleAndTranslate, whose scale may be computed in the graph."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf


def plain_scalings(graph: Any) -> set[str]:
    """The ScaleAndTranslate nodes whose scale is `size / shape(images)[1:3]`, as `tf.image.resize` writes it."""
    found = set()
    for nodes in (graph.node, *(function.node_def for function in graph.library.function)):
        by_name = {node.name: node for node in nodes}
        found |= {node.name for node in nodes if node.op == "ScaleAndTranslate" and _is_plain(node, by_name)}
    return found


def _is_plain(node: Any, by_name: Mapping[str, Any]) -> bool:
    def source(of: Any, position: int) -> Any:
        """The node behind an input, through casts and identities. An argument of a function is its name."""
        name = of.input[position].partition(":")[0]
        found = by_name.get(name, name)
        return source(found, 0) if _operator(found) in ("Cast", "Identity") else found

    size, scale = source(node, 1), source(node, 2)
    if _operator(scale) != "RealDiv":
        return False
    numerator, lengths = source(scale, 0), source(scale, 1)
    if _operator(lengths) != "StridedSlice":
        return False
    shape = source(lengths, 0)
    is_own_shape = _operator(shape) == "Shape" and source(shape, 0) == source(node, 0)
    is_own_size = numerator == size or (_constant(size) is not None and _constant(size) == _constant(numerator))
    is_height_and_width = (_constant(source(lengths, 1)), _constant(source(lengths, 2))) == ([1], [3])
    return is_own_shape and is_own_size and is_height_and_width


def _operator(node: Any) -> str:
    return "" if isinstance(node, str) else str(node.op)


def _constant(node: Any) -> object:
    return tf.make_ndarray(node.attr["value"].tensor).tolist() if _operator(node) == "Const" else None
