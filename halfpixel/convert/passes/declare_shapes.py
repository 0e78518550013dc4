"""The last touches to a converted model."""

import json

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from halfpixel.graph.metadata import SHAPES_KEY
from halfpixel.graph.values import declare
from halfpixel.shapes.declaration import Declaration
from halfpixel.sources.export import Export


def finish(export: Export, declaration: Declaration) -> None:
    """Somebody else's file is left alone, as far as it can be."""
    model = export.model
    if export.has_new_inputs or not export.is_repair:
        model.metadata_props[SHAPES_KEY] = json.dumps({name: str(spec) for name, spec in declaration.specs.items()})
    if not export.is_repair:
        RemoveUnusedNodesPass()(model)
        _name_lengths(model.graph, declaration)


def _name_lengths(graph: ir.Graph, declaration: Declaration) -> None:
    """Varying lengths take the declaration's names. The exporter's formulas, which no runtime reads, are dropped."""
    names: dict[str, int | ir.SymbolicDim] = {}
    for value, spec in zip(graph.inputs, declaration.specs.values(), strict=True):
        exported = list(value.shape or ())
        declare(value, spec)
        for old, new in zip(exported, value.shape or (), strict=False):
            if isinstance(old, ir.SymbolicDim) and old.value:
                names[old.value] = new
    for node in graph.all_nodes():
        for value in node.outputs:
            if value.shape is not None and not value.shape.is_static():
                value.shape = ir.Shape([n if isinstance(n, int) else names.get(str(n)) for n in value.shape])
