"""A pipeline gives what the library that it came from gives, on images as deployments have them."""

import cv2
import numpy as np
import onnx
import pytest
import torch
import transformers
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import v2

import halfpixel
from halfpixel.testing import assert_parity
from tests import heads
from tests.support import assert_close, noise, parsed, run, session

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
SHOWS_ITS_INPUT = "g (float[N,3,H,W] x) => (float[N,3,H,W] y) { y = Identity(x) }"
RANGE = "u8[20..70,20..70,3]"
SIZES = [(height, width) for height in range(20, 71, 3) for width in range(20, 71, 2)]
LETTERBOX = {"resize": {"framework": "opencv"}, "letterbox": 32, "scale": 1 / 255, "layout": "NCHW"}


def in_front(preprocess, shapes=RANGE, target="onnxruntime"):
    return halfpixel.to_onnx(parsed(SHOWS_ITS_INPUT), shapes=shapes, preprocess=preprocess, target=target)


def assert_same_at_many_sizes(preprocess, own):
    """Exact for ONNX Runtime. For TensorRT, it builds and passes the check."""
    loaded = session(in_front(preprocess))
    for size in SIZES:
        image = noise(*size, 3, dtype=np.uint8)
        assert_close(run(loaded, image)[0], own(image), 2e-5, size)
    engine = halfpixel.to_tensorrt(in_front(preprocess, target="tensorrt"))
    assert_parity(parsed(SHOWS_ITS_INPUT), engine.onnx, preprocess=preprocess)


def letterboxed(frame, box, stride=None):
    """What Ultralytics' documentation describes, in Python's floats."""
    ratio = min(box / frame.shape[0], box / frame.shape[1])
    height, width = (round(length * ratio) for length in frame.shape[:2])
    rows, columns = ((box - length) % (stride or box) for length in (height, width))
    margins = rows // 2, rows - rows // 2, columns // 2, columns - columns // 2
    boxed = cv2.copyMakeBorder(cv2.resize(frame, (width, height)), *margins, cv2.BORDER_CONSTANT, value=[114] * 3)
    return (boxed / 255).astype(np.float32).transpose(2, 0, 1)[None]


COMPOSED = {
    "crop": [v1.Resize(36), v1.CenterCrop(32), v1.ToTensor(), v1.Normalize(MEAN, STD)],
    "longest edge": [v1.Resize(30, Image.BICUBIC, max_size=50), v1.ToTensor()],
    "floats": [v1.ToTensor(), v1.Resize((24, 31)), v1.Normalize(MEAN, STD), v1.CenterCrop(20)],
    "v2": [v2.ToImage(), v2.Resize(None, max_size=40), v2.ToDtype(torch.float32, scale=True)],
}


@pytest.mark.parametrize("name", COMPOSED)
def test_torchvision_compose(name):
    compose = (v2 if name == "v2" else v1).Compose(COMPOSED[name])
    assert_same_at_many_sizes(compose, lambda image: compose(Image.fromarray(image)))


@pytest.mark.parametrize(
    ("transform", "cause"),
    [(v1.RandomHorizontalFlip(), "RandomHorizontalFlip has no step"), (v1.Lambda(torch.sqrt), "does more than")],
)
def test_compose_that_does_more_is_refused(transform, cause):
    with pytest.raises(halfpixel.HalfpixelError, match=cause):
        in_front(v1.Compose([v1.ToTensor(), transform]))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["DETR", "SAM"])
def test_processor_with_a_longest_edge(name):
    if name == "DETR":
        processor = transformers.DetrImageProcessor(size={"shortest_edge": 30, "longest_edge": 47})
    else:
        processor = transformers.SamImageProcessor(size={"longest_edge": 45}, pad_size={"height": 45, "width": 45})
    assert_same_at_many_sizes(processor, lambda image: processor(images=image)["pixel_values"][0])


SQUARE = {"height": 28, "width": 28}
PROCESSORS = [
    ("DPT", {"size": SQUARE | {"width": 42}, "keep_aspect_ratio": True, "ensure_multiple_of": 7}),
    ("DPT", {"size": SQUARE, "ensure_multiple_of": 5}),
    ("DPT", {"do_resize": False, "do_pad": True, "size_divisor": 14}),
    ("GLPN", {"size_divisor": 8}),
    ("DINOv3ViT", {"size": SQUARE}),
    ("Mask2Former", {"size": {"shortest_edge": 30, "longest_edge": 47}, "size_divisor": 8}),
    ("Mask2Former", {"size": SQUARE, "size_divisor": 8}),
    ("EfficientNet", {"size": SQUARE, "rescale_offset": True, "image_std": STD}),
    ("EfficientNet", {"size": SQUARE, "include_top": False}),
    ("MobileViT", {"size": {"shortest_edge": 32}, "crop_size": SQUARE}),
    ("MobileViT", {"size": {"shortest_edge": 22}, "crop_size": SQUARE}),
    ("Yolos", {"size": {"shortest_edge": 64, "longest_edge": 100}}),
    ("Owlv2", {"size": SQUARE}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("model", "settings"), PROCESSORS)
def test_processor_with_steps_of_its_own(model, settings):
    processor = getattr(transformers, f"{model}ImageProcessor")(**settings)
    assert_same_at_many_sizes(processor, lambda image: processor(images=image)["pixel_values"][0])


def test_letterbox_is_exact_without_float64():
    loaded = session(in_front(LETTERBOX | {"letterbox": 224}, "u8[240..1080,320..1920,3]", "tensorrt"))
    for size in [(954, 1339), (657, 1344), (985, 805), (241, 1919)]:
        frame = noise(*size, 3, dtype=np.uint8)
        assert_close(run(loaded, frame), letterboxed(frame, 224), 1e-6)


def test_letterbox_rounds_in_floats():
    frame = noise(340, 1280, 3, dtype=np.uint8)
    steps = LETTERBOX | {"letterbox": 224, "box_mapping": True}
    for shapes in ("u8[340,1280,3]", "u8[300..400,1200..1300,3]"):
        fed, mapping = run(in_front(steps, shapes), frame)
        assert_close(fed, letterboxed(frame, 224), 1e-6)
        assert_close(mapping, np.float32([224 / 1280, 59 / 340, 0, 82]), 0)
    assert run(in_front(steps, shapes, "tensorrt"), frame)[1].tolist() == mapping.tolist()


@pytest.mark.parametrize("shapes", ["u8[1..3,20..70,20..70,3]", "u8[2,33,64,3]"])
def test_batch_of_bgr_frames(shapes):
    steps = LETTERBOX | {"channels": "BGR", "pad_to_multiple": 8, "box_mapping": True}
    frames = noise(2, 33, 64, 3, dtype=np.uint8)
    wanted = np.concatenate([letterboxed(frame, 32, 8) for frame in frames])[:, ::-1]
    assert_close(run(in_front(steps, shapes), frames)[0], wanted, 1e-6)
    engine = halfpixel.to_tensorrt(in_front(steps, shapes, "tensorrt"))
    assert_parity(parsed(SHOWS_ITS_INPUT), engine.onnx, preprocess=steps)
    assert not halfpixel.check(parsed(SHOWS_ITS_INPUT), engine.onnx, preprocess=steps | {"channels": "RGB"}).passed


def test_nhwc_batch_is_turned_for_pytorch():
    steps = {"resize": {"framework": "torch", "size": [8, 8]}, "layout": "NCHW"}
    frames = noise(2, 20, 30, 3)
    wanted = torch.nn.functional.interpolate(torch.from_numpy(frames).permute(0, 3, 1, 2), (8, 8))
    assert_close(run(in_front(steps, "f32[2,20,30,3]"), frames), wanted, 0)


@pytest.mark.parametrize(("padding", "wanted"), [({}, 0), ({"pad_value": 0}, -5)])
def test_padding_to_a_multiple_goes_at_the_end(padding, wanted):
    image, steps = noise(21, 32, 3, dtype=np.uint8), {"pad_to_multiple": 16, "mean": 5, "layout": "NCHW"} | padding
    padded = np.pad(image.transpose(2, 0, 1) - np.float32(5), [(0, 0), (0, 11), (0, 0)], constant_values=wanted)
    result = halfpixel.to_tensorrt(in_front(steps, target="tensorrt")).onnx
    assert_close(run(result, image)[0], padded, 0)
    assert_parity(parsed(SHOWS_ITS_INPUT), result, preprocess=steps)


class TestFileFromUltralytics:
    def file(self, dims="N,3,H,W", **metadata):
        model = parsed(f"g (float[{dims}] images) => (float[{dims}] output0) {{ output0 = Identity(images) }}")
        stated = {"author": "Ultralytics", "stride": "8", "imgsz": "[32, 32]", "task": "detect"} | metadata
        onnx.helper.set_model_props(model, stated)
        return model

    def test_sizes_get_its_stride(self):
        result = halfpixel.to_onnx(self.file(), shapes="f32[1,3,20..70,32..64]")
        assert str(result.declaration.specs["images"]) == "f32[1,3,8*images_2=3..8,8*images_3=4..8]"
        with pytest.raises(halfpixel.HalfpixelError, match="multiples of its stride, 8"):
            halfpixel.to_onnx(self.file(), shapes="f32[1,3,20,32]")
        with pytest.raises(halfpixel.HalfpixelError, match='add "pad_to_multiple": 8'):
            halfpixel.to_onnx(self.file(), shapes=RANGE, preprocess={"layout": "NCHW"})

    @pytest.mark.parametrize(("dims", "stride"), [("1,3,32,32", None), ("N,3,H,W", 8)])
    def test_auto_is_its_letterbox(self, dims, stride):
        frame = noise(25, 70, 3, dtype=np.uint8)
        result = halfpixel.to_onnx(self.file(dims), shapes=RANGE, preprocess="auto", target="onnxruntime")
        assert_close(run(result, frame), letterboxed(frame, 32, stride)[:, ::-1], 1e-6)
        assert "BGR" in result.notes[0]
        steps = {"auto": True, "channels": "RGB"}
        result = halfpixel.to_onnx(self.file(dims), shapes=RANGE, preprocess=steps, target="onnxruntime")
        assert_close(run(result, frame), letterboxed(frame, 32, stride), 1e-6)

    def test_depth_is_stretched(self):
        frame, file = noise(25, 70, 3, dtype=np.uint8), self.file(task="depth")
        wanted = cv2.resize(frame, (32, 32))[None, ..., ::-1].transpose(0, 3, 1, 2) / np.float32(255)
        assert_close(run(halfpixel.to_onnx(file, shapes=RANGE, preprocess="auto"), frame), wanted, 1e-6)

    def test_answer_is_held_to_our_formula(self):
        file = heads.detector()
        stated = {"task": "pose", "names": str(dict(enumerate("abcdefg"))), "kpt_shape": "[2, 3]"}
        file.metadata_props.extend(self.file(**stated).metadata_props)
        result = halfpixel.to_onnx(file, shapes=RANGE, preprocess="auto", postprocess="auto")
        assert [y.name for y in result.model.graph.output] == ["count", "boxes", "scores", "labels", "keypoints"]
        assert assert_parity(file, result).oracle == "formula"

    def test_their_wrapper_is_told_to_give_its_model(self):
        wrapper = type("Model", (torch.nn.Module,), {"__module__": "ultralytics.engine.model"})
        with pytest.raises(halfpixel.HalfpixelError, match=r"give its \.model"):
            halfpixel.to_onnx(type("YOLO", (wrapper,), {})(), shapes="f32[1,3,32,32]")


class TestImageFiles:
    PIXELS = noise(20, 30, 3, dtype=np.uint8)

    def read(self, path, shapes=RANGE, **steps):
        """The raw image that a check feeds for this file."""
        model = parsed("g (float[N,H,W,C] x) => (float[N,H,W,C] y) { y = Identity(x) }")
        recording = halfpixel.record(model, path, shapes=shapes, preprocess=steps, only_given_inputs=True)
        return next(iter(recording.trials())).inputs["x"]

    @pytest.mark.parametrize("mode", ["RGB", "L", "LA", "P", "PA", "RGBA", "1", "CMYK", "turned"])
    def test_is_what_transformers_loads(self, mode, tmp_path):
        image, exif, path = Image.fromarray(self.PIXELS), Image.Exif(), tmp_path / "photo.tiff"
        if mode == "turned":
            exif[0x0112], path = 6, tmp_path / "photo.JPG"
        image.convert(mode.replace("turned", "RGB")).save(path, exif=exif)
        assert_close(self.read(path), transformers.image_utils.load_image(str(path)), 0)

    def test_gets_the_declared_channels_and_axes(self, tmp_path):
        Image.fromarray(self.PIXELS).save(path := tmp_path / "photo.png")
        assert_close(self.read(path, channels="BGR"), cv2.imread(str(path)), 0)
        assert_close(self.read(path, "u8[20,30]"), Image.open(path).convert("L"), 0)
        assert_close(self.read(path, "u8[1..4,20,30,3]"), self.PIXELS[None], 0)

    def test_16_bits_are_never_clipped(self, tmp_path):
        deep = self.PIXELS[..., 0] * np.uint16(250)
        Image.fromarray(deep).save(path := tmp_path / "deep.png")
        for shapes in (RANGE, None):
            with pytest.raises(halfpixel.HalfpixelError, match="16 bits a pixel"):
                self.read(path, shapes)
        assert_close(self.read(path, "u16[20,30]"), deep, 0)


@pytest.mark.slow
def test_check_takes_the_pipeline_that_the_file_records():
    model = torch.nn.Conv2d(3, 2, 1)
    file = halfpixel.to_onnx(model, shapes="u8[40,50,3]", preprocess=LETTERBOX).model
    assert_parity(model, file)
    # Files of earlier releases record none.
    onnx.helper.set_model_props(file, {x.key: x.value for x in file.metadata_props if x.key != "halfpixel.stages"})
    with pytest.raises(halfpixel.HalfpixelError, match="give the --preprocess that it was converted with"):
        halfpixel.check(model, file)
