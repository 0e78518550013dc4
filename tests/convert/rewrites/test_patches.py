"""Col2Im, ConvTranspose, MaxPool and MaxUnpool."""

import numpy as np
import pytest

from tests.rewriting import normal, one_node, rewritten
from tests.support import run

F32, S64 = np.float32, np.int64


@pytest.mark.parametrize("seed", range(12))
def test_col2im(seed):
    rng, count = np.random.default_rng(seed), 1 + seed % 3
    kernel, strides, dilations = rng.integers(1, 4, (3, count))
    pads = rng.integers(0, 3, 2 * count)
    inputs = {"x": (F32, ["N", 2 * int(kernel.prod()), "L"]), "size": (S64, [count])}
    settings = {"strides": strides, "dilations": dilations, "pads": pads}
    model = one_node("Col2Im", inputs, [(F32, 2 + count)], constants={"kernel": kernel}, **settings)

    def trial(size):
        blocks = (size + pads[:count] + pads[count:] - (kernel - 1) * dilations - 1) // strides + 1
        return normal(rng, 2, 2 * kernel.prod(), blocks.prod()), size

    # ONNX Runtime has no Col2Im of one dimension, and differs from ONNX's reference in three.
    rewritten(model, map(trial, rng.integers(7, 13, (3, count))), gone=["Col2Im"], by_reference=count != 2)


@pytest.mark.parametrize("seed", range(24))
def test_max_pool_gives_the_first_of_each_tie(seed):
    rng, count = np.random.default_rng(seed), 1 + seed % 3
    kernel, strides, dilations = rng.integers(1, 4, (3, count))
    settings = {"pads": rng.integers(0, np.tile(kernel, 2) // 2 + 1), "ceil_mode": seed % 2, "dilations": dilations}
    if seed % 8 == 0:
        settings = {"auto_pad": "SAME_LOWER" if seed else "SAME_UPPER"}
        strides = np.minimum(strides, kernel)
    model = one_node(
        "MaxPool", {"x": (F32, ["N", 2, *"DHW"[:count]])}, [(F32, 2 + count), (S64, 2 + count)],
        kernel_shape=kernel, strides=strides, storage_order=seed % 5 == 0, **settings,
    )  # fmt: skip
    trials = [(normal(rng, 2, 2, *size).round(),) for size in rng.integers(7, 14, (4, count))]
    shapes = "f32[1..2,2,7..14,7..14]" if seed == 1 else None
    rewritten(model, trials, shapes=shapes, gone=["MaxPool"], tolerance=0)


def test_conv_transpose_with_a_stride_and_a_dilation():
    rng = np.random.default_rng(0)
    weights = {"w": normal(rng, 4, 3, 3, 2), "b": normal(rng, 6)}
    settings = {"strides": [2, 3], "dilations": [3, 2], "pads": [1, 0, 2, 1], "output_padding": [1, 0], "group": 2}
    model = one_node("ConvTranspose", {"x": (F32, [1, 4, "H", "W"])}, [(F32, 4)], constants=weights, **settings)
    rewritten(model, [(normal(rng, 1, 4, h, w),) for h, w in [(2, 9), (7, 3)]], shapes="f32[1,4,2..9,2..9]")


def test_dilated_max_pool_without_indices():
    model = one_node("MaxPool", {"x": (F32, [1, 2, "H", "W"])}, [(F32, 4)], kernel_shape=[3, 2], dilations=[2, 3])
    trials = [(normal(np.random.default_rng(0), 1, 2, 9, 12),)]
    result = rewritten(model, trials, shapes="f32[1,2,8..12,8..12]", gone=["MaxPool", "Where"], tolerance=0)
    assert [rewrite.call for rewrite in result.rewrites] == ["MaxPool"]


@pytest.mark.parametrize("has_shape", [False, True])
def test_max_unpool(has_shape):
    window, rng = {"kernel_shape": [2, 2], "strides": [2, 2]}, np.random.default_rng(0)
    pool = one_node("MaxPool", {"x": (F32, [2, 3, "H", "W"])}, [(F32, 4), (S64, 4)], **window)
    inputs = {"x": (F32, [2, 3, "H", "W"]), "i": (S64, [2, 3, "H", "W"])} | ({"size": (S64, [4])} if has_shape else {})
    images = [normal(rng, 2, 3, h + has_shape, w) for h, w in [(2, 2), (8, 14)]]
    trials = [(*run(pool, x), np.array(x.shape))[: len(inputs)] for x in images]
    rewritten(one_node("MaxUnpool", inputs, [(F32, 4)], **window), trials, gone=["MaxUnpool"], tolerance=0)
