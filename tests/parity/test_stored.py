"""What users have stored opens, whole, in every later release. These files are never written again."""

import json

import halfpixel
from halfpixel.parity.report import Report
from tests.support import ROOT

STORED = ROOT / "fixtures" / "stored"


def test_descriptor_and_its_recording_in_format_1():
    right = halfpixel.to_onnx(STORED / "descriptor.json")
    wrong = halfpixel.to_onnx(json.loads((STORED / "descriptor.json").read_text()) | {"align_corners": True})
    assert halfpixel.check(STORED / "format-1.recording", right, target="onnxruntime").passed
    assert (
        "half-pixel in the source" in halfpixel.check(STORED / "format-1.recording", wrong, target="onnxruntime").cause
    )


def test_report_in_format_1():
    text = (STORED / "format-1.report.json").read_text()
    assert json.loads(Report.from_json(text).to_json()) == json.loads(text)
