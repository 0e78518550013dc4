"""Look inside a running graph: read its inner values, and run its resizes alone."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from halfpixel.graph.constants import constant_of
from halfpixel.graph.subgraphs import Subgraph
from halfpixel.graph.traversal import values_read
from halfpixel.runtimes.onnxruntime import OnnxRuntimeRunner
from halfpixel.shapes.declaration import Tensors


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
        reads = dict.fromkeys(value for node in subgraph.nodes for value in values_read(node) if value not in given)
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
    computed = {
        str(value.name): value
        for value in wanted
        if value.producer() and ir.convenience.get_const_tensor(value) is None
    }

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
        return {value: known[value.name] if value.name in known else np.asarray(constant_of(value)) for value in wanted}

    return read


def inner_tensors(model: ir.Model, feeds: Tensors) -> Iterator[tuple[ir.Node, np.ndarray]]:
    """Each node's floating-point result, in the graph's order."""
    nodes = [node for node in model.graph if node.op_type != "Constant" and node.outputs and node.outputs[0].name]
    seen = exposing(model, [node.outputs[0] for node in nodes])(feeds)
    for node in nodes:
        tensor = seen.pop(node.outputs[0])
        if isinstance(tensor, np.ndarray) and "float" in tensor.dtype.name:
            yield node, tensor


def run_alone(subgraph: Subgraph, x: np.ndarray) -> SubgraphRun | None:
    """None where a side input is no constant."""
    sides = [constant_of(value) for value in subgraph.side_inputs]
    if any(side is None for side in sides):
        return None
    run = SubgraphRun(subgraph, x, x, tuple(side for side in sides if side is not None))
    return SubgraphRun(subgraph, x, run.rerun(x), run.sides)
