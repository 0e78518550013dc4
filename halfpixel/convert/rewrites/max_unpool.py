"""MaxUnpool, as a scatter into zeros. The indices count through the whole output, as ONNX Runtime reads them."""

import math

import numpy as np

from halfpixel.convert.rewrites.base import Match, Rule
from halfpixel.graph.shaping import full, narrow, reshape
from halfpixel.graph.tensor import Tensor


def _write(match: Match) -> Tensor:
    x, indices, kernel = match.input(0), match.input(1), match.attribute("kernel_shape")
    count = len(kernel)
    if match.has_input(2):
        shape = match.numbers(match.input(2), 2 + count)
    else:
        shape = match.shape(x, rank=2 + count)
        strides, pads = match.attribute("strides", [1] * count), match.attribute("pads", [0] * 2 * count)
        for axis in range(count):
            shape[2 + axis] = (shape[2 + axis] - 1) * strides[axis] + kernel[axis] - sum(pads[axis::count])
    values, size = reshape(x, [-1]), math.prod(shape)
    # TensorRT scatters into nothing shorter than the indices.
    zeros = full(match.builder, [np.maximum(size, math.prod(match.shape(x, rank=2 + count)))], 0, x.dtype)
    scattered = match.builder.op("ScatterElements", zeros, reshape(indices, [-1]), values)
    return reshape(narrow(scattered, 0, 0, size), shape)


RULE = Rule(operators=["MaxUnpool"], form="ScatterElements", write=_write)
