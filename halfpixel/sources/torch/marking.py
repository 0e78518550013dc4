"""Have PyTorch's exporter write a placeholder for each resize, and read what each stands for."""

import inspect
import re
from fractions import Fraction
from typing import Any

import onnx_ir as ir
import onnxscript
import torch

from halfpixel.errors import located
from halfpixel.graph import markers
from halfpixel.graph.operators import MarkedMaxPool, MarkedOperator, MarkedResize, OperandInput
from halfpixel.mappings.torch import upsample
from halfpixel.resize.sizes import ByScale, Operand, Proportional, SizeRule, ToSize
from halfpixel.shapes.specs import UNKNOWN, Dim, DType, TensorSpec
from halfpixel.sizes.formulas import Op
from halfpixel.sizes.lengths import dim_of
from halfpixel.sources.torch import internals
from halfpixel.sources.torch.fx import location_of
from halfpixel.sources.torch.operators import MODES, describe, is_global_pool, name_of
from halfpixel.sources.torch.stand_ins import RESIZE, SIZE
from halfpixel.sources.torch.symbols import Symbols
from halfpixel.sources.torch.tensors import is_traced_channels_last


def translation_table() -> dict[object, object]:
    """The exporter's `custom_translation_table`. A placeholder reads the tensor, its computed sizes, and its steps."""
    opset = onnxscript.values.Opset(markers.DOMAIN, markers.VERSION)
    placeholder = onnxscript.values.Op(opset, markers.OP_TYPE, markers.schema())

    # The exporter reads annotations, so these have none.
    def of_aten(x, output_size=None, *others, **named):  # type: ignore[no-untyped-def]
        return placeholder(x, *(size for size in output_size or () if isinstance(size, ir.Value)))

    def of_resize(x, output_size, steps, *others):  # type: ignore[no-untyped-def]
        return placeholder(x, *(size for size in output_size if isinstance(size, ir.Value)), *steps)

    def of_size(number):  # type: ignore[no-untyped-def]
        return placeholder(onnxscript.opset18.Constant(value_int=number))

    # Up to 2.10, the exporter takes a function only if its parameters match the operator's, as none always do.
    for function in (of_aten, of_resize, of_size):
        vars(function)["__signature__"] = inspect.Signature()

    packets = [getattr(torch.ops.aten, name) for name in MODES if hasattr(torch.ops.aten, name)]
    kinds = ("default", "vec")
    table = {getattr(packet, kind): of_aten for packet in packets for kind in kinds if kind in packet.overloads()}
    return {**table, RESIZE: of_resize, SIZE: of_size}


def read_operator(node: Any, symbols: Symbols) -> MarkedOperator:
    """What a resize node of the program means, at the sizes that take the symbols' way."""
    name, arguments, location = name_of(node.target), internals.arguments_of(node), location_of(node)
    reader, x = _Reader(node, symbols), node.args[0].meta["val"]
    spec = TensorSpec(DType.named(str(x.dtype)), tuple(map(reader.dim, x.shape)))
    mode, corners = arguments.get("mode") or MODES[name], bool(arguments.get("align_corners"))
    antialias = bool(arguments.get("antialias")) or name.endswith("_aa")
    with located(str(location) or node.name):
        sizes = reader.size_rules()
        windows = "area" if mode == "max" else mode
        resize = upsample(spec, sizes, windows, corners, antialias, is_traced_channels_last(x))
    if mode == "max":
        return MarkedMaxPool(resize, "adaptive max pooling", location, tuple(reader.operands))
    call = describe(mode, corners, antialias, arguments.get("scale_factors"))
    is_mean = is_global_pool(mode, (resize.output.dims[axis.index].size for axis in resize.axes))
    return MarkedResize(resize, call, location, tuple(reader.operands), is_global_pool=is_mean)


class _Reader:
    """Reads a node's sizes, and collects where its placeholder gets those that only a run can tell."""

    def __init__(self, node: Any, symbols: Symbols) -> None:
        self._node = node
        self._symbols = symbols
        self.operands: list[OperandInput] = []

    def dim(self, length: Any) -> Dim:
        size = self._symbols.size_of(length)
        return UNKNOWN if size is None else dim_of(self._symbols.algebra, size, self._symbols.way.region)

    def size_rules(self) -> list[SizeRule]:
        arguments = internals.arguments_of(self._node)
        if arguments["output_size"] is None:
            return [ByScale(float(factor)) for factor in arguments["scale_factors"]]
        x, y = self._node.args[0].meta["val"], self._node.meta["val"]
        are_computed = [isinstance(size, torch.fx.Node) for size in arguments["output_size"]]
        # The `.default` overloads take a scale for each axis beside its size. One that isn't positive is none.
        scales = [value for name, value in arguments.items() if re.fullmatch(r"scales(_[dhw])?", name)]
        rules: list[SizeRule] = []
        for number, axis in enumerate(range(-len(are_computed), 0)):
            scale = scales[axis] if scales and scales[axis] and scales[axis] > 0 else None
            step = self._operand(1 + sum(are_computed) + number, DType.F32) if arguments.get("steps") else None
            dim = self.dim(y.shape[axis])
            if dim.size is not None:
                rules.append(ToSize(dim.size, scale, step))
            elif not (scale or step) and (ratio := self._ratio(y.shape[axis], x.shape[axis])):
                rules.append(Proportional(ratio))
            else:
                rules.append(ToSize(self._operand(sum(are_computed[: number + 1]), DType.S64, dim), scale, step))
        return rules

    def _operand(self, position: int, dtype: DType, dim: Dim = UNKNOWN) -> Operand:
        self.operands.append(OperandInput(position, dtype=dtype))
        return Operand(len(self.operands) - 1, dim)

    def _ratio(self, output: Any, input: Any) -> Fraction | None:
        """`output / input`, if that is the same at every size."""
        way, o, n = self._symbols.way, self._symbols.size_of(output), self._symbols.size_of(input)
        if o is None or n is None:
            return None
        ratio = Fraction(int(way.peek(o)), int(way.peek(n)))
        sides = way.algebra.apply(Op.MULTIPLY, o, ratio.denominator), way.algebra.apply(Op.MULTIPLY, n, ratio.numerator)
        return ratio if way.algebra.are_equal(*sides, way.region) else None
