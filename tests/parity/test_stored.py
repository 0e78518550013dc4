"""What users have stored opens, whole, in every later release. These files are never written again."""

import json

import numpy as np
import onnx
import pytest

import halfpixel
from halfpixel import Report
from halfpixel.parity.reference.recording import Recording
from halfpixel.parity.reference.rounding import Effort
from tests.support import ROOT, SEGMENTER

STORED = ROOT / "fixtures" / "stored"
MODEL = STORED / "format-1.segmenter.onnx"
# Its dimension is called p2o.DynamicDimension.0, which becomes an identifier when it is opened.
PADDLE = STORED / "format-1.paddle.recording"


def check(*arguments, **options):
    return halfpixel.check(*arguments, target="onnxruntime", **options)


def trials_of(report):
    return [output.trial for output in report.backends[0].outputs]


def test_descriptor_and_its_recording():
    right = halfpixel.to_onnx(STORED / "descriptor.json")
    wrong = halfpixel.to_onnx(json.loads((STORED / "descriptor.json").read_text()) | {"align_corners": True})
    assert check(STORED / "format-1.recording", right).passed
    assert "half-pixel in the source" in check(STORED / "format-1.recording", wrong).cause


def test_recording_of_a_whole_model_decides_its_resizes():
    report = check(STORED / "format-1.segmenter.recording", MODEL)
    assert report.passed
    assert [resize.status for resize in report.backends[0].resizes] == ["passed"] * 10
    assert report.backends[0].resizes[1].where == "pyramid.pool (fixtures/segmenter.py:17)"


def test_recording_of_a_whole_model_finds_a_wrong_layer():
    model = onnx.load(MODEL)
    weight = next(weight for weight in model.graph.initializer if weight.name == "head.weight")
    weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight) * 1.1, weight.name))
    (head,) = (node.name for node in model.graph.node if weight.name in node.input)
    assert check(STORED / "format-1.segmenter.recording", model).culprit == head


@pytest.mark.slow
def test_pipeline_and_its_recording():
    recording, pipeline = STORED / "format-1.preprocessed.recording", STORED / "pipeline.json"
    right = halfpixel.to_onnx(SEGMENTER, shapes="u8[20,24,3]", preprocess=pipeline)
    assert check(recording, right).passed
    assert trials_of(check(recording, right, only_given_inputs=True)) == ["given 20x24x3"]
    served = json.loads(pipeline.read_text()) | {"resize": {"framework": "opencv"}}
    wrong = halfpixel.to_onnx(SEGMENTER, shapes="u8[20,24,3]", preprocess=served)
    assert check(recording, wrong).culprit == "preprocess/resize"


def holds(new, old):
    """Whether a document has all that the old one had. It may have further fields."""
    if isinstance(old, dict):
        return all(key == "version" or holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return np.array_equal(new, old)


def contents(recording):
    """The manifest, with each array in the place of its name."""
    with np.load(recording) as archive:

        def with_array(entry):
            return entry | {"name": archive[entry["name"]]} if entry.get("kind") == "array" else entry

        return json.loads(archive["halfpixel_recording"].tobytes(), object_hook=with_array)


@pytest.mark.parametrize("path", sorted(set(STORED.glob("*.recording")) - {PADDLE}), ids=lambda path: path.name)
def test_recording_loses_nothing_when_it_is_opened(path, tmp_path):
    Recording.load(path).save(tmp_path / "again")
    assert holds(contents(tmp_path / "again"), contents(path))


def test_format_2_holds_the_noise_and_the_near_ties():
    (trial,) = Recording.load(STORED / "format-2.recording").trials()
    assert 0 < trial.reruns.noise(Effort.USUAL)["scores"].values.max() < 1e-5
    assert 0 < np.mean(trial.reruns.jumps(2**-4).sizes["classes"] > 0) < 0.5
    assert check(STORED / "format-2.recording", STORED / "format-2.classes.onnx").passed


def test_format_3_holds_random_outputs_rejected_sizes_and_filters():
    recording = Recording.load(STORED / "format-3.recording")
    trial = next(recording.trials())
    assert (trial.random_outputs, trial.reruns.inner_noise.keys() >= {"pooled"}) == ({"drawn"}, True)
    assert trial.reruns.jumps(2**-4).lengths["kept"][0] > 0
    assert [rejection.shapes for rejection in recording.rejections] == ["f32[1,40]"]
    report = check(recording, STORED / "format-3.onnx", outputs=["pooled", "kept"])
    assert (report.status, {output.status for output in report.backends[0].outputs}) == ("not decided", {"passed"})


def test_format_4_and_an_onnx_file_hold_their_stages():
    report = check(STORED / "format-4.recording", STORED / "format-4.onnx")
    assert report.passed and "boxes match" in report.cause
    assert halfpixel.load(STORED / "format-4.onnx").names == ("cat", "[bold]dog", "bïrd")


def test_format_1_with_an_exporters_name_for_a_dimension():
    assert check(PADDLE, STORED / "format-1.paddle.onnx").passed


def test_recording_from_a_later_release_is_named(tmp_path):
    np.savez(tmp_path / "later.npz", halfpixel_recording=np.frombuffer(b'{"version": 99}', np.uint8))
    with pytest.raises(halfpixel.HalfpixelError, match="format 99, from a later halfpixel"):
        check(tmp_path / "later.npz", MODEL)


@pytest.mark.parametrize("path", sorted(STORED.glob("*.report.json")), ids=lambda path: path.name)
def test_report_loses_nothing_when_it_is_opened(path):
    text = path.read_text()
    assert holds(json.loads(Report.from_json(text).to_json()), json.loads(text))


def test_failed_report_is_still_shown():
    report = Report.from_json((STORED / "format-1.failed.report.json").read_text())
    assert (report.passed, report.culprit) == (False, "node__upsample_bilinear2d_aa")
    assert "Sampling positions" in report.to_html()


def test_onnx_file_keeps_its_declared_shapes():
    assert str(halfpixel.to_onnx(MODEL).declaration.specs["image"]) == "f32[B=1..2,3,12,14]"
