"""Converting, checking and saving are one function, which needs no command line."""

import json

import halfpixel
from halfpixel import Report, Role
from halfpixel.convert.options import ConversionOptions, EngineOptions
from halfpixel.parity.compare.rules import OutputRules
from halfpixel.parity.options import CheckOptions
from halfpixel.parity.reference.loading import NamedSource
from halfpixel.sources.request import Request
from halfpixel.workflow import Job, convert_and_check
from tests.support import ANTIALIAS, without_gpu


def done(folder, check, engine=None):
    source = NamedSource(ANTIALIAS, Request())
    return convert_and_check(Job(source, ConversionOptions(), folder / "a.onnx", folder / "a.engine", engine, check))


def test_result_that_fails_leaves_the_earlier_one(tmp_path):
    right = done(tmp_path, CheckOptions())
    earlier = right.onnx_path.stat().st_ino
    wrong = done(tmp_path, CheckOptions(OutputRules(atol=0)))
    assert (right.has_failed, wrong.has_failed) == (False, True)
    assert (right.onnx_path.stat().st_ino, wrong.onnx_path.name) == (earlier, "a.failed.onnx")


@without_gpu
def test_onnx_model_takes_the_role_of_an_engine_that_cannot_run(tmp_path):
    report = done(tmp_path, CheckOptions(), EngineOptions.of({})).report
    assert (report.passed, report.of_artefact.name.endswith("CPU")) == (True, True)
    assert [backend.role for backend in report.backends] == [Role.ARTEFACT, *[Role.OTHER_RUNTIME] * 2, Role.AUDIT]
    assert Report.from_json(report.to_json()) == report


def test_verdict_follows_the_roles_and_not_the_order():
    report = halfpixel.check(ANTIALIAS, halfpixel.to_onnx(ANTIALIAS))
    shuffled = Report(source="a", artefact="b", backends=report.backends[::-1])
    assert shuffled.passed
    assert json.loads(shuffled.to_json())["backends"][0]["name"] == report.backends[0].name
