"""A program as an optimised ONNX model."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir
from onnx_ir.passes.common import IdentityEliminationPass

from halfpixel.errors import HalfpixelError, failing_as, located
from halfpixel.graph import markers
from halfpixel.graph.editing import name_ends
from halfpixel.graph.metadata import MODULE_KEY
from halfpixel.graph.operators import Location
from halfpixel.graph.size_nodes import SizeWriter
from halfpixel.graph.traversal import all_nodes
from halfpixel.sizes.formulas import Formula
from halfpixel.sizes.paths import BranchPath
from halfpixel.sources.export import require_converted
from halfpixel.sources.torch.internals import torchlib
from halfpixel.sources.torch.internals.optimiser import optimise
from halfpixel.sources.torch.translating.functionalising import Program
from halfpixel.sources.torch.translating.main_graph import MainGraph
from halfpixel.sources.torch.translating.nodes import GraphWriter


def write_model(
    program: Program, path: BranchPath, outputs: Sequence[str], weight_names: Mapping[int, str], opset: int
) -> ir.Model:
    """The program as a graph that holds on a path, with a marker for each resize. `weight_names` goes by `id`."""
    main = MainGraph(path, weight_names, opset)
    model, graph = main.model, main.model.graph
    writer = GraphWriter(main, graph, {})
    writer.add_inputs(program.inputs)
    writer.write(program)
    if main.refusals:
        heading = [f"{len(main.refusals)} calls can't be converted:"] if len(main.refusals) > 1 else []
        raise HalfpixelError("\n  ".join([*heading, *main.refusals]))

    # The optimiser would change the arithmetic of sizes, so it sees each as an input.
    graph.inputs.extend(main.sizes.values())
    for node in all_nodes(model):
        model.opset_imports.setdefault(node.domain, node.version or 1)
    with failing_as("onnxscript can't optimise the graph"):
        optimise(model, opset)
    if model.opset_imports[""] != opset:
        raise HalfpixelError(f"onnxscript can't write this model in opset {opset}; use {torchlib.OPSET}")
    _compute_sizes(model.graph, list(main.sizes), main.first_readers, path)

    for node, operator in main.ledger.collect(model):
        markers.mark(model, node, operator)
    IdentityEliminationPass()(model)
    for node in all_nodes(model):
        for key in node.metadata_props.keys() - {MODULE_KEY}:
            del node.metadata_props[key]
    require_converted(model)
    name_ends(model, list(path.algebra.declaration.specs), outputs)
    return model


def _compute_sizes(
    graph: ir.Graph, sizes: list[Formula], readers: Mapping[Formula, Location], path: BranchPath
) -> None:
    """Replace the last inputs with nodes that compute these sizes."""
    placeholders = [graph.inputs.pop() for _ in sizes][::-1]
    writer = SizeWriter(graph, path.algebra)
    for size, placeholder in zip(sizes, placeholders, strict=True):
        if placeholder.uses():
            with located(str(readers[size]) or "the model"):
                placeholder.replace_all_uses_with(writer.value_of(size))
    writer.finish()
