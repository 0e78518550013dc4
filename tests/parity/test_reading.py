"""A report that people read: what comes first, what is only counted, and the layers."""

import json
from xml.etree import ElementTree

import pytest
import torch
from torch import nn
from torch.nn.functional import interpolate

import halfpixel
from halfpixel import Report
from tests.parity.support import Function, check, converted_from, exported
from tests.support import SEGMENTER, command_here, mistranslate_exp, parsed

pytestmark = pytest.mark.slow
SHAPE = (1, 3, 16, 16)


def stack():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 6, 3), nn.GELU(), nn.Conv2d(6, 6, 3), nn.Upsample(scale_factor=2), nn.Conv2d(6, 2, 1)
    )


def enlarged(x):
    return interpolate(
        x,
        scale_factor=2.0,
    )


def test_verdict_comes_first_and_what_passed_is_a_count():
    report = check(stack(), exported(stack(), SHAPE))
    verdict, _, count, *_ = str(report).splitlines()
    assert verdict == "Parity passed: the artefact matches its source"
    assert count == "  passed   1 resize and 1 output, on 1 set of inputs"
    assert "  passed   resize /3/Resize at 3" in report.to_text(verbose=True)


def test_resize_has_the_same_line_in_the_conversion_and_in_the_check():
    model = Function(lambda x: enlarged(x).exp())
    result = halfpixel.to_onnx(model, shapes=SHAPE)
    assert result.resizes[0].where == check(model, result).backends[0].resizes[0].where


def test_global_average_pool_is_not_listed():
    result = halfpixel.to_onnx(nn.AdaptiveAvgPool2d(1), shapes="f32[1,3,8..40,8..40]")
    assert (result.resizes, check(nn.AdaptiveAvgPool2d(1), result).backends[0].resizes) == ([], [])


def test_remedy_is_given_only_where_it_helps():
    other = stack()
    other[2].weight.data *= 1.1
    assert check(stack(), exported(other, SHAPE)).remedy == ""
    refused = parsed("model (float[4] x) => (float[4] y) { y = Celu(x) z, i, j, n = Unique(x) }")
    refused.graph.output.add(name="z").type.tensor_type.elem_type = 1
    report = halfpixel.check(refused, refused, target="tensorrt")
    assert (report.status, report.remedy) == ("failed", "")


def test_formula_behind_a_pipeline_is_named():
    pipeline = {"resize": {"framework": "tensorrt", "scales": [1, 1, 2, 2]}, "layout": "NCHW"}
    assert converted_from(nn.Tanh(), nn.Tanh(), "f32[1,3,8,8]", pipeline).oracle == "formula"


def test_convert_in_half_precision_checks_the_float32_graph_too(tmp_path, monkeypatch):
    mistranslate_exp(monkeypatch, 1.002)
    (tmp_path / "model.py").write_text(
        "import torch\nclass Model(torch.nn.Module):\n    def forward(self, x):\n        return x.exp()\n"
    )
    done = command_here(
        "convert", "model.py:Model", "--shape", "4x50", "--precision", "bf16", "-o", "m.onnx", cwd=tmp_path
    )
    assert (done.returncode, "on the graph in float32: failed" in done.stdout) == (1, True)
    assert command_here("check", "model.py:Model", "m.failed.onnx", cwd=tmp_path).returncode == 0


@pytest.fixture(scope="module")
def report():
    other = stack()
    other[2].weight.data *= 1.1
    return check(stack(), exported(other, SHAPE), layers=True)


class TestLayers:
    def test_error_steps_up_at_the_wrong_module(self, report):
        assert [layer.module for layer in report.layers] == ["0", "1", "2", "3", "4"]
        assert [layer.error > 0.01 for layer in report.layers] == [False, False, True, True, True]
        assert [layer.cosine > 1 - 1e-9 for layer in report.layers] == [True, True, False, False, False]
        assert report.culprit == report.layers[2].node

    def test_every_format_has_them(self, report):
        error = f"{report.layers[2].error:.1e}"
        assert all(error in text for text in (str(report), report.to_markdown(), report.to_html()))
        assert len(ElementTree.fromstring(report.to_junit()).findall(".//property")) == 5
        assert report.to_html().partition("Error against depth")[2].count("<circle") == 5
        assert Report.from_json(report.to_json()).layers == report.layers

    def test_from_the_command_line(self, tmp_path):
        arguments = "--shape", "1x3x32x40", "-o", "m.onnx", "--precision", "fp16", "--layers", "--json", "r.json"
        assert command_here("convert", SEGMENTER, *arguments, cwd=tmp_path).returncode == 0
        errors = [layer["error"] for layer in json.loads((tmp_path / "r.json").read_text())["layers"]]
        assert len(errors) > 5
        assert 1e-5 < max(errors) < 1e-2

    def test_keras_layer_is_blamed(self):
        import keras

        def model(gain):
            keras.utils.set_random_seed(0)
            layers = [keras.layers.Conv2D(4, 3, activation="tanh", name=name) for name in ("first", "second", "third")]
            built = keras.Sequential([keras.Input((12, 12, 3)), *layers])
            layers[1].kernel.assign(layers[1].kernel * gain)
            return built

        assert "second" in converted_from(model(1.01), model(1), "f32[1,12,12,3]").culprit
