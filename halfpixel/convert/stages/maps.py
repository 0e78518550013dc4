"""A class or a depth for each pixel of the raw image."""

from collections.abc import Sequence

import numpy as np

from halfpixel.answers import UNSEEN
from halfpixel.arrays import Array, is_known
from halfpixel.convert.stages import frames
from halfpixel.convert.stages.outputs import NetworkOutputs, activated, foreground
from halfpixel.convert.stages.writer import StageWriter
from halfpixel.errors import HalfpixelError
from halfpixel.graph.shaping import full, gather, positions, reshape, squeeze, transpose, unsqueeze, where
from halfpixel.graph.tensor import Tensor
from halfpixel.sources.postprocessing.steps import Depth, Map, Segment
from halfpixel.sources.preprocessing.pipeline import Placement


def depth_map(writer: StageWriter, steps: Depth, outputs: NetworkOutputs, placements: Sequence[Placement]) -> Tensor:
    """[B,H,W]."""
    way = _WayBack(writer, steps, placements)
    depth = way.to_raw_size(way.to_window(outputs.read("output", steps.layout.index("C"), to=1), 1))
    return way.where_seen(squeeze(depth, 1), np.float32(np.nan))


def class_map(writer: StageWriter, steps: Segment, outputs: NetworkOutputs, placements: Sequence[Placement]) -> Tensor:
    """[B,H,W]. A lone map is the logit of class 1 against class 0."""
    axis, way = steps.layout.index("C"), _WayBack(writer, steps, placements)
    maps, classes = outputs.read("output", axis, to=1), outputs.length("output", axis)
    if outputs.has("queries"):
        maps = _of_queries(writer, steps, outputs.read("queries", axis=2), maps, classes)
        classes = outputs.length("queries", axis=2) - (steps.background != "none")
    if not is_known(classes):
        raise HalfpixelError("postprocess: the graph doesn't state its number of classes; fix that axis in the file")
    maps = way.to_window(maps, classes)
    labels = way.to_raw_size(maps) > 0 if classes == 1 else _best_classes(way, maps, classes)
    return way.where_seen(squeeze(labels, 1).astype(np.int64), np.int64(UNSEEN))


class _WayBack:
    """From maps in NCHW to the raw image's size, in two steps. The second takes one map, since its result is large."""

    def __init__(self, writer: StageWriter, steps: Map, placements: Sequence[Placement]) -> None:
        self.steps = steps
        self.placements = frames.placed(writer, steps.geometry, placements)
        self._writer = writer
        self._is_cropped = writer.is_cropped and steps.geometry == "pipeline"

    def to_window(self, maps: Tensor, channels: int) -> Tensor:
        if not self.steps.via_input:
            return maps
        maps = self._resized(maps, channels, [each.size for each in self.placements])
        return frames.window(maps, self.placements, is_cropped=self._is_cropped)

    def to_raw_size(self, one_map: Tensor) -> Tensor:
        return self._resized(one_map, 1, [each.raw for each in self.placements])

    def where_seen(self, answer: Tensor, unseen: np.generic) -> Tensor:
        return where(frames.is_seen(self.placements), answer, unseen) if self._is_cropped else answer

    def _resized(self, x: Tensor, channels: int, size: Sequence[Array]) -> Tensor:
        return frames.resized(self._writer, x, channels, size, self.steps.mode, align_corners=self.steps.align_corners)


def _of_queries(writer: StageWriter, steps: Segment, queries: Tensor, masks: Tensor, count: Array) -> Tensor:
    """Each class's map: the sum of the queries' masks, weighted by their belief in that class."""
    builder = writer.builder
    if steps.mask_size:
        masks = frames.resized(writer, masks, count, np.broadcast_to(steps.mask_size, 2).tolist())
    batch, _, height, width = (builder.length(masks, axis) for axis in range(4))
    beliefs = transpose(foreground(activated(queries, "softmax"), steps.background), [0, 2, 1])
    maps = builder.op("MatMul", beliefs, reshape(activated(masks, "sigmoid"), [batch, count, -1]))
    return reshape(maps, [batch, -1, height, width])


def _best_classes(way: _WayBack, maps: Tensor, classes: int) -> Tensor:
    """The argmax of the resized maps. They are resized one at a time: 150 at 1080p would take 1.2 GB together."""
    builder = maps.builder
    numbers = positions(builder, classes).astype(np.float32)
    # For each class that may win, its number. For the others, one that ends the loop.
    contenders = where(_may_win(maps), numbers, classes) if way.steps.mode == "bilinear" else numbers

    def first_from(label: Array) -> Tensor:
        found: Tensor = -np.max(-where(numbers < label, np.float32(classes), contenders))
        return found

    def take_class(label: Tensor, best: Tensor, labels: Tensor) -> list[Array]:
        scores = way.to_raw_size(gather(maps, unsqueeze(label.astype(np.int64), 0), 1))
        # The classes come in rising order, so a winner's number is larger than any before it.
        winners = np.maximum(labels, (scores > best).astype(np.float32) * label)
        return [first_from(label + 1), np.maximum(best, scores), winners]

    shape = [builder.length(maps, 0), 1, *(each.raw for each in way.placements)]
    start = [first_from(0), full(builder, shape, -np.inf, np.float32), full(builder, shape, 0, np.float32)]
    return builder.repeat(take_class, start, lambda label, *_: label < classes)[2]


def _may_win(maps: Tensor) -> Array:
    """For each class: whether it can be the best anywhere. A bilinear value lies between its four neighbours."""
    builder = maps.builder

    def largest_of_four(x: Tensor) -> Tensor:
        return builder.op("MaxPool", x, kernel_shape=[2, 2], pads=[0, 0, 1, 1])

    surely_reached = np.max(-largest_of_four(-maps), axis=1, keepdims=True)
    leads = builder.along("ReduceMax", largest_of_four(maps) - surely_reached, [0, 2, 3], keepdims=0)
    # That holds for a NaN too.
    return ~(leads < 0)
