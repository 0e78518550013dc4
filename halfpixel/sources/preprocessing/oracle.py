"""A pipeline run for real: the library's own resize, and then NumPy."""

from fractions import Fraction

import numpy as np

from halfpixel.graph.operators import Location
from halfpixel.mappings.schema import Descriptor, ImageDescriptor
from halfpixel.resize.allowances import levels_off
from halfpixel.shapes.specs import DType, TensorSpec
from halfpixel.sources.descriptor import oracle
from halfpixel.sources.preprocessing.pipeline import Pipeline, rearrangement
from halfpixel.sources.source import ObservedCall, Observer


def run(pipeline: Pipeline, image: np.ndarray, observer: Observer | None = None) -> np.ndarray:
    x, steps = _arranged(image, pipeline.raw_layout, pipeline.resize_layout), pipeline.steps
    if pipeline.call is not None and pipeline.resize is not None:
        call = _sized(pipeline.call, pipeline, x)
        resized = oracle.run(call, x)
        if observer and observer.resize:
            levels = 0 if DType.of(resized.dtype).is_float else levels_off(pipeline.resize)
            observer.resize(
                ObservedCall(
                    Location("preprocess"),
                    pipeline.describe_resize(),
                    x,
                    resized,
                    lambda probe: oracle.run(call, probe),
                    levels,
                )
            )
        x = resized
    x = _arranged(x, pipeline.resize_layout, "NHWC").astype(np.float32)
    if pipeline.letterbox:
        gaps = [size - length for size, length in zip(pipeline.letterbox, x.shape[1:3], strict=True)]
        x = np.pad(x, [(0, 0), *((gap // 2, gap - gap // 2) for gap in gaps), (0, 0)], constant_values=steps.pad_value)
    if pipeline.crop:
        height, width = pipeline.crop
        top, left = (x.shape[1] - height) // 2, (x.shape[2] - width) // 2
        x = x[:, top : top + height, left : left + width]
    x = x * np.float32(1 if steps.scale is None else steps.scale)
    x = (x - np.array(steps.mean or 0, np.float32)) / np.array(steps.std or 1, np.float32)
    return _arranged(x, "NHWC", pipeline.output_layout)


def _arranged(x: np.ndarray, source: str, wanted: str) -> np.ndarray:
    order, added = rearrangement(source, wanted)
    return np.ascontiguousarray(np.expand_dims(x.transpose(order), added))


def _sized(call: Descriptor, pipeline: Pipeline, x: np.ndarray) -> Descriptor:
    """The size is worked out apart from the graph's rule, so that a check compares two calculations."""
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
