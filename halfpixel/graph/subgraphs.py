"""The parts of an ONNX graph that resize: find them, see what passes through them, and run them alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, ShapeInferencePass

from halfpixel.graph.metadata import FOLDED_KEY, RESIZE_INPUT_KEY
from halfpixel.graph.traversal import bodies_of, values_read
from halfpixel.graph.values import label

_RESIZES = ("Resize", "Upsample")
# What other exporters make of adaptive pooling. Most such nodes are no resize.
_POOLINGS = ("AveragePool", "GlobalAveragePool", "ReduceMean")


def inlined(model: ir.Model) -> ir.Model:
    """A copy without functions, whose weights are shared."""
    model = model.clone()
    if model.functions:
        InlinePass()(model)
    return model


def with_types(model: ir.Model) -> ir.Model:
    if any(value.dtype is None for node in model.graph for value in node.outputs):
        ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(model)
    # Only the types are wanted: an inferred shape may be wrong, and ONNX Runtime would hold the graph to it.
    for node in model.graph.all_nodes():
        for value in node.outputs:
            value.shape = value.shape if value.is_graph_output() or node.domain else None
    return model


@dataclass(frozen=True)
class Subgraph:
    model: ir.Model
    node: ir.Node  # The last one.
    entry: ir.Value | None  # None for a resize that was folded into a constant.
    nodes: tuple[ir.Node, ...] = ()
    # What the nodes read besides the entry and constants, such as sizes.
    side_inputs: tuple[ir.Value, ...] = ()

    @property
    def name(self) -> str:
        return label(self.node)

    @property
    def exit(self) -> ir.Value:
        return self.node.outputs[0]

    @property
    def is_pooling(self) -> bool:
        return self.node.op_type in _POOLINGS and RESIZE_INPUT_KEY not in self.node.metadata_props


def find(model: ir.Model) -> list[Subgraph]:
    """In the main graph, in its order. Metadata may say where a region begins; a lone node is found without it."""
    graph = model.graph
    values = ir.convenience.create_value_mapping(graph, include_subgraphs=False)
    order = {node: position for position, node in enumerate(graph)}
    found: list[Subgraph] = []
    for node in graph:
        hinted = values.get(node.metadata_props.get(RESIZE_INPUT_KEY, ""))
        subgraph = _between(model, hinted, node, order) if hinted else None
        if subgraph is None and node.domain == "" and node.op_type in _RESIZES + _POOLINGS and node.inputs[0]:
            subgraph = _between(model, node.inputs[0], node, order)
        if subgraph is None and FOLDED_KEY in node.metadata_props and node.op_type == "Constant":
            subgraph = Subgraph(model, node, None)
        found += filter(None, [subgraph])
    inner = {node for subgraph in found for node in subgraph.nodes if node is not subgraph.node}
    return [subgraph for subgraph in found if subgraph.node not in inner]


def in_branches(model: ir.Model, found: Sequence[Subgraph]) -> list[str]:
    """The resizes that `find` can't reach, less the branches of those that it has found."""
    covered = {node for subgraph in found for node in subgraph.nodes}
    bodies = [body for node in model.graph if node not in covered for body in bodies_of(node)]
    nested = [node for body in bodies for node in body.all_nodes()]
    return [label(node) for node in nested if node.op_type in _RESIZES or RESIZE_INPUT_KEY in node.metadata_props]


def _between(model: ir.Model, entry: ir.Value, last: ir.Node, order: dict[ir.Node, int]) -> Subgraph | None:
    """The nodes on the paths from `entry` to `last`."""
    start = order.get(entry.producer(), -1)  # type: ignore[arg-type]
    ancestors, pending = set(), [last]
    while pending:
        node = pending.pop()
        if node not in ancestors and order[node] > start:
            ancestors.add(node)
            pending += filter(None, (value.producer() for value in values_read(node)))
    reached, nodes, sides = {entry}, [], []
    for node in sorted(ancestors, key=order.__getitem__):
        if reached.intersection(values_read(node)):
            reached.update(node.outputs)
            nodes.append(node)
            sides += [
                value
                for value in values_read(node)
                if value not in reached and ir.convenience.get_const_tensor(value) is None
            ]
    return Subgraph(model, last, entry, tuple(nodes), tuple(dict.fromkeys(sides))) if last in nodes else None
