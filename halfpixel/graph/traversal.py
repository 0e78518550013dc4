"""Walk a graph: its nodes, its bodies, and what lies upstream and downstream of a value."""

from collections.abc import Iterator, Sequence

import onnx_ir as ir


def all_nodes(model: ir.Model) -> Iterator[ir.Node]:
    """In subgraphs and functions too."""
    yield from model.graph.all_nodes()
    for function in model.functions.values():
        yield from function.all_nodes()


def bodies_of(node: ir.Node) -> list[ir.Graph]:
    return [attribute.as_graph() for attribute in node.attributes.values() if attribute.type is ir.AttributeType.GRAPH]


def values_read(node: ir.Node) -> list[ir.Value]:
    """Its inputs, and what its branches take from outside."""
    inner = [value for body in bodies_of(node) for child in body.all_nodes() for value in child.inputs]
    return [value for value in (*node.inputs, *inner) if value is not None and value.graph is node.graph]


def downstream(values: Sequence[ir.Value]) -> set[ir.Value]:
    reached, pending = set(values), list(values)
    while pending:
        for reader in pending.pop().consumers():
            fresh = [value for value in reader.outputs if value not in reached and reader.op_type != "Shape"]
            reached.update(fresh)
            pending += fresh
    return reached
