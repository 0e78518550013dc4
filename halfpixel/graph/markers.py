"""What a loader hands over: an ONNX graph in which some nodes stand for resizes that are still to be planned."""

from collections.abc import Sequence

import onnx_ir as ir

from halfpixel.graph.traversal import all_nodes

MARKER_DOMAIN = "halfpixel"
MARKER_TYPE = "Marker"


def marker(inputs: Sequence[ir.Value], name: str, output: ir.Value) -> ir.Node:
    return ir.node(MARKER_TYPE, inputs, domain=MARKER_DOMAIN, name=name, outputs=[output])


def markers(model: ir.Model) -> list[ir.Node]:
    return [node for node in all_nodes(model) if (node.domain, node.op_type) == (MARKER_DOMAIN, MARKER_TYPE)]
