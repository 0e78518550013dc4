"""The parts of an ONNX graph that resize: find them, see what passes through them, and run them alone."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, RemoveUnusedNodesPass, ShapeInferencePass

from halfpixel.graph.markers import FOLDED_KEY, RESIZE_INPUT_KEY
from halfpixel.graph.values import constant_of, label
from halfpixel.runtimes.onnxruntime import OnnxRuntimeRunner
from halfpixel.shapes.declaration import Tensors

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

    def run_alone(self, x: np.ndarray) -> SubgraphRun | None:
        """None where a side input is no constant."""
        sides = [constant_of(value) for value in self.side_inputs]
        if any(side is None for side in sides):
            return None
        run = SubgraphRun(self, x, x, tuple(side for side in sides if side is not None))
        return SubgraphRun(self, x, run.rerun(x), run.sides)


@dataclass(frozen=True)
class SubgraphRun:
    """What passed through a region in one run of the model."""

    subgraph: Subgraph
    input: np.ndarray | None
    output: np.ndarray
    sides: tuple[np.ndarray, ...] = ()

    def rerun(self, x: np.ndarray) -> np.ndarray:
        assert self.input is not None
        (y,) = self._session.run({self._session.inputs[0]: x.astype(self.input.dtype, copy=False)}).values()
        return y

    def model(self) -> ir.Model:
        """The region's own nodes, for an input of this shape, with the side inputs as constants."""
        subgraph, whole = self.subgraph, self.subgraph.model
        assert subgraph.entry is not None and self.input is not None
        given = [subgraph.entry, *subgraph.side_inputs]
        reads = dict.fromkeys(value for node in subgraph.nodes for value in _reads(node) if value not in given)
        constants = [node for value in reads if (node := value.producer()) and node.op_type == "Constant"]
        weights = [value for value in reads if value.is_initializer()]
        view = ir.GraphView(
            given, [subgraph.exit], nodes=[*constants, *subgraph.nodes], initializers=weights, name="region"
        )
        graph = view.clone()
        entry, *sides = graph.inputs
        for value, array in zip(sides, self.sides, strict=True):
            graph.inputs.remove(value)
            value.const_value = ir.tensor(array, name=value.name)
            graph.register_initializer(value)
        graph.initializers.pop(str(entry.name), None)
        entry.const_value, entry.shape = None, ir.Shape(self.input.shape)
        entry.dtype = ir.DataType.from_numpy(self.input.dtype)
        for node in graph:
            node.outputs[0].shape = None
        graph.opset_imports.update({"": whole.opset_imports[""]})
        return ir.Model(graph, ir_version=max(whole.ir_version, 4))

    @cached_property
    def _session(self) -> OnnxRuntimeRunner:
        return OnnxRuntimeRunner(self.model(), optimises=False)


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
    bodies = [body for node in model.graph if node not in covered for body in _bodies(node)]
    nested = [node for body in bodies for node in body.all_nodes()]
    return [label(node) for node in nested if node.op_type in _RESIZES or RESIZE_INPUT_KEY in node.metadata_props]


class SubgraphObserver:
    """The model with these regions' ends as its outputs. That changes what gets fused, so it judges nothing."""

    def __init__(self, model: ir.Model, subgraphs: Sequence[Subgraph]) -> None:
        self.subgraphs = subgraphs
        wanted = [
            value for subgraph in subgraphs for value in (subgraph.entry, subgraph.exit, *subgraph.side_inputs) if value
        ]
        self._read = exposing(model, wanted)

    def run(self, feeds: Tensors) -> list[SubgraphRun]:
        seen = self._read(feeds)
        return [
            SubgraphRun(
                subgraph,
                seen[subgraph.entry] if subgraph.entry else None,
                seen[subgraph.exit],
                tuple(map(seen.__getitem__, subgraph.side_inputs)),
            )
            for subgraph in self.subgraphs
        ]


def exposing(model: ir.Model, wanted: Sequence[ir.Value]) -> Callable[[Tensors], dict[ir.Value, np.ndarray]]:
    """A function that runs the model and gives these of its values."""
    computed = {str(value.name): value for value in wanted if value.producer() and _stored(value) is None}

    @cache
    def session() -> OnnxRuntimeRunner:
        copy = model.clone()
        values = ir.convenience.create_value_mapping(copy.graph, include_subgraphs=False)
        copy.graph.outputs.clear()
        copy.graph.outputs.extend(values[name] for name in computed)
        RemoveUnusedNodesPass()(copy)
        return OnnxRuntimeRunner(copy, optimises=False)

    def read(feeds: Tensors) -> dict[ir.Value, np.ndarray]:
        known = feeds | (session().run(feeds) if computed else {})
        return {value: known[value.name] if value.name in known else _stored(value).numpy() for value in wanted}

    return read


def inner_tensors(model: ir.Model, feeds: Tensors) -> Iterator[tuple[ir.Node, np.ndarray]]:
    """Each node's floating-point result, in the graph's order."""
    nodes = [node for node in model.graph if node.op_type != "Constant" and node.outputs and node.outputs[0].name]
    seen = exposing(model, [node.outputs[0] for node in nodes])(feeds)
    for node in nodes:
        tensor = seen.pop(node.outputs[0])
        if isinstance(tensor, np.ndarray) and "float" in tensor.dtype.name:
            yield node, tensor


def downstream(values: Sequence[ir.Value]) -> set[ir.Value]:
    reached, pending = set(values), list(values)
    while pending:
        for reader in pending.pop().consumers():
            fresh = [value for value in reader.outputs if value not in reached and reader.op_type != "Shape"]
            reached.update(fresh)
            pending += fresh
    return reached


def _stored(value: ir.Value) -> Any:
    return ir.convenience.get_const_tensor(value)


def _bodies(node: ir.Node) -> list[ir.Graph]:
    return [attribute.as_graph() for attribute in node.attributes.values() if attribute.type is ir.AttributeType.GRAPH]


def _reads(node: ir.Node) -> list[ir.Value]:
    """Its inputs, and what its branches take from outside."""
    inner = [value for body in _bodies(node) for child in body.all_nodes() for value in child.inputs]
    return [value for value in (*node.inputs, *inner) if value is not None and value.graph is node.graph]


def _between(model: ir.Model, entry: ir.Value, last: ir.Node, order: dict[ir.Node, int]) -> Subgraph | None:
    """The nodes on the paths from `entry` to `last`."""
    start = order.get(entry.producer(), -1)  # type: ignore[arg-type]
    ancestors, pending = set(), [last]
    while pending:
        node = pending.pop()
        if node not in ancestors and order[node] > start:
            ancestors.add(node)
            pending += filter(None, (value.producer() for value in _reads(node)))
    reached, nodes, sides = {entry}, [], []
    for node in sorted(ancestors, key=order.__getitem__):
        if reached.intersection(_reads(node)):
            reached.update(node.outputs)
            nodes.append(node)
            sides += [value for value in _reads(node) if value not in reached and _stored(value) is None]
    return Subgraph(model, last, entry, tuple(nodes), tuple(dict.fromkeys(sides))) if last in nodes else None
