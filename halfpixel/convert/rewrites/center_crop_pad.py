"""CenterCropPad. ONNX's own function body has a Pad with `axes`, which TensorRT 10.3 refuses."""

import numpy as np

from halfpixel.arrays import quotient
from halfpixel.convert.rewrites.base import Match, Rule
from halfpixel.graph.shaping import narrow, pad
from halfpixel.graph.tensor import Tensor


def _write(match: Match) -> Tensor:
    x = match.input(0)
    shape = match.shape(x)
    axes = [axis % len(shape) for axis in match.attribute("axes", range(len(shape)))]
    amounts = {}
    for axis, wanted in zip(axes, match.numbers(match.input(1), len(axes)), strict=True):
        start = quotient(np.maximum(shape[axis] - wanted, 0), 2)
        x = narrow(x, axis, start, start + wanted)
        missing = np.maximum(wanted - shape[axis], 0)
        amounts[axis] = quotient(missing, 2), missing - quotient(missing, 2)
    return pad(x, len(shape), amounts)


RULE = Rule(operators=["CenterCropPad"], form="Slice + Pad", write=_write)
