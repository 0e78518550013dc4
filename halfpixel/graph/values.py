"""The names, types and shapes of a graph's values."""

from collections.abc import Iterable

import onnx_ir as ir

from halfpixel.errors import HalfpixelError
from halfpixel.shapes.declaration import as_identifier
from halfpixel.shapes.specs import UNKNOWN, Dim, DType, TensorSpec, Variable


def spec_of(value: ir.Value, *, keeps_names: bool = False) -> TensorSpec:
    """The type and shape that the graph states for a value. With `keeps_names`, named lengths become variables."""
    if value.dtype is None or value.shape is None:
        raise HalfpixelError(f"the graph doesn't state the type and rank of '{value.name}'")
    return TensorSpec(DType.of(value.dtype.numpy()), dims_of(value.shape, keeps_names=keeps_names))


def dims_of(shape: ir.Shape, *, keeps_names: bool = False) -> tuple[Dim, ...]:
    """A shape's dimensions. Exporters write an unknown length as 0, -1, "?" or no name at all."""

    def dim(size: int | ir.SymbolicDim) -> Dim:
        if isinstance(size, int):
            return Dim(size) if size > 0 else UNKNOWN
        if keeps_names and size.value and size.value != "?":
            return Dim(variable=Variable(as_identifier(size.value)))
        return UNKNOWN

    return tuple(map(dim, shape))


def typed_value(name: str, spec: TensorSpec) -> ir.Value:
    """A new value of this type and shape."""
    value = ir.Value(name=name)
    declare(value, spec)
    return value


def unshaped(value: ir.Value, name: str) -> ir.Value:
    """A new value of the same type and rank, whose lengths are left open."""
    shape = None if value.shape is None else ir.Shape([None] * len(value.shape))
    return ir.Value(name=name, type=value.type, shape=shape)


def declare(value: ir.Value, spec: TensorSpec) -> None:
    """State a value's type and shape. A varying length is written as its formula, such as `14*H`."""
    value.dtype = ir.DataType.from_numpy(spec.dtype.numpy)
    names = [dim.formula(dim.variable.name) if dim.variable and dim.variable.name else None for dim in spec.dims]
    value.shape = ir.Shape([dim.size or name for dim, name in zip(spec.dims, names, strict=True)])


def label(node: ir.Node) -> str:
    """A node's name, which ONNX doesn't require, or else its output's."""
    return str(node.name or node.outputs[0].name)


def real_inputs(graph: ir.Graph) -> list[ir.Value]:
    """The inputs that must be fed. Old files list their weights among the inputs too."""
    return [value for value in graph.inputs if value.name not in graph.initializers]


def names_in(nodes: Iterable[ir.Node]) -> set[str]:
    """The names of these nodes, and of all that they read and write."""
    return {named.name for node in nodes for named in (node, *node.inputs, *node.outputs) if named and named.name}
