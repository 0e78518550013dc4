"""Read what one Resize or Upsample node means."""

from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from halfpixel.errors import HalfpixelError
from halfpixel.graph.constants import is_stored
from halfpixel.graph.operators import OperandInput
from halfpixel.graph.values import dims_of
from halfpixel.mappings import onnx
from halfpixel.mappings.descriptors import validate
from halfpixel.resize.description import Resize
from halfpixel.resize.sizes import Operand, Proportional, SizeRule
from halfpixel.shapes.specs import UNKNOWN, DType, TensorSpec
from halfpixel.sources.onnx.static_values import Element, Elements, LengthOf, elements_of


@dataclass(frozen=True)
class NodeEncoding:
    """How a node is written, which is nothing to its meaning but matters to a parser."""

    has_sizes: bool
    has_computed_scales: bool
    has_integer_coefficient: bool


@dataclass(frozen=True)
class Reading:
    """A Resize node in one place where it runs.

    Attributes:
        attributes: The node's attributes, with its input's shape there.
        encoding: How it is written.
        resize: What it means.
        operands: Where the node gets each of the resize's operands.
    """

    attributes: onnx.Attributes
    encoding: NodeEncoding
    resize: Resize
    operands: tuple[OperandInput, ...]

    @property
    def call(self) -> str:
        """The node's settings in a few words."""
        return str(self.attributes.settings())

    @property
    def departs_from_specification(self) -> bool:
        """Whether ONNX Runtime computes something else than the node means."""
        return bool(self.attributes.departures(self.resize))

    @property
    def has_runtime_kernel(self) -> bool:
        """Whether ONNX Runtime runs the node at all."""
        return onnx.has_runtime_kernel(self.resize, self.attributes.settings())


def read(node: ir.Node, opset: int) -> Reading:
    """Read a node of a graph whose shapes are inferred."""
    inputs = _Inputs(node, opset)
    stated = {name: attribute.value for name, attribute in node.attributes.items() if name != "scales"}
    fields = {"input": inputs.spec(), "op_type": node.op_type, "opset": opset, **stated}
    attributes = validate(onnx.Attributes, fields, node.op_type)
    axes = attributes.listed_axes()

    sizes = inputs.numbers("sizes", len(axes))
    rules = attributes.size_rules(None if sizes else inputs.numbers("scales", len(axes)), sizes)
    if sizes and attributes.keep_aspect_ratio_policy == "stretch":
        rules = _with_ratios(rules, dict(zip(axes, inputs.elements("sizes") or (), strict=False)), inputs.image)
    crops = attributes.settings().coordinate_transformation_mode == "tf_crop_and_resize"
    regions = attributes.regions(inputs.numbers("roi", 2 * len(axes)) if crops else None)
    resize = attributes.along(_without_batch(rules, attributes), regions)

    encoding = NodeEncoding(
        has_sizes=bool(sizes),
        has_computed_scales=not sizes and inputs.is_computed("scales"),
        has_integer_coefficient=isinstance(stated.get("cubic_coeff_a"), int),
    )
    return Reading(attributes, encoding, resize, tuple(inputs.operand_inputs))


class _Inputs:
    """A node's `roi`, `scales` and `sizes`. What isn't known about them becomes an operand."""

    def __init__(self, node: ir.Node, opset: int) -> None:
        assert node.inputs[0] is not None
        self.image, self._node = node.inputs[0], node
        names = ("roi", "scales", "sizes") if opset >= 11 else ("scales",)
        listed = zip(names, enumerate(node.inputs[1:], start=1), strict=False)
        self._given = {name: (position, value) for name, (position, value) in listed if value is not None}
        self.operand_inputs: list[OperandInput] = []

    def spec(self) -> TensorSpec:
        """The image's type and shape. Behind a plugin, only the length of `scales` or `sizes` may tell its rank."""
        dtype = DType.of(self.image.dtype.numpy()) if self.image.dtype else DType.F32
        if self.image.shape is not None:
            return TensorSpec(dtype, dims_of(self.image.shape))
        listed = self.elements("scales") or self.elements("sizes")
        if not listed or "axes" in self._node.attributes:
            raise HalfpixelError("the rank of its input can't be inferred; add a value_info for that tensor")
        return TensorSpec(dtype, (UNKNOWN,) * len(listed))

    def elements(self, name: str) -> Elements:
        """What is known of an input's elements. It has none where it is absent."""
        if name in self._node.attributes:
            return list(self._node.attributes[name].value)
        return elements_of(self._given[name][1]) if name in self._given else []

    def numbers(self, name: str, count: int) -> list[Any] | None:
        """Each of an input's `count` elements as a number or an operand, or None where it is absent."""
        found = self.elements(name)
        if found == []:
            return None
        return [self._number(name, element, amount) for element, amount in enumerate(found or [None] * count)]

    def is_computed(self, name: str) -> bool:
        return name in self._given and not is_stored(self._given[name][1])

    def _number(self, name: str, element: int, amount: Element) -> float | Operand:
        if isinstance(amount, int | float):
            return int(amount) if name == "sizes" else float(amount)
        position, value = self._given[name]
        usual = DType.S64 if name == "sizes" else DType.F32
        self.operand_inputs.append(
            OperandInput(position, element, DType.of(value.dtype.numpy()) if value.dtype else usual)
        )
        return Operand(len(self.operand_inputs) - 1)


def _with_ratios(rules: dict[int, SizeRule], sizes: dict[int, Element], x: ir.Value) -> dict[int, SizeRule]:
    """The rules with each size that is a known multiple of `x`'s own length as such. A multiple of one is dropped."""
    found: dict[int, SizeRule] = {}
    for axis, rule in rules.items():
        size = sizes.get(axis)
        ratio = size.ratio_to(x, axis) if isinstance(size, LengthOf) else None
        if ratio != 1:
            found[axis] = Proportional(ratio) if ratio else rule
    return found


def _without_batch(rules: dict[int, SizeRule], call: onnx.Attributes) -> dict[int, SizeRule]:
    """The rules less those of the batch and the channels whose sizes we can't trace.

    No runtime filters along those axes, so such a size must be the input's own.
    """
    spec = call.input
    if call.mode == "nearest" or spec.rank < 4 or call.keep_aspect_ratio_policy != "stretch":
        return rules
    axes = call.along(rules, {}).axes
    may_be_channels_last = all(axis.index != spec.rank - 1 for axis in axes)
    outer = {0} if may_be_channels_last else {0, 1}
    untraced = {axis.index for axis in axes if axis.operands or spec.dims[axis.index].size is None}
    return {index: rule for index, rule in rules.items() if index not in outer & untraced}
