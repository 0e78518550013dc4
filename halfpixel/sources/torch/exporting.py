"""An exported program to ONNX, by PyTorch's own exporter."""

import ast
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
import torch

from halfpixel import progress
from halfpixel.convert.passes import shape_guards
from halfpixel.errors import HalfpixelError, summary
from halfpixel.graph import markers
from halfpixel.graph.editing import name_ends
from halfpixel.graph.metadata import MODULE_KEY
from halfpixel.graph.operators import MarkedResize
from halfpixel.graph.traversal import all_nodes
from halfpixel.graph.values import names_in
from halfpixel.shapes.declaration import Declaration
from halfpixel.sources.export import Export, ShapeGuard, require_converted
from halfpixel.sources.torch import marking
from halfpixel.sources.torch.symbols import Symbols
from halfpixel.sources.user_code import line_in

_LOWEST_OPSET = 18
_LOST = (
    "PyTorch has decomposed a resize into plain arithmetic, which is converted as it is; "
    "call interpolate and not ATen's own operators, and save a .pt2 undecomposed"
)


def user_inputs(program: Any) -> dict[str, Any]:
    """The program's fake input tensors."""
    names = set(program.graph_signature.user_inputs)
    found = {
        node.name: node.meta.get("val")
        for node in program.graph.nodes
        if node.op == "placeholder" and node.name in names
    }
    return {name: value for name, value in found.items() if isinstance(value, torch.Tensor)}


def to_export(program: Any, declaration: Declaration, outputs: Sequence[str], opset: int, prefix: str) -> Export:
    """`prefix` is the path of the user's model within the exported module."""
    if opset < _LOWEST_OPSET:
        raise HalfpixelError(f"PyTorch's exporter writes opset {_LOWEST_OPSET} or later, not {opset}")
    found = _doubts(Symbols(list(user_inputs(program).values()), declaration))
    progress.step("Exporting to ONNX")
    try:
        exported = torch.onnx.export(
            program,
            custom_translation_table=marking.translation_table(),
            opset_version=opset,
            optimize=False,
            verbose=False,
        )
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        line = line_in(str(error.__cause__))
        raise HalfpixelError(
            f"PyTorch's exporter can't convert the model{f' at {line}' if line else ''}: {summary(cause)}"
        ) from error

    model, decomposed = exported.model, exported.exported_program
    _keep_tensor_ends(model, decomposed)
    symbols = Symbols(list(user_inputs(decomposed).values()), declaration)
    marked: list[MarkedResize] = []
    for node, fx in marking.with_fx_nodes(model, decomposed):
        if node.domain == markers.MARKER_DOMAIN:
            node.attributes["site"] = ir.AttrInt64("site", len(marked))
            marked.append(marking.site_of(fx, symbols, prefix))
        else:
            marking.mend_rounded_size(node, fx, symbols, model, prefix)
    exported.optimize()
    model = exported.model
    if model.opset_imports[""] != opset:
        raise HalfpixelError(f"PyTorch's exporter can't write this model in opset {opset}; use {_LOWEST_OPSET}")
    _tidy(model, prefix)
    require_converted(model)
    name_ends(model, list(declaration.specs), outputs)
    export = Export(
        model, {node: marked[node.attributes["site"].as_int()] for node in markers.markers(model)}, doubts=found
    )
    if any(map(_is_rest_of_resize, decomposed.graph.nodes)):
        export.notes.append(_LOST)
    return export


def _is_rest_of_resize(node: Any) -> bool:
    origin = f"{node.meta.get('torch_fn')} {node.meta.get('from_node')}"
    return "index" in str(node.target) and "upsample" in origin


def _doubts(symbols: Symbols) -> list[ShapeGuard]:
    found = list(symbols.doubts())
    for doubt, pins in found:
        if pins:
            raise shape_guards.frozen(doubt)
    return [doubt for doubt, _ in found]


def _keep_tensor_ends(model: ir.Model, program: Any) -> None:
    """Buffers and inputs that the model writes to come out as further outputs, which the source doesn't return."""
    returned = sum(
        spec.kind.name == "USER_OUTPUT" and type(spec.arg).__name__ == "TensorArgument"
        for spec in program.graph_signature.output_specs
    )
    while len(model.graph.outputs) > returned:
        model.graph.outputs.pop(0)


def _tidy(model: ir.Model, prefix: str) -> None:
    """Keep each node's module path, and drop the stack traces, which hold paths of this machine."""
    for node in all_nodes(model):
        scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))[:-1]
        node.metadata_props.clear()
        if scopes and (path := scopes[-1].removeprefix(prefix).lstrip(".")):
            node.metadata_props[MODULE_KEY] = path
    model.graph.metadata_props.clear()
    taken = names_in(model.graph.all_nodes())
    for value in (*model.graph.inputs, *model.graph.outputs, *list(model.graph.initializers.values())):
        value.metadata_props.clear()
        if value.is_initializer() and prefix and (name := str(value.name).removeprefix(f"{prefix}.")) not in taken:
            value.name = name
