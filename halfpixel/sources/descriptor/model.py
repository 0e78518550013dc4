"""One resize call as a source."""

from dataclasses import replace
from functools import partial

import onnx_ir as ir

from halfpixel.graph import markers
from halfpixel.graph.editing import new_model
from halfpixel.graph.operators import Location, MarkedResize
from halfpixel.graph.values import typed_value
from halfpixel.mappings.descriptors import parse_descriptor
from halfpixel.resize import allowances
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import UNKNOWN
from halfpixel.sources.descriptor import oracle
from halfpixel.sources.export import Export
from halfpixel.sources.interface import Interface
from halfpixel.sources.request import Request
from halfpixel.sources.source import ObservedCall, Observer, Source


class DescriptorSource(Source):
    """A descriptor. It exports without its framework, and needs it only to run."""

    def __init__(self, document: object, request: Request) -> None:
        descriptor = parse_descriptor(document)
        own = descriptor.resize().input
        if request.shapes is not None:
            # Declared shapes replace the descriptor's own.
            own = replace(own, dims=(UNKNOWN,) * own.rank)
        interface = Interface.of_flat(request, {"input": own})
        ((self._input, spec),) = interface.declaration.specs.items()
        self._descriptor = descriptor.with_input(spec)
        super().__init__(str(self._descriptor), request, interface)
        (self._output,) = self.named_outputs(spec, lambda leaf: True)

    @property
    def is_real(self) -> bool:
        return oracle.is_runnable(self._descriptor)

    def export(self, opset: int) -> Export:
        resize = self._descriptor.resize()
        x = typed_value(self._input, resize.input)
        node = markers.placeholder([x], "resize", typed_value(self._output, resize.output))
        model = new_model(ir.Graph([x], node.outputs, nodes=[node], opset_imports={"": opset}, name="resize"))
        markers.mark(model, node, MarkedResize(resize, self.label, descriptor=self._descriptor))
        return Export(model)

    def _run(self, inputs: Tensors, observer: Observer) -> Tensors:
        x, call = inputs[self._input], partial(oracle.run, self._descriptor)
        y = call(x)
        if observer.resize:
            rules = self._descriptor.resize
            levels = allowances.levels_off(rules())
            y = observer.told_of(ObservedCall(Location(), self.label, x, y, call, levels, rules, is_replaceable=True))
        return {self._output: y}
