"""An exported program to ONNX, by PyTorch's own exporter."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
import torch

from halfpixel import progress
from halfpixel.errors import HalfpixelError, summary
from halfpixel.graph import markers
from halfpixel.graph.editing import name_ends
from halfpixel.graph.metadata import MODULE_KEY
from halfpixel.graph.operators import MarkedResize
from halfpixel.graph.traversal import all_nodes
from halfpixel.graph.values import names_in
from halfpixel.shapes.declaration import Declaration
from halfpixel.sources.export import Export, require_converted
from halfpixel.sources.torch import fx, internals, marking
from halfpixel.sources.torch.guards import broken_guards
from halfpixel.sources.torch.rounded_sizes import store_rounded_sizes
from halfpixel.sources.torch.symbols import Symbols
from halfpixel.sources.user_code import line_in

_LOWEST_OPSET = 18
_LOST = (
    "PyTorch has decomposed a resize into plain arithmetic, which is converted as it is; "
    "call interpolate and not ATen's own operators, and save a .pt2 undecomposed"
)


def export_program(program: Any, declaration: Declaration, outputs: Sequence[str], opset: int, prefix: str) -> Export:
    """Export with each resize marked. `prefix` is the path of the user's model within the exported module."""
    if opset < _LOWEST_OPSET:
        raise HalfpixelError(f"PyTorch's exporter writes opset {_LOWEST_OPSET} or later, not {opset}")
    guards = broken_guards(Symbols(fx.fake_inputs(program), declaration))
    exported = _translated(program, opset)
    model, lowered = exported.model, exported.exported_program
    _drop_written_outputs(model, lowered)

    # Nodes can be traced to the program's only until the optimiser has run.
    symbols, translation = Symbols(fx.fake_inputs(lowered), declaration), internals.Translation(model, lowered)
    translation.require_module_paths()
    ledger = markers.Ledger[MarkedResize]()
    for node in filter(markers.is_placeholder, all_nodes(model)):
        ledger.enter(node, marking.read_resize(translation.original_of(node), symbols, prefix))
    store_rounded_sizes(model, lowered, translation, symbols, prefix)
    exported.optimize()

    model = exported.model
    if model.opset_imports[""] != opset:
        raise HalfpixelError(f"PyTorch's exporter can't write this model in opset {opset}; use {_LOWEST_OPSET}")
    for node, resize in ledger.collect(model):
        markers.mark(model, node, resize)
    _tidy(model, prefix)
    require_converted(model)
    name_ends(model, list(declaration.specs), outputs)
    has_lost_resize = any(map(_is_rest_of_resize, lowered.graph.nodes))
    return Export(model, guards=guards, notes=[_LOST] if has_lost_resize else [])


def _translated(program: Any, opset: int) -> Any:
    """The exporter's `ONNXProgram`, not yet optimised."""
    progress.step("Exporting to ONNX")
    table = marking.translation_table()
    try:
        return torch.onnx.export(
            program, custom_translation_table=table, opset_version=opset, optimize=False, verbose=False
        )
    except Exception as error:
        # The outer errors are pages of advice. The first cause has the model's stack, and the last says what is wrong.
        line = line_in(str(error.__cause__))
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        where = f" at {line}" if line else ""
        raise HalfpixelError(f"PyTorch's exporter can't convert the model{where}: {summary(cause)}") from error


def _is_rest_of_resize(node: Any) -> bool:
    """Whether the node is the indexing that a decomposed resize comes down to."""
    return node.op == "call_function" and "index" in str(node.target) and "upsample" in internals.origin_of(node)


def _drop_written_outputs(model: ir.Model, program: Any) -> None:
    """Buffers and inputs that the model writes to come out as the first outputs, and the source doesn't return them."""
    while len(model.graph.outputs) > sum(fx.returns_tensors(program)):
        model.graph.outputs.pop(0)


def _tidy(model: ir.Model, prefix: str) -> None:
    """Keep each node's module path, and drop the stack traces, which hold paths of the user's machine."""
    for node in all_nodes(model):
        path = fx.without_prefix(internals.module_path_of(node), prefix)
        node.metadata_props.clear()
        if path:
            node.metadata_props[MODULE_KEY] = path
    graph = model.graph
    graph.metadata_props.clear()
    for value in (*graph.inputs, *graph.outputs, *graph.initializers.values()):
        value.metadata_props.clear()
    # Weights get the names that they have in the user's model.
    taken = names_in(graph.all_nodes())
    for name, value in list(graph.initializers.items()):
        own = name.removeprefix(f"{prefix}.")
        if prefix and own not in taken:
            value.name = own
