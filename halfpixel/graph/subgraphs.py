"""The parts of an ONNX graph that resize: find them, see what passes through them, and run them alone."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, RemoveUnusedNodesPass, ShapeInferencePass

from halfpixel.graph.markers import ENTRY_KEY, FOLDED_KEY
from halfpixel.graph.values import constant_of, label
from halfpixel.runtimes.onnxruntime import Session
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
class Region:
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
        return self.node.op_type in _POOLINGS and ENTRY_KEY not in self.node.metadata_props

    def run_alone(self, x: np.ndarray) -> Run | None:
        """None where a side input is no constant."""
        sides = [constant_of(value) for value in self.side_inputs]
        if any(side is None for side in sides):
            return None
        run = Run(self, x, x, tuple(side for side in sides if side is not None))
        return Run(self, x, run.rerun(x), run.sides)


@dataclass(frozen=True)
class Run:
    """What passed through a region in one run of the model."""

    region: Region
    input: np.ndarray | None
    output: np.ndarray
    sides: tuple[np.ndarray, ...] = ()

    def rerun(self, x: np.ndarray) -> np.ndarray:
        assert self.input is not None
        (y,) = self._session.run({self._session.inputs[0]: x.astype(self.input.dtype, copy=False)}).values()
        return y

    def model(self) -> ir.Model:
        """The region's own nodes, for an input of this shape, with the side inputs as constants."""
        region, whole = self.region, self.region.model
        assert region.entry is not None and self.input is not None
        given = [region.entry, *region.side_inputs]
        reads = dict.fromkeys(value for node in region.nodes for value in _reads(node) if value not in given)
        constants = [node for value in reads if (node := value.producer()) and node.op_type == "Constant"]
        weights = [value for value in reads if value.is_initializer()]
        view = ir.GraphView(
            given, [region.exit], nodes=[*constants, *region.nodes], initializers=weights, name="region"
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
    def _session(self) -> Session:
        return Session(self.model(), optimises=False)


def find(model: ir.Model) -> list[Region]:
    """In the main graph, in its order. Metadata may say where a region begins; a lone node is found without it."""
    graph = model.graph
    values = ir.convenience.create_value_mapping(graph, include_subgraphs=False)
    order = {node: position for position, node in enumerate(graph)}
    found: list[Region] = []
    for node in graph:
        hinted = values.get(node.metadata_props.get(ENTRY_KEY, ""))
        region = _between(model, hinted, node, order) if hinted else None
        if region is None and node.domain == "" and node.op_type in _RESIZES + _POOLINGS and node.inputs[0]:
            region = _between(model, node.inputs[0], node, order)
        if region is None and FOLDED_KEY in node.metadata_props and node.op_type == "Constant":
            region = Region(model, node, None)
        found += filter(None, [region])
    inner = {node for region in found for node in region.nodes if node is not region.node}
    return [region for region in found if region.node not in inner]


def in_branches(model: ir.Model, found: Sequence[Region]) -> list[str]:
    """The resizes that `find` can't reach, less the branches of those that it has found."""
    covered = {node for region in found for node in region.nodes}
    bodies = [body for node in model.graph if node not in covered for body in _bodies(node)]
    nested = [node for body in bodies for node in body.all_nodes()]
    return [label(node) for node in nested if node.op_type in _RESIZES or ENTRY_KEY in node.metadata_props]


class Exposed:
    """The model with these regions' ends as its outputs. That changes what gets fused, so it judges nothing."""

    def __init__(self, model: ir.Model, regions: Sequence[Region]) -> None:
        self.regions = regions
        wanted = [value for region in regions for value in (region.entry, region.exit, *region.side_inputs) if value]
        self._read = exposing(model, wanted)

    def run(self, feeds: Tensors) -> list[Run]:
        seen = self._read(feeds)
        return [
            Run(
                region,
                seen[region.entry] if region.entry else None,
                seen[region.exit],
                tuple(map(seen.__getitem__, region.side_inputs)),
            )
            for region in self.regions
        ]


def exposing(model: ir.Model, wanted: Sequence[ir.Value]) -> Callable[[Tensors], dict[ir.Value, np.ndarray]]:
    """A function that runs the model and gives these of its values."""
    computed = {str(value.name): value for value in wanted if value.producer() and _stored(value) is None}

    @cache
    def session() -> Session:
        copy = model.clone()
        values = ir.convenience.create_value_mapping(copy.graph, include_subgraphs=False)
        copy.graph.outputs.clear()
        copy.graph.outputs.extend(values[name] for name in computed)
        RemoveUnusedNodesPass()(copy)
        return Session(copy, optimises=False)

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


def _between(model: ir.Model, entry: ir.Value, last: ir.Node, order: dict[ir.Node, int]) -> Region | None:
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
    return Region(model, last, entry, tuple(nodes), tuple(dict.fromkeys(sides))) if last in nodes else None
