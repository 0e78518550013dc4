"""Faults planted in plain torch.onnx.export files."""

import copy
from functools import cache

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional

import halfpixel
from halfpixel.testing import assert_parity
from tests.support import noise

pytestmark = pytest.mark.slow
SHAPE = (1, 3, 24, 30)


class Chain(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolutions = nn.ModuleList(nn.Conv2d(3, 3, 1) for _ in range(4))
        self.norm = nn.BatchNorm2d(3)
        self.linear, self.nearest = nn.Upsample((37, 41), mode="bilinear"), nn.Upsample(scale_factor=2)

    def forward(self, x):
        x = self.linear(self.norm(self.convolutions[0](x)))
        x = self.nearest(functional.gelu(self.convolutions[1](x)))
        x = functional.interpolate(self.convolutions[2](x), (50, 60), mode="bicubic")
        x = functional.interpolate(self.convolutions[3](x), (20, 21), mode="bilinear", antialias=True)
        return functional.interpolate(x, scale_factor=1.5, mode="bilinear")


def plain_export(model, *inputs, **options):
    return torch.onnx.export(model.eval(), tuple(map(torch.as_tensor, inputs)), verbose=False, **options).model_proto


@cache
def exported():
    torch.manual_seed(0)
    model = Chain()
    return model, plain_export(model, noise(*SHAPE))


def planted(position, **attributes):
    model, proto = exported()
    proto = copy.deepcopy(proto)
    node = [node for node in proto.graph.node if node.op_type == "Resize"][position]
    kept = [attribute for attribute in node.attribute if attribute.name not in attributes]
    del node.attribute[:]
    node.attribute.extend(kept + [onnx.helper.make_attribute(*item) for item in attributes.items()])
    return model, proto, node


def test_plain_export_passes_and_is_warned_of_tensorrt():
    report = assert_parity(*exported())
    assert [resize.status for resize in report.backends[0].resizes] == ["passed"] * 5
    assert report.backends[-1].status == "warning"
    assert "ntialias" in report.backends[-1].findings[0].cause
    assert not halfpixel.check(*exported(), target="tensorrt").passed


@pytest.mark.parametrize("example", [noise(*SHAPE), np.full(SHAPE, 0.5, np.float32)], ids=["noise", "flat"])
@pytest.mark.parametrize(
    ("position", "attributes", "words"),
    [
        (0, {"mode": "nearest"}, "linear in the source, nearest in the graph"),
        (
            0,
            {"coordinate_transformation_mode": "asymmetric"},
            "half-pixel in the source, asymmetric in the graph: up to 0.18 px off",
        ),
        (
            0,
            {"coordinate_transformation_mode": "align_corners"},
            "half-pixel in the source, align-corners in the graph",
        ),
        (1, {"nearest_mode": "ceil"}, "nearest rounding differs"),
        (2, {"cubic_coeff_a": -0.5}, "cubic (a = -0.75) in the source, cubic (a = -0.5) in the graph"),
        (2, {"cubic_coeff_a": -0.73}, "cubic (a = -0.73) in the graph"),
        (2, {"exclude_outside": 1}, "edges repeated in the source, outside taps dropped in the graph"),
        (3, {"antialias": 0, "exclude_outside": 0}, "antialias in the source, no antialias in the graph"),
        (3, {"exclude_outside": 0}, "outside taps dropped in the source, edges repeated in the graph"),
    ],
)
def test_planted_fault_is_blamed_on_its_node(example, position, attributes, words):
    model, proto, node = planted(position, **attributes)
    report = halfpixel.check(model, proto, (example,), only_given_inputs=True, target="onnxruntime")
    assert (report.passed, report.culprit) == (False, node.name)
    assert words in report.cause
    assert "test_faults.py:" in report.cause
    assert [resize.node for resize in report.backends[0].resizes if resize.status != "passed"] == [node.name]


@pytest.mark.parametrize(
    ("scale", "words"), [(1.52, "a step of 1/1.52 in the graph"), (2.0, "the scale or size differs")]
)
def test_wrong_scale(scale, words):
    model, proto, node = planted(4)
    scales = next(weight for weight in proto.graph.initializer if weight.name == node.input[2])
    scales.CopyFrom(onnx.numpy_helper.from_array(np.float32([1, 1, scale, scale]), scales.name))
    report = halfpixel.check(model, proto, target="onnxruntime")
    assert (report.passed, report.culprit) == (False, node.name)
    assert words in report.cause


@pytest.mark.parametrize("position", range(4))
def test_changed_convolution_is_not_blamed_on_a_resize(position):
    model, proto, _ = planted(0)
    node = [node for node in proto.graph.node if node.op_type == "Conv"][position]
    weight = next(weight for weight in proto.graph.initializer if weight.name == node.input[1])
    values = onnx.numpy_helper.to_array(weight).copy()
    values[1, 2] += 0.1
    weight.CopyFrom(onnx.numpy_helper.from_array(values, weight.name))
    for source in (model, halfpixel.record(model, shapes=SHAPE)):
        report = halfpixel.check(source, proto, target="onnxruntime")
        assert (report.passed, report.culprit) == (False, node.name)
        assert {resize.status for resize in report.backends[0].resizes} == {"passed"}


def test_nearest_ties_of_the_plain_exporter():
    model = nn.Upsample((22, 64))
    assert "on ties" in halfpixel.check(model, plain_export(model, noise(1, 1, 26, 26))).cause


def test_adaptive_pooling_pairs_with_a_pooling_node():
    model = nn.Sequential(nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(3), nn.AdaptiveAvgPool2d(1))
    report = assert_parity(model, plain_export(model, noise(1, 2, 18, 18)))
    assert [resize.status for resize in report.backends[0].resizes] == ["passed"]


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_no_false_alarm_on_a_wide_image(mode):
    model = nn.Upsample((5, 3331), mode=mode)
    assert_parity(model, plain_export(model, noise(1, 1, 4, 4000)))


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.scores, self.boxes = nn.Conv2d(3, 1, 3), nn.Conv2d(3, 4, 3)

    def forward(self, x):
        x = functional.interpolate(x, scale_factor=4, mode="bilinear")
        scores, ranks = self.scores(x).sigmoid().flatten(1).topk(100)
        return scores, ranks, self.boxes(x).flatten(2).transpose(1, 2).gather(1, ranks[..., None].expand(-1, -1, 4))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_no_false_alarm_on_a_detector_that_ends_in_topk(precision):
    torch.manual_seed(0)
    model = Detector()
    result = halfpixel.to_onnx(model, shapes="f32[1,3,40,40]", precision=precision)
    for seed in range(4):
        assert_parity(model, result, seed=seed, target="onnxruntime")
    assert_parity(model, result, (np.ones((1, 3, 40, 40), np.float32),), target="onnxruntime")


def test_fault_behind_a_topk_is_still_caught():
    torch.manual_seed(0)
    model = Detector()
    proto = plain_export(model, noise(1, 3, 40, 40))
    model.boxes.bias.data += 0.05
    assert not halfpixel.check(model, proto).passed
