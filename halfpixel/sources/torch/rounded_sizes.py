"""Python rounds `int(n * 0.7)` in float64, and the exporter in float32. Where that differs, the sizes are stored."""

import operator
from typing import Any

import numpy as np
import onnx_ir as ir
import torch

from halfpixel.errors import HalfpixelError
from halfpixel.graph.builder import NodeBuilder
from halfpixel.resize.arrays import Array, quotient
from halfpixel.shapes.declaration import Declaration
from halfpixel.sources.torch import fx, internals
from halfpixel.sources.torch.symbols import Mesh, Symbols


def store_rounded_sizes(
    model: ir.Model, program: Any, translation: internals.Translation, symbols: Symbols, prefix: str
) -> None:
    """Replace each size of the model that float32 gets wrong somewhere in the declared ranges with a look-up."""
    for call in fx.live_calls(program):
        size = call.meta.get("val")
        # The exporter writes no node to take an item from a tuple.
        if not isinstance(size, torch.SymInt) or call.target is operator.getitem:
            continue
        expression = internals.expression_of(size)
        if not internals.rounds_a_float(expression):
            continue
        mesh = symbols.mesh(expression)
        wanted, exported = (symbols.evaluate(expression, mesh, floats) for floats in (np.float64, np.float32))
        if wanted is None or exported is None or np.array_equal(wanted, exported):
            continue
        for node in translation.nodes_for(call):
            if not (symbols.is_bounded(mesh) and symbols.is_complete(mesh) and node.graph is model.graph):
                raise HalfpixelError(
                    f"{fx.location_of(call, prefix)}: a size is rounded in float64 here, so it must be stored for each "
                    f"input size; declare {' and '.join(mesh)} with a narrower range, or compute the size in integers"
                )
            _look_up(model, node, wanted, mesh, symbols.declaration)


def _look_up(model: ir.Model, node: ir.Node, sizes: np.ndarray, mesh: Mesh, declaration: Declaration) -> None:
    """Give the node's readers the entry of `sizes` for the inputs' lengths, in place of its result."""
    builder = NodeBuilder(str(node.name), model.opset_imports[""])
    cell: Array = 0
    for name, values in mesh.items():
        cell = _variable(builder, model.graph, declaration, name) - int(values.min()) + cell * values.size
    old, stored = node.outputs[0], cell.look_up(sizes.ravel()).value
    stored.name, stored.shape = f"{old.name}_stored", old.shape
    model.graph.insert_before(node, builder.nodes)
    old.replace_all_uses_with(stored, replace_graph_outputs=True)


def _variable(builder: NodeBuilder, graph: ir.Graph, declaration: Declaration, name: str) -> Array:
    """The value of one of the declaration's variables, from the first axis that is a multiple of it."""
    for value, spec in zip(graph.inputs, declaration.specs.values(), strict=False):
        for axis, dim in enumerate(spec.dims):
            if dim.variable and dim.variable.name == name and dim.power == 1:
                return quotient(builder.length(builder.tensor(value), axis), dim.factor)
    raise HalfpixelError(f"a size is rounded in float64, so some axis must be a plain multiple of {name}")
