import json
import zipfile

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import halfpixel
from halfpixel import Report
from halfpixel.testing import assert_parity
from tests.support import ANTIALIAS, command, noise, onnx_model, without_gpu

BILINEAR = {"framework": "torch", "input": "f32[1,3,20,30]", "size": [33, 47], "mode": "bilinear"}
SHIFTED = {
    "framework": "onnx",
    "input": "f32[1,3,20,30]",
    "sizes": [1, 3, 33, 47],
    "mode": "linear",
    "coordinate_transformation_mode": "asymmetric",
}


def elementwise(op="Add", constant=0.0, shape=(4, 50), then=None, output="y"):
    nodes = [make_node(op, ["x", "c"], ["a" if then else output], "first")] + ([then] if then else [])
    return onnx_model(
        nodes, {"x": list(shape)}, {output: (onnx.TensorProto.UNDEFINED, None)}, {"c": np.float32(constant)}
    )


def verdict(source, artefact, *examples, **options):
    for model in (source, artefact):
        if isinstance(model, onnx.ModelProto):
            model.graph.output[0].ClearField("type")
    return halfpixel.check(source, artefact, examples or None, target="onnxruntime", **options)


class TestResizes:
    def test_worst_case_error_is_the_bound_over_all_inputs(self):
        nearest = {"framework": "torch", "input": "f32[1,1,4]", "size": 8}
        (resize,) = verdict(nearest | {"mode": "linear"}, halfpixel.to_onnx(nearest)).backends[0].resizes
        # Linear weighs 3/4 and 1/4 where nearest weighs 1 and 0.
        assert (resize.method, resize.error) == ("weights", pytest.approx(0.5))

    def test_metadata_is_never_evidence(self):
        wrong = halfpixel.to_onnx(ANTIALIAS | {"mode": "bilinear"})
        assert not verdict(ANTIALIAS, wrong).passed
        for node in wrong.model.graph.node:
            del node.metadata_props[:]
        report = verdict(ANTIALIAS, wrong)
        assert (report.passed, report.backends[0].resizes[0].status) == (False, "not decided")
        right = halfpixel.to_onnx(ANTIALIAS)
        for node in right.model.graph.node:
            del node.metadata_props[:]
        assert assert_parity(ANTIALIAS, right).backends[0].resizes[0].method == "weights"

    def test_shift_on_an_axis_that_keeps_its_length(self):
        same = {"framework": "torch", "input": "f32[1,2,20,20]", "mode": "bicubic"}
        report = verdict(same | {"scale_factor": [1.04, 2]}, halfpixel.to_onnx(same | {"size": [20, 40]}))
        assert "a step of 1/1.04 in the source" in report.cause

    def test_fill_value(self):
        crop = SHIFTED | {"coordinate_transformation_mode": "tf_crop_and_resize", "roi": [0, 0, -0.2, 0, 1, 1, 1, 1.3]}
        assert verdict(crop | {"extrapolation_value": 2}, halfpixel.to_onnx(crop | {"extrapolation_value": 2})).passed
        assert (
            "fill value is 2 in the source, 0"
            in verdict(crop | {"extrapolation_value": 2}, halfpixel.to_onnx(crop)).cause
        )

    def test_uint8_is_held_to_the_bit(self):
        case = {"framework": "opencv", "input": "u8[40,50,3]", "dsize": [33, 21]}
        assert verdict(case, halfpixel.to_onnx(case)).passed
        assert (
            "by up to 1 levels"
            in verdict(case, halfpixel.to_onnx(case | {"interpolation": "INTER_LINEAR_EXACT"})).cause
        )

    @pytest.mark.parametrize("dtype", ["f16", "bf16", "f64"])
    def test_other_float_types(self, dtype):
        case = {"framework": "torch", "input": f"{dtype}[1,2,300,31]", "scale_factor": 0.7, "mode": "bicubic"}
        result = halfpixel.to_onnx(case, target="onnxruntime") if dtype == "f64" else halfpixel.to_tensorrt(case).onnx
        assert assert_parity(case, result).backends[0].resizes[0].method == "weights"
        assert not verdict(case | {"mode": "bilinear"}, result).passed

    def test_kernel_that_needs_a_gpu_is_called_a_formula(self):
        layer = {"framework": "tensorrt", "input": "f32[1,2,8,8]", "scales": [1, 1, 2, 2]}
        assert verdict(layer, halfpixel.to_onnx(layer)).oracle == "formula"


class TestOutputs:
    def test_tolerance_follows_the_size_of_the_output(self):
        assert verdict(elementwise("Mul", 1e4), elementwise("Mul", 1e4 + 0.002)).passed
        assert not verdict(elementwise("Mul", 1e-6), elementwise("Mul", 2e-6)).passed

    def test_given_tolerances_replace_the_default(self):
        pair = elementwise(), elementwise(constant=0.01)
        options = [{}, {"atol": 0.02}, {"atol": {"y": 0.02, "": 0}}, {"rtol": 1e-3}]
        assert [verdict(*pair, **given).passed for given in options] == [False, True, True, False]
        with pytest.raises(halfpixel.HalfpixelError, match="no output 'z'"):
            verdict(*pair, atol={"z": 1})

    def test_shapes_and_types_must_agree(self):
        for node in (make_node("Transpose", ["a"], ["y"]), make_node("Cast", ["a"], ["y"], to=11)):
            assert "f32[4,50] in the source" in verdict(elementwise(), elementwise(then=node)).cause

    def test_places_of_nan_must_agree(self):
        root = make_node("Sqrt", ["a"], ["y"])
        assert verdict(elementwise(constant=-0.5, then=root), elementwise(constant=-0.5, then=root)).passed
        assert (
            "NaN or infinite on one side"
            in verdict(elementwise(constant=-0.5, then=root), elementwise(then=root), atol=9).cause
        )

    def test_class_map_may_flip_only_a_few_entries(self):
        def classes(bias):
            return elementwise(constant=[[bias], [0]], shape=(2, 20_000), then=make_node("ArgMax", ["a"], ["y"]))

        assert verdict(classes(0), classes(2e-4)).passed
        assert not verdict(classes(0), classes(0.01)).passed

    def test_run_that_compared_nothing_is_no_pass(self):
        report = verdict(elementwise(constant=np.nan), elementwise(constant=np.nan))
        assert (report.passed, report.status) == (False, "not decided")

    def test_only_some_outputs(self):
        def two(constant):
            nodes = [make_node("Relu", ["x"], ["scores"]), make_node("Add", ["x", "c"], ["boxes"])]
            return onnx_model(nodes, {"x": [5]}, {"scores": [5], "boxes": [5]}, {"c": np.float32(constant)})

        assert [verdict(two(0), two(1), outputs=names).passed for names in ([], ["scores"])] == [False, True]


class TestInputs:
    def test_every_format_gives_the_same_result(self, tmp_path):
        from polygraphy.json import save_json

        x = noise(4, 50) * 100
        np.save(tmp_path / "x.npy", x.astype(">f4"))
        np.savez(tmp_path / "named.npz", x=x)
        np.savez_compressed(tmp_path / "positional.npz", x)
        save_json([{"x": x}], str(tmp_path / "x.json"))
        pair, options = (elementwise("Mul", 1), elementwise("Mul", 2)), {"only_given_inputs": True}
        errors = {verdict(*pair, path, **options).backends[0].outputs[0].error for path in tmp_path.iterdir()}
        assert errors == {float(x.max())}

    def test_pickles_are_refused(self, tmp_path):
        np.savez(tmp_path / "x.npz", x=np.array([{}], object))
        np.save(tmp_path / "x.npy", np.array([{}], object))
        (tmp_path / "x.json").write_text('[{"x": {"tensor": "AAAA", "polygraphy_class": "Tensor"}}]')
        for path in tmp_path.iterdir():
            with pytest.raises(halfpixel.HalfpixelError, match=r"plain array|pickled"):
                verdict(elementwise(), elementwise(), path)

    def test_archive_that_unpacks_too_far_is_refused(self, tmp_path, monkeypatch):
        monkeypatch.setattr("halfpixel.archives.MOST_UNPACKED", 1000)
        np.savez_compressed(tmp_path / "x.npz", x=np.zeros(1 << 20))
        with pytest.raises(halfpixel.HalfpixelError, match="would unpack"):
            verdict(elementwise(), elementwise(), tmp_path / "x.npz")

    @pytest.mark.parametrize(
        ("given", "cause"),
        [
            ({"xx": noise(4, 50)}, "did you mean 'x'"),
            ((noise(4, 5),), r"f32\[4,5\], which doesn't fit"),
            ((np.zeros((4, 50)),), "is f64"),
        ],
    )
    def test_wrong_inputs_are_named(self, given, cause):
        with pytest.raises(halfpixel.HalfpixelError, match=cause):
            halfpixel.check(elementwise(), elementwise(), given)


class TestAudit:
    @staticmethod
    def audited(opset, inputs, constants, **attributes):
        node = make_node("Resize", inputs, ["y"], "up", **attributes)
        model = onnx_model([node], {"x": [1, 1, 10, 10]}, {"y": [None] * 4}, constants, opset)
        return halfpixel.check(model, model), halfpixel.check(model, halfpixel.to_onnx(model))

    def test_silent_misreadings_fail_until_repaired(self):
        old = self.audited(10, ["x", "s"], {"s": np.float32([1, 1, 0.3, 0.3])}, mode="nearest")
        constants = {"s": np.float32([1, 1, 2, 2]), "roi": np.float32([])}
        shifted = self.audited(
            11, ["x", "roi", "s"], constants, mode="linear", coordinate_transformation_mode="tf_half_pixel_for_nn"
        )
        for before, after in (old, shifted):
            assert (before.passed, before.culprit, after.passed) == (False, "up", True)
            assert "TensorRT reads it differently" in before.cause
            assert before.backends[-1].name.startswith("TensorRT-RTX 1.")


class TestRecordings:
    @pytest.mark.slow
    def test_checks_without_the_framework(self, tmp_path):
        case = BILINEAR | {"input": "f32[1,3,10..40,30]"}
        (tmp_path / "case.json").write_text(json.dumps(case))
        assert command("record", "case.json", "-o", "case.rec", cwd=tmp_path).returncode == 0
        halfpixel.to_onnx(case).save(tmp_path / "right.onnx")
        halfpixel.to_onnx(case | {"align_corners": True}).save(tmp_path / "wrong.onnx")
        right, wrong = (
            command("check", "case.rec", f"{name}.onnx", cwd=tmp_path, blocked=["torch"]) for name in ("right", "wrong")
        )
        assert (right.returncode, wrong.returncode) == (0, 1)
        assert "half-pixel in the source, align-corners in the graph" in wrong.stdout
        with zipfile.ZipFile(tmp_path / "case.rec") as archive:
            assert not any(np.lib.format.read_array(archive.open(name)).dtype.hasobject for name in archive.namelist())

    def test_gives_the_same_results_as_the_source(self, tmp_path):
        for case in (
            BILINEAR,
            {"framework": "pillow", "input": "u8[20,30,3]", "size": [9, 9]},
            BILINEAR | {"input": "bf16[1,3,20,30]"},
        ):
            halfpixel.record(case).save(tmp_path / "a")
            result = halfpixel.to_onnx(case)
            recorded, live = (verdict(source, result).backends[0] for source in (tmp_path / "a", case))
            assert recorded.resizes == live.resizes
            assert [(each.status, each.error) for each in recorded.outputs] == [("passed", live.outputs[0].error)]


class TestReports:
    NAME = "<script>alert(1)</script> `|` [a](b) \x1b[2J ]]> \n# &"

    @pytest.fixture
    def report(self):
        wrong = halfpixel.to_onnx(SHIFTED)
        wrong.model.graph.node[-1].name = self.NAME
        return halfpixel.check(BILINEAR, wrong)

    def test_json_opens_again_whole(self, report):
        document = json.loads(report.to_json())
        assert (document["version"], document["passed"], document["culprit"]) == (2, False, self.NAME)
        assert Report.from_json(report.to_json()) == report

    def test_junit(self, report):
        from xml.etree import ElementTree

        root = ElementTree.fromstring(report.to_junit())
        assert root.get("failures") == "2"
        assert "<script>" in root.find(".//testcase").get("name")

    def test_names_stay_text(self, report):
        from markdown_it import MarkdownIt

        rendered = MarkdownIt("commonmark").enable("table").render(report.to_markdown())
        for page in (report.to_html(), rendered):
            assert "&lt;script&gt;alert(1)" in page
            assert not any(markup in page for markup in ("<script", "<a ", "\x1b", "src=", "http://", "https://"))
        assert rendered.count("<td>") == 4 * rendered.count("<tr>") - 4
        assert "\x1b" not in str(report)
        assert "\n#" not in str(report)

    def test_page_has_the_verdict_and_then_three_plots_for_the_resize(self, report):
        page = report.to_html().partition("<body>")[2]
        marks = ["Parity failed", "Sampling positions", 'label="Weights"', "Error heat map"]
        assert sorted(marks, key=page.index) == marks

    def test_assertion_is_enough_to_act_on(self):
        with pytest.raises(
            AssertionError, match=r"(?s)at node 'resize'.*asymmetric in the graph: up to .* px off.*To fix it"
        ):
            assert_parity(BILINEAR, halfpixel.to_onnx(SHIFTED))


@without_gpu
def test_engine_without_a_gpu_is_never_called_passed():
    engine = halfpixel.to_tensorrt(BILINEAR)
    for converted in (engine, engine.path):
        report = halfpixel.check(BILINEAR, converted)
        assert (report.passed, report.status, report.cause) == (False, "not run", "no GPU")
    with pytest.raises(halfpixel.UnavailableError):
        halfpixel.check(BILINEAR, engine.onnx, require_gpu=True)
