"""Read one Resize or Upsample node, and judge whether the target computes what it means."""

from dataclasses import replace
from typing import Any

import onnx_ir as ir

from halfpixel.convert.planning import native
from halfpixel.convert.planning.plan import Target
from halfpixel.convert.sites import Place, Site, Socket
from halfpixel.convert.sources.onnx.amounts import Amount, LengthOf, amounts
from halfpixel.convert.values import spec_of
from halfpixel.errors import HalfpixelError
from halfpixel.mappings import onnx, tensorrt
from halfpixel.mappings.descriptors import validate
from halfpixel.resize.description import Resize
from halfpixel.resize.shapes import UNKNOWN, DType, TensorSpec
from halfpixel.resize.sizes import Operand, Proportional, SizeRule

SLOW_KERNEL = "ONNX Runtime's cubic kernel is slow"


def is_resize(node: ir.Node) -> bool:
    return node.domain == "" and node.op_type in ("Resize", "Upsample")


def read(node: ir.Node, opset: int, target: Target) -> Site:
    """The node must be in a graph whose shapes are inferred."""
    x = node.inputs[0]
    assert x is not None
    attributes = {name: attribute.value for name, attribute in node.attributes.items()}
    given = _given(node, opset, attributes)
    listed = given["scales"] or given["sizes"]
    if x.shape is None and ("axes" in attributes or not listed):
        raise HalfpixelError("the rank of its input can't be inferred; add a value_info for that tensor")
    dtype = DType.of(x.dtype.numpy()) if x.dtype else DType.F32
    spec = (
        TensorSpec(dtype, (UNKNOWN,) * len(listed or ()))
        if x.shape is None
        else spec_of(ir.Value(type=ir.TensorType(ir.DataType.from_numpy(dtype.numpy)), shape=x.shape))
    )
    call = validate(
        onnx.Attributes, {"input": spec, "op_type": node.op_type, "opset": opset, **attributes}, node.op_type
    )

    sockets: list[Socket] = []
    axes = call.listed_axes()

    def operands(name: str, count: int, kind: DType) -> list[Any] | None:
        position = _position(name, opset)
        if given[name] == []:
            return None
        source = node.inputs[position] if position < len(node.inputs) else None
        kind = DType.of(source.dtype.numpy()) if source is not None and source.dtype else kind
        numbers = []
        for element, amount in enumerate(given[name] or [None] * count):
            is_number = isinstance(amount, int | float)
            numbers.append((amount if kind.is_float else int(amount)) if is_number else Operand(len(sockets)))  # type: ignore[arg-type]
            sockets.extend([] if is_number else [Socket(position, element, kind)])
        return numbers

    sizes = operands("sizes", len(axes), DType.S64)
    rules = call.size_rules(None if sizes else operands("scales", len(axes), DType.F32), sizes)
    if sizes and given["sizes"] and call.keep_aspect_ratio_policy == "stretch":
        rules = _with_ratios(rules, dict(zip(axes, given["sizes"], strict=True)), x)
    crops = call.settings().coordinate_transformation_mode == "tf_crop_and_resize"
    resize = call.along(
        _without_batch(rules, call), call.regions(operands("roi", 2 * len(axes), DType.F32) if crops else None)
    )

    scales = node.inputs[_position("scales", opset)] if not sizes and opset >= 9 else None
    is_computed = scales is not None and ir.convenience.get_const_tensor(scales) is None
    fault = (
        _tensorrt_fault(node, call, resize, is_computed, bool(sizes))
        if target is Target.TENSORRT
        else _runtime_fault(call, resize)
    )
    kept = (
        None if fault else f"{'TensorRT' if target is Target.TENSORRT else 'ONNX Runtime'} computes it as it is meant"
    )
    text = ", ".join(
        str(value) if isinstance(value, str) else f"{name}={value:g}"
        for name, value in call.settings().attributes().items()
        if value
    )
    return Site(resize, text, Place(str(node.name or node.outputs[0].name)), tuple(sockets), kept, fault)


def _position(name: str, opset: int) -> int:
    return {"roi": 1, "scales": 2, "sizes": 3}[name] if opset >= 11 else {"scales": 1}.get(name, 9)


def _given(node: ir.Node, opset: int, attributes: dict[str, Any]) -> dict[str, list[Amount] | None]:
    """Each of roi, scales and sizes: empty where it is absent, and None where nothing is known about it."""
    given: dict[str, list[Amount] | None] = {}
    for name in ("roi", "scales", "sizes"):
        position = _position(name, opset)
        value = node.inputs[position] if position < len(node.inputs) else None
        given[name] = list(attributes.pop(name, [])) if value is None else amounts(value)
    return given


def _with_ratios(rules: dict[int, SizeRule], sizes: dict[int, Amount], x: ir.Value) -> dict[int, SizeRule]:
    ratios = {axis: size.ratio_to(x, axis) for axis, size in sizes.items() if isinstance(size, LengthOf)}
    return {
        axis: Proportional(ratio) if (ratio := ratios.get(axis)) else rule
        for axis, rule in rules.items()
        if ratios.get(axis) != 1
    }


def _without_batch(rules: dict[int, SizeRule], call: onnx.Attributes) -> dict[int, SizeRule]:
    """No runtime filters along a batch or channels, so a size there that we can't trace is the input's own."""
    rank = call.input.rank
    if call.mode == "nearest" or rank < 4 or call.keep_aspect_ratio_policy != "stretch":
        return rules
    is_channels_last = rank == 4 and all(axis.index != 3 for axis in call.along(rules, {}).axes)
    outer = (0,) if is_channels_last else (0, 1)
    unknown = [
        axis.index for axis in call.along(rules, {}).axes if axis.operands or call.input.dims[axis.index].size is None
    ]
    return {axis: rule for axis, rule in rules.items() if not (axis in outer and axis in unknown)}


def _tensorrt_fault(
    node: ir.Node, call: onnx.Attributes, resize: Resize, has_computed_scales: bool, has_sizes: bool
) -> str | None:
    settings, dtype = call.settings(), resize.input.dtype
    coefficient = node.attributes.get("cubic_coeff_a")
    indices = [axis.index for axis in resize.axes]
    refused = {
        "antialias": call.antialias,
        settings.coordinate_transformation_mode: not tensorrt.has_layer_for(replace(settings, antialias=False)),
        f"keep_aspect_ratio_policy={call.keep_aspect_ratio_policy}": call.keep_aspect_ratio_policy != "stretch",
        "scales computed at run time": has_computed_scales,
        f"a Resize on {dtype}": dtype not in (DType.F16, DType.BF16, DType.F32, DType.S8),
        "axes with sizes on a varying shape": bool(call.axes) and has_sizes and not resize.input.is_fixed,
        f"{settings.mode} on axes {sorted(indices)}": min(indices, default=99)
        < resize.input.rank - tensorrt.INNERMOST_AXES[settings.mode],
        "an integer as cubic_coeff_a": coefficient is not None and coefficient.type is not ir.AttributeType.FLOAT,
    }
    if cause := next((cause for cause, holds in refused.items() if holds), None):
        return f"TensorRT refuses or misreads {cause}"
    parsed = replace(settings, nearest_mode="floor") if settings.nearest_mode == onnx.LEGACY_ROUNDING else settings
    if not all(native.matches(resize, axis, parsed, Target.TENSORRT) for axis in resize.axes):
        return (
            "TensorRT may pick other pixels"
            if settings.mode == "nearest"
            else "TensorRT may step by n/o, and not by the scale"
        )
    return _runtime_fault(call, resize, minds_speed=False)


def _runtime_fault(call: onnx.Attributes, resize: Resize, *, minds_speed: bool = True) -> str | None:
    if resize.notes:
        return "ONNX Runtime departs from the specification"
    if not onnx.has_runtime_kernel(resize, call.settings()):
        return "ONNX Runtime has no kernel for these axes"
    is_slow = call.mode == "cubic" and not call.antialias and resize.input.dtype.is_float
    return SLOW_KERNEL if minds_speed and is_slow else None
