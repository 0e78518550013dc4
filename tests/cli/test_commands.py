import json
import shlex
import sys

import numpy as np
import onnx
import pytest

import halfpixel
from tests.support import ANTIALIAS, command, invoke, mistranslate_exp, noise, without_gpu

HEAVY = ["torch", "tensorflow", "jax", "tvm", "PIL", "cv2", "transformers"]
MODEL = """
import torch
from layers import Head

def build():
    return Head()

def broken():
    raise ValueError("no checkpoint")

class Exponential(torch.nn.Module):
    def forward(self, x):
        return x.exp()
"""
LAYERS = """
import torch

class Head(torch.nn.Module):
    def forward(self, image, mask):
        return torch.nn.functional.interpolate(image, size=5, mode="area") * mask.sum()
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "case.json").write_text(json.dumps(ANTIALIAS))
    (tmp_path / "my models").mkdir()
    (tmp_path / "my models/nét.py").write_text(MODEL)
    (tmp_path / "my models/layers.py").write_text(LAYERS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


def test_help_imports_nothing_heavy():
    done = command("convert", "--help", blocked=[*HEAVY, "numpy", "onnx", "onnx_ir", "pydantic", "rich", "jinja2"])
    assert (done.returncode, "--engine" in done.stdout) == (0, True)


@pytest.mark.slow
def test_descriptor_converts_without_its_framework(folder):
    done = command("convert", "case.json", "-o", "a.onnx", "--engine", "a.engine", blocked=HEAVY)
    assert done.returncode == 0, done.stderr
    assert "not run (the source can't run" in done.stdout
    assert "Parity passed" not in done.stdout
    assert (folder / "a.engine").exists()
    assert command("check", "case.json", "a.onnx", blocked=HEAVY).returncode == 3


@pytest.mark.slow
def test_without_any_runtime_convert_works_and_what_needs_one_exits_3():
    blocked = ["onnxruntime", "tensorrt", "tensorrt_rtx", "torch"]
    assert command("convert", "case.json", "-o", "a.onnx", blocked=blocked).returncode == 0
    for arguments, extra in [
        (["check", "case.json", "a.onnx"], "cpu"),
        (["convert", "case.json", "--engine", "a.engine"], "rtx"),
        (["explain", "my models/nét.py:build"], "torch"),
    ]:
        done = command(*arguments, blocked=blocked)
        assert (done.returncode, f"pip install 'halfpixel[{extra}]'" in done.stdout + done.stderr) == (3, True)
    doctor = command("doctor", blocked=blocked)
    assert (doctor.returncode, "warning TensorRT: none" in doctor.stdout) == (0, True)


@pytest.mark.slow
def test_convert_reads_well_and_writes_every_report(folder):
    flags = [
        "--min-shapes",
        "image:1x3x8x8,mask:2",
        "--max-shapes",
        "image:2x3x16x16,mask:2",
        "--output-names",
        "pooled",
    ]
    reports = [word for kind in ("json", "junit", "markdown", "html") for word in (f"--{kind}", f"out/report.{kind}")]
    done = invoke("convert", "my models/nét.py:build", "-o", "out/a.onnx", "--engine", "out/a.engine", *flags, *reports)
    assert done.exit_code == 0, done.output
    marks = [
        "layers.py:6: area -> Gather",
        "image: f32[1..2,3,",
        "pooled: f32[1..2,3,5,5]",
        "CPU: passed",
        "Wrote out/a.engine with",
    ]
    assert sorted(marks, key=done.stdout.index) == marks
    assert len(list((folder / "out").iterdir())) == 6
    assert json.loads((folder / "out/report.json").read_text())["passed"] is True
    assert invoke("check", "my models/nét.py:build", "out/a.onnx").exit_code == 0


@pytest.mark.slow
def test_failed_parity_exits_1_and_keeps_the_file_under_another_name(folder, monkeypatch):
    mistranslate_exp(monkeypatch, 2.0)
    (folder / "a.onnx").write_text("earlier")
    done = invoke("convert", "my models/nét.py:Exponential", "--shape", "f32[4]", "-o", "a.onnx")
    assert done.exit_code == 1
    assert (folder / "a.onnx").read_text() == "earlier"
    onnx.checker.check_model(folder / "a.failed.onnx")


def test_check_names_the_command_that_fixes_it():
    halfpixel.to_onnx(ANTIALIAS | {"antialias": False}).save("theirs.onnx")
    done = invoke("check", "case.json", "theirs.onnx")
    assert done.exit_code == 1
    assert invoke(*shlex.split(done.stdout.rpartition("To fix it: halfpixel ")[2].splitlines()[0])).exit_code == 0
    assert invoke("check", "case.json", "fixed.onnx").exit_code == 0


def test_explain():
    assert "layer.resize_mode = trt.InterpolationMode." in invoke("explain", "case.json").stdout
    (decision,) = json.loads(invoke("explain", "case.json", "--json").stdout)
    assert (decision["onnx"]["settings"]["antialias"], decision["tensorrt"]["exact"]) == (1, False)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.onnx", "can't be read"),
        ("empty.onnx", "is empty"),
        ("cut.onnx", "cut short"),
        ("cut.json", "not valid JSON"),
        ("cut.pt2", "cut short"),
        ("pointer.onnx", "git lfs pull"),
        ("weights.pth", "state dict"),
        (".", "no SavedModel"),
        ("nowhere:model", "can't be imported"),
        ("my models/nét.py", "say which model"),
        ("my models/nét.py:biuld", "did you mean 'build'"),
        ("my models/nét.py:broken", "nét.py:9: ValueError: no checkpoint"),
        ("my models/nét.py:build", "needs example_inputs or shapes"),
        ("my models/nét.py:build|--shape|imag:1x3x8x8", "did you mean 'image'"),
        ("my models/nét.py:build|--shape|1x3x8x8", "missing a required argument: 'mask'"),
        ("case.json|--inputs|doubles.npy", "f64[1,3,37,37], which doesn't fit"),
        ("case.json|--atol|small", "not a tolerance"),
        ("case.json|-o|case.json", "as an output and as another input"),
        ("case.json|--json|a.onnx", "as an output and as another input"),
        ("case.json|-o|case.json/a.onnx", "can't be written"),
        ("case.json|-o|my models", "not a regular file"),
    ],
)
def test_mistake_exits_2_with_its_cause_and_loses_nothing(folder, arguments, cause):
    whole = halfpixel.to_onnx(ANTIALIAS).model.SerializeToString()
    contents = {
        "a.onnx": b"earlier",
        "empty.onnx": b"",
        "cut.onnx": whole[:500],
        "cut.json": b'{"framework": "to',
        "cut.pt2": b"PK\3\4",
    }
    for name, content in (
        contents | {"pointer.onnx": b"version https://git-lfs.github.com/spec/v1\n", "weights.pth": b"PK"}
    ).items():
        (folder / name).write_bytes(content)
    np.save("doubles.npy", noise(1, 3, 37, 37, dtype=np.float64))
    before = {path: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    done = invoke("convert", "-o", "a.onnx", *arguments.split("|"))
    assert (done.exit_code, cause in done.stderr) == (2, True), done.output
    assert {path: path.read_bytes() for path in folder.iterdir() if path.name != "my models"} == before


def test_full_disk_leaves_the_earlier_file(folder):
    (folder / "a.onnx").write_text("earlier")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
    done = command("convert", "case.json", "-o", "a.onnx", "--no-check", before=limit)
    assert (done.returncode, "can't be written" in done.stderr) == (2, True), done.stderr
    assert (folder / "a.onnx").read_text() == "earlier"
    assert sorted(path.name for path in folder.iterdir()) == ["a.onnx", "case.json", "my models"]


@pytest.mark.parametrize(("ending", "code"), [("SIGINT", 130), ("SIGTERM", 130), ("SIGKILL", -9)])
@pytest.mark.slow
def test_interruption_during_the_write_leaves_the_earlier_file(folder, ending, code):
    (folder / "a.onnx").write_text("earlier")
    # A background job inherits that SIGINT is ignored.
    interrupt = "import os, signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    interrupt += f"os.fsync = lambda _: signal.raise_signal(signal.{ending})"
    done = command("convert", "case.json", "-o", "a.onnx", "--no-check", before=interrupt)
    assert (done.returncode, "Traceback" in done.stderr, (folder / "a.onnx").read_text()) == (code, False, "earlier")


@without_gpu
def test_what_needs_a_gpu_exits_3():
    assert "TensorRT engine: not run (no GPU)" in invoke("convert", "case.json", "--engine", "a.engine").stdout
    assert invoke("check", "case.json", "a.engine").exit_code == 3
    assert invoke("convert", "case.json", "-o", "a.onnx", "--require-gpu").exit_code == 3
    assert onnx.load("a.onnx").graph.node


def test_doctor_names_both_runtimes_and_runs_its_selftest(folder):
    (folder / "onnxruntime_gpu-1.0.dist-info").mkdir()
    (folder / "onnxruntime_gpu-1.0.dist-info/METADATA").write_text("Name: onnxruntime-gpu\nVersion: 1.0\n")
    (folder / "jax2onnx-0.1.dist-info").mkdir()
    (folder / "jax2onnx-0.1.dist-info/METADATA").write_text("Name: jax2onnx\nVersion: 0.1\n")
    sys.path.insert(0, str(folder))
    done = invoke("doctor", "--selftest")
    assert done.exit_code == 0, done.output
    assert "are both installed" in done.stdout
    assert "needs jax2onnx 0.20 or later" in done.stdout
    matched, compared = done.stdout.partition("ONNX Runtime CPU: ")[2].split()[:3:2]
    assert matched == compared
    assert int(compared) > 60


def test_two_sources_with_siblings_of_one_name_get_their_own(folder):
    for size in (4, 9):
        (folder / str(size)).mkdir()
        (folder / f"{size}/settings.py").write_text(f"SIZE = {size}")
        call = "{'framework': 'pillow', 'input': 'u8[8,8]', 'size': [SIZE, SIZE]}"
        (folder / f"{size}/model.py").write_text(f"from settings import SIZE\ncall = {call}")
    for size in (4, 9, 4):
        assert str(halfpixel.explain(f"{size}/model.py:call")[0].resize.output) == f"u8[{size},{size}]"
