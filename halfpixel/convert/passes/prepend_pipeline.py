"""Put a pipeline's nodes in front of a model's first input."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from halfpixel.arrays import Array, arange, quotient, remainder
from halfpixel.convert.passes.base import Pass, resizes_are_marked
from halfpixel.errors import HalfpixelError
from halfpixel.graph import markers
from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.metadata import PREPROCESSES_KEY
from halfpixel.graph.operators import Location, MarkedResize, OperandInput
from halfpixel.graph.precision import pin_to_float32
from halfpixel.graph.size_nodes import SizeWriter
from halfpixel.graph.tensor import RANGE_OPSET, Tensor
from halfpixel.graph.values import names_in, real_inputs, typed_value
from halfpixel.sources.preprocessing.pipeline import Pipeline, rearrangement
from halfpixel.sources.preprocessing.steps import BOX_MAPPING


class PrependPipelinePass(Pass):
    """Make the raw image the first input, under the old one's name. The pipeline's resize is marked like any other."""

    needs = (resizes_are_marked,)
    gives = (resizes_are_marked,)

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        pipeline, graph, opset = self._pipeline, model.graph, model.opset_imports[""]
        if opset < RANGE_OPSET:
            raise HalfpixelError(f"a pipeline needs opset {RANGE_OPSET} or later, and the model has {opset}")
        old = real_inputs(graph)[0]
        raw = typed_value(str(old.name), pipeline.raw)
        builder = NodeBuilder("preprocess", opset, taken=names_in(graph.all_nodes()))

        sizes = SizeWriter(graph, pipeline.sizing.algebra, [raw]) if pipeline.sizing else None
        image = _arranged(builder.tensor(raw), pipeline.raw_layout, pipeline.resize_layout)
        x = self._resized(model, image, sizes).astype(np.float32)
        frames = [_Frame.of(x, pipeline, side) for side in (0, 1)]
        if pipeline.steps.box_mapping:
            graph.outputs.append(_box_mapping(builder.tensor(raw), pipeline, frames))
        x = _finished(x, pipeline, frames)
        dtype = builder.tensor(old).dtype
        fed = builder.node("Identity", [x.astype(dtype).value], dtype).value
        fed.shape = old.shape

        old.replace_all_uses_with(fed, replace_graph_outputs=True)
        graph.inputs[list(graph.inputs).index(old)] = raw
        graph.insert_before(graph[0], builder.nodes)
        if sizes:
            sizes.finish()
        # The model saw these values in float32, whatever precision it runs in.
        for node in builder.nodes:
            pin_to_float32(node)
        model.metadata_props[PREPROCESSES_KEY] = "1"
        return ir.passes.PassResult(model, modified=True)

    def _resized(self, model: ir.Model, x: Tensor, sizes: SizeWriter | None) -> Tensor:
        pipeline, resize = self._pipeline, self._pipeline.resize
        if resize is None:
            return x
        inputs = [x.astype(resize.input.dtype.numpy).value]
        if sizes and pipeline.sizing and any(axis.operands for axis in resize.axes):
            inputs += map(sizes.value_of, pipeline.sizing.sizes)
        node = markers.placeholder(inputs, "preprocess/resize", typed_value("preprocess/resized", pipeline.resized))
        operands = tuple(map(OperandInput, range(1, len(inputs))))
        markers.mark(model, node, MarkedResize(resize, pipeline.describe_resize(), Location("preprocess"), operands))
        x.builder.nodes.append(node)
        return x.builder.tensor(node.outputs[0])


@dataclass(frozen=True)
class _Frame:
    """Along the height or the width: the resized image's `length`, and its `offset` in the `size` that is fed."""

    length: Array
    offset: Array
    size: Array

    @classmethod
    def of(cls, x: Tensor, pipeline: Pipeline, side: int) -> "_Frame":
        steps, axis = pipeline.steps, pipeline.resize_layout.index("HW"[side])
        length = pipeline.resized.dims[axis].size or x.builder.length(x, axis)
        padded = pipeline.padded(length, side)
        offset = quotient(padded - length, 2) if steps.box else 0
        if not steps.window:
            return cls(length, offset, padded)
        excess = padded - steps.window[side]
        if steps.rounding == "torchvision":
            # It rounds a half to the even pixel.
            excess = excess + remainder(quotient(excess, 2), 2)
        return cls(length, offset - quotient(excess, 2), steps.window[side])


def _arranged(x: Tensor, source: str, wanted: str) -> Tensor:
    """The image in another layout."""
    if source == wanted:
        return x
    order, added = rearrangement(source, wanted)
    # TensorRT allows no uint8 between layers.
    x = x.astype(np.float32) if x.dtype == np.uint8 else x
    if order != sorted(order):
        x = x.builder.op("Transpose", x, perm=order)
    return x.builder.along("Unsqueeze", x, added) if added else x


def _finished(x: Array, pipeline: Pipeline, frames: Sequence[_Frame]) -> Array:
    """The resized image as it is fed. It is padded or cropped in one Gather per axis."""
    builder, steps, layout = x.builder, pipeline.steps, pipeline.output_layout
    pads = bool(steps.box or steps.pad_to_multiple)
    masks = []
    for letter, frame in zip("HW", frames, strict=True) if pads or steps.window else ():
        indices = arange(frame.size) - frame.offset
        if pads:
            is_inside = (indices >= 0) & (indices < frame.length)
            masks.append(builder.op("Reshape", is_inside, [-1] + [1] * (len(layout) - 1 - layout.index(letter))))
            indices = np.minimum(np.maximum(indices, 0), frame.length - 1)
        x = builder.op("Gather", x, indices, axis=pipeline.resize_layout.index(letter))
    x = _arranged(x, pipeline.resize_layout, layout)
    if steps.channels == "BGR":
        x = builder.op("Gather", x, np.array([2, 1, 0]), axis=layout.index("C"))
    if not masks:
        return _normalised(x, pipeline)
    if steps.padding is None:
        return np.where(masks[0] & masks[1], _normalised(x, pipeline), 0)
    return _normalised(np.where(masks[0] & masks[1], x, steps.padding), pipeline)


def _box_mapping(raw: Tensor, pipeline: Pipeline, frames: Sequence[_Frame]) -> ir.Value:
    """The scales along x and y, and then the offsets."""
    builder, (rows, columns) = raw.builder, frames
    axes = [pipeline.raw_layout.index(letter) for letter in "WH"]
    width, height = (pipeline.raw.dims[axis].size or builder.length(raw, axis) for axis in axes)
    dividends = builder.typed(builder.vector([columns.length, rows.length, columns.offset, rows.offset]), np.float32)
    mapping = builder.op("Div", dividends, builder.typed(builder.vector([width, height, 1, 1]), np.float32)).value
    mapping.name, mapping.shape = BOX_MAPPING, ir.Shape([4])
    return mapping


def _normalised(x: Array, pipeline: Pipeline) -> Array:
    """`(x · scale − mean) / std`, with a mean and a deviation for each channel."""
    steps = pipeline.steps
    shape = (-1, 1, 1) if pipeline.output_layout == "NCHW" else (-1,)
    if steps.scale is not None:
        x = x * np.float32(steps.scale)
    if steps.mean is not None:
        x = x - np.array(steps.mean, np.float32).reshape(shape)
    if steps.std is not None:
        x = x / np.array(steps.std, np.float32).reshape(shape)
    return x
