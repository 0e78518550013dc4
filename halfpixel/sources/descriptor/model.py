"""One resize call as a source."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from halfpixel.graph.editing import new_model
from halfpixel.graph.markers import marker
from halfpixel.graph.operators import Location, MarkedResize
from halfpixel.graph.values import typed_value
from halfpixel.mappings.descriptors import parse_descriptor
from halfpixel.resize.allowances import levels_off
from halfpixel.runtimes.targets import Target
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import UNKNOWN, DType
from halfpixel.sources.descriptor import oracle
from halfpixel.sources.export import Export
from halfpixel.sources.interface import Interface, named_examples
from halfpixel.sources.request import Request
from halfpixel.sources.source import ObservedCall, Observer, Source


class DescriptorSource(Source):
    def __init__(self, descriptor: Any, request: Request) -> None:
        self.call = parse_descriptor(descriptor)
        own = self.call.resize().input
        # Declared shapes replace the descriptor's own.
        stated = own if request.shapes is None else replace(own, dims=(UNKNOWN,) * own.rank)
        interface = Interface.of(request, {"input": stated}, named_examples(request, ["input"]))
        self.declaration, self.examples = interface.declaration, interface.examples
        ((self._input, spec),) = self.declaration.specs.items()
        self.call = self.call.with_input(spec)
        self._request = request
        (self._output,) = self.named_outputs(spec, lambda leaf: True)
        self.label, self.is_real = str(self.call), oracle.is_runnable(self.call)

    def export(self, opset: int, target: Target) -> Export:
        resize = self.call.resize()
        x = typed_value(self._input, resize.input)
        node = marker([x], "resize", typed_value(self._output, resize.output))
        graph = ir.Graph([x], node.outputs, nodes=[node], opset_imports={"": opset}, name="resize")
        return Export(new_model(graph), {node: MarkedResize(resize, str(self.call), descriptor=self.call)})

    def run(self, inputs: Tensors, observer: Observer | None = None) -> Tensors:
        x, rerun = inputs[self._input], partial(oracle.run, self.call)
        y = rerun(x)
        if observer and observer.resize:
            observer.resize(ObservedCall(Location(), str(self.call), x, y, rerun, self._levels(y)))
        return {self._output: y}

    def _levels(self, y: np.ndarray) -> int:
        return 0 if DType.of(y.dtype).is_float else levels_off(self.call.resize())
