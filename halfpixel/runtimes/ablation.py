"""Measure what quantising each tensor does to a graph's outputs. A tensor's own rounding error doesn't tell."""

import heapq
from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.precision import LEARNED, data_values
from halfpixel.runtimes.onnxruntime import OnnxRuntimeRunner
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import is_numeric
from halfpixel.similarity import relative_noise

_SWITCHES = "halfpixel_quantised"


class Ablation:
    """A typed graph in which each pair of Q and DQ on data can be switched off, and some inputs for it.

    Attributes:
        model: The copy with the switches, as a further input.
    """

    def __init__(self, model: ir.Model, inputs: Sequence[Tensors]) -> None:
        self.model = model.clone()
        self._readers = _add_switches(self.model)
        self._inputs = inputs
        self._runner = OnnxRuntimeRunner(self.model)
        self._unquantised = [self._runner.run(self.switched(feeds)) for feeds in inputs]

    def switched(self, feeds: Tensors, on: range = range(0)) -> Tensors:
        """The feeds with which only the tensors of these numbers are quantised."""
        return feeds | {_SWITCHES: np.isin(np.arange(len(self._readers)), on)}

    def costliest(self, above: float = 0) -> Iterator[tuple[list[ir.Node], float]]:
        """Each tensor's readers and the noise that it makes alone, the most first. Halving spares most of the runs."""
        groups = [(-np.inf, 0, len(self._readers))] if self._readers else []
        while groups and -groups[0][0] > above:
            negated, start, stop = heapq.heappop(groups)
            if stop - start == 1 and np.isfinite(negated):
                yield self._readers[start], -negated
                continue
            middle = (start + stop) // 2
            for half in filter(None, [range(start, middle), range(middle, stop)]):
                heapq.heappush(groups, (-self._noise(half), half.start, half.stop))

    def _noise(self, on: range) -> float:
        """The noise in the worst output as a share of it, by its mean power over the inputs."""
        worst = []
        for feeds, wanted in zip(self._inputs, self._unquantised, strict=True):
            found = self._runner.run(self.switched(feeds, on))
            comparable = [name for name, x in wanted.items() if is_numeric(x) and x.shape == found[name].shape]
            worst.append(max((relative_noise(wanted[name], found[name]) for name in comparable), default=0))
        return float(np.nan_to_num(np.sqrt(np.mean(np.square(worst)))))


def _add_switches(model: ir.Model) -> list[list[ir.Node]]:
    """Put a Where behind each pair. Returns for each the layers that read it, or else its DequantizeLinear."""
    graph, data = model.graph, data_values(model.graph)
    quantisers = [node for node in graph if node.op_type == "QuantizeLinear" and node.inputs[0] in data]
    pairs = [(q.inputs[0], dq) for q in quantisers for dq in q.successors() if dq.op_type == "DequantizeLinear"]
    switches = ir.val(_SWITCHES, ir.DataType.BOOL, ir.Shape([len(pairs)]))
    graph.inputs.append(switches)
    readers = []
    for number, (original, dequantiser) in enumerate(pairs):
        assert original is not None
        readers.append([node for node in dequantiser.successors() if node.op_type in LEARNED] or [dequantiser])
        rounded = dequantiser.outputs[0]
        uses = rounded.uses()
        builder = NodeBuilder(f"{_SWITCHES}_{number}", model.opset_imports[""])
        is_on = builder.op("Gather", builder.tensor(switches), np.array(number))
        levels = builder.tensor(rounded)
        chosen = builder.op(
            "Where", is_on, levels, builder.typed(builder.tensor(original), levels.dtype), dtype=levels.dtype
        ).value
        dequantiser.append(builder.nodes)
        for node, position in uses:
            node.replace_input_with(position, chosen)
        if rounded.is_graph_output():
            graph.outputs[list(graph.outputs).index(rounded)] = chosen
    return readers
