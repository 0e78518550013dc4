"""A pipeline run for real: the library's own resize, and then NumPy."""

from fractions import Fraction
from functools import partial

import numpy as np

from halfpixel.graph.operators import Location
from halfpixel.mappings.schema import Descriptor, ImageDescriptor
from halfpixel.resize import allowances
from halfpixel.shapes.specs import TensorSpec
from halfpixel.sources.descriptor import oracle
from halfpixel.sources.preprocessing.pipeline import Pipeline, rearrangement
from halfpixel.sources.source import ObservedCall, Observer


def run(pipeline: Pipeline, image: np.ndarray, observer: Observer | None = None) -> np.ndarray:
    """What the pipeline feeds the model, given a raw image."""
    steps = pipeline.steps
    x = _resized(pipeline, _arranged(image, pipeline.raw_layout, pipeline.resize_layout), observer)
    x = _arranged(x, pipeline.resize_layout, "NHWC").astype(np.float32)
    if pipeline.letterbox:
        gaps = [size - length for size, length in zip(pipeline.letterbox, x.shape[1:3], strict=True)]
        margins = [(gap // 2, gap - gap // 2) for gap in gaps]
        x = np.pad(x, [(0, 0), *margins, (0, 0)], constant_values=steps.pad_value)
    if pipeline.crop:
        height, width = pipeline.crop
        top, left = (x.shape[1] - height) // 2, (x.shape[2] - width) // 2
        x = x[:, top : top + height, left : left + width]
    x = x * np.float32(1 if steps.scale is None else steps.scale)
    x = (x - np.array(steps.mean or 0, np.float32)) / np.array(steps.std or 1, np.float32)
    return _arranged(x, "NHWC", pipeline.output_layout)


def is_real(pipeline: Pipeline) -> bool:
    """Whether the resize's own kernel can run here."""
    return pipeline.call is None or oracle.is_runnable(pipeline.call)


def _resized(pipeline: Pipeline, x: np.ndarray, observer: Observer | None) -> np.ndarray:
    resize = pipeline.resize
    if pipeline.call is None or resize is None:
        return x
    call = partial(oracle.run, _sized(pipeline.call, pipeline, x))
    y = call(x)
    if observer and observer.resize:
        location, levels = Location("preprocess"), allowances.levels_off(resize)
        seen = ObservedCall(
            location, pipeline.describe_resize(), x, y, call, levels, lambda: resize, is_replaceable=True
        )
        return observer.told_of(seen)
    return y


def _arranged(x: np.ndarray, source: str, wanted: str) -> np.ndarray:
    order, added = rearrangement(source, wanted)
    return np.ascontiguousarray(np.expand_dims(x.transpose(order), added))


def _sized(call: Descriptor, pipeline: Pipeline, x: np.ndarray) -> Descriptor:
    """The call for this image. Its size is worked out apart from the graph's rule, so that a check compares two."""
    call = call.with_input(TensorSpec.of(x))
    height, width = lengths = [x.shape[pipeline.resize_layout.index(letter)] for letter in "HW"]
    if edge := pipeline.steps.shortest_edge:
        size = [int(edge * length / min(lengths)) for length in lengths]
    elif box := pipeline.letterbox:
        ratio = min(Fraction(box[0], height), Fraction(box[1], width))
        size = [max(1, round(length * ratio)) for length in lengths]
    else:
        return call
    assert isinstance(call, ImageDescriptor)
    return call.model_copy(update=call.size_arguments(*size))
