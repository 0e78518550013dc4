"""Write the declaration into the converted model."""

import onnx_ir as ir

from halfpixel.convert.passes.base import Pass, markers_are_lowered
from halfpixel.graph.metadata import store_input_specs
from halfpixel.graph.values import declare
from halfpixel.shapes.declaration import Declaration


class DeclareShapesPass(Pass):
    """Store the declared ranges as metadata, so that a check or a build needn't be told them again.

    With `renames_lengths`, varying lengths also take the declaration's names. The exporter's formulas, which no runtime
    reads, are then dropped.
    """

    needs = (markers_are_lowered,)

    def __init__(self, declaration: Declaration, *, renames_lengths: bool) -> None:
        self._declaration = declaration
        self._renames_lengths = renames_lengths

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        store_input_specs(model, self._declaration.specs)
        if self._renames_lengths:
            self._rename_lengths(model.graph)
        return ir.passes.PassResult(model, modified=True)

    def _rename_lengths(self, graph: ir.Graph) -> None:
        names: dict[str, int | ir.SymbolicDim] = {}
        for value, spec in zip(graph.inputs, self._declaration.specs.values(), strict=True):
            exported = list(value.shape or ())
            declare(value, spec)
            for old, new in zip(exported, value.shape or (), strict=False):
                if isinstance(old, ir.SymbolicDim) and old.value:
                    names[old.value] = new
        for node in graph.all_nodes():
            for value in node.outputs:
                if value.shape is not None and not value.shape.is_static():
                    value.shape = ir.Shape([n if isinstance(n, int) else names.get(str(n)) for n in value.shape])
