"""Put a pipeline's nodes in front of a model's first input."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from halfpixel.arrays import Array, arange, quotient, remainder
from halfpixel.convert.stages.squaring import squared
from halfpixel.convert.stages.writer import StageWriter
from halfpixel.graph.metadata import PREPROCESSES_KEY
from halfpixel.graph.operators import Location, MarkedResize
from halfpixel.graph.precision import pin_to_float32
from halfpixel.graph.tensor import Tensor
from halfpixel.graph.values import real_inputs, typed_value
from halfpixel.sources.preprocessing.pipeline import Pipeline, Placement, rearrangement
from halfpixel.sources.preprocessing.stage import Preprocessing
from halfpixel.sources.preprocessing.steps import BOX_MAPPING

_AXES = {"N": "batch", "C": "channels", "H": "height", "W": "width"}


def prepend(stage: Preprocessing, model: ir.Model) -> list[Placement]:
    """Make the raw image the first input, under the old one's name. Returns where it lies in what is fed."""
    pipeline, graph = stage.pipeline, model.graph
    old = real_inputs(graph)[0]
    raw = _raw_input(str(old.name), pipeline)
    writer = StageWriter(model, stage.option, pipeline, raw)
    builder = writer.builder

    image = _arranged(builder.tensor(raw), pipeline.raw_layout, pipeline.resize_layout)
    raw_lengths = [writer.raw_length(side) for side in (0, 1)]
    if pipeline.steps.pad_to_square:
        image = squared(pipeline, image, raw_lengths)
    x = _resized(writer, pipeline, image).astype(np.float32)
    placements = [_placement(pipeline, x, side, length) for side, length in enumerate(raw_lengths)]
    if pipeline.steps.box_mapping:
        graph.outputs.append(_box_mapping(writer, placements))
    x = _finished(x, pipeline, placements)
    dtype = builder.tensor(old).dtype
    fed = builder.node("Identity", [x.astype(dtype).value], dtype).value
    fed.shape = old.shape

    old.replace_all_uses_with(fed, replace_graph_outputs=True)
    graph.inputs[list(graph.inputs).index(old)] = raw
    graph.insert_before(graph[0], builder.nodes)
    writer.finish()
    # The model saw these values in float32, whatever precision it runs in.
    for node in builder.nodes:
        pin_to_float32(node)
    model.metadata_props[PREPROCESSES_KEY] = "1"
    if pipeline.steps.pad_to_square:
        return [Placement(length, length, 0, np.maximum(*raw_lengths)) for length in raw_lengths]
    return placements


def _raw_input(name: str, pipeline: Pipeline) -> ir.Value:
    """Each varying length has a name, by which the answer can state its own."""
    raw = typed_value(name, pipeline.raw)
    lengths = zip(raw.shape or (), pipeline.raw_layout, strict=True)
    raw.shape = ir.Shape([n if isinstance(n, int) or n.value else f"raw_{_AXES[letter]}" for n, letter in lengths])
    return raw


def _resized(writer: StageWriter, pipeline: Pipeline, x: Tensor) -> Tensor:
    resize = pipeline.resize
    if resize is None:
        return x
    operands = []
    if pipeline.sizing and any(axis.operands for axis in resize.axes):
        operands = [writer.builder.typed(writer.size(size), np.int64) for size in pipeline.sizing.sizes]
    operator = MarkedResize(resize, pipeline.describe_resize(), Location("preprocess"))
    return writer.marked(operator, x.astype(resize.input.dtype.numpy), operands)


def _placement(pipeline: Pipeline, x: Tensor, side: int, raw: Array) -> Placement:
    """Where the resized image `x` goes, along its height (side 0) or its width (side 1)."""
    steps, axis = pipeline.steps, pipeline.resize_layout.index("HW"[side])
    length = pipeline.resized.dims[axis].size or x.builder.length(x, axis)
    padded = pipeline.padded(length, side)
    offset = quotient(padded - length, 2) if steps.pads_both_sides else 0
    if not steps.window:
        return Placement(raw, length, offset, padded)
    excess = padded - steps.window[side]
    if steps.rounding == "torchvision":
        # It rounds a half to the even pixel.
        excess = excess + remainder(quotient(np.maximum(excess, 0), 2), 2)
    # Either library puts the odd pixel of a crop's padding at the end.
    start = quotient(np.maximum(excess, 0), 2) - quotient(np.maximum(-excess, 0), 2)
    return Placement(raw, length, offset - start, steps.window[side])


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


def _finished(x: Array, pipeline: Pipeline, placements: Sequence[Placement]) -> Array:
    """The resized image as it is fed. It is padded or cropped in one Gather per axis."""
    builder, steps, layout = x.builder, pipeline.steps, pipeline.output_layout
    pads = bool(steps.box or steps.pad_to_multiple or (steps.window and steps.pad_value is not None))
    masks = []
    for letter, placement in zip("HW", placements, strict=True) if pads or steps.window else ():
        indices = arange(placement.size) - placement.offset
        if pads:
            is_inside = (indices >= 0) & (indices < placement.length)
            masks.append(builder.op("Reshape", is_inside, [-1] + [1] * (len(layout) - 1 - layout.index(letter))))
            indices = np.minimum(np.maximum(indices, 0), placement.length - 1)
        x = builder.op("Gather", x, indices, axis=pipeline.resize_layout.index(letter))
    x = _arranged(x, pipeline.resize_layout, layout)
    if steps.flips_channels:
        x = builder.op("Gather", x, np.array([2, 1, 0]), axis=layout.index("C"))
    if not masks:
        return _normalised(x, pipeline)
    if steps.padding is None:
        return np.where(masks[0] & masks[1], _normalised(x, pipeline), 0)
    return _normalised(np.where(masks[0] & masks[1], x, steps.padding), pipeline)


def _box_mapping(writer: StageWriter, placements: Sequence[Placement]) -> ir.Value:
    """The scales along x and y, and then the offsets."""
    builder, (rows, columns) = writer.builder, placements
    dividends = builder.typed(builder.vector([columns.length, rows.length, columns.offset, rows.offset]), np.float32)
    mapping = builder.op(
        "Div", dividends, builder.typed(builder.vector([columns.raw, rows.raw, 1, 1]), np.float32)
    ).value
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
