import json

import cv2
import numpy as np
import pytest
import torch
from onnx.helper import make_node
from PIL import Image

import halfpixel
from halfpixel.testing import assert_parity
from tests.support import assert_close, command_here, noise, onnx_model, run

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
NORMALISED = {"scale": 1 / 255, "mean": MEAN, "std": STD, "layout": "NCHW"}
SHORTEST_EDGE = {
    "resize": {"framework": "pillow", "resample": "BILINEAR"},
    "shortest_edge": 36,
    "crop": [32, 30],
    **NORMALISED,
}
IMAGES = [noise(*shape, 3, dtype=np.uint8) for shape in [(20, 20), (100, 37), (45, 90), (36, 50)]]
RANGE = "u8[20..100,20..100,3]"


def passes_on(*shape):
    """A model that shows what it is fed."""
    return onnx_model(
        [make_node("Relu", ["x"], ["unused"]), make_node("Identity", ["x"], ["y"])],
        {"x": list(shape)},
        {"y": list(shape)},
    )


def normalised(image):
    return ((np.asarray(image) / 255 - MEAN) / STD).transpose(2, 0, 1)[None].astype(np.float32)


def built(model, preprocess, shapes=RANGE):
    result = halfpixel.to_tensorrt(model, shapes=shapes, preprocess=preprocess).onnx
    report = assert_parity(model, result, preprocess=preprocess)
    assert {resize.status.value for resize in report.backends[0].resizes} <= {"passed"}, str(report)
    return result


@pytest.mark.slow
def test_shortest_edge_and_centre_crop():
    result = built(passes_on(1, 3, 32, 30), SHORTEST_EDGE)
    for image in IMAGES:
        h, w = (int(36 * n / min(image.shape[:2])) for n in image.shape[:2])
        left, top = (w - 30) // 2, (h - 32) // 2
        resized = Image.fromarray(image).resize((w, h), Image.BILINEAR).crop((left, top, left + 30, top + 32))
        assert_close(run(result, image), normalised(resized), 1e-6)


def test_letterbox():
    steps = {"resize": {"framework": "opencv"}, "letterbox": [48, 64], **NORMALISED}
    result = built(passes_on(1, 3, 48, 64), steps)
    for image in IMAGES:
        ratio = min(48 / image.shape[0], 64 / image.shape[1])
        h, w = (round(n * ratio) for n in image.shape[:2])
        top, left = (48 - h) // 2, (64 - w) // 2
        boxed = cv2.copyMakeBorder(
            cv2.resize(image, (w, h)), top, 48 - h - top, left, 64 - w - left, cv2.BORDER_CONSTANT, value=[114] * 3
        )
        assert_close(run(result, image), normalised(boxed), 1e-6 + result.resizes[0].levels_off / 255 / min(STD))
        fixed = halfpixel.to_onnx(passes_on(1, 3, 48, 64), (image,), preprocess=steps)
        assert_close(run(fixed, image), normalised(boxed), 1e-6)


@pytest.mark.slow
def test_pytorch_resize_of_an_hwc_image_in_front_of_a_module():
    model = torch.nn.Conv2d(3, 2, 3)
    steps = {"resize": {"framework": "torch", "size": [24, 28], "mode": "bicubic", "antialias": True}, **NORMALISED}
    result = built(model, steps)
    resized = torch.nn.functional.interpolate(
        torch.from_numpy(IMAGES[2]).permute(2, 0, 1)[None], (24, 28), mode="bicubic", antialias=True
    )
    assert_close(run(result, IMAGES[2]), model(torch.from_numpy(normalised(resized[0].permute(1, 2, 0)))).detach())


@pytest.mark.slow
def test_model_of_varying_size_follows_the_aspect():
    steps = {key: value for key, value in SHORTEST_EDGE.items() if key != "crop"}
    assert run(built(torch.nn.Conv2d(3, 2, 1), steps), IMAGES[2]).shape == (1, 2, 36, 72)


def test_each_step_is_optional():
    assert_close(run(built(passes_on(1, 20, 20, 3), {}, "20x20x3"), IMAGES[0]), IMAGES[0][None].astype(np.float32), 0)


def test_wrong_library_in_the_graph_is_caught():
    model, size = passes_on(1, 24, 24, 3), [24, 24]
    served = halfpixel.to_onnx(model, (IMAGES[1],), preprocess={"resize": {"framework": "opencv", "dsize": size}})
    report = halfpixel.check(model, served, preprocess={"resize": {"framework": "pillow", "size": size, "resample": 2}})
    assert (report.passed, report.culprit) == (False, "preprocess/resize")


@pytest.mark.slow
def test_command_line_takes_image_files(tmp_path):
    (tmp_path / "model.onnx").write_bytes(passes_on(1, 3, 32, 30).SerializeToString())
    (tmp_path / "steps.json").write_text(json.dumps(SHORTEST_EDGE))
    Image.fromarray(IMAGES[1]).save(tmp_path / "a.PNG")
    Image.fromarray(IMAGES[2]).convert("L").save(tmp_path / "b.jpg")
    given = ["--preprocess", "steps.json", "--inputs", "a.PNG", "--inputs", "b.jpg", "--only-given-inputs"]
    for arguments in (
        ["convert", "model.onnx", "-o", "raw.onnx", "--shape", RANGE],
        ["check", "model.onnx", "raw.onnx"],
    ):
        done = command_here(*arguments, *given, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        assert "on 2 sets of inputs" in done.stdout


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"crop": [40, 40]}, "larger than the image"),
        ({"letterbox": 32}, "conflict"),
        ({"mean": [1, 2]}, "mean has 2 values"),
        ({"means": 1}, "did you mean 'mean'"),
        ({"resize": {"framework": "pillow", "size": [8, 8]}}, "size conflicts"),
        ({"layout": "NHWC"}, "the model takes"),
    ],
)
def test_bad_pipeline_is_refused(change, cause):
    with pytest.raises(halfpixel.HalfpixelError, match=cause):
        halfpixel.to_onnx(passes_on(1, 3, 32, 30), shapes=RANGE, preprocess=SHORTEST_EDGE | change)
