"""Networks of one convolution for each task, as ONNX files, with steps to go around them."""

import numpy as np
from onnx import numpy_helper

from tests.support import parsed

FRAMES = "u8[40..90,40..120,3]"
LETTERBOX = {
    "resize": {"framework": "opencv"},
    "letterbox": 64,
    "pad_to_multiple": 8,
    "scale": 1 / 255,
    "layout": "NCHW",
}
NAMES = ["cat", "[bold]dog", "bïrd"]
# The rows of `detector`: a box, three scores, four coefficients of masks, and two keypoints.
DETECT = {
    "task": "detect",
    "boxes": "rows[:4]",
    "scores": "rows[4:7]",
    "layout": "BCN",
    "box_format": "cxcywh",
    "activation": "sigmoid",
    "confidence": 0.6,
    "iou": 0.5,
    "max_detections": 20,
    "names": NAMES,
}
MASKS = DETECT | {"masks": "rows[7:11]", "prototypes": "prototypes"}
KEYPOINTS = DETECT | {"keypoints": "rows[11:]"}


def _with_weights(text, **weights):
    model = parsed(text)
    model.graph.initializer.extend(numpy_helper.from_array(np.float32(x), name) for name, x in weights.items())
    return model


def _kernel(channels, size):
    """Its result has a mean of about 0 and a deviation of about 1 on noise."""
    kernel = np.random.default_rng(channels).normal(0, 2 / size, (channels, 3, size, size))
    return kernel - kernel.mean(axis=(1, 2, 3), keepdims=True)


def classifier():
    text = """g (float[N,3,H,W] x) => (float[N,3] logits) {
        maps = Conv<strides = [4, 4]>(x, kernel) pooled = GlobalMaxPool(maps) logits = Flatten(pooled) }"""
    return _with_weights(text, kernel=_kernel(3, 4))


def mapper(channels=3):
    text = f"g (float[N,3,H,W] x) => (float[N,{channels},h,w] maps) {{ maps = Conv<strides = [4, 4]>(x, kernel) }}"
    return _with_weights(text, kernel=_kernel(channels, 4))


def detector():
    text = """g (float[N,3,H,W] x) => (float[N,17,A] rows, float[N,4,h,w] prototypes) <int64[3] flat = {0, 17, -1}> {
        maps = Conv<strides = [8, 8]>(x, kernel, bias) rows = Reshape(maps, flat)
        prototypes = Conv<strides = [4, 4]>(x, fine) }"""
    spreads = np.array([12, 12, 4, 4, *[1] * 7, *[12, 12, 1] * 2])
    bias = [32, 32, 20, 20, *[0] * 7, *[32, 32, 0] * 2]
    return _with_weights(text, kernel=_kernel(17, 8) * spreads[:, None, None, None], bias=bias, fine=_kernel(4, 4))
