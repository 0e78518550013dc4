"""Where ONNX Runtime is no oracle for a file, the specification's formula stands in, and only there."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import halfpixel
from halfpixel.sources.loading import GivenSource
from halfpixel.sources.request import Request
from tests.support import assert_close, noise, parsed

CUBIC_LINE = """g (%s[1,2,%s] x) => (%s[1,2,9] y) <int64[3] s = {1,2,9}> { y = Resize<mode="%s">(x, "", "", s) }"""


@pytest.mark.parametrize("length", ["5", "N"])
def test_cubic_that_onnx_runtime_lacks_is_pytorchs(length):
    source, x = GivenSource(parsed(CUBIC_LINE % ("float", length, "float", "cubic")), Request()).load(), noise(1, 2, 5)
    wanted = functional.interpolate(torch.from_numpy(x)[:, :, None], (1, 9), mode="bicubic")[:, :, 0]
    assert not source.is_real
    assert_close(source.run({"x": x})["y"], wanted)


def test_integers_are_clipped_where_the_filter_overshoots():
    source = GivenSource(parsed(CUBIC_LINE % ("uint8", 5, "uint8", "cubic")), Request()).load()
    y = source.run({"x": np.tile(np.uint8([0, 0, 255, 255, 255]), (1, 2, 1))})["y"]
    assert (y[0, 0, :2].tolist(), y[0, 0, 5:7].tolist()) == ([0, 0], [255, 255])


def test_resize_that_onnx_runtime_would_skip_is_shifted():
    text = """g (float[1,1,2,10] x) => (float[1,1,2,10] y) <float[4] s = {1,1,1,1.04}> {
        y = Resize<mode="cubic">(x, "", s) }"""
    x = noise(1, 1, 2, 10)
    wanted = functional.interpolate(torch.from_numpy(x), scale_factor=(1, 1.04), mode="bicubic")
    assert_close(GivenSource(parsed(text), Request()).load().run({"x": x})["y"], wanted)
    report = halfpixel.check(parsed(text), parsed(text), target="onnxruntime")
    assert (report.oracle, report.passed) == ("formula", False)
    assert halfpixel.check(parsed(text), halfpixel.to_onnx(parsed(text)), target="onnxruntime").passed


def test_slow_or_noted_resize_keeps_the_real_oracle(monkeypatch):
    from dataclasses import replace

    from halfpixel.mappings.onnx import Attributes

    along = Attributes.along
    monkeypatch.setattr(Attributes, "along", lambda *arguments: replace(along(*arguments), notes=("a remark",)))
    text = 'g (float[1,1,4,4] x) => (float[1,1,9,9] y) <int64[4] s = {1,1,9,9}> { y = Resize<mode="cubic">(x,"","",s) }'
    for source in (parsed(text), {"framework": "onnx", "input": "f32[1,1,4,4]", "sizes": [1, 1, 9, 9]}):
        assert halfpixel.check(source, halfpixel.to_onnx(source), target="onnxruntime").oracle == "framework"
