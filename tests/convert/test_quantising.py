"""INT8: what is quantised, and that the check tells a good graph from a bad one by its figures."""

import copy
import json
from functools import cache

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import transformers
from onnx import TensorProto, numpy_helper
from onnxruntime import quantization
from torch import nn
from torch.nn import functional

import halfpixel
from halfpixel.testing import assert_parity
from tests import photos
from tests.parity.support import exported
from tests.support import assert_close, command_here, noise, operators

RAW = "u8[64,64,3]"
STEPS = {"scale": 1 / 255, "mean": 0.45, "std": 0.25, "layout": "NCHW"}


def block(inputs, outputs, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs, momentum=None), nn.ReLU())


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.enter, self.down, self.join = block(3, 8), block(8, 16, 2), block(24, 8)
        self.head = nn.Conv2d(8, 3, 1)

    def forward(self, image):
        fine = self.enter(image)
        coarse = functional.interpolate(self.down(fine), size=fine.shape[2:], mode="bilinear")
        return 8 * self.head(self.join(torch.cat([fine, coarse], 1)))


class Detector(nn.Module):
    """Like YOLO's head: one table of boxes in pixels, beside scores below one."""

    def __init__(self):
        super().__init__()
        self.stem, self.neck = block(3, 8, 2), block(8, 16, 2)
        self.boxes, self.scores = nn.Conv2d(16, 4, 1), nn.Conv2d(16, 3, 1)

    def forward(self, image):
        features = self.neck(self.stem(image))
        boxes = self.boxes(features).sigmoid() * 640
        return torch.cat([boxes, (self.scores(features) - 2).sigmoid()], 1).flatten(2)


def fitted(kind):
    """A seeded model whose BatchNorm has seen the photographs."""
    torch.manual_seed(0)
    model, images = kind(), np.stack(list(photos.crops(8, 0, 64)))
    model(torch.from_numpy((images / 255 - 0.45) / 0.25).float().permute(0, 3, 1, 2))
    return model.eval()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return photos.saved(tmp_path_factory.mktemp("calibration") / "photos", photos.crops(12, 0, 64))


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    return sorted(photos.saved(tmp_path_factory.mktemp("others") / "photos", photos.crops(4, 1, 64)).iterdir())


def quantised(model, folder, **options):
    return halfpixel.to_onnx(model, shapes=RAW, preprocess=STEPS, precision="int8", calibration=folder, **options)


@cache
def in_int8(kind, folder):
    model = fitted(kind)
    return model, quantised(model, folder).model


def checked(model, graph, inputs, **options):
    return halfpixel.check(model, graph, inputs, preprocess=STEPS, **options)


def producers(graph):
    return {name: node for node in graph.node for name in node.output}


def quantised_layers(model):
    made_by = producers(model.graph)
    layers = [node for node in model.graph.node if node.op_type in ("Conv", "Gemm", "MatMul")]
    return [
        node
        for node in layers
        if all(name in made_by and made_by[name].op_type == "DequantizeLinear" for name in node.input[:2])
    ]


def run_unfused(model, x):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    loaded = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return [loaded.run(None, {loaded.get_inputs()[0].name: each})[0] for each in x]


@pytest.mark.parametrize(("kind", "measure"), [(UNet, "mask IoU"), (Detector, "boxes matched")])
def test_builds_and_passes_with_its_figures_in_every_format(kind, measure, folder, others):
    model = fitted(kind)
    result = quantised(model, folder)
    halfpixel.to_tensorrt(result)
    assert len(quantised_layers(result.model)) == 4
    report = assert_parity(model, result, others, preprocess=STEPS)
    (output,) = report.backends[0].outputs
    assert (output.precision, output.figures.measure) == ("int8", measure)
    assert "int8" in report.to_text().splitlines()[0]
    for text in (report.to_text(), report.to_json(), report.to_junit(), report.to_markdown(), report.to_html()):
        assert measure in text
    assert halfpixel.Report.from_json(report.to_json()) == report
    assert not checked(model, result, others, min_snr=output.figures.snr + 1).passed


@pytest.mark.parametrize("kind", [UNet, Detector])
@pytest.mark.parametrize("number", [0, 2, 3])
@pytest.mark.parametrize(("side", "factor"), [(0, 1 / 4), (0, 60), (1, 2)], ids=["clipped", "coarse", "weight"])
def test_wrong_scale_fails_and_the_layer_is_named(kind, number, side, factor, folder, others):
    model, graph = copy.deepcopy(in_int8(kind, folder))
    layer = quantised_layers(graph)[number]
    dequantiser = producers(graph.graph)[layer.input[side]]
    scale = next(weight for weight in graph.graph.initializer if weight.name == dequantiser.input[1])
    scale.CopyFrom(numpy_helper.from_array(np.asarray(numpy_helper.to_array(scale) * factor), scale.name))
    report = checked(model, graph, others)
    assert report.status == "failed"
    assert report.culprit in [node.name for node in graph.graph.node if layer.input[side] in node.input]


def test_scores_that_are_quantised_with_the_boxes_fail(folder, others):
    model, graph = copy.deepcopy(in_int8(Detector, folder))
    output = graph.graph.output[0].name
    producers(graph.graph)[output].output[0] = "table"
    constants = {"table_scale": np.float32(640 / 127), "table_zero": np.int8(0)}
    graph.graph.initializer.extend(numpy_helper.from_array(np.array(x), name) for name, x in constants.items())
    graph.graph.node.extend(
        [
            onnx.helper.make_node("QuantizeLinear", ["table", *constants], ["levels"], "table_q"),
            onnx.helper.make_node("DequantizeLinear", ["levels", *constants], [output], "table_dq"),
        ]
    )
    report = checked(model, graph, others)
    assert (report.status, report.culprit) == ("failed", "table_dq")


def test_shifted_resize_fails_although_the_figures_hold(folder, others):
    class Shifted(UNet):
        def forward(self, image):
            fine = self.enter(image)
            coarse = functional.interpolate(self.down(fine), size=(64, 64), mode="bilinear", align_corners=True)
            return 8 * self.head(self.join(torch.cat([fine, coarse], 1)))

    report = checked(
        fitted(UNet), quantised(fitted(Shifted), folder), others, min_snr=5, min_cosine=0.5, min_agreement=0
    )
    assert report.status == "failed"
    assert [resize.status for resize in report.backends[0].resizes] == ["failed"]


def test_patterns_keep_layers_out_and_the_same_files_give_the_same_bytes(folder):
    model = fitted(UNet)
    result = quantised(model, folder, keep_fp32=["head"])
    assert len(quantised_layers(result.model)) == 3
    assert quantised(model, sorted(folder.iterdir()), keep_fp32=["head"]).model == result.model


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int8"}, "add --calibration"),
        ({"calibration": "photos"}, "add --precision int8"),
        ({"precision": "int8", "calibration": [noise(2)]}, "a folder or a list of input files"),
        ({"precision": "int8", "calibration": "nowhere"}, "nowhere"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(halfpixel.HalfpixelError, match=message):
        halfpixel.to_onnx(UNet(), shapes="f32[1,3,8,8]", **options)


def test_image_that_does_not_fit_is_named(folder):
    with pytest.raises(halfpixel.HalfpixelError, match=r"000\.png"):
        halfpixel.to_onnx(UNet(), shapes="f32[1,3,64,64]", precision="int8", calibration=folder)


@pytest.fixture
def theirs(tmp_path):
    """A U-Net, and what ONNX Runtime's quantiser makes of it, with its default of an int32 bias."""
    model = fitted(UNet)
    images = [((x / 255 - 0.45) / 0.25).astype(np.float32).transpose(2, 0, 1)[None] for x in photos.crops(8, 0, 64)]
    feeds = iter([{"x": x} for x in images])
    reader = type("Reader", (quantization.CalibrationDataReader,), {"get_next": lambda self: next(feeds, None)})
    onnx.save(exported(model, (1, 3, 64, 64)), tmp_path / "float.onnx")
    options = {"extra_options": {"ActivationSymmetric": True}, "per_channel": True}
    quantization.quantize_static(tmp_path / "float.onnx", tmp_path / "int8.onnx", reader(), **options)
    return model, onnx.load(tmp_path / "int8.onnx"), images


def test_their_int32_bias_is_repaired(theirs):
    model, graph, images = theirs
    assert TensorProto.INT32 in {weight.data_type for weight in graph.graph.initializer}
    repaired = halfpixel.to_tensorrt(graph).onnx
    assert_close(*(run_unfused(each, images[:1])[0] for each in (repaired.model, graph)), 0)
    assert_parity(graph, repaired)
    assert_parity(model, graph, (images[0],))


def test_narrowing_puts_no_cast_behind_their_dequantisers(theirs):
    narrowed = halfpixel.to_tensorrt(theirs[1], precision="fp16").onnx
    assert len(quantised_layers(narrowed.model)) == operators(narrowed).count("Conv") == 4


@pytest.mark.slow
def test_command_checks_on_images_that_it_has_not_calibrated_on(folder, tmp_path):
    torch.export.save(torch.export.export(fitted(UNet), (torch.zeros(1, 3, 64, 64),)), tmp_path / "unet.pt2")
    arguments = ["--shape", RAW, "--preprocess", json.dumps(STEPS), "--precision", "int8", "--calibration", folder]
    done = command_here("convert", "unet.pt2", *arguments, "-o", "unet.onnx", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Parity passed in int8" in done.stdout
    assert "calibrated on 10 files" in done.stdout
    assert "on 2 of the 12 files, which the graph was not calibrated on" in done.stdout
    assert "the worst of 2" in done.stdout


@pytest.mark.slow
def test_resnet_50_keeps_its_top_1(tmp_path):
    name, images = "microsoft/resnet-50", list(photos.crops(24, 1))
    folder = photos.saved(tmp_path / "calibration", photos.crops(16, 0))
    options = {"shapes": "u8[128..640,128..640,3]", "preprocess": "auto", "precision": "int8", "calibration": folder}
    result = halfpixel.to_tensorrt(f"hf:{name}", **options).onnx
    assert 49 <= len(quantised_layers(result.model)) < 54, "its few costliest layers stay in floats"
    others = sorted(photos.saved(tmp_path / "others", images).iterdir())
    report = assert_parity(f"hf:{name}", result, others, preprocess="auto", only_given_inputs=True)

    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    with torch.no_grad():
        wanted = model(**transformers.AutoImageProcessor.from_pretrained(name)(images, return_tensors="pt")).logits
    found = np.concatenate(run_unfused(result.model, images))
    best, second = wanted.softmax(1).topk(2).values.T
    confident = ((best >= 0.5) & (best >= 2 * second)).numpy()
    agreement = np.mean((found.argmax(1) == wanted.argmax(1).numpy())[confident])
    assert confident.sum() >= 10
    assert agreement >= 0.9
    figures = report.backends[0].outputs[0].figures
    assert (figures.agreement, figures.answers) == (pytest.approx(agreement), confident.sum())
    cosines = [np.corrcoef(a, b)[0, 1] for a, b in zip(wanted.numpy(), found, strict=True)]
    assert figures.cosine == pytest.approx(min(cosines), abs=0.01)
