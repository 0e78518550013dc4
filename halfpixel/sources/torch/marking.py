"""Have PyTorch's exporter write a placeholder for each resize, and read what each stands for."""

import re
from typing import Any

import onnx_ir as ir
import onnxscript
import torch

from halfpixel.errors import HalfpixelError, located
from halfpixel.graph import markers
from halfpixel.graph.operators import MarkedResize, OperandInput
from halfpixel.mappings.torch import upsample
from halfpixel.resize.sizes import ByScale, Operand, Proportional, SizeRule, ToSize
from halfpixel.shapes.specs import DType, TensorSpec
from halfpixel.sources.torch import internals
from halfpixel.sources.torch.fx import location_of
from halfpixel.sources.torch.operators import MODES, axes_of, describe, is_global_pool
from halfpixel.sources.torch.symbols import Symbols
from halfpixel.sources.torch.tensors import is_channels_last


def translation_table() -> dict[object, object]:
    """The exporter's `custom_translation_table`. A placeholder reads the tensor, and then its computed sizes."""
    opset = onnxscript.values.Opset(markers.DOMAIN, markers.VERSION)
    placeholder = onnxscript.values.Op(opset, markers.OP_TYPE, markers.schema())

    def translate(x, output_size=None, *others, **named):  # type: ignore[no-untyped-def] # The exporter reads annotations.
        return placeholder(x, *(size for size in output_size or () if isinstance(size, ir.Value)))

    packets = [getattr(torch.ops.aten, name) for name in MODES if hasattr(torch.ops.aten, name)]
    kinds = ("default", "vec")
    return {getattr(packet, kind): translate for packet in packets for kind in kinds if kind in packet.overloads()}


def read_resize(node: Any, symbols: Symbols, prefix: str) -> MarkedResize:
    """What a resize node of the program means over the declared sizes."""
    operator, arguments = node.target.overloadpacket.__name__, internals.arguments_of(node)
    x, location = node.args[0].meta["val"], location_of(node, prefix)
    spec = TensorSpec(DType.named(str(x.dtype)), tuple(map(symbols.dim, x.shape)))
    mode, corners, antialias = MODES[operator], bool(arguments.get("align_corners")), operator.endswith("_aa")
    operands: list[OperandInput] = []
    with located(str(location) or node.name):
        if arguments["output_size"] is None:
            sizes = _by_scales(arguments["scale_factors"])
        else:
            sizes, operands = _by_sizes(node, axes_of(operator), symbols)
        resize = upsample(spec, sizes, mode, corners, antialias, _is_channels_last(x))
    call = describe(mode, corners, antialias, arguments.get("scale_factors"))
    is_mean = is_global_pool(mode, (resize.output.dims[axis.index].size for axis in resize.axes))
    return MarkedResize(resize, call, location, tuple(operands), is_global_pool=is_mean)


def _by_scales(factors: list[Any]) -> list[SizeRule]:
    if any(isinstance(factor, torch.fx.Node) for factor in factors):
        raise HalfpixelError("the scale_factor hangs on a varying size; pass size= instead")
    return [ByScale(float(factor)) for factor in factors]


def _by_sizes(node: Any, count: int, symbols: Symbols) -> tuple[list[SizeRule], list[OperandInput]]:
    """The size rules of the last `count` axes, and where the placeholder gets the sizes that only a run can tell."""
    arguments = internals.arguments_of(node)
    x, y = node.args[0].meta["val"], node.meta["val"]
    # The `.default` overloads take a scale for each axis beside its size. One that isn't positive is none.
    scales = [value for name, value in arguments.items() if re.fullmatch(r"scales(_[dhw])?", name)]
    sizes: list[SizeRule] = []
    operands: list[OperandInput] = []
    for axis in range(-count, 0):
        scale = scales[axis] if scales and scales[axis] and scales[axis] > 0 else None
        dim = symbols.dim(y.shape[axis])
        if dim.size is not None:
            sizes.append(ToSize(dim.size, scale))
        elif scale is None and (ratio := symbols.ratio(y.shape[axis], x.shape[axis])):
            sizes.append(Proportional(ratio))
        else:
            up_to_here = arguments["output_size"][: count + axis + 1]
            sizes.append(ToSize(Operand(len(operands), dim), scale))
            operands.append(OperandInput(position=sum(isinstance(size, torch.fx.Node) for size in up_to_here)))
    return sizes, operands


def _is_channels_last(fake: Any) -> bool:
    """Judge by the strides at the traced size, since asking the fake tensor itself would add guards."""

    def traced(size: Any) -> int:
        if not isinstance(size, torch.SymInt):
            return int(size)
        # A size that hangs on data has no traced value, and any length but one will do.
        return int(internals.traced_value_of(size) or 2)

    shape, strides = list(map(traced, fake.shape)), list(map(traced, fake.stride()))
    return is_channels_last(torch.empty_strided(shape, strides, device="meta"))
