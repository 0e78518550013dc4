"""An exported program to ONNX, by PyTorch's own exporter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes.common import IdentityEliminationPass

from halfpixel import progress
from halfpixel.errors import HalfpixelError, failing_as, located, summary
from halfpixel.graph import markers
from halfpixel.graph.editing import name_ends
from halfpixel.graph.metadata import MODULE_KEY
from halfpixel.graph.operators import Location, MarkedOperator
from halfpixel.graph.size_nodes import SizeWriter
from halfpixel.graph.traversal import all_nodes
from halfpixel.graph.values import names_in
from halfpixel.sizes.formulas import Formula
from halfpixel.sources.export import Export, require_converted
from halfpixel.sources.torch import fx, internals, marking
from halfpixel.sources.torch.operators import name_of
from halfpixel.sources.torch.stand_ins import SIZE, Numbering
from halfpixel.sources.user_code import line_in

_LOWEST_OPSET = 18
_LOST = (
    "PyTorch has decomposed a resize into plain arithmetic, which is converted as it is; "
    "call interpolate and not ATen's own operators, and save a .pt2 undecomposed"
)


@dataclass(frozen=True)
class _ComputedSize:
    formula: Formula
    location: Location


def export_program(program: Any, numbering: Numbering, outputs: Sequence[str], opset: int) -> Export:
    """Export a program that was recorded with these symbols, with each resize marked."""
    if opset < _LOWEST_OPSET:
        raise HalfpixelError(f"PyTorch's exporter writes opset {_LOWEST_OPSET} or later, not {opset}")
    _refuse_indices_of_maxima(program)
    _number_sizes(program, numbering)
    exported = _translated(program, opset)
    model, lowered, symbols = exported.model, exported.exported_program, numbering.symbols
    _drop_written_outputs(model, lowered)

    # Nodes can be traced to the program's only until the optimiser has run.
    translation = internals.Translation(model, lowered)
    translation.require_module_paths()
    ledger = markers.Ledger[MarkedOperator | _ComputedSize]()
    for node in filter(markers.is_placeholder, all_nodes(model)):
        original = translation.original_of(node)
        if original.target is SIZE:
            ledger.enter(node, _ComputedSize(numbering.formulas[original.args[0]], fx.location_of(original)))
        else:
            ledger.enter(node, marking.read_operator(original, symbols))
    with failing_as("PyTorch's exporter can't optimise its graph"):
        exported.optimize()

    model = exported.model
    if model.opset_imports[""] != opset:
        raise HalfpixelError(f"PyTorch's exporter can't write this model in opset {opset}; use {_LOWEST_OPSET}")
    sizes = SizeWriter(model.graph, symbols.algebra)
    for node, entry in ledger.collect(model):
        if isinstance(entry, _ComputedSize):
            with located(str(entry.location) or "the model"):
                node.resize_inputs(1)
                node.replace_input_with(0, sizes.value_of(entry.formula))
            node.domain, node.op_type = "", "Identity"
        else:
            markers.mark(model, node, entry)
    sizes.finish()
    IdentityEliminationPass()(model)
    _tidy(model)
    require_converted(model)
    name_ends(model, list(symbols.algebra.declaration.specs), outputs)
    has_lost_resize = any(map(_is_rest_of_resize, lowered.graph.nodes))
    return Export(model, notes=[_LOST] if has_lost_resize else [])


def _refuse_indices_of_maxima(program: Any) -> None:
    for node in fx.live_calls(program):
        if name_of(node.target).startswith("adaptive_max_pool"):
            raise HalfpixelError(
                f"{fx.location_of(node)}: the indices of adaptive max pooling can't be converted, only its maxima"
            )


def _number_sizes(program: Any, numbering: Numbering) -> None:
    """Put `SIZE` in the place of all arithmetic on the inputs' lengths."""
    for module in program.graph_module.modules():
        if not isinstance(module, torch.fx.GraphModule):
            continue
        for node in list(module.graph.nodes):
            value = node.meta.get("val")
            is_arithmetic = node.op == "call_function" and name_of(node.target) not in ("sym_size", "getitem")
            if is_arithmetic and isinstance(value, torch.SymInt | torch.SymFloat):
                size = numbering.symbols.size_of(value)
                if isinstance(size, Formula):
                    node.target, node.args, node.kwargs = SIZE, (numbering.number_of(size),), {}
        module.graph.eliminate_dead_code()
        module.recompile()


def _translated(program: Any, opset: int) -> Any:
    """The exporter's `ONNXProgram`, not yet optimised."""
    progress.step("Exporting to ONNX")
    table = marking.translation_table()
    # With these, PyTorch 2.9 would trace its own checks of the inputs too, and fail on them.
    program.example_inputs = None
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


def _tidy(model: ir.Model) -> None:
    """Keep each node's module path, and drop the stack traces, which hold paths of the user's machine."""
    for node in all_nodes(model):
        path = fx.without_prefix(internals.module_path_of(node))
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
        own = name.removeprefix(f"{fx.PREFIX}.")
        if own not in taken:
            value.name = own
