"""`convert` for TensorRT is no success when TensorRT refuses the graph."""

import onnx
import pytest
from click.testing import CliRunner

from halfpixel.cli import main
from halfpixel.runtimes.tensorrt import process
from tests.support import parsed

UNIQUES = "g (float[9] x) => (float[n] y) { [first] a = Unique(x) [second] b = Unique(x) y = Add(a, b) }"
CRASHING = """
import os, sys
print('{"version": "1.0"}', flush=True)
print("Unable to load the CUDA driver: libcuda.so.1", file=sys.stderr, flush=True)
os.abort()
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def convert(text, *options):
    onnx.save(parsed(text), "theirs.onnx")
    return CliRunner().invoke(main, ["convert", "theirs.onnx", "-o", "ours.onnx", *options], catch_exceptions=False)


@pytest.mark.parametrize("options", [[], ["--no-check"], ["--engine", "ours.engine"]])
def test_file_is_written_and_the_nodes_are_listed(options):
    done = convert(UNIQUES, *options)
    assert (done.exit_code, len(onnx.load("ours.onnx").graph.node)) == (2, 3)
    assert all(f"\n  {name}: there is no Unique operator; sort" in done.stderr for name in ("first", "second"))
    assert "Parity passed" not in done.output


def test_onnxruntime_as_the_target_asks_no_parser():
    assert convert(UNIQUES, "--target", "onnxruntime").exit_code == 0


@pytest.mark.parametrize("options", [[], ["--no-check"]])
def test_what_only_rtx_lacks_is_a_warning(options):
    done = convert("g (float[4] x) => (int64[1,n] y) { [found] y = NonZero(x) }", "--builder", "tensorrt-rtx", *options)
    assert (done.exit_code, "TensorRT-RTX has no NonZero, though TensorRT has" in done.stdout) == (0, True)


def test_parser_that_crashes(tmp_path, monkeypatch):
    (tmp_path / "worker.py").write_text(CRASHING)
    monkeypatch.setattr(process, "_WORKER", tmp_path / "worker.py")
    done = convert("g (float[4] x) => (float[4] y) { y = Relu(x) }")
    assert (done.exit_code, "the parser crashed" in done.stderr, "CUDA" in done.stderr) == (2, True, False)
