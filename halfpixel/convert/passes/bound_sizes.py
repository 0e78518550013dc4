"""Show TensorRT that a Resize's computed sizes are not negative. It refuses to build where it can't prove that."""

import numpy as np
import onnx_ir as ir

from halfpixel.convert.passes.base import Pass, markers_are_lowered
from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.constants import constant_of
from halfpixel.graph.size_inputs import size_inputs
from halfpixel.graph.traversal import all_nodes, bodies_of, is_resize, upstream
from halfpixel.graph.values import label, names_in
from halfpixel.resize.arrays import quotient

_SIZES = 3
# What may take something away from a length, as padding to a multiple does.
_SUBTRACTING = ("Sub", "Neg", "Mod", "Abs")
# On the node that gives the bounded sizes.
_BOUNDED_KEY = "halfpixel.bounded"


class BoundSizesPass(Pass):
    """Write such sizes as `max(sizes · n / n, 0)`, where `n` is the input's shape.

    The builder drops a plain Max, since one of its stages can prove what a later one can't.
    """

    needs = (markers_are_lowered,)

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        doubts = _doubtful_steps(model)
        doubtful = [node for node in all_nodes(model) if is_resize(node) and _has_doubtful_sizes(node, doubts)]
        taken = names_in(all_nodes(model))
        for node in doubtful:
            image, given = node.inputs[0], node.inputs[_SIZES]
            assert image is not None and given is not None
            builder = NodeBuilder(f"{label(node)}/sizes", model.opset_imports[""], taken=taken)
            lengths = builder.op("Shape", builder.tensor(image), dtype=np.int64)
            if axes := node.attributes.get_ints("axes"):
                lengths = builder.op("Gather", lengths, np.array(axes, np.int64))
            # An empty batch would divide by zero.
            n = np.maximum(lengths, 1)
            bounded = builder.typed(np.maximum(quotient(builder.tensor(given, np.int64) * n, n), 0), np.int64)
            builder.nodes[-1].metadata_props[_BOUNDED_KEY] = "1"
            node.prepend(builder.nodes)
            node.replace_input_with(_SIZES, bounded.value)
        return ir.passes.PassResult(model, modified=bool(doubtful))


def _has_doubtful_sizes(node: ir.Node, doubts: set[ir.Node]) -> bool:
    sizes = node.inputs[_SIZES] if len(node.inputs) > _SIZES else None
    last = sizes.producer() if sizes else None
    if last is None or _BOUNDED_KEY in last.metadata_props or constant_of(sizes) is not None:
        return False
    # A length may be that of a tensor that was padded, so the search goes on through Shape.
    return not doubts.isdisjoint(upstream([sizes], stops_at=lambda node: False))


def _doubtful_steps(model: ir.Model) -> set[ir.Node]:
    """The nodes that compute with lengths alone, and that subtract or look a result up in a table."""
    sizes = size_inputs(model)
    from_lengths = {value for value in model.graph.inputs if value.name in sizes}
    constants: set[ir.Value] = set()
    found = set()
    for node in all_nodes(model):
        varying = [x for x in node.inputs if x is not None and x not in constants and not x.is_initializer()]
        if not varying and not bodies_of(node):
            constants.update(node.outputs)
        elif node.op_type == "Shape" or from_lengths.issuperset(varying):
            from_lengths.update(node.outputs)
            if node.op_type in _SUBTRACTING or (node.op_type == "Gather" and node.inputs[0] not in varying):
                found.add(node)
    return found
