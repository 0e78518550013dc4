"""The docs' Python and console blocks run, in order, and print what the docs show."""

import inspect
import os
import re
import runpy
import shlex
import subprocess
import sys

import pytest
from click.testing import CliRunner

import halfpixel
from halfpixel.cli import main
from halfpixel.mappings.descriptors import SCHEMAS
from halfpixel.shapes.notation import parse_shapes
from tests.support import ROOT, mistranslate_exp

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def text_of(name):
    return (ROOT / name).read_text(encoding="utf-8")


@pytest.fixture
def clone(tmp_path, monkeypatch):
    (tmp_path / "fixtures").symlink_to(ROOT / "fixtures")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(text_of(page))], ids=lambda page: page.name)
def test_page(page, clone):
    for language, block in BLOCK.findall(text_of(page)):
        if language == "python":
            exec(block, {"__name__": "docs"})
            continue
        for line, shown in re.findall(r"^\$ halfpixel (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE):
            done = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
            assert done.exit_code == 0, done.output
            assert not set(shown.splitlines()) - {"…", "  …"} - set(done.stdout.splitlines()), done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("name", ["from_pytorch", "from_keras", "from_jax", "from_relax", "preprocessing"])
def test_example(name, clone, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert "Parity passed" in capsys.readouterr().out


@pytest.mark.slow
def test_demo_shows_the_plain_exporters_fault_and_then_passes():
    done = subprocess.run([sys.executable, "-m", "examples.demo"], cwd=ROOT, capture_output=True, text=True)
    plain, ours = done.stdout.split("2. halfpixel")
    quoted = re.search(r'cause: "(.*?)"', " ".join(text_of("README.md").split()))[1]
    assert (done.returncode, quoted in plain, "refused" in plain, "Parity passed" in ours) == (0, True, True, True)


@pytest.mark.slow
def test_generated_pages_are_current():
    for name, write in runpy.run_path(str(ROOT / "docs/generate.py"))["PAGES"].items():
        assert text_of(f"docs/{name}") == write(), "run: make docs"


@pytest.mark.slow
def test_operators_page_lists_every_rule_and_its_survey_finds_a_wrong_translation(monkeypatch):
    survey = runpy.run_path(str(ROOT / "docs/operators.py"))
    assert "\n".join(survey["rewrites_table"]()) in text_of("docs/operators.md"), "run: make operators"
    exp = next(number for number, info in enumerate(survey["op_db"]) if info.name == "exp")
    mistranslate_exp(monkeypatch, 1.01)
    assert survey["surveyed"](exp) == (survey["Outcome"].WRONG, "on its sample")


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text_of(page)):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", text_of(target), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], (
                    page.name,
                    anchor,
                )


def test_reference_pages_list_what_the_code_takes():
    for name in ("to_onnx", "to_tensorrt", "bench", "check", "load", "record", "explain"):
        listed = re.search(rf"^`{name}\((.*)\)`", text_of("docs/api.md"), re.MULTILINE)[1]
        assert re.findall(r"(?:^|, )(\w+)", listed) == list(inspect.signature(getattr(halfpixel, name)).parameters)
    assert all(f"| `{framework}` |" in text_of("docs/descriptors.md") for framework in SCHEMAS)
    notations = text_of("docs/shapes.md").partition("## Varying sizes")[0]
    examples = [row.split("|")[2] for row in notations.splitlines() if row.startswith("| ")]
    assert all(parse_shapes(shape) for cell in examples for shape in re.findall("`([^`]{2,})`", cell))


@pytest.mark.slow
def test_actions_step_fails_with_the_check_and_fills_the_jobs_page(clone):
    import json

    import yaml

    case = {"framework": "pillow", "input": "f32[9,9]", "size": [4, 4]}
    (clone / "$(case) a.json").write_text(json.dumps(case))
    halfpixel.to_onnx(case | {"resample": "BILINEAR"}).save("a.onnx")
    given = {
        "SOURCE": "$(case) a.json",
        "CONVERTED": "a.onnx",
        "ARGUMENTS": "--target=onnxruntime\n",
        "REPORTS": "my reports",
    }
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])  # noqa: PTH120
    environment = os.environ | given | {"GITHUB_STEP_SUMMARY": "summary", "PATH": path}
    script = yaml.safe_load(text_of("action.yml"))["runs"]["steps"][-1]["run"]
    assert subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=environment).returncode == 1
    assert (clone / "summary").read_text().startswith("## halfpixel: Parity failed")

    (clone / "my.toml").write_text('[models.a]\nsource = "$(case) a.json"')
    environment |= {"SOURCE": "", "CONVERTED": "", "PROJECT": "my.toml", "GITHUB_STEP_SUMMARY": "second"}
    assert subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=environment).returncode == 1
    assert "| ` a ` | **failed** |" in (clone / "second").read_text()
