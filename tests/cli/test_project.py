"""`halfpixel.toml`: several models, one command, one report in each format."""

import json
from pathlib import Path
from xml.etree import ElementTree

import onnx
import pytest

import halfpixel
from halfpixel.parity.report.project import ProjectReport
from tests import heads
from tests.support import ANTIALIAS, ROOT, invoke

NAME = "<b>é | `x` @all"
PROJECT = f"""
[models.resize]
source = "sources/case.json"

[models."{NAME}"]
source = "sources/mapper.onnx"
shape = "u8[40..60,50,3]"
output = "out/mapper.onnx"
postprocess = "segment"
preprocess = {{ resize = {{ framework = "opencv" }}, letterbox = 32, scale = 0.004, layout = "NCHW" }}
keep_fp32 = []
seed = 3
"""
REPORTS = ["--json", "r.json", "--junit", "r.xml", "--markdown", "r.md", "--html", "r.html"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "sources").mkdir()
    (tmp_path / "sources/case.json").write_text(json.dumps(ANTIALIAS))
    onnx.save(heads.mapper(), tmp_path / "sources/mapper.onnx")
    (tmp_path / "halfpixel.toml").write_bytes(PROJECT.replace("\n", "\r\n").encode("utf-8-sig"))
    monkeypatch.chdir(tmp_path)


def test_paths_are_relative_to_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir("sources")
    assert invoke("convert", "--json", "r.json").exit_code == 0
    assert halfpixel.load(tmp_path / "out/mapper.onnx").task == "segment" and (tmp_path / "resize.onnx").exists()
    assert json.loads(Path("r.json").read_text())["passed"] and Path.cwd() == tmp_path / "sources"
    monkeypatch.chdir(tmp_path.parent)
    assert invoke("check", tmp_path / "halfpixel.toml").exit_code == 0


def test_model_picks_some():
    assert invoke("convert", "--model", "resize", "--no-check").exit_code == 0
    assert Path("resize.onnx").exists() and not Path("out/mapper.onnx").exists()
    assert "did you mean 'resize'" in invoke("convert", "--model", "resise").output


def test_it_goes_on_after_a_failure_and_exits_with_the_worst():
    invoke("convert", "--no-check")
    halfpixel.to_onnx(ANTIALIAS | {"antialias": False}).save("resize.onnx")
    assert invoke("check").exit_code == 1
    Path("halfpixel.toml").write_text(f'[models.lost]\nsource = "<i>none.json"\n{PROJECT}', "utf-8")
    assert invoke("check", *REPORTS).exit_code == 2

    report = ProjectReport.from_json(Path("r.json").read_bytes())
    assert [(each.name, each.outcome) for each in report.models] == [
        ("lost", "error"),
        ("resize", "failed"),
        (NAME, "passed"),
    ]
    suites = ElementTree.parse("r.xml").getroot()
    assert (suites.get("errors"), int(suites.get("failures")) > 0) == ("1", True)
    assert any(suite.get("name").startswith(f"{NAME}: ") for suite in suites)
    page, markdown = Path("r.html").read_text("utf-8"), Path("r.md").read_text("utf-8")
    assert page.count("<html") == 1 and "&lt;b&gt;é" in page and "<b>é" not in page and "<i>" not in page
    assert "| `` <b>é \\| `x` @all `` | **passed** |" in markdown and "\n## halfpixel: Parity failed\n" in markdown
    assert invoke("check", *REPORTS).exit_code == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[models.a]\nsource = "x"\nshapes = "1,2"', "model 'a': unknown key 'shapes'; did you mean 'shape'"),
        ('[model.a]\nsource = "x"', "did you mean 'models'"),
        ('[models]\nsource = "x"', "a table of its own"),
        ('[models.a]\nshape = "1,2"', "needs a source"),
        ('[models.a]\nsource = "x"\nprecision = "half"', "'half' is not one of"),
        ('[models.a]\nsource = "x"\nlayers = "no"', "layers must be true or false"),
        ("[models.a\n", "is not valid TOML"),
        ('[models.a]\nsource = "x"\n[models.b]\nsource = "y"\noutput = "a.onnx"', "as another input or output"),
    ],
)
def test_mistake_in_the_file_stops_all_work(text, cause):
    Path("halfpixel.toml").write_text(text)
    done = invoke("convert")
    assert done.exit_code == 2 and cause in done.output and "Model a" not in done.output, done.output


@pytest.mark.parametrize("arguments", [["-o", "a.onnx"], ["--json", "halfpixel.toml"], ["--json", "sources/case.json"]])
def test_flag_that_would_lose_a_file_is_refused(arguments):
    assert invoke("convert", *arguments).exit_code == 2
    assert json.loads(Path("sources/case.json").read_text()) == ANTIALIAS and not Path("resize.onnx").exists()


def test_report_without_any_check_is_replaced_by_the_next():
    for _ in range(2):
        assert invoke("convert", "--model", "resize", "--no-check", "--json", "r.json").exit_code == 0


def test_stored_report_opens():
    text = (ROOT / "fixtures/stored/format-1.project.json").read_text("utf-8")
    report = ProjectReport.from_json(text)
    assert [each.outcome for each in report.models] == ["error", "passed"] and report.exit_status == 2
