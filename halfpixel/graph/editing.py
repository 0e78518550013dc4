"""Changes to a graph that several passes and sources make."""

from collections.abc import Iterable, Mapping, Sequence

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, OutputFixPass, ShapeInferencePass

from halfpixel.errors import HalfpixelError
from halfpixel.graph.tensor import Tensor
from halfpixel.version import __version__

# The first IR version with metadata on nodes.
_IR_VERSION = 10


def new_model(graph: ir.Graph) -> ir.Model:
    """A model of ours around a graph, in the oldest IR version that will do."""
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", graph.opset_imports[""])])
    return ir.Model(graph, ir_version=max(_IR_VERSION, needed), producer_name="halfpixel", producer_version=__version__)


def inlined(model: ir.Model) -> ir.Model:
    """A copy without functions, whose weights are shared."""
    model = model.clone()
    if model.functions:
        InlinePass()(model)
    return model


def infer_types(model: ir.Model) -> None:
    """Give every value its type, and drop the inner shapes.

    An inferred shape may be wrong, and ONNX Runtime would hold the graph to it.
    """
    if any(value.dtype is None for node in model.graph for value in node.outputs):
        ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(model)
    for node in model.graph.all_nodes():
        for value in node.outputs:
            if node.domain == "" and not value.is_graph_output():
                value.shape = None


def name_ends(model: ir.Model, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """Give the graph's inputs and outputs these names, which inner values then give up."""
    graph = model.graph
    if (len(graph.inputs), len(graph.outputs)) != (len(inputs), len(outputs)):
        raise HalfpixelError(
            f"the exporter made {len(graph.inputs)} inputs and {len(graph.outputs)} outputs of {[*inputs, *outputs]}"
        )
    OutputFixPass()(model)
    wanted = {*inputs, *outputs}
    computed = [value for node in graph.all_nodes() for value in node.outputs]
    for value in (*computed, *graph.initializers.values()):
        if value.name in wanted:
            value.name = f"{value.name}/inner"
    for value, name in zip((*graph.inputs, *graph.outputs), (*inputs, *outputs), strict=True):
        value.name = name


def prepend(graph: ir.Graph, nodes: Sequence[ir.Node]) -> None:
    """Put nodes at the start of a graph, which may have none."""
    if len(graph):
        graph.insert_before(graph[0], nodes)
    else:
        graph.extend(nodes)


def cast_node(value: ir.Value, dtype: ir.DataType, name: str) -> ir.Node:
    """A Cast of `value`, not yet in any graph, whose result is called `name`."""
    output = ir.Value(name=name, type=ir.TensorType(dtype), shape=value.shape)
    return ir.node("Cast", [value], {"to": int(dtype)}, outputs=[output], name=f"{name}/Cast")


def cast_before(node: ir.Node, value: ir.Value, dtype: ir.DataType, name: str) -> ir.Value:
    """Put a Cast of `value` in front of `node`, and return its result."""
    assert node.graph is not None
    cast = cast_node(value, dtype, name)
    node.graph.insert_before(node, cast)
    return cast.outputs[0]


def cast_after(node: ir.Node, value: ir.Value, computed: ir.DataType, shown: ir.DataType) -> ir.Value:
    """Have `node` compute `value` in one type, while its readers get it in another under the old name."""
    assert node.graph is not None
    name = str(value.name)
    value.name = f"{name}/{computed.name.lower()}"
    value.type = ir.TensorType(computed)
    # The Cast reads a placeholder at first, or it would be among the readers that are redirected.
    cast = cast_node(ir.Value(shape=value.shape), shown, name)
    value.replace_all_uses_with(cast.outputs[0], replace_graph_outputs=True)
    cast.replace_input_with(0, value)
    node.graph.insert_after(node, cast)
    return cast.outputs[0]


def replace_node(node: ir.Node, *results: Tensor, metadata: Mapping[str, str] | None = None) -> None:
    """Put the new nodes that compute `results` in the place of `node`. Results beyond its outputs are dropped.

    Each result takes over its output's name. The first one's node takes the old node's name and metadata, and gains
    `metadata`.
    """
    assert node.graph is not None
    builder, replacements = results[0].builder, dict[ir.Value, ir.Value]()
    for old, result in zip(node.outputs, results, strict=False):
        if old.name:
            is_new = result.value.producer() in builder.nodes and result.value not in replacements.values()
            new = result.value if is_new else builder.node("Identity", [result.value], result.dtype).value
            new.name, new.shape, new.doc_string = old.name, old.shape, old.doc_string
            new.metadata_props.update(old.metadata_props)
            replacements[old] = new
    olds, news = list(replacements), list(replacements.values())
    last = news[0].producer()
    assert last is not None
    last.name, last.doc_string = node.name, node.doc_string
    last.metadata_props.update(node.metadata_props | dict(metadata or {}))
    ir.convenience.replace_nodes_and_values(node.graph, node, [node], _needed(builder.nodes, news), olds, news)


def _needed(nodes: Sequence[ir.Node], results: Sequence[ir.Value]) -> list[ir.Node]:
    """The nodes that the results need. The others are discarded."""
    needed = []
    for node in reversed(nodes):
        if any(output.uses() or output in results for output in node.outputs):
            needed.append(node)
        else:
            discard([node])
    return needed[::-1]


def discard(nodes: Iterable[ir.Node]) -> None:
    """Have nodes that will be in no graph let go of their inputs, so that those may be dropped in turn."""
    for node in nodes:
        for position in range(len(node.inputs)):
            node.replace_input_with(position, None)


def remove_unused(values: Iterable[ir.Value | None]) -> None:
    """Remove those of these values that nothing reads, and in turn what only they read. All else stays."""
    pending = list(values)
    while pending:
        value = pending.pop()
        if value is None or value.graph is None or value.uses() or value.is_graph_input() or value.is_graph_output():
            continue
        node = value.producer()
        if node is None:
            value.graph.initializers.pop(str(value.name), None)
        elif node.graph and not any(output.uses() or output.is_graph_output() for output in node.outputs):
            pending += node.inputs
            node.graph.remove(node, safe=True)
