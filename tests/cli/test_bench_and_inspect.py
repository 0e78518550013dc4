"""`halfpixel bench` and `halfpixel inspect`."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import halfpixel
from tests import heads
from tests.heads import DETECT, FRAMES, LETTERBOX
from tests.support import ROOT, SEGMENTER, command, invoke, noise, parsed, without_gpu

QUICK = ["--seconds", "0.02"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    halfpixel.to_onnx(heads.detector(), shapes=FRAMES, preprocess=LETTERBOX, postprocess=DETECT).save("model.onnx")
    onnx.save(heads.mapper(), "theirs.onnx")


def timed(*arguments):
    done = invoke("bench", *arguments, *QUICK, "--json")
    assert done.exit_code == 0, done.output
    return [each for each in json.loads(done.stdout)["results"] if "CPU" in each["backend"]]


class TestBench:
    def test_files_are_timed_side_by_side_at_one_size(self):
        Path("[b]\x1b.onnx").write_bytes(Path("theirs.onnx").read_bytes())
        first, second = timed("theirs.onnx", "[b]\x1b.onnx", "--shape", "4,3,32,48")
        assert first["shapes"] == second["shapes"] == {"x": [4, 3, 32, 48]} and "CPU" in first["device"]
        assert second["ratio"] == pytest.approx(second["median_ms"] / first["median_ms"])
        assert first["images_per_second"] == pytest.approx(4000 / first["median_ms"])
        assert first["p95_ms"] >= first["median_ms"] > 0 and first["runs"] >= 10
        assert "[b]\\x1b.onnx" in invoke("bench", "[b]\x1b.onnx", "--shape", "1,3,8,8", *QUICK).stdout

    def test_second_file_gets_the_first_ones_size(self):
        halfpixel.to_onnx(heads.mapper(), shapes="f32[2,3,16,20]").save("fixed.onnx")
        assert [each["shapes"]["x"] for each in timed("fixed.onnx", "theirs.onnx")] == [[2, 3, 16, 20]] * 2

    def test_a_frame_is_one_image(self):
        Image.fromarray(noise(50, 70, 3, dtype=np.uint8)).save("a.png")
        (result,) = timed("model.onnx", "--inputs", "a.png")
        assert result["shapes"] == {"x": [50, 70, 3]}
        assert result["images_per_second"] == pytest.approx(1000 / result["median_ms"])

    @pytest.mark.slow
    def test_layers_go_by_module(self):
        halfpixel.to_onnx(SEGMENTER, shapes="f32[1,3,256,256]").save("segmenter.onnx")
        (result,) = (each for each in halfpixel.bench("segmenter.onnx", seconds=0.02, layers=True).results[:1])
        assert any(name.startswith("head (Conv") for name in result.layers), result.layers
        assert list(result.layers.values()) == sorted(result.layers.values(), reverse=True)

    def test_layers_of_another_exporters_file(self):
        model = heads.mapper()
        model.graph.node[0].metadata_props.add(
            key="pkg.torch.onnx.name_scopes", value="['', 'stem', 'stem.0', 'conv2d']"
        )
        model.graph.node[0].name = "node_conv2d"
        onnx.save(model, "theirs.onnx")
        assert "stem.0 (Conv)" in timed("theirs.onnx", "--shape", "1,3,8,8", "--layers")[0]["layers"]

    @without_gpu
    def test_a_cpus_time_is_never_an_engines(self):
        halfpixel.to_tensorrt(heads.mapper(), shapes="f32[1,3,8,8]").save("a.engine")
        done = invoke("bench", "a.engine")
        assert done.exit_code == 3 and "TensorRT engine: not run (no GPU" in done.output
        results = halfpixel.bench(["model.onnx", "a.engine"], seconds=0.02).results
        assert [each.backend for each in results if each.median_ms] == [results[0].backend] and "CPU" in results[
            0
        ].backend

    @pytest.mark.parametrize(
        ("arguments", "cause"),
        [
            (["theirs.onnx"], "give one with --shape"),
            (["model.onnx", "--shape", "u8[500,500,3]"], "40..90"),
            (["missing.onnx"], "can't be read"),
            (["model.onnx", "--json", "best.pth"], "is there already"),
            (["model.onnx", "--seconds", "0"], "positive number"),
        ],
    )
    def test_mistakes(self, arguments, cause):
        Path("best.pth").write_text("weights")
        done = invoke("bench", *arguments)
        assert done.exit_code == 2 and cause in done.output, done.output

    def test_stored_timings_open(self):
        stored = halfpixel.Timings.model_validate_json((ROOT / "fixtures/stored/format-1.timings.json").read_text())
        assert stored.results[0].median_ms > 0 and "median ms" in str(stored)


class TestInspect:
    def test_shows_the_ends_the_stages_and_the_targets(self):
        shown = invoke("inspect", "model.onnx").stdout
        for line in [
            "  x: u8[40..90,40..120,3]",
            "  boxes: f32[1,20,4]",
            "names 3 classes",
            "Loop 2",
            "parser: takes it",
        ]:
            assert line in shown, shown

    def test_agrees_with_onnx_on_a_file_whose_weights_it_skips(self):
        model = heads.mapper(2000)
        onnx.helper.set_model_props(model, {"note": "\x1b[31m" + "long" * 5000})
        onnx.save(model, "large.onnx")
        onnx.save(model, "outside.onnx", save_as_external_data=True, location="data")
        for name in ("large.onnx", "outside.onnx"):
            found = json.loads(invoke("inspect", name, "--no-audit", "--json").stdout)
            assert (found["weights"], found["operators"]) == ({"f32": 2000 * 48}, {"Conv": 1})
            assert found["inputs"] == {"x": "f32[N,3,H,W]"} and found["size"] > 2000 * 48 * 4
        assert "\x1b" not in invoke("inspect", "large.onnx", "--no-audit").output

    def test_without_the_audit_it_needs_no_graph_library(self):
        done = command("inspect", "model.onnx", "--no-audit", blocked=["onnx_ir", "onnxruntime", "pydantic"])
        assert done.returncode == 0 and "Inputs" in done.stdout, done.stderr

    def test_says_what_each_target_refuses(self):
        onnx.save(parsed("g (float[2,2] x) => (float y) { [mine] y = Det(x) }"), "det.onnx")
        audits = json.loads(invoke("inspect", "--json", "det.onnx").stdout)["audits"]
        assert [each["verdict"] for each in audits] == ["takes it", "refuses it"] and "mine" in audits[1]["findings"][0]

    @pytest.mark.parametrize("count", [3, 3000])
    def test_engine_keeps_its_contents(self, count):
        steps = DETECT | {"names": [f"class {number}" for number in range(count)]}
        halfpixel.to_tensorrt(heads.detector(), shapes=FRAMES, preprocess=LETTERBOX, postprocess=steps).save("a.engine")
        found = json.loads(invoke("inspect", "a.engine", "--json").stdout)
        assert "40..90" in found["inputs"]["x"] and found["outputs"]["boxes"] == "f32[1,20,4]"
        assert found["versions"]["TensorRT-RTX"][0].isdigit() and found["stages"]["preprocess"]["letterbox"]
        assert ("names" in found["stages"]["postprocess"]) is (count == 3)

    @pytest.mark.parametrize("name", ["a.onnx", "a.engine"])
    def test_damaged_file(self, name):
        for content in (Path("model.onnx").read_bytes()[:5000], b"<html>", b""):
            Path(name).write_bytes(content)
            done = invoke("inspect", name)
            assert done.exit_code == 2 and ("cut short" in done.output or "empty" in done.output), done.output


def test_engine_with_ultralytics_header():
    model = parsed("g (float[1,3,32,32] images) => (float[1,3,32,32] output0) { output0 = Relu(images) }")
    stated = {"author": "Ultralytics", "stride": "8", "imgsz": "[32, 32]", "names": "{0: 'é'}"}
    onnx.helper.set_model_props(model, stated)
    onnx.save(model, "yolo.onnx")
    assert invoke("convert", "yolo.onnx", "--engine", "a.engine", "--ultralytics-header").exit_code == 0
    content = Path("a.engine").read_bytes()
    end = 4 + int.from_bytes(content[:4], "little")
    assert json.loads(content[4:end]) == stated and content[end + 1 : end + 4] == b"trt"
    assert "stride: 8" in invoke("inspect", "a.engine").stdout
    assert (
        "takes the bare network"
        in invoke("convert", "theirs.onnx", "--shape", "1,3,8,8", "--engine", "b.engine", "--ultralytics-header").output
    )
