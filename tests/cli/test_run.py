"""`halfpixel run` and `halfpixel.load`."""

import numpy as np
import pytest
from PIL import Image

import halfpixel
from tests import heads
from tests.heads import FRAMES, KEYPOINTS, LETTERBOX, MASKS
from tests.support import assert_close, command, invoke, noise, parsed, run, without_gpu

FRAME = noise(60, 100, 3, dtype=np.uint8)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos/day").mkdir(parents=True)
    for name in ("frame.png", "photos/a.png", "photos/day/a.png"):
        Image.fromarray(FRAME).save(name)


def saved(model=None, steps=MASKS | KEYPOINTS):
    result = halfpixel.to_onnx(model or heads.detector(), shapes=FRAMES, preprocess=LETTERBOX, postprocess=steps)
    result.save("model.onnx")
    return result


def test_load_gives_arrays_by_output():
    wanted, model = run(saved(), FRAME), halfpixel.load("model.onnx")
    for found in (model(FRAME), model(x=FRAME), model("frame.png")):
        assert list(found) == ["count", "boxes", "scores", "labels", "keypoints", "masks"]
        for y, expected in zip(found.values(), wanted, strict=True):
            assert_close(y, expected)
    assert (model.task, list(model.names)) == ("detect", heads.NAMES)


@pytest.mark.parametrize("frame", [noise(91, 100, 3, dtype=np.uint8), FRAME[..., 0], FRAME.astype(np.float32)])
def test_input_outside_the_declared_shapes_is_told_the_range(frame):
    saved()
    with pytest.raises(halfpixel.HalfpixelError, match=r"40\.\.90"):
        halfpixel.load("model.onnx")(frame)


def test_prints_saves_and_draws_without_a_framework():
    count, boxes, *_ = run(saved(), FRAME)
    done = command("run", "model.onnx", "frame.png", "-o", "a.npz", "--draw", "a.png", blocked=["torch", "cv2"])
    assert done.returncode == 0, done.stderr
    assert "[bold]dog" in done.stdout and done.stdout.count(", a mask of") == count[0]
    assert_close(np.load("a.npz")["boxes"], boxes)
    picture = np.asarray(Image.open("a.png"))
    assert picture.shape == FRAME.shape and (picture != FRAME).any()


@pytest.mark.parametrize(
    ("model", "task", "line"),
    [
        (heads.classifier(), "classify", "  class "),
        (heads.mapper(), "segment", "%  class 1"),
        (heads.mapper(1), "depth", "depth: f32[60,100]"),
    ],
)
def test_other_tasks(model, task, line):
    saved(model, task)
    assert line in invoke("run", "model.onnx", "frame.png", "--draw", "a.jpg").output
    assert Image.open("a.jpg").size == (100, 60)


def test_folder_goes_on_after_a_bad_image(tmp_path):
    saved()
    (tmp_path / "photos/broken.jpg").write_text("no image")
    Image.new("RGB", (500, 500)).save("photos/large.png")
    done = invoke("run", "model.onnx", "photos", "--draw", "drawn")
    assert done.exit_code == 2 and "2 of 4 inputs were not run" in done.output and "40..90" in done.output
    assert (tmp_path / "drawn/a.png.png").exists() and (tmp_path / "drawn/day/a.png.png").exists()


@pytest.mark.parametrize("arguments", [["--draw", "frame.png"], ["-o", "model.onnx"], ["-o", "photos/a.png"]])
def test_no_file_is_lost(arguments, tmp_path):
    saved()
    before = (tmp_path / arguments[1]).read_bytes()
    assert invoke("run", "model.onnx", "frame.png", *arguments).exit_code == 2
    assert (tmp_path / arguments[1]).read_bytes() == before


def test_any_file_runs_on_arrays():
    halfpixel.to_onnx(parsed("g (float[2] a, float[2] b) => (float[2] y) { y = Sub(a, b) }")).save("model.onnx")
    np.savez("in.npz", b=np.float32([1, 1]), a=np.float32([3, 5]))
    assert "y: f32[2], from 2 to 4" in invoke("run", "model.onnx", "in.npz").output
    assert "--preprocess" in invoke("run", "model.onnx", "frame.png").output


@without_gpu
def test_engine_says_that_it_needs_a_gpu():
    halfpixel.to_tensorrt(saved(heads.classifier(), "classify")).save("model.engine")
    done = invoke("run", "model.engine", "frame.png")
    assert done.exit_code == 3 and "GPU" in done.output
