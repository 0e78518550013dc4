"""A ConvTranspose with both a stride and a dilation, as one whose kernel has zeros between its weights."""

from halfpixel.convert.rewrites.base import Match, Rule
from halfpixel.graph.shaping import dilate
from halfpixel.graph.tensor import Tensor


def _applies(match: Match) -> bool:
    return all(max(match.attribute(name, [1])) > 1 for name in ("strides", "dilations"))


def _write(match: Match) -> Tensor:
    weight, dilations = match.input(1), match.attribute("dilations")
    kernel = [match.fixed_length(weight, 2 + axis) for axis in range(len(dilations))]
    reaches = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    for axis, dilation in enumerate(dilations):
        weight = dilate(weight, 2 + len(kernel), 2 + axis, kernel[axis], dilation, reaches[axis])
    bias = [match.input(2)] if match.has_input(2) else []
    attributes = match.attributes | {"kernel_shape": reaches, "dilations": [1] * len(kernel)}
    return match.builder.op("ConvTranspose", match.input(0), weight, *bias, **attributes)


RULE = Rule(
    operators=["ConvTranspose"],
    applies=_applies,
    reason="TensorRT-RTX builds no {} with both a stride and a dilation",
    form="the same, with zeros in its kernel",
    cost="it costs as much as a kernel of the whole reach, over which a NaN then spreads",
    write=_write,
)
