"""No command destroys an input or an earlier result, and none leaves anything behind in the process."""

import logging
import os
import sys

import numpy as np
import onnx
import pytest
from PIL import Image

import halfpixel
from halfpixel import workflow
from halfpixel.sources.calibration import Calibration
from tests.support import invoke, noise, onnx_model, parsed

MODULE = """
import torch

class Net(torch.nn.Linear):
    def forward(self, x):
        from late import GAIN
        return GAIN * super().forward(x)

def build():
    model = Net(4, 4)
    model.load_state_dict(torch.load("checkpoint"))
    return model
"""
IN_FLOAT64 = "g (double[1,1,4] x) => (double[1,1,3] y) <double[1,1,2] w = {1, 2}> { y = Conv(x, w) }"
UNIQUE = "g (float[3,3] x) => (float[n] y) { y = Unique(x) }"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    product = onnx.helper.make_node("MatMul", ["x", "w"], ["y"])
    model = onnx_model([product], {"x": [1, 64]}, {"y": [1, 64]}, {"w": noise(64, 64)})
    onnx.save(model, "theirs.onnx", save_as_external_data=True, location="weights")
    return tmp_path


@pytest.fixture
def package(folder):
    import torch

    (folder / "nets").mkdir()
    (folder / "nets/linear.py").write_text(MODULE)
    (folder / "late.py").write_text("GAIN = 2")
    (folder / "config.json").write_text('{"width": 4}')
    torch.save(torch.nn.Linear(4, 4).state_dict(), "checkpoint")
    yield
    for name in ("nets", "nets.linear", "late"):
        sys.modules.pop(name, None)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        "convert theirs.onnx -o weights",
        "check theirs.onnx theirs.onnx --html weights",
        "record theirs.onnx -o weights",
        "convert theirs.onnx --engine a.engine --timing-cache weights",
        "convert nets.linear:build --shape 1x4 -o nets/linear.py",
        "convert nets.linear:build --shape 1x4 --engine checkpoint",
        "convert nets.linear:build --shape 1x4 -o a.onnx --json config.json",
    ],
)
def test_output_never_overwrites_an_input(folder, package, arguments):
    before = contents(folder)
    done = invoke(*arguments.split())
    assert (done.exit_code, contents(folder)) == (2, before), done.output


def test_outputs_replace_their_own_kind_under_any_name():
    arguments = [
        "convert",
        "theirs.onnx",
        "-o",
        "graph",
        "--engine",
        "plan",
        "--json",
        "a",
        "--junit",
        "b",
        "--markdown",
        "c",
        "--html",
        "d",
    ]
    assert [invoke(*arguments).exit_code for _ in range(2)] == [0, 0]


def test_result_is_not_saved_over_the_weights_that_it_reads():
    with pytest.raises(halfpixel.HalfpixelError, match="holds the weights of the source"):
        halfpixel.to_onnx("theirs.onnx").save("weights")


@pytest.mark.parametrize("options", [[], ["--no-check"]])
@pytest.mark.parametrize(("text", "target"), [(IN_FLOAT64, "onnxruntime"), (UNIQUE, "tensorrt")])
def test_file_that_its_target_refuses_replaces_nothing(folder, text, target, options):
    onnx.save(parsed(text), "refused.onnx")
    (folder / "a.onnx").write_text("earlier")
    done = invoke("convert", "refused.onnx", "-o", "a.onnx", "--target", target, *options)
    assert (done.exit_code, (folder / "a.onnx").read_text()) == (2, "earlier")
    assert sorted(path.name for path in folder.glob("a.*")) == ["a.failed.onnx", "a.onnx"]


def test_interrupted_check_keeps_the_conversion(folder, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    (folder / "a.onnx").write_text("earlier")
    arguments = ["convert", "theirs.onnx", "-o", "a.onnx", "--engine", "a.engine"]
    with monkeypatch.context() as patch:
        patch.setattr(workflow, "check_artefact", interrupt)
        done = invoke(*arguments)
    assert (done.exit_code, (folder / "a.onnx").read_text()) == (130, "earlier")
    assert ("kept as a.unchecked.onnx" in done.stderr, (folder / "a.unchecked.engine").exists()) == (True, True)
    assert invoke("check", "theirs.onnx", "a.unchecked.onnx").exit_code == 0

    assert invoke(*arguments).exit_code == 0
    assert [path.suffix for path in folder.glob("*unchecked*")] == [".data"], "a renamed copy may need the earlier data"
    assert invoke("convert", "theirs.onnx", "-o", "b.onnx").exit_code == 0
    assert not list(folder.glob("b.unchecked*"))


@pytest.mark.parametrize(
    "arguments",
    [
        "check theirs.onnx ~nobody_here/a.onnx",
        "convert ~nobody_here/net.py:build -o a.onnx",
        "convert theirs.onnx -o a.onnx --constant x=~nobody_here.npy",
        "convert theirs.onnx -o a.onnx --precision int8 --calibration ~nobody_here",
        f"convert theirs.onnx -o a.onnx --precision int8 --calibration {'n' * 400}",
        f"check theirs.onnx theirs.onnx --inputs {'n' * 400}.npy",
        f"check {'n' * 400} theirs.onnx",
    ],
)
def test_odd_path_exits_2(arguments):
    assert invoke(*arguments.split()).exit_code == 2


def test_names_that_are_not_utf_8(folder):
    name = os.fsdecode(b"caf\xe9")
    onnx.save(parsed("g (float[4] x) => (float[4] y) { y = Relu(x) }"), "relu.onnx")
    reports = [word for kind in ("json", "junit", "markdown", "html") for word in (f"--{kind}", f"report.{kind}")]
    assert invoke("convert", "relu.onnx", "-o", f"{name}.onnx", *reports).exit_code == 0
    assert invoke("check", f"{name}.onnx", f"{name}.onnx", *reports).exit_code == 0
    assert invoke("record", f"{name}.onnx", "-o", f"{name}.recording").exit_code == 0


class TestCalibrationFiles:
    def test_links_are_followed_once_and_pillows_formats_are_read(self, folder):
        for name in ("photos", "elsewhere"):
            (folder / name).mkdir()
        for name in ("photos/a.JFIF", "photos/b.tga", "elsewhere/c.jp2"):
            Image.fromarray(noise(8, 8, 3, dtype=np.uint8)).save(name)
        (folder / "photos/labels.h5").write_text("no image")
        (folder / "photos/linked").symlink_to(folder / "elsewhere")
        (folder / "elsewhere/back").symlink_to(folder / "photos")
        assert [path.name for path in Calibration.parse("photos").paths] == ["a.JFIF", "b.tga", "c.jp2"]

    @pytest.mark.parametrize("bad", [np.zeros((1, 63), np.float32), np.full((1, 64), np.nan, np.float32)])
    def test_each_is_read_before_the_export(self, monkeypatch, bad):
        for number, x in enumerate([noise(1, 64), noise(1, 64), bad]):
            np.save(f"{number}.npy", x)
        monkeypatch.delattr("halfpixel.convert.conversion._opset")
        with pytest.raises(halfpixel.HalfpixelError, match=r"2\.npy"):
            halfpixel.to_onnx("theirs.onnx", precision="int8", calibration=".")


def test_int8_leaves_no_log_handler(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    np.save("x.npy", noise(1, 64))
    halfpixel.to_onnx("theirs.onnx", precision="int8", calibration="x.npy")
    assert logging.root.handlers == []


@pytest.mark.slow
def test_sources_folder_is_on_the_path_only_during_the_call(package):
    before = list(sys.path)
    assert halfpixel.check("nets.linear:build", halfpixel.to_onnx("nets.linear:build", shapes="f32[1,4]")).passed
    assert sys.path == before
