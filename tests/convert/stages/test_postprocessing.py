"""Steps that a user writes give what PyTorch's own functions make of the network's outputs."""

import json

import numpy as np
import pytest
import torch
from torch.nn import functional
from torchvision import ops

import halfpixel
from halfpixel.testing import assert_parity
from tests import heads
from tests.heads import DETECT, FRAMES, KEYPOINTS, LETTERBOX, MASKS
from tests.support import assert_close, noise, run

STRETCH = {"resize": {"framework": "opencv", "dsize": [48, 32]}, "scale": 1 / 255, "layout": "NCHW"}
CROP = {"resize": {"framework": "pillow"}, "shortest_edge": 40, "crop": 32, "scale": 1 / 255, "layout": "NCHW"}
# The letterbox halves it, to 37 by 64, and pads one row above it and two below.
FRAME = noise(74, 128, 3, dtype=np.uint8)


def both(model, preprocess, postprocess, frame=FRAME):
    """The answer, and the network's outputs as tensors."""
    options = {"shapes": "u8[40..90,40..128,3]", "preprocess": preprocess}
    outputs = run(halfpixel.to_onnx(model, **options), frame)
    outputs = list(map(torch.tensor, outputs)) if isinstance(outputs, list) else torch.tensor(outputs)
    return run(halfpixel.to_onnx(model, postprocess=postprocess, **options), frame), outputs


def resized(x, size, mode="bilinear", **options):
    return functional.interpolate(x, size, mode=mode, **options)


def test_best_classes():
    (scores, labels), logits = both(heads.classifier(), CROP, {"task": "classify", "top": 2})
    assert_close(scores, logits.softmax(1).topk(2).values)
    assert_close(labels, logits.topk(2).indices)


def test_boxes_masks_and_keypoints_go_back_through_the_letterbox():
    found, ((rows,), (prototypes,)) = both(heads.detector(), LETTERBOX, MASKS | KEYPOINTS)
    (count,), (boxes,), (scores,), (labels,), (keypoints,), (masks,) = found
    rows = rows.T[rows[4:7].amax(0).sigmoid() > 0.6]
    corners, best = ops.box_convert(rows[:, :4], "cxcywh", "xyxy"), rows[:, 4:7].sigmoid().max(1)
    kept = ops.batched_nms(corners, best.values, best.indices, 0.5)[:20]

    def in_frame(points):
        return torch.minimum(((points - torch.tensor([0, 1])) * 2).clamp(min=0), torch.tensor([128, 74]))

    corners = in_frame(corners[kept].view(-1, 2, 2)).view(-1, 4)
    logits = torch.einsum("nc,chw->nhw", rows[kept, 7:11], prototypes)[None]
    pixels = resized(resized(logits, (40, 64))[..., 1:38, :], (74, 128))[0] > 0
    for mask, (left, top, right, bottom) in zip(pixels, corners.ceil().int(), strict=True):
        mask[:top] = mask[bottom:] = mask[:, :left] = mask[:, right:] = False
    has_pixels = pixels.any(dim=(1, 2))
    assert count == has_pixels.sum() > 5
    assert_close(boxes[:count], corners[has_pixels], 1e-4)
    assert_close(scores[:count], best.values[kept][has_pixels])
    assert_close(labels[:count], best.indices[kept][has_pixels])
    assert_close(keypoints[:count, :, :2], in_frame(rows[kept, 11:].view(-1, 2, 3)[has_pixels, :, :2]), 1e-4)
    assert (masks[:count] != pixels[has_pixels].numpy()).sum() <= 1


@pytest.mark.parametrize("classes", [1, 3, 40])
def test_class_of_each_pixel(classes):
    labels, maps = both(heads.mapper(classes), STRETCH, "segment")
    logits = resized(maps, (74, 128))
    assert (labels != (logits.argmax(1) if classes > 1 else logits[:, 0] > 0).numpy()).sum() <= 1


def test_depth_loses_its_padding():
    depth, maps = both(heads.mapper(1), LETTERBOX, {"task": "depth", "mode": "bicubic"})
    assert_close(depth, resized(resized(maps, (40, 64), "bicubic")[..., 1:38, :], (74, 128), "bicubic")[:, 0], 1e-4)


def test_pixels_that_a_crop_hides_have_no_class():
    (labels,), _ = both(heads.mapper(), CROP, "segment", noise(80, 120, 3, dtype=np.uint8))
    is_seen = np.zeros((80, 120), bool)
    is_seen[8:72, 28:92] = True
    assert_close(labels >= 0, is_seen)


CASES = {
    "classes": (heads.classifier(), "classify"),
    "boxes": (heads.detector(), DETECT | {"multi_label": True, "class_agnostic": True, "max_candidates": 50}),
    "boxes without an NMS": (heads.detector(), DETECT | {"iou": None, "background": "first", "activation": "softmax"}),
    "masks": (heads.detector(), MASKS | {"geometry": "letterbox"}),
    "keypoints": (heads.detector(), KEYPOINTS | {"objectness": "rows[7]", "box_format": "xywh"}),
    "map": (heads.mapper(), "segment"),
    "depth": (heads.mapper(1), {"task": "depth", "align_corners": True}),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("preprocess", "shapes"), [(LETTERBOX, "u8[1..3,40..90,40..120,3]"), (CROP, FRAMES)])
def test_builds_and_passes_the_check(name, preprocess, shapes):
    model, steps = CASES[name]
    assert_parity(model, halfpixel.to_tensorrt(model, shapes=shapes, preprocess=preprocess, postprocess=steps).onnx)


def test_without_preprocessing_the_answer_is_in_the_inputs_pixels():
    result = halfpixel.to_onnx(heads.mapper(), shapes="f32[1..2,3,20..40,24]", postprocess="segment")
    assert run(result, noise(2, 3, 33, 24)).shape == (2, 33, 24)
    assert_parity(heads.mapper(), result)


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_narrow_network_has_a_float32_answer(precision, tmp_path):
    from tests import photos

    folder = photos.saved(tmp_path / "photos", photos.crops(4, seed=0, size=64))
    options = {"calibration": folder} if precision == "int8" else {}
    stages = {"preprocess": LETTERBOX, "postprocess": "segment"}
    result = halfpixel.to_tensorrt(heads.mapper(), shapes=FRAMES, precision=precision, **stages, **options).onnx
    report = halfpixel.check(heads.mapper(), result, folder)
    assert report.passed, report
    assert report.cause.startswith("on 4 given inputs, ") and "of 16,384 pixels differ" in report.cause
    assert "is below 1" in halfpixel.check(heads.mapper(), result, folder, min_agreement=1).cause


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ({"task": "detekt"}, "did you mean 'detect'"),
        (DETECT | {"boxes": "row[:4]"}, "no output 'row' to keep; did you mean 'rows'"),
        (DETECT | {"layout": "BNC", "prototypes": "prototypes"}, "give both or neither"),
        (DETECT | {"boxes": "rows[:5]"}, "boxes has 5 values for each box"),
        (DETECT | {"confidence": 50}, "confidence"),
        (DETECT | {"iou": None, "max_detections": None}, "give max_detections"),
        ({"task": "classify"}, "must have 2 axes"),
        ({"task": "depth", "output": "prototypes"}, "a depth has one channel"),
        ("auto", "for others give the steps"),
    ],
)
def test_steps_that_do_not_fit_are_refused(steps, cause):
    with pytest.raises(halfpixel.HalfpixelError, match=cause):
        halfpixel.to_onnx(heads.detector(), shapes=FRAMES, preprocess=LETTERBOX, postprocess=steps)


def test_steps_in_a_file_as_windows_saves_it(tmp_path):
    (path := tmp_path / "steps.json").write_text(json.dumps(DETECT, ensure_ascii=False, indent=1), "utf-8-sig")
    halfpixel.to_onnx(heads.detector(), shapes=FRAMES, preprocess=LETTERBOX, postprocess=path).save(tmp_path / "a.onnx")
    assert list(halfpixel.load(tmp_path / "a.onnx").names) == heads.NAMES
