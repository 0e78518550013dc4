"""Put the nodes of a postprocessing behind a model's outputs."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from halfpixel.arrays import Array
from halfpixel.convert.stages.detections import detections
from halfpixel.convert.stages.maps import class_map, depth_map
from halfpixel.convert.stages.outputs import NetworkOutputs, Results, activated, handed_over
from halfpixel.convert.stages.writer import StageWriter
from halfpixel.graph.editing import name_ends, remove_unused
from halfpixel.graph.shaping import top_k
from halfpixel.graph.tensor import Tensor
from halfpixel.graph.values import real_inputs
from halfpixel.sources.postprocessing.stage import Postprocessing
from halfpixel.sources.postprocessing.steps import BuiltIn, Classify, Depth, Detect, Segment
from halfpixel.sources.preprocessing.pipeline import Placement


def append(stage: Postprocessing, model: ir.Model, placements: Sequence[Placement]) -> None:
    """Make the answer the model's outputs. `placements` are those of the preprocessing, if there is any."""
    graph, steps = model.graph, stage.steps
    if isinstance(steps, BuiltIn):
        # The export has them already.
        return
    inputs, own = real_inputs(graph), {str(value.name): value for value in graph.outputs}
    writer = StageWriter(model, stage.option, stage.pipeline, inputs[0])
    outputs = NetworkOutputs.of(steps, own, lambda name: handed_over(writer.builder, own[name], name))
    placements = list(map(writer.adopted, placements))
    if not (placements or isinstance(steps, Classify)):
        placements = [Placement(n, n, 0, n) for n in map(writer.raw_length, (0, 1))]

    results: Results
    match steps:
        case Classify():
            results = _best_classes(steps, outputs)
        case Detect():
            results = detections(writer, steps, outputs, placements)
        case Segment():
            results = {"labels": (class_map(writer, steps, outputs, placements), [each.raw for each in placements])}
        case Depth():
            results = {"depth": (depth_map(writer, steps, outputs, placements), [each.raw for each in placements])}

    # The batch, the height and the width keep the names that they have in the raw image.
    raw = dict(zip(stage.pipeline.raw_layout, inputs[0].shape or (), strict=False)) if stage.pipeline else {}
    batch = raw.get("N", 1) if raw and not isinstance(outputs.batch, int) else outputs.batch
    named = {id(each.raw): raw.get(letter) for each, letter in zip(placements, "HW", strict=False)}
    graph.outputs.clear()
    for y, lengths in results.values():
        value = writer.builder.node("Identity", [y.value], y.dtype).value
        value.shape = ir.Shape([batch, *(n if isinstance(n, int) else named.get(id(n)) for n in lengths)])
        graph.outputs.append(value)
    graph.extend(writer.builder.nodes)
    writer.finish()
    remove_unused([*(y for node in writer.builder.nodes for y in node.outputs), *own.values()])
    name_ends(model, [str(value.name) for value in graph.inputs], list(results))


def _best_classes(steps: Classify, outputs: NetworkOutputs) -> Results:
    logits = outputs.read("output", axis=1)
    top: Array = np.minimum(outputs.length("output", axis=1), steps.top)
    scores, labels = top_k(activated(logits, steps.activation), top)
    lengths = [top if isinstance(top, Tensor) else int(top)]
    return {"scores": (scores, lengths), "labels": (labels, lengths)}
