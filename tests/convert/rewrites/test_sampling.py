"""RoiAlign, DeformConv, AffineGrid and CenterCropPad."""

import numpy as np
import pytest

import halfpixel
from tests.rewriting import normal, one_node, rewritten
from tests.support import run

F32, S64 = np.float32, np.int64


def boxes(rng, count, batch, height, width, turns=True):
    """Some reach far outside, and some are empty or turned round."""
    corners = rng.uniform(-0.3, 1.3, (count, 2, 2)) * [width, height]
    corners[: count // 2 if turns else count].sort(axis=1)
    corners[-1:, 1] = corners[-1:, 0]
    return corners.reshape(count, 4).astype(F32), rng.integers(0, batch, count)


def roi_align(opset=16, **attributes):
    inputs = {"x": (F32, ["N", 3, "H", "W"]), "rois": (F32, ["R", 4]), "images": (S64, ["R"])}
    return one_node("RoiAlign", inputs, [(F32, 4)], opset=opset, output_height=3, output_width=4, **attributes)


@pytest.mark.parametrize("ratio", [0, 1, 2])
@pytest.mark.parametrize("coordinates", ["half_pixel", "output_half_pixel"])
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align(ratio, coordinates, mode):
    rng = np.random.default_rng(ratio)
    model = roi_align(sampling_ratio=ratio, coordinate_transformation_mode=coordinates, mode=mode, spatial_scale=0.5)
    trials = [
        (normal(rng, n, 3, h, w), *boxes(rng, count, n, 2 * h, 2 * w, turns=ratio > 0))
        for n, h, w, count in [(1, 1, 1, 4), (2, 17, 30, 9), (3, 40, 5, 20), (2, 8, 8, 0)]
    ]
    builds = mode == "avg" and coordinates == "half_pixel" and ratio != 1
    shapes = ["f32[1..3,3,1..40,1..40]", "f32[R=1..20,4]", "s64[R]"] if builds else None
    rewritten(model, trials, shapes=shapes, gone=["RoiAlign"])


def test_roi_align_of_an_old_opset_has_no_shift():
    rng = np.random.default_rng(0)
    rewritten(roi_align(opset=11, sampling_ratio=2), [(normal(rng, 2, 3, 9, 11), *boxes(rng, 6, 2, 9, 11))])


def test_nan_stays_in_the_boxes_that_have_it():
    x = np.ones((1, 3, 16, 16), F32)
    x[..., 0, 0] = np.nan
    rois = np.array([[0, 0, 4, 4], [8, 8, 12, 12], [8, -30, 12, -20]], F32)
    y = run(halfpixel.to_onnx(roi_align(sampling_ratio=2)), x, rois, np.zeros(3, S64))
    assert np.isnan(y).any(axis=(1, 2, 3)).tolist() == [True, False, False]


@pytest.mark.parametrize("seed", range(6))
def test_deform_conv(seed):
    rng = np.random.default_rng(seed)
    groups, offset_groups = rng.integers(1, 3, 2).tolist()
    kernel, strides, dilations = rng.integers(1, 4, (3, 2))
    pads, has_mask = rng.integers(0, 3, 4), seed % 2 == 0
    places = offset_groups * int(kernel.prod())
    inputs = {"x": (F32, ["N", 4, "H", "W"]), "offset": (F32, ["N", 2 * places, "P", "Q"])}
    inputs |= {"mask": (F32, ["N", places, "P", "Q"])} if has_mask else {}
    weights = {"w": normal(rng, 6, 4 // groups, *kernel), "b": normal(rng, 6)}
    model = one_node(
        "DeformConv", inputs, [(F32, 4)], constants=weights, order=["x", "w", "offset", "b", "mask"][: 4 + has_mask],
        group=groups, offset_group=offset_groups, strides=strides, dilations=dilations, pads=pads,
    )  # fmt: skip

    def trial(n, *size):
        out = (np.array(size) + pads[:2] + pads[2:] - (kernel - 1) * dilations - 1) // strides + 1
        return (normal(rng, n, 4, *size), 3 * normal(rng, n, 2 * places, *out), normal(rng, n, places, *out))

    rewritten(model, [trial(*size)[: len(inputs)] for size in [(1, 7, 7), (3, 9, 16)]], gone=["DeformConv"])


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_affine_grid(count, align_corners):
    rng = np.random.default_rng(0)
    inputs = {"theta": (F32, ["N", count, count + 1]), "size": (S64, [count + 2])}
    model = one_node("AffineGrid", inputs, [(F32, count + 2)], align_corners=align_corners)
    sizes = [[2, 3, *lengths[:count]] for lengths in [(5, 8, 3), (1, 2, 7), (33, 1, 1)]]
    rewritten(model, [(normal(rng, 2, count, count + 1), np.array(size)) for size in sizes], gone=["AffineGrid"])


def test_center_crop_pad():
    rng = np.random.default_rng(0)
    model = one_node("CenterCropPad", {"x": (F32, [2, "H", "W"])}, [(F32, 3)], constants={"s": [8, 7]}, axes=[-1, 1])
    trials = [(normal(rng, 2, h, w),) for h, w in [(7, 8), (4, 11), (12, 3), (1, 20), (10, 5)]]
    rewritten(model, trials, shapes="f32[2,1..20,1..20]", gone=["CenterCropPad"], tolerance=0)
