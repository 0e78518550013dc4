"""Write formulas into a graph, from the lengths of its inputs."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from halfpixel.arrays import Array, cast
from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.editing import prepend
from halfpixel.graph.values import names_in
from halfpixel.sizes.algebra import Algebra
from halfpixel.sizes.emitting import SizeEmitter, variable_of
from halfpixel.sizes.formulas import Formula, Op, Size, type_of

NUMPY_TYPES = {bool: np.bool_, int: np.int64, float: np.float32}


class SizeWriter:
    """Computes sizes in a graph. The algebra declares these of its `inputs`, or else all.

    Attributes:
        from_data: The scalar that holds each number that is read from a tensor.
    """

    def __init__(self, graph: ir.Graph, algebra: Algebra, inputs: Sequence[ir.Value] = ()) -> None:
        self._graph = graph
        self._inputs = inputs or graph.inputs
        self.algebra = algebra
        self.from_data: dict[Formula, ir.Value] = {}
        self._builder = NodeBuilder("size", graph.opset_imports[""], taken=names_in(graph.all_nodes()))
        self._emitter = SizeEmitter(algebra, self._leaf)

    def value_of(self, size: Size) -> ir.Value:
        """The size as a scalar. Its nodes are in the graph after `finish`."""
        return self._builder.typed(self._emitter.emit(size), NUMPY_TYPES[type_of(size)]).value

    def finish(self, at_end_of: ir.Graph | None = None) -> None:
        """Put the nodes at the start of the graph, or else at the end of this one."""
        if at_end_of is None:
            prepend(self._graph, self._builder.nodes)
        else:
            at_end_of.extend(self._builder.nodes)

    def _leaf(self, leaf: Formula) -> Array:
        if leaf.op is Op.FROM_DATA:
            return cast(self._builder.tensor(self.from_data[leaf]), NUMPY_TYPES[type_of(leaf)])
        # A variable is read from the first axis that has it.
        for value, spec in zip(self._inputs, self.algebra.declaration.specs.values(), strict=True):
            for axis, dim in enumerate(spec.dims):
                if dim.variable and (dim.variable.name,) == leaf.variables:
                    return variable_of(dim, self._builder.length(self._builder.tensor(value), axis))
        raise AssertionError(f"every variable is that of some axis, and {leaf.variables} is not")
