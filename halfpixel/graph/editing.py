"""Small changes to a graph that several passes and sources make."""

from collections.abc import Sequence

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import OutputFixPass

from halfpixel import __version__
from halfpixel.errors import HalfpixelError


def cast_node(value: ir.Value, dtype: ir.DataType, name: str) -> ir.Node:
    output = ir.Value(name=name, type=ir.TensorType(dtype), shape=value.shape)
    return ir.node("Cast", [value], {"to": int(dtype)}, outputs=[output], name=f"{name}/Cast")


def cast_after(node: ir.Node, value: ir.Value, computed: ir.DataType, shown: ir.DataType) -> ir.Value:
    """The node now computes `value` in one type, and its readers get it in another under the old name."""
    assert node.graph is not None
    name, value.name = str(value.name), f"{value.name}/{computed.name.lower()}"
    value.type = ir.TensorType(computed)
    cast = cast_node(ir.Value(shape=value.shape), shown, name)
    value.replace_all_uses_with(cast.outputs[0], replace_graph_outputs=True)
    cast.replace_input_with(0, value)
    node.graph.insert_after(node, cast)
    return cast.outputs[0]


def name_ends(model: ir.Model, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """Give the graph's inputs and outputs these names, which inner values then give up."""
    graph = model.graph
    if (len(graph.inputs), len(graph.outputs)) != (len(inputs), len(outputs)):
        raise HalfpixelError(
            f"the exporter made {len(graph.inputs)} inputs and {len(graph.outputs)} outputs of {[*inputs, *outputs]}"
        )
    OutputFixPass()(model)
    wanted = {*inputs, *outputs}
    inner = [value for node in graph.all_nodes() for value in node.outputs] + list(graph.initializers.values())
    for value in inner:
        if value.name in wanted:
            value.name = f"{value.name}/inner"
    for value, name in zip((*graph.inputs, *graph.outputs), (*inputs, *outputs), strict=True):
        value.name = name


def new_model(graph: ir.Graph) -> ir.Model:
    # Version 10 is the first with metadata on nodes.
    version = max(10, onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", graph.opset_imports[""])]))
    return ir.Model(graph, ir_version=version, producer_name="halfpixel", producer_version=__version__)
