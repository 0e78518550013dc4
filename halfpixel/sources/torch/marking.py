"""Export to ONNX with each resize left as a marker, and read what each marker stands for."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxscript
import torch

from halfpixel.errors import HalfpixelError, located
from halfpixel.graph import markers
from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.operators import Location, MarkedResize, OperandInput
from halfpixel.mappings.torch import upsample
from halfpixel.resize.arrays import quotient
from halfpixel.resize.sizes import ByScale, Operand, Proportional, SizeRule, ToSize
from halfpixel.shapes.specs import DType, TensorSpec
from halfpixel.sources.torch.operators import MODES, describe
from halfpixel.sources.torch.symbols import Symbols, expression_of
from halfpixel.sources.torch.tensors import is_channels_last
from halfpixel.sources.user_code import line_in


def translation_table() -> dict[Any, Any]:
    parameter, options = onnx.defs.OpSchema.FormalParameter, onnx.defs.OpSchema.FormalParameterOption
    # The tensor, and then whichever of its output sizes are computed.
    inputs = [parameter("inputs", "T", param_option=options.Variadic, is_homogeneous=False)]
    any_tensor = onnx.defs.get_schema("Shape", 18).type_constraints[0].allowed_type_strs
    schema = onnx.defs.OpSchema(
        markers.MARKER_TYPE,
        markers.MARKER_DOMAIN,
        1,
        inputs=inputs,
        outputs=[parameter("y", "T")],
        type_constraints=[("T", any_tensor, "")],
    )
    marker = onnxscript.values.Op(onnxscript.values.Opset(markers.MARKER_DOMAIN, 1), markers.MARKER_TYPE, schema)

    def mark(x, output_size=None, *others, **named):  # type: ignore[no-untyped-def] # The exporter reads annotations.
        return marker(x, *(size for size in output_size or () if isinstance(size, ir.Value)))

    packets = [getattr(torch.ops.aten, name) for name in MODES if hasattr(torch.ops.aten, name)]
    return {
        getattr(packet, kind): mark for packet in packets for kind in ("default", "vec") if kind in packet.overloads()
    }


def with_fx_nodes(model: ir.Model, program: Any) -> Iterator[tuple[ir.Node, Any]]:
    """Each ONNX node that stands for a node of the program. A branch or a loop's body is named after its module."""
    modules = {path.replace(".", "__"): module for path, module in program.graph_module.named_modules()}
    graphs: list[Any] = [*model.graphs(), *model.functions.values()]
    for graph in graphs:
        module = modules.get("" if graph is model.graph else graph.name)
        fx_nodes = {f"node_{node.name}": node for node in module.graph.nodes} if module else {}
        yield from ((node, fx_nodes[node.name]) for node in list(graph) if node.name in fx_nodes)


def site_of(fx: Any, symbols: Symbols, prefix: str) -> MarkedResize:
    operator = fx.target.overloadpacket.__name__
    schema = fx.target._schema.arguments
    arguments = {formal.name: value for formal, value in zip(schema, fx.args, strict=False)} | fx.kwargs
    x, y = fx.args[0].meta["val"], fx.meta["val"]
    count = int(re.findall(r"(\d)d", operator)[0])
    scales = [arguments.get(formal.name) for formal in schema if re.fullmatch(r"scales(_[dhw])?", formal.name)]

    sizes: list[SizeRule] = []
    operand_inputs: list[OperandInput] = []
    for axis in range(-count, 0):
        scale = scales[axis] if scales and scales[axis] and scales[axis] > 0 else None
        if arguments.get("output_size") is None:
            sizes.append(ByScale(_constant(arguments["scale_factors"][axis], fx)))
            continue
        computed = sum(isinstance(size, torch.fx.Node) for size in arguments["output_size"][: count + axis + 1])
        dim = symbols.dim(y.shape[axis])
        if dim.size is not None:
            sizes.append(ToSize(dim.size, scale))
        elif scale is None and (ratio := symbols.ratio(y.shape[axis], x.shape[axis])):
            sizes.append(Proportional(ratio))
        else:
            sizes.append(ToSize(Operand(len(operand_inputs), dim), scale))
            operand_inputs.append(OperandInput(computed))

    spec = TensorSpec(DType.named(str(x.dtype)), tuple(map(symbols.dim, x.shape)))
    mode, corners, antialias = MODES[operator], bool(arguments.get("align_corners")), operator.endswith("_aa")
    location = _place(fx, prefix)
    with located(str(location) or fx.name):
        resize = upsample(spec, sizes, mode, corners, antialias, _is_channels_last(x))
    return MarkedResize(
        resize, describe(mode, corners, antialias, arguments.get("scale_factors")), location, tuple(operand_inputs)
    )


def mend_rounded_size(node: ir.Node, fx: Any, symbols: Symbols, model: ir.Model, prefix: str) -> None:
    """Python rounds `int(n * 0.7)` in float64 and the exporter in float32. Where that differs, store the sizes."""
    size = fx.meta.get("val")
    if not isinstance(size, torch.SymInt) or not type(expression := expression_of(size)).__name__.endswith("ToInt"):
        return
    mesh = symbols.mesh(expression)
    wanted, exported = (symbols.evaluate(expression, mesh, floats) for floats in (np.float64, np.float32))
    if wanted is None or np.array_equal(wanted, exported) or node.graph is None:  # type: ignore[arg-type]
        return
    if not (symbols.is_bounded(mesh) and symbols.is_complete(mesh) and node.graph is model.graph):
        raise HalfpixelError(
            f"{_place(fx, prefix)}: a size is rounded in float64 here, so it must be stored for each input size; "
            f"declare {' and '.join(mesh)} with a narrower range, or compute the size in integers"
        )
    builder = NodeBuilder(str(node.name), model.opset_imports[""])
    cell: Any = 0
    for name, values in mesh.items():
        position, axis, dim = next(
            (position, axis, dim)
            for position, spec in enumerate(symbols.declaration.specs.values())
            for axis, dim in enumerate(spec.dims)
            if dim.variable and dim.variable.name == name and dim.power == 1
        )
        length = builder.length(builder.tensor(model.graph.inputs[position]), axis)
        cell = quotient(length, dim.factor) - int(values.min()) + cell * values.size
    stored = cell.look_up(wanted.ravel()).value
    stored.name, stored.shape = f"{node.outputs[0].name}_stored", node.outputs[0].shape
    node.graph.insert_before(node, builder.nodes)
    node.outputs[0].replace_all_uses_with(stored, replace_graph_outputs=True)


def _constant(scale: Any, fx: Any) -> float:
    if isinstance(scale, torch.fx.Node):
        raise HalfpixelError(f"{_place(fx, '')}: the scale_factor hangs on a varying size; pass size= instead")
    return float(scale)


def _is_channels_last(fake: Any) -> bool:
    """By the strides at the example's size: asking the fake tensor itself would add guards."""
    shape, strides = (
        [int(v.node.hint or 2) if isinstance(v, torch.SymInt) else v for v in vs] for vs in (fake.shape, fake.stride())
    )
    return is_channels_last(torch.empty_strided(shape, strides, device="meta"))


def _place(fx: Any, prefix: str) -> Location:
    paths = [path for path, _ in fx.meta.get("nn_module_stack", {}).values()]
    path = paths[-1].removeprefix(prefix).lstrip(".") if paths else ""
    return Location(path, line_in(fx.meta.get("stack_trace") or ""))
