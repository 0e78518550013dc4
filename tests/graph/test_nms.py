"""The NMS keeps what torchvision's does, in its order."""

import numpy as np
import pytest
import torch
from torchvision.ops import nms

import halfpixel
from tests.support import parsed, run, session

GIVEN = """g (float[B,3,8,8] x, float[B,N,4] b, float[B,N] s, float[B,N] c)
    => (float[B,N,4] corners, float[B,N] belief, float[B,N] kind)
    { corners = Identity(b) belief = Identity(s) kind = Identity(c) }"""
SHAPES = ["f32[B=1..3,3,8,8]", "f32[B,N=1..4000,4]", "f32[B,N]", "f32[B,N]"]
STEPS = {
    "task": "detect",
    "boxes": "corners",
    "scores": "belief",
    "labels": "kind",
    "box_format": "xyxy",
    "clip": False,
}


def scattered(rng, count):
    starts = rng.uniform(-50, 500, (count, 2))
    return np.hstack([starts, starts + rng.uniform(1, 200, (count, 2))]), rng.random(count)


def crowd(rng, count):
    """Thousands pass the threshold and few are kept, so the last box that is kept is far down the list."""
    boxes = scattered(rng, 6)[0][rng.integers(0, 6, count)] + rng.normal(0, 2, (count, 4))
    scores = rng.uniform(0.5, 1, count)
    boxes[0], scores[0] = (900, 900, 950, 950), 0.3
    return boxes, scores


def chain(rng, count):
    """Each box suppresses the next, which then doesn't suppress the one after."""
    return np.arange(count)[:, None] * [1, 0, 1, 0] + [0, 0, 4, 4], np.linspace(1, 0.3, count)


def ties(rng, count):
    """Equal scores, equal boxes, and overlaps that are exactly the threshold."""
    starts = rng.integers(0, 8, (count, 2))
    return np.hstack([starts, starts + rng.integers(1, 5, (count, 2))]), rng.integers(1, 5, count) / 4


def degenerate(rng, count):
    """Points, lines, and boxes that are inside out."""
    return rng.integers(0, 4, (count, 4)), rng.random(count)


def nothing(rng, count):
    return scattered(rng, count)[0], np.full(count, 0.25)


def kept_by_torchvision(boxes, scores, labels, iou):
    boxes, scores, is_kept = torch.tensor(boxes), torch.tensor(scores), torch.zeros(len(scores), dtype=torch.bool)
    for label in np.unique(labels):
        (rows,) = torch.where(torch.tensor(labels == label) & (scores > 0.25))
        is_kept[rows[nms(boxes[rows], scores[rows], iou)]] = True
    order = scores.argsort(descending=True, stable=True)
    return order[is_kept[order]].numpy()


@pytest.mark.parametrize("scene", [scattered, crowd, chain, ties, degenerate, nothing])
@pytest.mark.parametrize(("iou", "most"), [(0.5, 300), (0.1, 7), (0.7, 1000)])
def test_keeps_torchvisions_boxes(scene, iou, most):
    steps = STEPS | {"iou": iou, "max_detections": most}
    loaded, rng = (
        session(halfpixel.to_onnx(parsed(GIVEN), shapes=SHAPES, postprocess=steps)),
        np.random.default_rng(most),
    )
    for count, batch, classes in [(1, 1, 1), (40, 3, 2), (129, 2, 1), (600, 2, 3), (4000, 1, 2)]:
        boxes, scores = map(np.float32, zip(*(scene(rng, count) for _ in range(batch)), strict=True))
        labels = np.float32(rng.integers(0, classes, (batch, count)))
        counts, *found = run(loaded, np.zeros((batch, 3, 8, 8), np.float32), boxes, scores, labels)
        for image in range(batch):
            kept = kept_by_torchvision(boxes[image], scores[image], labels[image], iou)[:most]
            assert counts[image] == len(kept)
            for y, given in zip(found, (boxes, scores, labels), strict=True):
                np.testing.assert_array_equal(y[image, : len(kept)], given[image, kept])
                assert not y[image, len(kept) :].any()


def test_builds_without_a_plugin():
    result = halfpixel.to_tensorrt(parsed(GIVEN), shapes=SHAPES, postprocess=STEPS | {"iou": 0.5}).onnx
    assert "NonMaxSuppression" not in {node.op_type for node in result.model.graph.node}
