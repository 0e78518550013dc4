"""Join graphs that have the same inputs and outputs into one, which picks among them by the inputs' sizes."""

import hashlib
from collections.abc import Hashable, Sequence

import onnx_ir as ir

from halfpixel.graph import markers
from halfpixel.graph.choices import Choice, Shapes
from halfpixel.graph.size_nodes import SizeWriter
from halfpixel.graph.traversal import bodies_of
from halfpixel.graph.values import unshaped
from halfpixel.sizes.algebra import Algebra
from halfpixel.sizes.formulas import Size


def joined(
    models: Sequence[ir.Model], regions: Sequence[Size], algebra: Algebra, shapes: Sequence[Shapes] | None
) -> ir.Model:
    """The first model, changed to compute what each does in its region. What they all compute is computed once.

    `shapes` are those of each model's outputs, if each can run at every size.
    """
    model, graph = models[0], models[0].graph
    numbers: dict[Hashable, int] = {}
    identities = [_identities(each.graph, numbers) for each in models]
    common = set.intersection(
        *({own[node.outputs[0]] for node in each.graph} for each, own in zip(models, identities, strict=True))
    )

    names = [value.name for value in graph.outputs]
    firsts: dict[int, ir.Value] = {}
    branches = []
    for number, (each, own) in enumerate(zip(models, identities, strict=True)):
        shared = {node for node in each.graph if own[node.outputs[0]] in common}
        branches.append(_branch(each.graph, graph, shared, own, firsts, f"branch{number}"))
        model.opset_imports.update(each.opset_imports)
        model.functions.update(each.functions)

    Choice(graph, SizeWriter(graph, algebra), branches, regions).write(shapes)
    for value, name in zip(graph.outputs, names, strict=True):
        value.name = name
    return model


def _identities(graph: ir.Graph, numbers: dict[Hashable, int]) -> dict[ir.Value, int]:
    """A number for each value, which is the same wherever the same is computed from the same inputs and weights."""
    found: dict[ir.Value, int] = {}

    def number(key: Hashable) -> int:
        return numbers.setdefault(key, len(numbers))

    for position, value in enumerate(graph.inputs):
        found[value] = number(position)
    for value in graph.initializers.values():
        tensor = value.const_value
        assert tensor is not None
        found[value] = number((tensor.dtype, tensor.shape.numpy(), hashlib.sha256(tensor.tobytes()).digest()))
    for node in graph:
        # A body reads values by their names, so it is never taken for another.
        settings: Hashable = node
        if not bodies_of(node):
            attributes = [ir.serde.serialize_attribute(each).SerializeToString() for each in node.attributes.values()]
            settings = markers.operator_of(node), *sorted(attributes)
        key = node.op_identifier(), settings, *(value and found[value] for value in node.inputs)
        for position, value in enumerate(node.outputs):
            found[value] = number((key, position))
    return found


def _branch(
    own: ir.Graph,
    main: ir.Graph,
    shared: set[ir.Node],
    identities: dict[ir.Value, int],
    firsts: dict[int, ir.Value],
    name: str,
) -> ir.Graph:
    """Take a graph's own nodes out as a branch. It reads all else from the `main` graph, which has the `firsts`."""
    results = [ir.node("Identity", [y], outputs=[unshaped(y, f"{y.name}/result")]) for y in own.outputs]
    for y in own.outputs:
        y.name = f"{y.name}/inner"
    own.outputs.clear()
    nodes = [node for node in own if node not in shared]

    weights = list(own.initializers.values())
    for value in (*own.inputs, *weights, *(y for node in own if node in shared for y in node.outputs)):
        first = firsts.setdefault(identities[value], value)
        if first is not value:
            value.replace_all_uses_with(first)
        elif own is not main:
            del own.initializers[str(value.name)]
            value.name = f"{name}/{value.name}"
            main.register_initializer(value)
        # A length that the exporter knew may hold on its own path only.
        if value.producer() is not None and value.shape is not None:
            value.shape = ir.Shape([None] * len(value.shape))
    if own is not main:
        for node in shared:
            for position in range(len(node.inputs)):
                node.replace_input_with(position, None)

    own.remove(nodes)
    branch = ir.Graph([], [node.outputs[0] for node in results], nodes=[*nodes, *results], name=name)
    for node in branch.all_nodes():
        node.name = f"{name}/{node.name}"
        for value in node.outputs:
            value.name = f"{name}/{value.name}"
            value.shape = unshaped(value, "").shape
    return branch
