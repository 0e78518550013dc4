"""Mark the Resize nodes of somebody's file: as sound, or with the fault for which each must be rewritten."""

from collections.abc import Sequence

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from halfpixel.convert.passes.base import Pass, resizes_are_marked
from halfpixel.convert.planning.faults import fault_of
from halfpixel.graph import markers
from halfpixel.graph.operators import Location, MarkedResize, SoundResize
from halfpixel.graph.values import label
from halfpixel.runtimes.targets import Target
from halfpixel.sources.onnx.finding import read_resizes
from halfpixel.sources.onnx.reading import Reading


class MarkResizesPass(Pass):
    """Mark each Resize. A function is inlined only if its callers need one of its resizes written in different ways."""

    gives = (resizes_are_marked,)

    def __init__(self, target: Target) -> None:
        self._target = target

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        found = read_resizes(model)
        while split := {node for node, readings in found.items() if self._needs_several_forms(readings)}:
            owners = [function for function in model.functions.values() if split.intersection(function.all_nodes())]
            InlinePass(criteria=owners.__contains__)(model)
            found = read_resizes(model)
        for node, readings in found.items():
            markers.mark(model, node, self._marked(node, readings))
        return ir.passes.PassResult(model, modified=bool(found))

    def _needs_several_forms(self, readings: Sequence[Reading]) -> bool:
        differ = len({reading.resize for reading in readings}) > 1
        return differ and any(fault_of(reading, self._target) for reading in readings)

    def _marked(self, node: ir.Node, readings: Sequence[Reading]) -> MarkedResize:
        """By the first call that has a fault, or else by the first."""
        location = Location(label(node))
        for reading in readings:
            if fault := fault_of(reading, self._target):
                return MarkedResize(reading.resize, reading.call, location, reading.operands, fault=fault)
        return SoundResize(readings[0].resize, readings[0].call, location, readings[0].operands)
