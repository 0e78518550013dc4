"""Give a file the inputs that the user asks for: some pinned, some as integers, and none that would be ignored."""

from collections.abc import Mapping

import onnx_ir as ir

from halfpixel.graph.editing import cast_node, prepend
from halfpixel.graph.size_inputs import names_behind, size_inputs
from halfpixel.graph.subgraphs import SEPARATE_WEIGHTS
from halfpixel.graph.traversal import is_resize
from halfpixel.sources.interface import Interface
from halfpixel.sources.request import Request


def settle_defaults(model: ir.Model, request: Request) -> list[str]:
    """Make each input that has a default a real input or a constant, where that matters. Returns a note on each change.

    ONNX Runtime lets its caller override a default. TensorRT doesn't, and neither does a table that is made from one.
    """
    graph = model.graph
    defaults = [value for value in graph.inputs if value.name in graph.initializers]
    named = {*request.constants, *request.artefact_inputs}
    named.update(*(given for given in (request.shapes, request.examples) if isinstance(given, Mapping)))
    deciding: set[str | None] = set()
    if defaults and model.ir_version >= SEPARATE_WEIGHTS:
        amounts = [value for node in graph.all_nodes() if is_resize(node) for value in node.inputs[1:]]
        deciding = {*size_inputs(model), *names_behind(amounts)}

    notes = []
    for value in defaults:
        if value.name in named:
            del graph.initializers[str(value.name)]
            value.const_value = None
        elif value.name in deciding:
            graph.inputs.remove(value)
            notes.append(f"input '{value.name}' is pinned to its default; to keep it, give its shape by name")
    return notes


def apply_interface(model: ir.Model, interface: Interface) -> None:
    """Put a Constant in the place of each pinned input, and a Cast behind each that is declared as integers."""
    graph, first = model.graph, []
    inputs = {str(value.name): value for value in graph.inputs}
    for name, array in interface.pinned.items():
        constant = ir.node("Constant", [], {"value": ir.tensor(array)}, name=f"{name}/Constant")
        constant.outputs[0].name, constant.outputs[0].type = name, inputs[name].type
        inputs[name].replace_all_uses_with(constant.outputs[0], replace_graph_outputs=True)
        graph.inputs.remove(inputs[name])
        first.append(constant)
    for name in interface.casts:
        value = inputs[interface.own_names[name]]
        assert value.dtype is not None
        cast = cast_node(ir.Value(shape=value.shape), value.dtype, f"{value.name}/float")
        value.replace_all_uses_with(cast.outputs[0], replace_graph_outputs=True)
        cast.replace_input_with(0, value)
        value.type = ir.TensorType(ir.DataType.from_numpy(interface.declaration.specs[name].dtype.numpy))
        first.append(cast)
    prepend(graph, first)
