"""Read a Relax function: its bindings, their shapes, and its resizes."""

from collections.abc import Iterator
from typing import Any

from tvm import relax

from halfpixel.errors import HalfpixelError, located
from halfpixel.graph.operators import Location, MarkedResize
from halfpixel.mappings.descriptors import parse_descriptor
from halfpixel.shapes.specs import Dim, DType, TensorSpec, Variable

RESIZES = ("relax.image.resize2d", "relax.image.resize3d")


def bindings(function: Any) -> Iterator[tuple[Any, Any]]:
    """Each variable and its value, in branches and local functions too."""
    body = function.body if isinstance(function, relax.Function) else function
    for block in body.blocks:
        for binding in block.bindings:
            yield binding.var, binding.value
            if isinstance(binding.value, relax.If):
                yield from bindings(binding.value.true_branch)
                yield from bindings(binding.value.false_branch)
            elif isinstance(binding.value, relax.Function):
                yield from bindings(binding.value)


def operator_of(expression: Any) -> str | None:
    """What an expression does, or None if it only names or groups other values."""
    if isinstance(expression, relax.Var | relax.Tuple | relax.TupleGetItem):
        return None
    return name_of(expression.op) if isinstance(expression, relax.Call) else type(expression).__name__


def name_of(named: Any) -> str:
    """The name of a variable or an operator."""
    return str(getattr(named, "name_hint", None) or getattr(named, "name", type(named).__name__))


def spec_of(expression: Any) -> TensorSpec:
    """The type and shape that Relax has inferred."""
    kind = expression.ty
    if not isinstance(kind, relax.TensorType) or not isinstance(kind.shape, relax.ShapeExpr):
        raise HalfpixelError(f"'{name_of(expression)}' is {kind}, and a tensor with a shape is needed")
    return TensorSpec(DType.named(str(kind.dtype)), tuple(map(_dim, kind.shape.values)))


def read_resize(call: Any, spec: TensorSpec, path: str) -> MarkedResize:
    """What a resize call means on an input of this shape."""
    with located(path):
        sizes = [getattr(size, "value", None) for size in getattr(call.args[1], "values", [None])]
        if None in sizes:
            raise HalfpixelError("its output size is symbolic; bind it first, with relax.transform.BindSymbolicVars")
        descriptor = parse_descriptor({"framework": "tvm", "input": spec, "size": sizes, "attrs": call.attrs})
        return MarkedResize(descriptor.resize(), str(descriptor), Location(path), descriptor=descriptor)


def _dim(size: Any) -> Dim:
    return Dim(size.value) if hasattr(size, "value") else Dim(variable=Variable(getattr(size, "name", "")))
