"""The parts of an ONNX graph that resize: find them, and cut one out as a model of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from halfpixel.graph.constants import is_stored
from halfpixel.graph.metadata import FOLDED_KEY, RESIZE_INPUT_KEY
from halfpixel.graph.traversal import is_resize, values_read
from halfpixel.graph.values import label

# What other exporters make of adaptive pooling. Most such nodes are no resize.
_POOLINGS = ("AveragePool", "GlobalAveragePool", "ReduceMean")
# From this IR version on, a weight needn't be listed among the inputs.
SEPARATE_WEIGHTS = 4


@dataclass(frozen=True)
class Subgraph:
    """The nodes of one resize.

    Attributes:
        model: The model that they are part of.
        node: The last of them, which has the resize's name.
        entry: The tensor that is resized. None for a resize that was folded into a constant.
        nodes: All of them, in the graph's order.
        side_inputs: What they read besides the entry and constants, such as sizes.
    """

    model: ir.Model
    node: ir.Node
    entry: ir.Value | None
    nodes: tuple[ir.Node, ...] = ()
    side_inputs: tuple[ir.Value, ...] = ()

    @property
    def name(self) -> str:
        return label(self.node)

    @property
    def exit(self) -> ir.Value:
        return self.node.outputs[0]

    @property
    def is_pooling(self) -> bool:
        """Whether this is somebody's pooling node, which may or may not stand for a resize."""
        return self.node.op_type in _POOLINGS and RESIZE_INPUT_KEY not in self.node.metadata_props

    def as_model(self, x: np.ndarray, sides: Sequence[np.ndarray]) -> ir.Model:
        """The nodes alone, for an input of `x`'s type and shape, with these side inputs as constants."""
        assert self.entry is not None
        graph = self._cut_out([self.entry, *self.side_inputs])
        entry, *side_inputs = graph.inputs
        for value, array in zip(side_inputs, sides, strict=True):
            graph.inputs.remove(value)
            value.const_value = ir.tensor(array, name=value.name)
            graph.register_initializer(value)
        # A resized weight is probed like any other input.
        graph.initializers.pop(str(entry.name), None)
        entry.const_value = None
        entry.dtype, entry.shape = ir.DataType.from_numpy(x.dtype), ir.Shape(x.shape)
        for node in graph:
            node.outputs[0].shape = None
        graph.opset_imports[""] = self.model.opset_imports[""]
        return ir.Model(graph, ir_version=max(self.model.ir_version, SEPARATE_WEIGHTS))

    def _cut_out(self, inputs: Sequence[ir.Value]) -> ir.Graph:
        """A copy of the nodes and their constants. `ir.convenience.extract` would walk the whole model for each."""
        reads = dict.fromkeys(value for node in self.nodes for value in values_read(node) if value not in inputs)
        producers = filter(None, (value.producer() for value in reads))
        constants = [node for node in producers if node.op_type == "Constant"]
        weights = [value for value in reads if value.is_initializer()]
        nodes = [*constants, *self.nodes]
        return ir.GraphView(inputs, [self.exit], nodes=nodes, initializers=weights, name="resize").clone()


def find(model: ir.Model) -> list[Subgraph]:
    """The resizes of the main graph, in its order. Metadata may say where one begins; a lone node needs none."""
    values = ir.convenience.create_value_mapping(model.graph, include_subgraphs=False)
    order = {node: position for position, node in enumerate(model.graph)}
    found = list(filter(None, (_ending_at(node, model, values, order) for node in model.graph)))
    # One of our forms may hold a native Resize, which is no resize of its own.
    inner = {node for subgraph in found for node in subgraph.nodes if node is not subgraph.node}
    return [subgraph for subgraph in found if subgraph.node not in inner]


def _ending_at(
    node: ir.Node, model: ir.Model, values: Mapping[str, ir.Value], order: Mapping[ir.Node, int]
) -> Subgraph | None:
    """The resize whose last node this is, if there is one."""
    entry = values.get(node.metadata_props.get(RESIZE_INPUT_KEY, ""))
    if entry is not None and (subgraph := between(model, entry, node, order)):
        return subgraph
    is_lone = is_resize(node) or (node.domain == "" and node.op_type in _POOLINGS)
    if is_lone and node.inputs[0]:
        return between(model, node.inputs[0], node, order)
    if node.op_type == "Constant" and FOLDED_KEY in node.metadata_props:
        return Subgraph(model, node, None)
    return None


def between(model: ir.Model, entry: ir.Value, last: ir.Node, order: Mapping[ir.Node, int]) -> Subgraph | None:
    """The nodes on the paths from `entry` to `last`, or None if there is none. `order` numbers the nodes."""
    producer = entry.producer()
    start = -1 if producer is None else order[producer]
    ancestors, pending = set(), [last]
    while pending:
        node = pending.pop()
        if node not in ancestors and order[node] > start:
            ancestors.add(node)
            pending += filter(None, (value.producer() for value in values_read(node)))

    reached, nodes, sides = {entry}, [], []
    for node in sorted(ancestors, key=order.__getitem__):
        reads = values_read(node)
        if reached.intersection(reads):
            reached.update(node.outputs)
            nodes.append(node)
            sides += [value for value in reads if value not in reached and not is_stored(value)]
    return Subgraph(model, last, entry, tuple(nodes), tuple(dict.fromkeys(sides))) if last in nodes else None
