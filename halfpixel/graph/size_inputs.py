"""Find the inputs whose values, and not only whose shapes, decide the size of some tensor."""

from collections.abc import Iterable

import onnx_ir as ir

from halfpixel.graph.editing import inlined
from halfpixel.graph.traversal import bodies_of, contributors
from halfpixel.graph.values import dims_of
from halfpixel.shapes.declaration import Declaration
from halfpixel.shapes.specs import DType, TensorSpec

# Which inputs of each operator say how large its result is.
_SIZING = {
    "ConstantOfShape": slice(0, 1),
    "Range": slice(0, 3),
    "Slice": slice(1, 5),
    **dict.fromkeys(["AffineGrid", "Expand", "OneHot", "Pad", "Reshape", "Split", "Tile", "TopK"], slice(1, 2)),
    "Upsample": slice(1, 2),
    "Resize": slice(2, 4),
}


def size_inputs(model: ir.Model) -> list[str]:
    """The names of the inputs that are a few numbers, and from which a size follows."""
    few = [str(value.name) for value in model.graph.inputs if _may_be_size(value)]
    if not few:
        return []
    graph = (inlined(model) if model.functions else model).graph
    deciding = names_behind(value for node in graph.all_nodes() for value in _sizes_of(node, model.opset_imports[""]))
    return [name for name in few if name in deciding]


def unbounded_inputs(model: ir.Model, declaration: Declaration) -> dict[str, str]:
    """Each input that decides a size and that no engine's profile can hold, with what to do about it."""
    found = {}
    for name in size_inputs(model):
        spec = declaration.specs.get(name)
        if spec is not None and not (spec.dtype.is_index and spec.values):
            need = "its range" if spec.dtype.is_index else "integers for that"
            found[name] = f"input '{name}' decides a size, and an engine needs {need}. {advice(name, spec)}"
    return found


def advice(name: str, spec: TensorSpec) -> str:
    """The two ways to deal with an input that is a size or a scale."""
    whole = TensorSpec(spec.dtype if spec.dtype.is_index else DType.S64, spec.dims)
    condition = "" if spec.dtype.is_index else " if it holds whole numbers"
    return (
        f"Declare it as '{whole} in LOW..HIGH' with shapes= or --shape{condition}, "
        f"or pin it with constants= or --constant {name}=VALUE"
    )


def names_behind(values: Iterable[ir.Value | None]) -> set[str | None]:
    """The names of these values, and of all whose contents flow into them."""
    given = list(filter(None, values))
    nodes = contributors(given)
    returned = [value for node in nodes for body in bodies_of(node) for value in body.outputs]
    return {value.name for value in (*given, *returned, *(x for node in nodes for x in node.inputs)) if value}


def _sizes_of(node: ir.Node, opset: int) -> Iterable[ir.Value | None]:
    # Before opset 11, Resize has no `roi` in front of its scales.
    operator = "Upsample" if node.op_type == "Resize" and opset < 11 else node.op_type
    return tuple(node.inputs)[_SIZING[operator]] if node.domain == "" and operator in _SIZING else ()


def _may_be_size(value: ir.Value) -> bool:
    return value.shape is not None and TensorSpec(DType.S64, dims_of(value.shape)).may_be_size
