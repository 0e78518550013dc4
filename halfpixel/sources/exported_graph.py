"""See what a framework doesn't show as it runs: the resizes in its branches, and its inner tensors.

Both are read from the source's export, with the formula in the place of each resize. That is never the reference for
an output.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import onnx_ir as ir

from halfpixel.errors import ExportError, stage
from halfpixel.graph import markers
from halfpixel.graph.editing import infer_types, inlined
from halfpixel.graph.operators import Location, MarkedResize
from halfpixel.graph.stages import without_postprocessing
from halfpixel.graph.values import label
from halfpixel.resize import allowances
from halfpixel.runtimes.dithering import dithering_results
from halfpixel.runtimes.observing import BranchObserver, inner_tensors
from halfpixel.runtimes.onnxruntime import OnnxRuntimeRunner
from halfpixel.shapes.declaration import Tensors
from halfpixel.sources.onnx.formula import replace_with_formula
from halfpixel.sources.onnx.model import OnnxSource
from halfpixel.sources.source import ObservedCall, Source

# The one opset that every exporter writes.
_OPSET = 18


class ExportedGraph:
    """A source as its exporter sees it. It is exported only when that is needed, which may raise `ExportError`."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._dithered: dict[float, OnnxRuntimeRunner] = {}

    def resizes_in_branches(self, inputs: Tensors) -> list[ObservedCall]:
        """The resizes of each branch and loop, whether or not these inputs take it."""
        if isinstance(self._source.network, OnnxSource):
            return self._source.network.run_branches(self._source.fed(inputs))
        _, operators = self._exported
        calls = []
        for run in self._branch_observer.run(self._source.fed(inputs)):
            operator = operators[run.subgraph.exit.name]
            assert run.input is not None
            # The formula has no fixed point.
            levels = 0 if operator.resize.only_copies else allowances.ONE_LEVEL
            location, call = operator.location, operator.call
            calls.append(ObservedCall(location, call, run.input, run.output, run.rerun, levels, is_formula=True))
        return calls

    def inner_tensors(self, fed: Tensors) -> Iterator[tuple[Location, np.ndarray]]:
        """What each of the exporter's nodes computes, when the model is `fed` these inputs."""
        model, _ = self._exported
        for node, tensor in inner_tensors(model, fed):
            yield Location(label(node)), tensor

    @property
    def model(self) -> ir.Model:
        return self._exported[0]

    def run_dithered(self, fed: Tensors, share: float) -> Tensors:
        """The outputs, when each node's result is moved at random by up to this share of it."""
        if share not in self._dithered:
            self._dithered[share] = dithering_results(self.model, share)
        return self._dithered[share].run(fed)

    @cached_property
    def _exported(self) -> tuple[ir.Model, dict[str | None, MarkedResize]]:
        """The model, and what each formula stands for by its output's name."""
        with stage(ExportError):
            export = self._source.network.export(_OPSET)
        model, operators = without_postprocessing(inlined(export.model)), {}
        for node, operator in markers.marked(model).items():
            if isinstance(operator, MarkedResize):
                operators[node.outputs[0].name] = operator
                replace_with_formula(model, node, operator.resize, operator.operands)
        infer_types(model)
        return model, operators

    @cached_property
    def _branch_observer(self) -> BranchObserver:
        return BranchObserver(self._exported[0])
