"""OWLv2's steps in front of its resize: pad the image to a square, and blur it if it is to shrink."""

import math
from collections.abc import Sequence

import numpy as np

from halfpixel.arrays import Array, arange, cast
from halfpixel.graph.shaping import gather, pad
from halfpixel.graph.tensor import Tensor
from halfpixel.sources.preprocessing.pipeline import Pipeline

_LEAST_SIGMA = 1e-3


def squared(pipeline: Pipeline, x: Tensor, lengths: Sequence[Array]) -> Tensor:
    """An image of this height and width, in the layout of the resize."""
    layout, side = pipeline.resize_layout, np.maximum(*lengths)
    axes = [layout.index(letter) for letter in "HW"]
    amounts = {axis: (0, side - length) for axis, length in zip(axes, lengths, strict=True)}
    x = pad(x.astype(np.float32), len(layout), amounts, pipeline.steps.padding)
    largest = max(pipeline.raw.dims[pipeline.raw_layout.index(letter)].largest or 0 for letter in "HW")
    if not pipeline.steps.blur or largest <= pipeline.square:
        return x

    # The taps are those of the largest image. A smaller one gives the outer ones no weight.
    radius = math.ceil(3 * _sigma(largest, pipeline.square))
    sigma = _sigma(side, pipeline.square)
    distances = np.abs(np.arange(-radius, radius + 1)).astype(np.float32)
    powers = x.builder.op("Exp", -0.5 * (distances / sigma) * (distances / sigma))
    weights = np.where(distances <= np.ceil(3 * sigma), powers, 0)
    weights = weights / np.sum(weights)
    for axis in axes:
        taps = [gather(x, _reflected(arange(side) + shift, side), axis) for shift in range(-radius, radius + 1)]
        terms = [tap * gather(weights, np.int64(number)) for number, tap in enumerate(taps)]
        x = sum(terms[1:], terms[0])
    return x


def _sigma(side: Array, resized: int) -> Array:
    return np.maximum((cast(side, np.float32) / np.float32(resized) - 1) / 2, np.float32(_LEAST_SIGMA))


def _reflected(places: Array, length: Array) -> Array:
    """Mirrored about the first and the last pixel. Only a tap without weight can lie further out."""
    last = length - 1
    return np.maximum(last - np.abs(last - np.abs(places)), 0)
