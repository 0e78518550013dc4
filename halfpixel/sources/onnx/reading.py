"""Read what one Resize or Upsample node means."""

from typing import Any

import onnx_ir as ir

from halfpixel.convert.planning.faults import NodeEncoding, fault_of
from halfpixel.errors import HalfpixelError
from halfpixel.graph.operators import Location, MarkedResize, OperandInput
from halfpixel.graph.values import dims_of, label
from halfpixel.mappings import onnx
from halfpixel.mappings.descriptors import validate
from halfpixel.resize.sizes import Operand, Proportional, SizeRule
from halfpixel.runtimes.targets import Target
from halfpixel.shapes.specs import UNKNOWN, DType, TensorSpec
from halfpixel.sources.onnx.static_values import Amount, LengthOf, amounts


def is_resize(node: ir.Node) -> bool:
    return node.domain == "" and node.op_type in ("Resize", "Upsample")


def read(node: ir.Node, opset: int, target: Target) -> MarkedResize:
    """The node must be in a graph whose shapes are inferred."""
    inputs = _Inputs(node, opset)
    attributes = {name: attribute.value for name, attribute in node.attributes.items() if name != "scales"}
    fields = {"input": inputs.spec(), "op_type": node.op_type, "opset": opset, **attributes}
    call = validate(onnx.Attributes, fields, node.op_type)

    axes = call.listed_axes()
    sizes = inputs.numbers("sizes", len(axes))
    rules = call.size_rules(None if sizes else inputs.numbers("scales", len(axes)), sizes)
    if sizes and call.keep_aspect_ratio_policy == "stretch":
        rules = _with_ratios(rules, dict(zip(axes, inputs.amounts("sizes") or (), strict=False)), inputs.image)
    crops = call.settings().coordinate_transformation_mode == "tf_crop_and_resize"
    regions = call.regions(inputs.numbers("roi", 2 * len(axes)) if crops else None)
    resize = call.along(_without_batch(rules, call), regions)

    spelling = NodeEncoding(
        has_sizes=bool(sizes),
        has_computed_scales=not sizes and inputs.is_computed("scales"),
        has_integer_coefficient=isinstance(attributes.get("cubic_coeff_a"), int),
    )
    fault = fault_of(call, resize, spelling, target)
    kept_because = None if fault else f"{target} computes it as it is meant"
    return MarkedResize(
        resize, str(call.settings()), Location(label(node)), tuple(inputs.operand_inputs), kept_because, fault
    )


class _Inputs:
    """A node's `roi`, `scales` and `sizes`. What isn't known about them becomes an operand, with its socket."""

    def __init__(self, node: ir.Node, opset: int) -> None:
        assert node.inputs[0] is not None
        self.image, self._node = node.inputs[0], node
        names = ("roi", "scales", "sizes") if opset >= 11 else ("scales",)
        listed = zip(names, enumerate(node.inputs[1:], start=1), strict=False)
        self._given = {name: (position, value) for name, (position, value) in listed if value is not None}
        self.operand_inputs: list[OperandInput] = []

    def spec(self) -> TensorSpec:
        """Behind a plugin, nothing may be known about the image."""
        dtype = DType.of(self.image.dtype.numpy()) if self.image.dtype else DType.F32
        if self.image.shape is not None:
            return TensorSpec(dtype, dims_of(self.image.shape))
        listed = self.amounts("scales") or self.amounts("sizes")
        if not listed or "axes" in self._node.attributes:
            raise HalfpixelError("the rank of its input can't be inferred; add a value_info for that tensor")
        return TensorSpec(dtype, (UNKNOWN,) * len(listed))

    def amounts(self, name: str) -> list[Amount] | None:
        """Empty where it is absent, and None where not even its length is known."""
        if name in self._node.attributes:
            return list(self._node.attributes[name].value)
        return amounts(self._given[name][1]) if name in self._given else []

    def numbers(self, name: str, count: int) -> list[Any] | None:
        found = self.amounts(name)
        if found == []:
            return None
        return [self._number(name, element, amount) for element, amount in enumerate(found or [None] * count)]

    def is_computed(self, name: str) -> bool:
        return name in self._given and ir.convenience.get_const_tensor(self._given[name][1]) is None

    def _number(self, name: str, element: int, amount: Amount) -> float | Operand:
        if isinstance(amount, int | float):
            return int(amount) if name == "sizes" else float(amount)
        position, value = self._given[name]
        usual = DType.S64 if name == "sizes" else DType.F32
        self.operand_inputs.append(
            OperandInput(position, element, DType.of(value.dtype.numpy()) if value.dtype else usual)
        )
        return Operand(len(self.operand_inputs) - 1)


def _with_ratios(rules: dict[int, SizeRule], sizes: dict[int, Amount], x: ir.Value) -> dict[int, SizeRule]:
    ratios = {axis: size.ratio_to(x, axis) for axis, size in sizes.items() if isinstance(size, LengthOf)}
    return {
        axis: Proportional(ratio) if (ratio := ratios.get(axis)) else rule
        for axis, rule in rules.items()
        if ratios.get(axis) != 1
    }


def _without_batch(rules: dict[int, SizeRule], call: onnx.Attributes) -> dict[int, SizeRule]:
    """No runtime filters along a batch or channels, so a size there that we can't trace is the input's own."""
    spec = call.input
    if call.mode == "nearest" or spec.rank < 4 or call.keep_aspect_ratio_policy != "stretch":
        return rules
    axes = call.along(rules, {}).axes
    may_be_channels_last = all(axis.index != spec.rank - 1 for axis in axes)
    outer = {0} if may_be_channels_last else {0, 1}
    untraced = {axis.index for axis in axes if axis.operands or spec.dims[axis.index].size is None}
    return {index: rule for index, rule in rules.items() if index not in outer & untraced}
