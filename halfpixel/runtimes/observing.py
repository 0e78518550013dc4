"""Look inside a running graph: read its inner values, and run its resizes alone.

Making a value an output changes what ONNX Runtime fuses, so a model's own outputs are never judged from here.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from halfpixel.errors import RunnerError
from halfpixel.graph.branches import branches
from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.constants import constant_of, is_stored
from halfpixel.graph.subgraphs import Subgraph
from halfpixel.graph.values import real_inputs
from halfpixel.runtimes.onnxruntime import OnnxRuntimeRunner
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import is_numeric

_RANKINGS = ("TopK", "ArgMax", "ArgMin")
COMPARISONS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal")


class ValueObserver:
    """Runs a model on the CPU, and gives these values of its main graph."""

    def __init__(self, model: ir.Model, wanted: Sequence[ir.Value]) -> None:
        self._model = model
        self._wanted = wanted
        self._computed = dict.fromkeys(str(value.name) for value in wanted if value.producer() and not is_stored(value))

    def run(self, feeds: Tensors) -> dict[ir.Value, np.ndarray]:
        known = feeds | (self._runner.run(feeds) if self._computed else {})
        return {
            value: known[value.name] if value.name in known else np.asarray(constant_of(value))
            for value in self._wanted
        }

    @cached_property
    def _runner(self) -> OnnxRuntimeRunner:
        model = self._model.clone()
        values = ir.convenience.create_value_mapping(model.graph, include_subgraphs=False)
        model.graph.outputs.clear()
        model.graph.outputs.extend(values[name] for name in self._computed)
        RemoveUnusedNodesPass()(model)
        for unused in [x for x in real_inputs(model.graph) if not x.uses()]:
            model.graph.inputs.remove(unused)
        return OnnxRuntimeRunner(model, optimises=False)


class PickObserver:
    """Runs a model on the CPU, and gives the indices that each TopK and its like picks, and each comparison's result.

    Near ties hang on the last bit, so the model keeps its own outputs and is optimised as usual.
    """

    def __init__(self, model: ir.Model) -> None:
        model = model.clone()
        picks = [node.outputs[-1] for node in model.graph if node.op_type in _RANKINGS or _compares_floats(node)]
        model.graph.outputs.extend([value for value in picks if not value.is_graph_output()])
        self._names = [str(value.name) for value in picks]
        self._runner = OnnxRuntimeRunner(model) if picks else None

    def run(self, feeds: Tensors) -> list[np.ndarray]:
        outputs = self._runner.run(feeds) if self._runner else {}
        return [outputs[name] for name in self._names]


def _compares_floats(node: ir.Node) -> bool:
    x = node.inputs[0] if node.op_type in COMPARISONS else None
    return x is not None and x.dtype is not None and x.dtype.is_floating_point()


def inner_tensors(model: ir.Model, feeds: Tensors) -> Iterator[tuple[ir.Node, np.ndarray]]:
    """Each node's result, if it is a tensor of numbers, in the graph's order."""
    nodes = [node for node in model.graph if node.op_type != "Constant" and node.outputs and node.outputs[0].name]
    seen = ValueObserver(model, [node.outputs[0] for node in nodes]).run(feeds)
    for node in nodes:
        tensor = seen.pop(node.outputs[0])
        if is_numeric(tensor):
            yield node, tensor


class ShapeObserver:
    """Gives the shape of each tensor of the main graph, without the memory that reading them all would take."""

    def __init__(self, model: ir.Model) -> None:
        self._inputs = real_inputs(model.graph)
        constants = [node.outputs[0] for node in model.graph if node.op_type == "Constant"]
        stored = {
            value: ir.convenience.get_const_tensor(value) for value in (*model.graph.initializers.values(), *constants)
        }
        self._known = {value: tensor.shape.numpy() for value, tensor in stored.items() if tensor is not None}

        copy, builder = model.clone(), NodeBuilder("halfpixel_count", model.opset_imports[""])
        self._computed, shapes = [], []
        for node, twin in zip(model.graph, copy.graph, strict=True):
            for value, copied in zip(node.outputs, twin.outputs, strict=True):
                if value not in self._known and isinstance(value.type, ir.TensorType):
                    self._computed.append(value)
                    shapes.append(builder.node("Shape", [copied], np.int64).value)
        copy.graph.extend(builder.nodes)
        copy.graph.outputs.clear()
        copy.graph.outputs.extend(shapes)
        self._runner = OnnxRuntimeRunner(copy, optimises=False) if shapes else None

    def run(self, feeds: Tensors) -> dict[ir.Value, Sequence[int]]:
        found = self._runner.run(feeds).values() if self._runner else []
        computed = {value: tuple(shape.tolist()) for value, shape in zip(self._computed, found, strict=True)}
        return {**self._known, **{value: feeds[str(value.name)].shape for value in self._inputs}, **computed}


@dataclass(frozen=True)
class SubgraphRun:
    """What passed through a resize's nodes in one run. `input` is None for one that was folded into a constant."""

    subgraph: Subgraph
    input: np.ndarray | None
    output: np.ndarray
    sides: tuple[np.ndarray, ...] = ()

    def model(self) -> ir.Model:
        """The resize alone, for an input of this shape."""
        assert self.input is not None
        return self.subgraph.as_model(self.input, self.sides)

    def without_values(self) -> SubgraphRun:
        """A copy that only runs again. Its input and its output keep their shapes and types, and take no memory."""

        def hollow(x: np.ndarray) -> np.ndarray:
            return np.broadcast_to(np.zeros((), x.dtype), x.shape)

        return replace(self, input=None if self.input is None else hollow(self.input), output=hollow(self.output))

    def rerun(self, x: np.ndarray) -> np.ndarray:
        """The resize alone on the CPU, on another input of this shape."""
        assert self.input is not None
        (y,) = self._runner.run({self._runner.inputs[0]: x.astype(self.input.dtype, copy=False)}).values()
        return y

    @cached_property
    def _runner(self) -> OnnxRuntimeRunner:
        return OnnxRuntimeRunner(self.model(), optimises=False)


class SubgraphObserver:
    """Runs a model on the CPU, and gives what passes through each of these subgraphs."""

    def __init__(self, model: ir.Model, subgraphs: Sequence[Subgraph]) -> None:
        self.subgraphs = subgraphs
        ends = [value for part in subgraphs for value in (part.entry, part.exit, *part.side_inputs) if value]
        self._values = ValueObserver(model, ends)

    def run(self, feeds: Tensors) -> list[SubgraphRun]:
        seen = self._values.run(feeds)
        runs = []
        for subgraph in self.subgraphs:
            x = seen[subgraph.entry] if subgraph.entry else None
            sides = tuple(seen[value] for value in subgraph.side_inputs)
            runs.append(SubgraphRun(subgraph, x, seen[subgraph.exit], sides))
        return runs


class BranchObserver:
    """Runs each branch and loop of a model that has resizes, and gives what passes through those."""

    def __init__(self, model: ir.Model) -> None:
        self._observers = [SubgraphObserver(branch.model, branch.resizes) for branch in branches(model)]

    def run(self, feeds: Tensors) -> list[SubgraphRun]:
        runs = []
        for observer in self._observers:
            # A branch needn't work on inputs that don't take it.
            with suppress(RunnerError):
                runs += observer.run(feeds)
        return runs


def run_alone(subgraph: Subgraph, x: np.ndarray) -> SubgraphRun | None:
    """Run a resize without the rest of its model. None if it needs the rest, for a side input that is no constant."""
    sides = []
    for value in subgraph.side_inputs:
        side = constant_of(value)
        if side is None:
            return None
        sides.append(side)
    runner = OnnxRuntimeRunner(subgraph.as_model(x, sides), optimises=False)
    (y,) = runner.run({runner.inputs[0]: x}).values()
    return SubgraphRun(subgraph, x, y, tuple(sides))
