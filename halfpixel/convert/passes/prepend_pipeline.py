"""Put a pipeline's nodes in front of a model's first input."""

import numpy as np
import onnx_ir as ir

from halfpixel.convert.passes.base import Pass, resizes_are_marked
from halfpixel.errors import HalfpixelError
from halfpixel.graph import markers
from halfpixel.graph.builder import RANGE_OPSET, NodeBuilder, Tensor
from halfpixel.graph.operators import Location, MarkedResize
from halfpixel.graph.precision import pin_to_float32
from halfpixel.graph.values import names_in, real_inputs, typed_value
from halfpixel.resize.arrays import Array, quotient
from halfpixel.sources.preprocessing.pipeline import Pipeline, rearrangement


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

        x = self._resized(model, _arranged(builder.tensor(raw), pipeline.raw_layout, pipeline.resize_layout))
        x = _normalised(_framed(x.astype(np.float32), pipeline), pipeline)
        dtype = builder.tensor(old).dtype
        fed = builder.node("Identity", [x.astype(dtype).value], dtype).value
        fed.shape = old.shape

        old.replace_all_uses_with(fed, replace_graph_outputs=True)
        graph.inputs[list(graph.inputs).index(old)] = raw
        graph.insert_before(graph[0], builder.nodes)
        # The model saw these values in float32, whatever precision it runs in.
        for node in builder.nodes:
            pin_to_float32(node)
        return ir.passes.PassResult(model, modified=True)

    def _resized(self, model: ir.Model, x: Tensor) -> Tensor:
        pipeline = self._pipeline
        if pipeline.resize is None:
            return x
        node = markers.placeholder([x.value], "preprocess/resize", typed_value("preprocess/resized", pipeline.resized))
        markers.mark(model, node, MarkedResize(pipeline.resize, pipeline.describe_resize(), Location("preprocess")))
        x.builder.nodes.append(node)
        return x.builder.tensor(node.outputs[0])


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


def _framed(x: Array, pipeline: Pipeline) -> Array:
    """Padded to the letterbox and cropped, both about the centre, in one Gather per axis. An odd pixel goes last."""
    builder, layout = x.builder, pipeline.resize_layout
    for side, size in enumerate(pipeline.crop or pipeline.letterbox or ()):
        axis = layout.index("HW"[side])
        length = pipeline.resized.dims[axis].size or builder.length(x, axis)
        padded = pipeline.letterbox[side] if pipeline.letterbox else length
        indices = np.arange(size) + quotient(padded - size, 2)
        if not pipeline.letterbox:
            x = builder.op("Gather", x, indices, axis=axis)
            continue
        indices = indices - quotient(padded - length, 2)
        x = builder.op("Gather", x, np.minimum(np.maximum(indices, 0), length - 1), axis=axis)
        inside = builder.op("Reshape", (indices >= 0) & (indices < length), [-1] + [1] * (len(layout) - 1 - axis))
        x = np.where(inside, x, pipeline.steps.pad_value)
    return _arranged(x, layout, pipeline.output_layout)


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
