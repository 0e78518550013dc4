"""Mark tf2onnx's Loop for `crop_and_resize` as one operator. TensorRT can't build it, since its slices hang on data."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from halfpixel.convert.passes.base import Pass
from halfpixel.graph import markers
from halfpixel.graph.constants import constant_of
from halfpixel.graph.crop_loops import CropLoop, crop_loops
from halfpixel.graph.operators import Location, MarkedCropAndResize, OperandInput
from halfpixel.graph.traversal import bodies_of
from halfpixel.graph.values import label
from halfpixel.resize.description import Resize
from halfpixel.resize.sizes import Operand, ToSize
from halfpixel.shapes.specs import UNKNOWN, DType
from halfpixel.sources.onnx.finding import read_resizes
from halfpixel.sources.onnx.reading import Reading

_HEIGHT, _WIDTH = 1, 2


class MarkCropLoopsPass(Pass):
    """Put a marked placeholder in the place of each such Loop over float32 images."""

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        found = list(crop_loops(model))
        readings = read_resizes(model) if found else {}
        for crop in found:
            (reading,) = readings[crop.resize]
            if reading.resize.input.dtype is DType.F32:
                _mark(model, crop, reading)
        return ir.passes.PassResult(model, modified=bool(found))


def _mark(model: ir.Model, crop: CropLoop, reading: Reading) -> None:
    loop, (body,) = crop.loop, bodies_of(crop.loop)
    inputs = [
        _outside(value, loop) if value.graph is body else value
        for value in (crop.images, crop.boxes, crop.image_indices)
    ]
    operands: tuple[OperandInput, ...] = ()
    if (size := constant_of(crop.size)) is None:
        inputs.append(crop.size)
        operands = OperandInput(3, 0), OperandInput(3, 1)
    sizes = [Operand(0), Operand(1)] if size is None else size[-2:].tolist()

    # The body lets go of what it read from outside.
    for node in body:
        node.resize_inputs(0)
    loop.attributes.clear()
    loop.domain, loop.op_type = markers.DOMAIN, markers.OP_TYPE
    loop.resize_inputs(len(inputs))
    for position, value in enumerate(inputs):
        loop.replace_input_with(position, value)
    markers.mark(
        model, loop, MarkedCropAndResize(_of_all_boxes(reading, sizes), reading.call, Location(label(loop)), operands)
    )


def _outside(value: ir.Value, loop: ir.Node) -> ir.Value:
    """A constant of the body, in front of the Loop."""
    constant = ir.node(
        "Constant", [], {"value": ir.tensor(np.asarray(constant_of(value)))}, outputs=[ir.val(value.name)]
    )
    loop.prepend(constant)
    return constant.outputs[0]


def _of_all_boxes(reading: Reading, sizes: list[int | Operand]) -> Resize:
    """The body's resize as one of NHWC images, for a box that covers them. Each real box puts its own edges in."""
    settings, spec = reading.attributes.settings(), reading.resize.input
    axes = tuple(settings.axis(axis, ToSize(size)) for axis, size in zip((_HEIGHT, _WIDTH), sizes, strict=True))
    return Resize(replace(spec, dims=(UNKNOWN,) * spec.rank), axes, reading.resize.fill)
