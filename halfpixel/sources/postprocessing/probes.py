"""Made-up outputs of a network, which show what its postprocessing does where real ones may show nothing.

A detector finds no box in noise, and then any threshold would pass.
"""

import numpy as np

from halfpixel.shapes.declaration import Tensors
from halfpixel.sources.postprocessing.steps import BuiltIn, Classify, Detect, Map, Steps

_OBJECTS, _BOXES, _BOXES_WITH_MASKS = 12, 200, 24
# So many classes of a map may win. The others only cost time.
_CONTENDERS = 8
_SPREAD = 3


def probe(steps: Steps, like: Tensors, size: tuple[int, int], rng: np.random.Generator, *, is_crowded: bool) -> Tensors:
    """Outputs of these shapes, for a network that is fed this height and width. A crowd has every box that there is."""
    if isinstance(steps, BuiltIn):
        return {name: _of_detector(steps, name, y, rng, is_crowded=is_crowded) for name, y in like.items()}
    outputs = {name: _SPREAD * rng.standard_normal(y.shape, np.float32) for name, y in like.items()}
    columns = steps.columns(next(iter(like)))
    if isinstance(steps, Classify) and steps.activation == "none":
        outputs = {name: rng.random(y.shape, np.float32) for name, y in like.items()}
    if isinstance(steps, Map) and like[columns["output"].output].ndim == 4:
        maps = np.moveaxis(outputs[columns["output"].output], steps.layout.index("C"), 0)
        maps[rng.permutation(len(maps))[_CONTENDERS:]] -= 10 * _SPREAD
    if isinstance(steps, Detect):
        views = {}
        for key, each in columns.items():
            y = outputs[each.output]
            if y.ndim < 4:
                views[key] = y[..., None] if y.ndim == 2 else np.moveaxis(y, steps.layout.index("C"), 2)[..., each.span]
        _fill(steps, views, size, rng, is_crowded=is_crowded)
    return {name: y.astype(like[name].dtype) for name, y in outputs.items()}


def _of_detector(steps: BuiltIn, name: str, y: np.ndarray, rng: np.random.Generator, *, is_crowded: bool) -> np.ndarray:
    """One output of a torchvision detector's network. Its anchors and sizes stay, and so do an R-CNN's features."""
    noise = rng.standard_normal(y.shape, np.float32)
    if name.startswith("deltas"):
        return np.asarray(y + noise / 4)
    if not name.startswith("logits"):
        return y
    if is_crowded or "RCNN" in steps.built_in:
        return noise
    at_threshold = np.log((steps.confidence + 1e-9) / (1 - steps.confidence + 1e-9))
    logits = np.where(rng.random(y.shape) < _OBJECTS / y[0].size, at_threshold + noise, np.float32(-10 * _SPREAD))
    if steps.built_in == "SSD":
        logits[..., 0] = 0
    return logits.astype(np.float32)


def _fill(steps: Detect, views: Tensors, size: tuple[int, int], rng: np.random.Generator, *, is_crowded: bool) -> None:
    """Write boxes into these views of the outputs, each of which is [B,N,C]."""
    batch, rows, _ = views["boxes"].shape
    scale = np.ones(2) if steps.normalized else np.array(size[::-1])
    views["boxes"][:] = _boxes(steps.box_format, (batch, rows), scale, rng)
    if "keypoints" in views:
        count = views["keypoints"].shape[2] // steps.keypoint_size
        points = rng.uniform(-0.1, 1.1, (batch, rows, count, steps.keypoint_size))
        points[..., :2] *= scale
        views["keypoints"][:] = points.reshape(batch, rows, -1)
    if "labels" in views:
        views["labels"][:] = rng.integers(0, 3, (batch, rows, 1))
    if "objectness" in views:
        views["objectness"][:] = rng.uniform(0.9, 1, (batch, rows, 1))

    # Half of the scores are anywhere, and half lie close to the threshold on either side.
    near = steps.confidence + rng.choice([-1, 1], (batch, rows)) * 10 ** rng.uniform(-3, -1, (batch, rows))
    scores = np.clip(np.where(rng.random((batch, rows)) < 0.5, near, rng.random((batch, rows))), 1e-4, 1 - 1e-4)
    passing = _BOXES_WITH_MASKS if "masks" in views else rows if is_crowded else _BOXES
    scores[rng.random((batch, rows)) > passing / max(rows, 1)] *= 1e-3
    # A model that does its own NMS gives its best box first.
    scores = -np.sort(-scores) if "labels" in views else scores
    views["scores"][:] = _class_scores(steps, scores, views["scores"].shape[2], rng)


def _boxes(box_format: str, shape: tuple[int, int], scale: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Boxes around a few objects, so that they overlap by any amount. Some reach past the image."""
    objects = rng.integers(0, _OBJECTS, shape)
    sides = rng.uniform(0.05, 0.5, (_OBJECTS, 2))[objects] * rng.uniform(0.8, 1.2, (*shape, 2))
    centres = rng.random((_OBJECTS, 2))[objects] + sides * rng.uniform(-0.15, 0.15, (*shape, 2))
    sides, centres = sides * scale, centres * scale
    start, end = centres - sides / 2, centres + sides / 2
    halves = {
        "xyxy": (start, end),
        "yxyx": (start[..., ::-1], end[..., ::-1]),
        "xywh": (start, sides),
        "cxcywh": (centres, sides),
    }
    return np.concatenate(halves[box_format], axis=-1)


def _class_scores(steps: Detect, best: np.ndarray, classes: int, rng: np.random.Generator) -> np.ndarray:
    """What gives one class of each box its best score, and another a little less."""
    # A few classes from all over the list, so that boxes share them.
    drawn = rng.choice(np.linspace(0, classes - 1, 4, dtype=int), (2, *best.shape, 1))
    scores = np.full((*best.shape, classes), 1e-7)
    np.put_along_axis(scores, drawn[0], np.minimum(best, 1 - best)[..., None] * rng.random((*best.shape, 1)), axis=2)
    np.put_along_axis(scores, drawn[1], best[..., None], axis=2)
    scores += 1e-7
    if steps.activation == "softmax":
        scores[..., 0 if steps.background == "first" else -1] += np.maximum(1 - scores.sum(axis=2), 0)
        return np.asarray(np.log(scores))
    return np.log(scores / (1 - scores)) if steps.activation == "sigmoid" else scores
