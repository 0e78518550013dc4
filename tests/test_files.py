"""No file is lost, and exit status 1 means parity and nothing else."""

import json
import os
import random
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import halfpixel
from halfpixel.graph import onnx_files
from halfpixel.testing import assert_parity
from tests.support import ANTIALIAS, invoke, noise, onnx_model, parsed

WHOLE = """g (float[1,2,H,9] x) => (float[1,2,5,7] y)
    <float[2,2,1,1] w = {1, 2, 3, 4}, int64[4] sizes = {1, 2, 5, 7}, float[4] scales = {1, 1, 2, 2}> {
    [conv] a = Conv<kernel_shape=[1,1]>(x, w)
    [grow] b = Resize<mode="nearest", nearest_mode="floor">(a, "", scales)
    [shrink] c = Resize<mode="cubic", antialias=1, cubic_coeff_a=-0.5>(b, "", "", sizes)
    [limit] zero = Constant<value=float {0}>()
    [relu] y = Max(c, zero) }"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "case.json").write_text(json.dumps(ANTIALIAS))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def adding(seed):
    return onnx_model(
        [make_node("Add", ["x", "w"], ["y"])], {"x": [40, 40]}, {"y": [40, 40]}, {"w": noise(40, 40, seed=seed)}
    )


def seed_of(path):
    (weight,) = onnx.load(path).graph.initializer
    return next(seed for seed in range(4) if weight.raw_data == noise(40, 40, seed=seed).tobytes())


class TestSaving:
    @pytest.fixture(autouse=True)
    def with_external_data(self, monkeypatch):
        monkeypatch.setattr(onnx_files, "INLINE_LIMIT", 0)

    def test_copy_of_the_earlier_model_keeps_its_weights(self):
        halfpixel.to_onnx(adding(0)).save("model.onnx")
        shutil.copy("model.onnx", "v1.onnx")
        onnx.save(adding(1), "theirs.onnx")
        done = invoke("convert", "theirs.onnx", "-o", "model.onnx", "--no-check")
        assert (seed_of("v1.onnx"), seed_of("model.onnx")) == (0, 1)
        assert done.stdout.count(".data is from an earlier save and was left") == 1

    def test_two_saves_at_once_leave_a_whole_model(self):
        results = [halfpixel.to_onnx(adding(seed)) for seed in range(4)]
        with ThreadPoolExecutor(2) as threads:
            for turn in range(50):
                list(threads.map(lambda result: result.save("model.onnx"), results[turn % 2 :: 2]))
                assert seed_of("model.onnx") % 2 == turn % 2

    def test_model_that_is_saved_through_a_link_loads_from_both_paths(self, folder):
        (folder / "store").mkdir()
        (folder / "latest.onnx").symlink_to("store/v2.onnx")
        halfpixel.to_onnx(adding(2)).save("latest.onnx")
        assert (seed_of("latest.onnx"), seed_of("store/v2.onnx"), (folder / "latest.onnx").is_symlink()) == (2, 2, True)
        assert_parity(adding(2), "latest.onnx", target="onnxruntime")

    def test_replaced_file_keeps_its_permissions_and_so_do_its_weights(self, folder):
        (folder / "model.onnx").touch(0o600)
        halfpixel.to_onnx(adding(0)).save("model.onnx")
        assert [stat.S_IMODE(path.stat().st_mode) for path in folder.glob("model.onnx*")] == [0o600] * 2


class TestHubCache:
    @pytest.fixture
    def snapshot(self, folder):
        blobs, snapshot = folder / "models--a--b/blobs", folder / "models--a--b/snapshots/0123/onnx"
        blobs.mkdir(parents=True)
        snapshot.mkdir(parents=True)
        onnx.save(adding(1), snapshot / "model.onnx", save_as_external_data=True, location="model.onnx_data")
        for number, path in enumerate(sorted(snapshot.iterdir())):
            path.rename(blobs / str(number))
            path.symlink_to(f"../../../blobs/{number}")
        return snapshot

    def test_model_opens_with_its_data(self, snapshot):
        done = invoke("convert", str(snapshot / "model.onnx"), "-o", "ours.onnx")
        assert (done.exit_code, seed_of("ours.onnx")) == (0, 1), done.output
        assert_parity(adding(1), snapshot / "model.onnx", target="tensorrt")

    def test_data_that_lies_elsewhere_is_refused(self, snapshot, folder):
        data = snapshot / "model.onnx_data"
        data.resolve().rename(folder / "secret")
        data.unlink()
        data.symlink_to(folder / "secret")
        with pytest.raises(halfpixel.HalfpixelError, match="outside its folder"):
            halfpixel.to_onnx(snapshot / "model.onnx")


def damaged(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 4])):
        content[rng.randrange(len(content))] = rng.choice([0, 1, 7, 255, rng.randrange(256), rng.randrange(32)])
    return bytes(content)


def uses_of(path):
    return [
        lambda: halfpixel.to_onnx(path).save("out.onnx"),
        lambda: halfpixel.to_onnx(path, precision="fp16").model,
        lambda: halfpixel.explain(path),
        lambda: halfpixel.check("whole.onnx", path, shapes="f32[1,2,8,9]", target="onnxruntime").to_html(),
    ]


@pytest.mark.slow
def test_damaged_files_raise_only_our_error(folder):
    content, rng, refused = parsed(WHOLE).SerializeToString(), random.Random(0), 0
    (folder / "whole.onnx").write_bytes(content)
    for _ in range(150):
        (folder / "damaged.onnx").write_bytes(damaged(content, rng))
        for use in uses_of("damaged.onnx"):
            try:
                use()
            except halfpixel.HalfpixelError:
                refused += 1
    assert refused > 300


@pytest.mark.parametrize(
    "name", ["loop.onnx", "x" * 300 + ".onnx", "case.json/a.onnx", "~nobody-at-all/a.onnx", "a\0.onnx"]
)
def test_bad_output_path(folder, name):
    (folder / "loop.onnx").symlink_to("loop.onnx")
    with pytest.raises(halfpixel.HalfpixelError, match="can't be written"):
        halfpixel.to_onnx(ANTIALIAS).save(name)
    if "\0" not in name:
        assert invoke("convert", "case.json", "-o", name).exit_code == 2


@pytest.mark.parametrize("redirection", ["", ">&-", ">/dev/full"])
def test_standard_output_that_takes_nothing(folder, redirection):
    reading, writing = os.pipe()
    os.close(reading)
    line = f'"$0" -m halfpixel convert case.json -o a.onnx --target onnxruntime --no-check {redirection}'
    done = subprocess.run(["sh", "-c", line, sys.executable], stdout=writing, stderr=subprocess.PIPE, text=True)
    os.close(writing)
    assert (done.returncode, "standard output can't be written" in done.stderr) == (2, True), done.stderr
    assert onnx.load("a.onnx").graph.node


def test_range_that_is_too_large_is_checked_at_the_sizes_that_fit(monkeypatch):
    monkeypatch.setattr("halfpixel.shapes.declaration.MAX_TRIAL", 1 << 16)
    model = parsed("g (float[B,3,H,W] x) => (float[B,3,H,W] y) { y = Relu(x) }")
    report = assert_parity(model, model, shapes="f32[1..4096,3,8..100000,8..100000]", target="onnxruntime")
    assert "too much memory" in report.notes[0]
    with pytest.raises(halfpixel.HalfpixelError, match="too large to run"):
        halfpixel.check(model, model, shapes="f32[4096,3,100000,100000]", target="onnxruntime")


def test_fault_of_our_own_has_one_line_and_its_own_status(monkeypatch):
    onnx.save(parsed(WHOLE), "whole.onnx")
    monkeypatch.setattr("halfpixel.convert.conversion.convert", lambda *arguments: np.zeros(1)[2])
    done = invoke("convert", "whole.onnx", "-o", "a.onnx")
    assert (done.exit_code, done.stderr.count("\n"), "please report it" in done.stderr) == (4, 1, True)
