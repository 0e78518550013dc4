"""Markers: how a source says which nodes are resizes, and what each means.

A marked node carries its operator in `node.meta`, which onnx-ir keeps through cloning and inlining and never saves.
It is either a Resize of somebody's file, or a placeholder in our own domain that an exporter wrote in place of one.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Generic, TypeVar

import onnx
import onnx_ir as ir

from halfpixel.graph.metadata import module_path
from halfpixel.graph.operators import MarkedOperator
from halfpixel.graph.traversal import all_nodes

DOMAIN = "halfpixel"
OP_TYPE = "Marker"
VERSION = 1
_OPERATOR_KEY = "halfpixel.operator"
# The placeholder's one attribute. It also keeps an optimiser from merging two placeholders that read the same tensor.
NUMBER_ATTRIBUTE = "halfpixel_number"

Entry = TypeVar("Entry")


def placeholder(inputs: Sequence[ir.Value], name: str, output: ir.Value) -> ir.Node:
    """A new node of our own domain, which is still to be marked."""
    return ir.node(OP_TYPE, inputs, domain=DOMAIN, name=name, outputs=[output])


def is_placeholder(node: ir.Node) -> bool:
    return (node.domain, node.op_type) == (DOMAIN, OP_TYPE)


def mark(model: ir.Model, node: ir.Node, operator: MarkedOperator) -> None:
    """Say what a node of the model stands for."""
    node.meta[_OPERATOR_KEY] = operator
    if is_placeholder(node):
        # Without the import, ONNX's shape inference gives up on the whole model.
        model.opset_imports[DOMAIN] = VERSION


def name_by_module(model: ir.Model) -> None:
    """Name each node after its module and its operator, as in `layer1.0.conv1/Conv`. Profilers show these names too."""
    counts = Counter[str]()
    for node in model.graph.all_nodes():
        stem = f"{module_path(node)}/{'Resize' if is_placeholder(node) else node.op_type}"
        node.name = f"{stem}_{counts[stem]}" if counts[stem] else stem
        counts[stem] += 1


def operator_of(node: ir.Node) -> MarkedOperator | None:
    """What the node stands for, if it is marked."""
    return node.meta.get(_OPERATOR_KEY)


def marked(model: ir.Model) -> dict[ir.Node, MarkedOperator]:
    """Every marked node with its operator, in the model's order."""
    return {node: node.meta[_OPERATOR_KEY] for node in all_nodes(model) if _OPERATOR_KEY in node.meta}


def clear(model: ir.Model) -> None:
    """Take off the marks and our domain's import, once no placeholder is left."""
    for node in marked(model):
        del node.meta[_OPERATOR_KEY]
    model.opset_imports.pop(DOMAIN, None)


def opset_id() -> onnx.OperatorSetIdProto:
    """Our domain's import, for an exporter that wants to know of it."""
    return onnx.helper.make_opsetid(DOMAIN, VERSION)


def schema() -> onnx.defs.OpSchema:
    """The placeholder's schema, for an exporter that wants one: any inputs, and one output."""
    parameter, options = onnx.defs.OpSchema.FormalParameter, onnx.defs.OpSchema.FormalParameterOption
    any_tensor = onnx.defs.get_schema("Shape", 18).type_constraints[0].allowed_type_strs
    return onnx.defs.OpSchema(
        OP_TYPE,
        DOMAIN,
        VERSION,
        inputs=[parameter("inputs", "T", param_option=options.Variadic, is_homogeneous=False)],
        outputs=[parameter("y", "T")],
        type_constraints=[("T", any_tensor, "")],
    )


class Ledger(Generic[Entry]):
    """Carries what is known about each call through a tool that keeps only ONNX's own fields.

    The tool sees a placeholder with a number, and `collect` trades the numbers back.
    """

    def __init__(self) -> None:
        self._calls: list[Entry] = []

    def issue(self, call: Entry) -> int:
        """The number that this call's placeholder must carry, as its `NUMBER_ATTRIBUTE`."""
        self._calls.append(call)
        return len(self._calls) - 1

    def enter(self, node: ir.Node, call: Entry) -> None:
        """Make the node a placeholder, if it isn't one, and give it this call's number."""
        node.domain, node.op_type = DOMAIN, OP_TYPE
        node.attributes[NUMBER_ATTRIBUTE] = ir.AttrInt64(NUMBER_ATTRIBUTE, self.issue(call))

    def collect(self, model: ir.Model) -> list[tuple[ir.Node, Entry]]:
        """Each numbered node of the model, with its call."""
        found = []
        for node in all_nodes(model):
            if node.op_type == OP_TYPE and NUMBER_ATTRIBUTE in node.attributes:
                # In a branch, tf2onnx forgets the domain.
                node.domain = DOMAIN
                found.append((node, self._calls[node.attributes.pop(NUMBER_ATTRIBUTE).as_int()]))
        return found
