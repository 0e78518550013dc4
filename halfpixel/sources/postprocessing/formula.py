"""Postprocessing in NumPy, one image at a time. It is the reference where no library has the steps."""

from collections.abc import Sequence

import numpy as np

from halfpixel.answers import UNSEEN, Answer, best_first
from halfpixel.mappings.torch import upsample
from halfpixel.resize.sizes import ToSize
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import TensorSpec
from halfpixel.sources.postprocessing import geometry
from halfpixel.sources.postprocessing.steps import Classify, Depth, Detect, Map, Segment, Steps
from halfpixel.sources.preprocessing.pipeline import Placement

_FOREGROUND = {"none": slice(None), "first": slice(1, None), "last": slice(None, -1)}


def answer_of(steps: Steps, outputs: Tensors, placements: Sequence[Placement]) -> Answer:
    """The answer for one image. The `outputs` have a batch of one, and the `placements` are the pipeline's."""
    columns = steps.columns(next(iter(outputs)))

    def read(key: str, axis: int) -> np.ndarray:
        """What a key names, with its columns first. An output that has no such axis is one column."""
        x: np.ndarray = outputs[columns[key].output][0].astype(np.float32)
        return x[None] if x.ndim + 1 < max(steps.outputs[key]) else np.moveaxis(x, axis - 1, 0)[columns[key].span]

    if isinstance(steps, Classify):
        scores = _activated(read("output", 1), steps.activation)
        return best_first({"scores": scores, "labels": np.arange(len(scores))}, steps.top)
    if isinstance(steps, Detect):
        parts = {key: read(key, 1 if key == "prototypes" else steps.layout.index("C")) for key in columns}
        most = steps.most_kept({name: y.shape for name, y in outputs.items()})
        return _detections(steps, parts, placements, most)
    assert isinstance(steps, Depth | Segment)
    maps, placements = read("output", steps.layout.index("C")), _placed(steps.geometry, placements)
    if isinstance(steps, Depth):
        return {"depth": np.where(_is_seen(placements), _in_raw_image(steps, maps[0], placements), np.nan)[None]}
    if steps.queries is not None:
        maps = _class_maps(steps, read("queries", 2), maps)
    return {"labels": np.where(_is_seen(placements), _best_classes(steps, maps, placements), UNSEEN)[None]}


def _activated(x: np.ndarray, activation: str) -> np.ndarray:
    """A softmax is over the first axis."""
    if activation == "softmax":
        powers = np.exp(x - x.max(axis=0))
        return np.asarray(powers / powers.sum(axis=0))
    return np.exp(-np.logaddexp(0, -x)) if activation == "sigmoid" else x


def _placed(kind: str, placements: Sequence[Placement]) -> Sequence[Placement]:
    if kind == "letterbox":
        return geometry.letterboxed([each.raw for each in placements], [each.size for each in placements])
    return geometry.stretched(placements) if kind == "stretch" else placements


def _resized(x: np.ndarray, size: Sequence[int], mode: str = "bilinear", *, align_corners: bool = False) -> np.ndarray:
    image = x[None, None]
    return np.asarray(upsample(TensorSpec.of(image), list(map(ToSize, size)), mode, align_corners).apply(image)[0, 0])


def _window(x: np.ndarray, placements: Sequence[Placement]) -> np.ndarray:
    """The part that holds the raw image. Where that was cropped, the edge is repeated."""
    rows, columns = (np.clip(np.arange(each.length) + each.offset, 0, each.size - 1) for each in placements)
    return np.asarray(x[rows][:, columns])


def _is_seen(placements: Sequence[Placement]) -> np.ndarray:
    """Whether the middle of each raw pixel is in what the network is fed."""
    seen = []
    for each in placements:
        middles = (2 * np.arange(each.raw) + 1) * each.length + 2 * each.offset * each.raw
        seen.append((middles >= 0) & (middles <= 2 * each.size * each.raw))
    return np.asarray(np.outer(*seen))


def _in_raw_image(steps: Map, x: np.ndarray, placements: Sequence[Placement]) -> np.ndarray:
    if steps.via_input:
        x = _resized(x, [each.size for each in placements], steps.mode, align_corners=steps.align_corners)
        x = _window(x, placements)
    return _resized(x, [each.raw for each in placements], steps.mode, align_corners=steps.align_corners)


def _class_maps(steps: Segment, queries: np.ndarray, masks: np.ndarray) -> np.ndarray:
    if steps.mask_size:
        masks = np.stack([_resized(mask, np.broadcast_to(steps.mask_size, 2).tolist()) for mask in masks])
    classes = _activated(queries, "softmax")[_FOREGROUND[steps.background]]
    return np.tensordot(classes, _activated(masks, "sigmoid"), 1)


def _best_classes(steps: Segment, maps: np.ndarray, placements: Sequence[Placement]) -> np.ndarray:
    best = _in_raw_image(steps, maps[0], placements)
    if len(maps) == 1:
        return (best > 0).astype(np.int64)
    labels = np.zeros(best.shape, np.int64)
    for label, scores in enumerate(maps[1:], 1):
        resized = _in_raw_image(steps, scores, placements)
        labels[resized > best] = label
        best = np.maximum(best, resized)
    return labels


def _detections(steps: Detect, parts: Tensors, pipeline: Sequence[Placement], most: int) -> Answer:
    placements = _placed(steps.geometry, pipeline)
    rows, scores, labels = _candidates(steps, parts)
    boxes = _corners(parts["boxes"][:, rows], steps.box_format)
    kept = np.arange(min(len(rows), most)) if steps.iou is None else _suppressed(steps, boxes, labels, most)
    rows = rows[kept]

    def in_raw_image(points: np.ndarray) -> np.ndarray:
        scale, offset, gain, limit = np.array(
            [[each.size, each.offset, each.length / each.raw, each.raw] for each in placements[::-1]], np.float32
        ).T
        points = ((points * scale if steps.normalized else points) - offset) / gain
        return np.asarray(np.clip(points, 0, limit) if steps.clip else points)

    boxes = in_raw_image(boxes[kept].reshape(-1, 2, 2)).reshape(-1, 4)
    answer = {"boxes": boxes, "scores": scores[kept], "labels": labels[kept]}
    if "keypoints" in parts:
        size = steps.keypoint_size
        points = parts["keypoints"].T[rows].reshape(len(rows), len(parts["keypoints"]) // size, size)
        answer["keypoints"] = np.concatenate([in_raw_image(points[..., :2]), points[..., 2:]], axis=-1)
    if "masks" not in parts:
        return answer
    if steps.geometry == "letterbox":
        placements = geometry.in_prototypes([each.raw for each in pipeline], [each.size for each in pipeline])
    answer["masks"] = _masks(parts["masks"].T[rows], parts["prototypes"], boxes, placements)
    has_pixels = answer["masks"].any(axis=(1, 2))
    return {name: y[has_pixels] for name, y in answer.items()}


def _candidates(steps: Detect, parts: Tensors) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, the score and the class of all that passes the threshold, best first."""
    scores = _activated(parts["scores"], steps.activation)
    classes = np.arange(len(scores))[_FOREGROUND[steps.background]]
    scores = (scores[classes] * parts.get("objectness", 1)).T
    if steps.multi_label:
        rows, columns = np.indices(scores.shape).reshape(2, -1)
    else:
        rows, columns = np.arange(len(scores)), scores.argmax(axis=1)
    labels = parts["labels"][0].astype(np.int64) if "labels" in parts else classes[columns]
    scores = scores[rows, columns]
    passing = np.flatnonzero(scores > np.float32(steps.confidence))
    order = passing[np.argsort(-scores[passing], kind="stable")][: steps.max_candidates]
    return rows[order], scores[order], labels[order]


def _corners(columns: np.ndarray, box_format: str) -> np.ndarray:
    first, second = columns[:2], columns[2:]
    corners = {
        "xyxy": (first, second),
        "yxyx": (first[::-1], second[::-1]),
        "xywh": (first, first + second),
        "cxcywh": (first - second / 2, first + second / 2),
    }
    return np.concatenate(corners[box_format]).T


def _suppressed(steps: Detect, boxes: np.ndarray, labels: np.ndarray, most: int) -> np.ndarray:
    """The positions of the sorted boxes that greedy NMS keeps."""
    if steps.class_agnostic:
        labels = np.zeros_like(labels)
    elif steps.class_offset:
        boxes, labels = boxes + (labels * steps.class_offset).astype(np.float32)[:, None], np.zeros_like(labels)
    areas = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1)
    kept, left = list[int](), np.arange(len(boxes))
    while len(left) and len(kept) < most:
        best, left = left[0], left[1:]
        kept.append(best)
        sides = np.minimum(boxes[best, 2:], boxes[left, 2:]) - np.maximum(boxes[best, :2], boxes[left, :2])
        shared = np.prod(np.maximum(sides, 0), axis=1)
        with np.errstate(invalid="ignore", divide="ignore"):
            overlaps = shared / (areas[best] + areas[left] - shared)
        left = left[~((overlaps.astype(np.float64) > steps.iou) & (labels[left] == labels[best]))]
    return np.array(kept, int)


def _masks(
    coefficients: np.ndarray, prototypes: np.ndarray, boxes: np.ndarray, placements: Sequence[Placement]
) -> np.ndarray:
    shape = [each.raw for each in placements]
    masks = np.zeros((len(boxes), *shape), bool)
    for mask, weights, box in zip(masks, coefficients, boxes, strict=True):
        logits = _resized(np.tensordot(weights, prototypes, 1), [each.size for each in placements])
        left, top, right, bottom = np.maximum(np.ceil(box), 0).astype(int)
        mask[top:bottom, left:right] = _resized(_window(logits, placements), shape)[top:bottom, left:right] > 0
    return masks
