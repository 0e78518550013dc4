"""Walk a graph: its nodes, their bodies, and what lies upstream and downstream of a value."""

from collections.abc import Callable, Iterable, Iterator

import onnx_ir as ir


def all_nodes(model: ir.Model) -> Iterator[ir.Node]:
    """Every node of the model, in branches, loops and functions too."""
    yield from model.graph.all_nodes()
    for function in model.functions.values():
        yield from function.all_nodes()


def is_resize(node: ir.Node) -> bool:
    """Whether the node is one of ONNX's own two resize operators."""
    return node.domain == "" and node.op_type in ("Resize", "Upsample")


def bodies_of(node: ir.Node) -> list[ir.Graph]:
    """The graphs inside a node: an If's branches, or a Loop's body."""
    return [attribute.as_graph() for attribute in node.attributes.values() if attribute.type is ir.AttributeType.GRAPH]


def is_in_branch(node: ir.Node, graph: ir.Graph) -> bool:
    """Whether the node lies inside one of the graph's If nodes, at any depth."""
    if node.graph is graph:
        return False
    branches = [body for other in graph.all_nodes() if other.op_type == "If" for body in bodies_of(other)]
    return any(node in body.all_nodes() for body in branches)


def values_read(node: ir.Node) -> list[ir.Value]:
    """The values of its own graph that a node reads: its inputs, and what its bodies capture."""
    captured = [value for body in bodies_of(node) for child in body.all_nodes() for value in child.inputs]
    return [value for value in (*node.inputs, *captured) if value is not None and value.graph is node.graph]


def downstream(values: Iterable[ir.Value]) -> set[ir.Value]:
    """These values and all that follow from their contents. What follows only from their shapes is left out."""
    reached = set(values)
    pending = list(reached)
    while pending:
        for reader in pending.pop().consumers():
            if reader.op_type != "Shape":
                pending += [value for value in reader.outputs if value not in reached]
                reached.update(reader.outputs)
    return reached


def upstream(values: Iterable[ir.Value | None], stops_at: Callable[[ir.Node], bool]) -> set[ir.Node]:
    """The nodes that these values come from, in bodies too. It neither takes nor passes one that it `stops_at`."""
    found: set[ir.Node] = set()
    pending = list(values)
    while pending:
        value = pending.pop()
        node = None if value is None else value.producer()
        if node is not None and node not in found and not stops_at(node):
            found.add(node)
            pending += [*node.inputs, *(output for body in bodies_of(node) for output in body.outputs)]
    return found


def contributors(values: Iterable[ir.Value]) -> set[ir.Node]:
    """The nodes whose results flow into these values. What gives only a shape is left out."""
    return upstream(values, stops_at=lambda node: node.op_type in ("Shape", "Size"))
