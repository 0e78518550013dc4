"""Bring the resizes of a branch or a loop into the main graph, where they run whichever way the data goes."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from halfpixel.graph import subgraphs
from halfpixel.graph.metadata import RESIZE_INPUT_KEY
from halfpixel.graph.subgraphs import Subgraph
from halfpixel.graph.traversal import bodies_of, is_resize
from halfpixel.graph.values import label


@dataclass(frozen=True)
class Branch:
    """A `model` that runs up to an If or a Loop and then one of its bodies, with that body's `resizes`."""

    model: ir.Model
    resizes: list[Subgraph]


def nested_resizes(model: ir.Model) -> list[str]:
    """The names of the resizes in branches and loops. Those inside one of our own forms don't count."""
    names = [label(node) for owner in _owners(model, model.graph) for node in _resizes_inside(owner)]
    # The nodes of one of our forms are named after it.
    return [name for name in names if name.rpartition("/")[0] not in names]


def branches(model: ir.Model, among: Collection[ir.Node] | None = None) -> Iterator[Branch]:
    """Each body that has a resize, at any depth. A loop's body runs as in its first iteration."""
    for owner in _owners(model, model.graph if among is None else among):
        for number, body in enumerate(bodies_of(owner)):
            if owner.op_type in ("If", "Loop") and any(map(_ends_resize, body.all_nodes())):
                hoisted = _hoisted(model, list(model.graph).index(owner), number)
                moved = list(hoisted.graph)[-len(body) :]
                found = [subgraph for subgraph in subgraphs.find(hoisted) if subgraph.node in moved]
                yield Branch(hoisted, [subgraph for subgraph in found if not subgraph.is_pooling])
                yield from branches(hoisted, moved)


def _owners(model: ir.Model, nodes: Collection[ir.Node] | ir.Graph) -> list[ir.Node]:
    """The nodes whose bodies have resizes of their own."""
    owners = [node for node in nodes if _resizes_inside(node)]
    in_forms = {node for subgraph in subgraphs.find(model) for node in subgraph.nodes} if owners else set()
    return [node for node in owners if node not in in_forms]


def _resizes_inside(owner: ir.Node) -> list[ir.Node]:
    return [node for body in bodies_of(owner) for node in body.all_nodes() if _ends_resize(node)]


def _ends_resize(node: ir.Node) -> bool:
    return is_resize(node) or RESIZE_INPUT_KEY in node.metadata_props


def _hoisted(model: ir.Model, position: int, number: int) -> ir.Model:
    """A copy that ends with the nodes of one body, in place of their owner and all that follows it."""
    model = model.clone()
    graph = model.graph
    owner = graph[position]
    body = bodies_of(owner)[number]
    graph.outputs.clear()
    graph.remove(list(graph)[position:])

    nodes, weights = list(body), list(body.initializers.values())
    body.outputs.clear()
    body.initializers.clear()
    if owner.op_type == "Loop":
        # The iteration's number, the condition, and then what the loop carries.
        starts = [_constant(np.int64(0), body.inputs[0]), _constant(np.True_, body.inputs[1])]
        weights += starts
        for inner, outer in zip(body.inputs, [*starts, *owner.inputs[2:]], strict=True):
            assert outer is not None
            inner.replace_all_uses_with(outer)
            _follow_renaming(nodes, inner, outer)
    body.remove(nodes)
    graph.extend(nodes)
    for weight in weights:
        graph.register_initializer(weight)
    # The removed nodes still count as readers of their inputs, and in a copy they don't.
    return model.clone()


def _constant(number: np.generic, like: ir.Value) -> ir.Value:
    content = np.reshape(number, [1] * len(like.shape or ()))
    return ir.val(like.name, const_value=ir.tensor(content, name=like.name))


def _follow_renaming(nodes: Collection[ir.Node], old: ir.Value, new: ir.Value) -> None:
    """Have the forms that resize `old` name `new` as their input."""
    for node in nodes:
        if node.metadata_props.get(RESIZE_INPUT_KEY) == old.name:
            node.metadata_props[RESIZE_INPUT_KEY] = str(new.name)
