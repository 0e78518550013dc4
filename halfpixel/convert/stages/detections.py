"""A detector's boxes: the threshold, the NMS, and the way back to the raw image, in a fixed number of rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from halfpixel.answers import COUNT
from halfpixel.arrays import Array, is_known, quotient, remainder
from halfpixel.convert.stages import frames
from halfpixel.convert.stages.masks import InstanceMasks
from halfpixel.convert.stages.outputs import NetworkOutputs, Results, activated, foreground
from halfpixel.convert.stages.writer import StageWriter
from halfpixel.graph.nms import non_max_suppression
from halfpixel.graph.shaping import (
    concat,
    expand,
    gather,
    gather_rows,
    leading,
    narrow,
    pad,
    positions,
    reshape,
    squeeze,
    top_k,
    unsqueeze,
    where,
)
from halfpixel.graph.tensor import Tensor
from halfpixel.sources.postprocessing.steps import Detect
from halfpixel.sources.preprocessing.pipeline import Placement


@dataclass(frozen=True)
class _Rows:
    """Boxes by their row in the network's outputs, with a score and a class for each. All are [B,N]."""

    rows: Tensor
    scores: Tensor
    labels: Tensor

    def at(self, indices: Tensor) -> "_Rows":
        return _Rows(*(_taken(x, indices) for x in (self.rows, self.scores, self.labels)))


def detections(writer: StageWriter, steps: Detect, outputs: NetworkOutputs, pipeline: Sequence[Placement]) -> Results:
    """The outputs of `detect`."""
    builder, most = writer.builder, steps.most_kept(outputs.shapes)
    axis, placements = steps.layout.index("C"), frames.placed(writer, steps.geometry, pipeline)

    def read(key: str) -> Tensor:
        return outputs.read(key, axis, to=2)

    def in_raw_image(points: Tensor) -> Array:
        return frames.points_in_raw_image(points, placements, is_normalized=steps.normalized, clips=steps.clip)

    corners = _corners(read("boxes"), steps.box_format)
    kept, is_kept = _selected(steps, _candidates(steps, outputs), corners, most)

    def boxes_of(rows: _Rows) -> Tensor:
        return reshape(in_raw_image(reshape(gather_rows(corners, rows.rows), [-1, most, 2, 2])), [-1, most, 4])

    masks = {}
    if outputs.has("masks"):
        in_masks = frames.in_prototypes(writer) if steps.geometry == "letterbox" else placements
        instances = InstanceMasks(writer, outputs.read("prototypes", axis=1), in_masks, most)
        order, is_kept = instances.without_empty(gather_rows(read("masks"), kept.rows), boxes_of(kept), is_kept)
        kept = kept.at(order)
        pixels = instances.pixels(gather_rows(read("masks"), kept.rows), boxes_of(kept), is_kept)
        masks["masks"] = pixels, [most, *(each.raw for each in pipeline)]

    results: Results = {"boxes": (boxes_of(kept), [4]), "scores": (kept.scores, []), "labels": (kept.labels, [])}
    if outputs.has("keypoints"):
        size, width = steps.keypoint_size, outputs.length("keypoints", axis)
        count = width // size if is_known(width) else quotient(width, size)
        points = reshape(gather_rows(read("keypoints"), kept.rows), [-1, most, count, size])
        visibility = [narrow(points, 3, 2, 3)] if size == 3 else []
        results["keypoints"] = concat([in_raw_image(narrow(points, 3, 0, 2)), *visibility], 3), [count, size]

    count = builder.along("ReduceSum", is_kept.astype(np.float32), [1], keepdims=0).astype(np.int64)
    zeroed = {
        name: (where(leading(is_kept, len(lengths)), y, 0), [most, *lengths]) for name, (y, lengths) in results.items()
    }
    return {COUNT: (count, []), **zeroed, **masks}


def _corners(boxes: Tensor, box_format: str) -> Tensor:
    if box_format in ("xyxy", "yxyx"):
        return boxes if box_format == "xyxy" else gather(boxes, np.array([1, 0, 3, 2]), 2)
    first, sides = narrow(boxes, 2, 0, 2), narrow(boxes, 2, 2, 4)
    return concat([first, first + sides] if box_format == "xywh" else [first - sides / 2, first + sides / 2], 2)


def _candidates(steps: Detect, outputs: NetworkOutputs) -> _Rows:
    """Each box with its best class, or with each of its classes. What fails the threshold scores minus infinity."""
    axis = steps.layout.index("C")
    scores = foreground(activated(outputs.read("scores", axis, to=2), steps.activation), steps.background)
    builder = scores.builder
    if outputs.has("objectness"):
        scores = scores * outputs.read("objectness", axis, to=2)

    batch, count, classes = (builder.length(scores, axis) for axis in range(3))
    if steps.multi_label:
        places = expand(positions(builder, count * classes), [batch, count * classes])
        rows, labels, scores = quotient(places, classes), remainder(places, classes), reshape(scores, [batch, -1])
    else:
        rows = expand(positions(builder, count), [batch, count])
        labels, scores = builder.op("ArgMax", scores, axis=2, keepdims=0, dtype=np.int64), np.max(scores, axis=2)
    if outputs.has("labels"):
        labels = squeeze(outputs.read("labels", axis, to=2), 2).astype(np.int64)
    elif steps.background == "first":
        labels = labels + 1
    return _Rows(rows, where(scores > np.float32(steps.confidence), scores, -np.inf), labels)


def _selected(steps: Detect, candidates: _Rows, corners: Tensor, most: int) -> tuple[_Rows, Tensor]:
    """The best `most`, and whether each of them is a detection."""
    builder = corners.builder
    if steps.iou is None:
        # There may be fewer boxes than rows of the answer.
        best, indices = top_k(pad(candidates.scores, 2, {1: (0, most)}, -np.inf), most)
        is_kept = (best > -np.inf) & (positions(builder, most) < (steps.max_candidates or most))
        return candidates.at(where(is_kept, indices, 0)), is_kept

    boxes = gather_rows(corners, candidates.rows) if steps.multi_label else corners
    classes = None if steps.class_agnostic or steps.class_offset else candidates.labels
    if steps.class_offset and not steps.class_agnostic:
        # Ultralytics moves each class's boxes apart, which rounds them.
        boxes = boxes + unsqueeze(candidates.labels.astype(np.float32) * steps.class_offset, -1)
    selection = non_max_suppression(boxes, candidates.scores, classes, steps.iou, most, steps.max_candidates)
    return candidates.at(selection.indices), positions(builder, most) < unsqueeze(selection.count, -1)


def _taken(x: Tensor, indices: Tensor) -> Tensor:
    return x.builder.op("GatherElements", x, indices, axis=1)
