"""What is known about a graph's values: their shapes, and their contents where those are constant."""

from collections.abc import Iterable

import onnx_ir as ir

from halfpixel.errors import HalfpixelError
from halfpixel.shapes.specs import UNKNOWN, Dim, DType, TensorSpec, Variable


def spec_of(value: ir.Value, *, keeps_names: bool = False) -> TensorSpec:
    if value.dtype is None or value.shape is None:
        raise HalfpixelError(f"the graph doesn't state the type and rank of '{value.name}'")

    return TensorSpec(DType.of(value.dtype.numpy()), dims_of(value.shape, keeps_names=keeps_names))


def dims_of(shape: ir.Shape, *, keeps_names: bool = False) -> tuple[Dim, ...]:
    def dim(size: int | ir.SymbolicDim) -> Dim:
        if isinstance(size, int):
            return Dim(size) if size > 0 else UNKNOWN
        return Dim(variable=Variable(size.value)) if keeps_names and size.value and size.value != "?" else UNKNOWN

    return tuple(map(dim, shape))


def label(node: ir.Node) -> str:
    """A node's name, which ONNX doesn't require, or else its output's."""
    return str(node.name or node.outputs[0].name)


def typed_value(name: str, spec: TensorSpec) -> ir.Value:
    value = ir.Value(name=name)
    declare(value, spec)
    return value


def declare(value: ir.Value, spec: TensorSpec) -> None:
    value.dtype = ir.DataType.from_numpy(spec.dtype.numpy)
    names = [dim.formula(dim.variable.name) if dim.variable and dim.variable.name else None for dim in spec.dims]
    value.shape = ir.Shape([dim.size or name for dim, name in zip(spec.dims, names, strict=True)])


def real_inputs(graph: ir.Graph) -> list[ir.Value]:
    """Old files list their weights among the inputs."""
    return [value for value in graph.inputs if value.name not in graph.initializers]


def names_in(nodes: Iterable[ir.Node]) -> set[str]:
    return {named.name for node in nodes for named in (node, *node.inputs, *node.outputs) if named and named.name}
