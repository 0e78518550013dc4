"""A pipeline run for real: the library's own resize, and then NumPy.

Sizes and margins are worked out apart from the graph's rules, so that a check compares two.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from halfpixel.graph.operators import Location
from halfpixel.mappings.schema import Descriptor, ImageDescriptor
from halfpixel.resize import allowances
from halfpixel.shapes.specs import TensorSpec
from halfpixel.sources.descriptor import oracle
from halfpixel.sources.preprocessing.pipeline import Pipeline, Placement, rearranged
from halfpixel.sources.preprocessing.steps import ROUNDINGS, Steps
from halfpixel.sources.source import ObservedCall, Observer


def run(pipeline: Pipeline, image: np.ndarray, observer: Observer | None = None) -> np.ndarray:
    """What the pipeline feeds the model, given a raw image."""
    steps = pipeline.steps
    x = _resized(pipeline, image, observer)
    margins = [_margins(steps, length, side) for side, length in enumerate(x.shape[1:3])]
    x = _normalised(steps, x[..., ::-1] if steps.flips_channels else x)
    padding = 0 if steps.padding is None else _normalised(steps, np.array(steps.padding))

    (top, bottom), (left, right) = margins
    height, width = x.shape[1:3]
    framed = np.full((len(x), top + height + bottom, left + width + right, x.shape[3]), padding, np.float32)
    inside = x[:, max(-top, 0) : height + min(bottom, 0), max(-left, 0) : width + min(right, 0)]
    framed[:, max(top, 0) :, max(left, 0) :][:, : inside.shape[1], : inside.shape[2]] = inside
    return rearranged(framed, "NHWC", pipeline.output_layout)


def placements(pipeline: Pipeline, image: np.ndarray) -> list[Placement]:
    """Where a raw image ends up: along the height, and along the width."""
    x = rearranged(image, pipeline.raw_layout, pipeline.resize_layout)
    shape = x.shape
    if pipeline.steps.pad_to_square:
        lengths = [shape[pipeline.resize_layout.index(letter)] for letter in "HW"]
        return [Placement(length, length, 0, max(lengths)) for length in lengths]
    if pipeline.call and pipeline.resize:
        # The library itself isn't called, since a recording is checked where there is none.
        shape = (
            _sized(pipeline.call, pipeline, x.astype(pipeline.resize.input.dtype.numpy)).resize().output.shape_at({})
        )
        shape = (len(x), *shape) if pipeline.resizes_each_image else shape
    found = []
    for side, letter in enumerate("HW"):
        length = shape[pipeline.resize_layout.index(letter)]
        before, after = _margins(pipeline.steps, length, side)
        raw = image.shape[pipeline.raw_layout.index(letter)]
        found.append(Placement(raw, length, before, before + length + after))
    return found


def box_mapping(pipeline: Pipeline, image: np.ndarray) -> np.ndarray:
    """The scales along x and y, and then the offsets."""
    rows, columns = placements(pipeline, image)
    return np.array([columns.length / columns.raw, rows.length / rows.raw, columns.offset, rows.offset], np.float32)


def is_real(pipeline: Pipeline) -> bool:
    """Whether the resize's own kernel can run here."""
    return pipeline.call is None or oracle.is_runnable(pipeline.call)


def _normalised(steps: Steps, x: np.ndarray) -> np.ndarray:
    x = x.astype(np.float32) * np.float32(1 if steps.scale is None else steps.scale)
    return np.asarray((x - np.array(steps.mean or 0, np.float32)) / np.array(steps.std or 1, np.float32))


def _margins(steps: Steps, length: int, side: int) -> tuple[int, int]:
    """What is added before and after the height (side 0) or the width (side 1). A crop takes away."""
    before = after = 0
    if steps.box:
        gap = steps.box[side] - length
        gap = gap % steps.pad_to_multiple if steps.pad_to_multiple else gap
        before, after = gap // 2, gap - gap // 2
    elif steps.pad_to_multiple:
        gap = -length % steps.pad_to_multiple
        before = gap // 2 if steps.pad_centred else 0
        after = gap - before
    if steps.window:
        excess = before + length + after - steps.window[side]
        start = round(excess / 2) if steps.rounding == "torchvision" and excess > 0 else int(excess / 2)
        before, after = before - start, after - (excess - start)
    return before, after


def _resized(pipeline: Pipeline, image: np.ndarray, observer: Observer | None) -> np.ndarray:
    """The resized image as NHWC."""
    x = rearranged(image, pipeline.raw_layout, pipeline.resize_layout)
    resize = pipeline.resize
    if pipeline.call is None or resize is None:
        return rearranged(x, pipeline.resize_layout, "NHWC")
    x = x.astype(resize.input.dtype.numpy)
    if pipeline.steps.pad_to_square:
        x = _squared(pipeline, x)
    call = partial(_each if pipeline.resizes_each_image else oracle.run, _sized(pipeline.call, pipeline, x))
    y = call(x)
    if observer and observer.resize:
        location, levels = Location("preprocess"), allowances.levels_off(resize)
        seen = ObservedCall(
            location, pipeline.describe_resize(), x, y, call, levels, lambda: resize, is_replaceable=True
        )
        y = observer.told_of(seen)
    return rearranged(y, pipeline.resize_layout, "NHWC")


def _squared(pipeline: Pipeline, x: np.ndarray) -> np.ndarray:
    """The image as the resize gets it: padded, and blurred if the steps say so."""
    axes = [pipeline.resize_layout.index(letter) for letter in "HW"]
    side = max(x.shape[axis] for axis in axes)
    widths = [(0, side - length if axis in axes else 0) for axis, length in enumerate(x.shape)]
    x = np.pad(x, widths, constant_values=pipeline.steps.padding or 0)
    sigma = (np.float32(side) / np.float32(pipeline.square) - 1) / 2
    if not (pipeline.steps.blur and sigma > 0):
        return x
    radius = math.ceil(3 * sigma)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1, dtype=np.float32) / sigma) ** 2)
    for axis in axes:
        places = np.pad(np.arange(side), radius, "reflect")
        terms = [share * x.take(places[tap : tap + side], axis) for tap, share in enumerate(weights / weights.sum())]
        x = sum(terms[1:], terms[0])
    return x


def _each(call: Descriptor, images: np.ndarray) -> np.ndarray:
    return np.stack([oracle.run(call, image) for image in images])


def _sized(call: Descriptor, pipeline: Pipeline, x: np.ndarray) -> Descriptor:
    """The call for this image."""
    call = call.with_input(TensorSpec.of(x[0] if pipeline.resizes_each_image else x))
    if not pipeline.steps.sizing:
        return call
    assert isinstance(call, ImageDescriptor)
    height, width = (x.shape[pipeline.resize_layout.index(letter)] for letter in "HW")
    return call.model_copy(update=call.size_arguments(*_size(pipeline.steps, height, width)))


def _size(steps: Steps, height: int, width: int) -> list[int]:
    """The resized height and width."""
    size: Sequence[float] = height, width
    if steps.box:
        scale = min(steps.box[0] / height, steps.box[1] / width)
        size = height * scale, width * scale
    elif steps.aim:
        scale = min(steps.aim[0] / height, steps.aim[1] / width, key=lambda scale: abs(1 - scale))
        size = height * scale, width * scale
    elif steps.shortest_edge or steps.longest_edge:
        short, long = _edges(steps, min(height, width), max(height, width))
        size = (long, short) if height > width else (short, long)
    multiple, rounded = steps.size_multiple or 1, ROUNDINGS[steps.size_rounding if not steps.box else "nearest"]
    return [max(rounded(length / multiple), 1) * multiple for length in size]


def _edges(steps: Steps, short: int, long: int) -> tuple[int, int]:
    """The new lengths of the shorter and the longer side."""
    shortest, longest = steps.shortest_edge, steps.longest_edge or 0
    is_torchvision = steps.rounding == "torchvision"
    if not shortest:
        return int(longest * short / long if is_torchvision else short * (longest / long) + 0.5), longest
    size = shortest, int(shortest * long / short)
    if is_torchvision or not longest:
        return (int(longest * size[0] / size[1]), longest) if 0 < longest < size[1] else size
    if long / short * shortest > longest:
        unrounded = longest * short / long
        size = round(unrounded), int(unrounded * long / short)
    return (short, long) if size[0] == short else size
