import warnings
from itertools import pairwise

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node

import halfpixel
from halfpixel.graph import onnx_files
from halfpixel.testing import assert_parity
from tests.support import assert_close, command, noise, onnx_model, operators, run

SIZES = {"sizes": np.int64([1, 2, 5, 7])}
ANTIALIASED = {"mode": "linear", "antialias": 1}


def resize(x="x", y="y", name="shrink", **attributes):
    return make_node("Resize", [x, "", "", "sizes"], [y], name, **(attributes or ANTIALIASED))


def simple(*nodes, constants=SIZES, input=(1, 2, 12, 17), **options):
    return onnx_model(list(nodes), {"x": list(input)}, {"y": [None] * len(input)}, constants, **options)


def repaired(model, shapes=None, tried=None):
    """Repairs, builds, compares with ONNX Runtime on the original, and repairs again."""
    engine = halfpixel.to_tensorrt(model, shapes=shapes)
    result = engine.onnx
    onnx.checker.check_model(result.model)
    for shape in tried or [spec.shape_at({}) for spec in result.declaration.specs.values()]:
        assert_close(run(result, noise(*shape)), run(model, noise(*shape)))
    assert halfpixel.to_onnx(result.model, shapes=shapes).model == result.model
    return result


def node_tests():
    from onnx.backend.test.case import node

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import resize, upsample  # noqa: F401

    return [case for case in node._NodeTestCases if case.model.graph.node[0].op_type in ("Resize", "Upsample")]


@pytest.mark.slow
def test_onnxs_own_node_tests():
    cases = node_tests()
    assert len(cases) >= 40
    for case in cases:
        model, ((x, *amounts), (wanted,)) = onnx.ModelProto(), case.data_sets[0]
        model.CopyFrom(case.model)
        model.graph.initializer.extend(
            map(onnx.numpy_helper.from_array, amounts, [v.name for v in model.graph.input[1:]])
        )
        del model.graph.input[1:]
        result = halfpixel.to_tensorrt(model).onnx
        assert_close(run(result, x), wanted, 5e-5, case.name)
        assert_parity(model, result, target="onnxruntime")


def test_everything_but_the_resize_stays_as_it_was():
    nodes = [make_node("Mul", ["x", "w"], ["a"], "scale", "doc"), resize("a", "b"), make_node("Relu", ["b"], ["y"])]
    model = simple(*nodes, constants=SIZES | {"w": noise(2, 1, 1), "unused": noise(3)})
    model.doc_string, model.producer_name, model.model_version = "about", "them", 7
    helper.set_model_props(model, {"labels": "cat,dog"})
    fixed = repaired(model).model
    assert fixed.graph.node[0] == model.graph.node[0]
    assert fixed.graph.node[-1].input == ["b"]
    assert (fixed.graph.node[-2].name, fixed.graph.node[-2].output) == ("shrink", ["b"])
    for field in ("doc_string", "producer_name", "model_version", "metadata_props", "opset_import", "ir_version"):
        assert getattr(fixed, field) == getattr(model, field)
    for field in ("initializer", "input", "output", "name"):
        assert getattr(fixed.graph, field) == getattr(model.graph, field)


def test_resize_that_tensorrt_reads_rightly_is_kept():
    model = simple(resize(mode="cubic", coordinate_transformation_mode="align_corners"))
    result = repaired(model)
    assert (result.resizes[0].form, result.model.graph.node) == ("kept", model.graph.node)


def test_branches_and_loops():
    def body(name, **attributes):
        return helper.make_graph(
            [resize(y=name, name=name, **attributes)], name, [], [helper.make_tensor_value_info(name, 1, [1, 2, 5, 7])]
        )

    nodes = [make_node("ReduceMean", ["x"], ["mean"], keepdims=0), make_node("Greater", ["mean", "half"], ["bright"])]
    nodes.append(
        make_node("If", ["bright"], ["y"], then_branch=body("a"), else_branch=body("b", mode="cubic", antialias=1))
    )
    model = simple(*nodes, constants=SIZES | {"half": np.float32(0.5)})
    result = repaired(model)
    assert [decision.form for decision in result.resizes] == ["Gather + weighted sum"] * 2
    for x in (noise(1, 2, 12, 17) + shift for shift in (-1, 1)):
        assert_close(run(result, x), run(model, x))
    decided = assert_parity(model, result).backends[0].resizes
    assert {(resize.node, resize.method) for resize in decided} == {("a", "weights"), ("b", "weights")}


@pytest.mark.parametrize("calls", [1, 2])
def test_function_is_repaired_in_place_unless_its_callers_differ(calls):
    nodes = [make_node("Constant", [], ["scales"], value=onnx.numpy_helper.from_array(np.float32([1, 1, 0.5, 0.6])))]
    nodes.append(make_node("Resize", ["a", "", "scales"], ["b"], "inner", **ANTIALIASED))
    function = helper.make_function("theirs", "Shrink", ["a"], ["b"], nodes, [helper.make_opsetid("", 18)])
    ends = ["x", "middle", "y"] if calls == 2 else ["x", "y"]
    callers = [make_node("Shrink", [a], [b], domain="theirs") for a, b in pairwise(ends)]
    result = repaired(simple(*callers, constants={}, functions=[function], domains=["theirs"]))
    assert ("Shrink" in operators(result)) == (calls == 1)


@pytest.mark.parametrize("opset", [9, 10, 11, 13, 18])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("varies", [False, True])
def test_scales_computed_at_run_time(opset, mode, varies):
    """As PyTorch used to export a resize to a size."""
    nodes = [
        make_node("Shape", ["x"], ["shape"]),
        make_node("Gather", ["shape", "spatial"], ["lengths"]),
        make_node("Cast", ["lengths"], ["real"], to=TensorProto.FLOAT),
        make_node("Div", ["wanted", "real"], ["ratios"]),
        make_node("Concat", ["ones", "ratios"], ["scales"], axis=0),
        make_node(
            "Upsample" if opset == 9 else "Resize", ["x", *["roi"] * (opset > 10), "scales"], ["y"], "up", mode=mode
        ),
    ]
    constants = {
        "spatial": np.int64([2, 3]),
        "wanted": np.float32([48, 51]),
        "ones": np.float32([1, 1]),
        "roi": np.float32([]),
    }
    model = simple(*nodes, constants=constants, opset=opset, input=(1, 2, "h", "w") if varies else (1, 2, 12, 17))
    if varies:
        result = repaired(model, "f32[1,2,8..40,8..40]", [(1, 2, 8, 8), (1, 2, 23, 37), (1, 2, 40, 11)])
        assert result.model.opset_import[0].version == max(opset, 11)
    else:
        assert repaired(model).resizes[0].reason == "TensorRT refuses or misreads scales computed at run time"


@pytest.mark.parametrize(
    "attributes",
    [
        ANTIALIASED,
        {"mode": "nearest"},
        {"mode": "linear", "axes": [2, 3]},
        {"mode": "cubic", "axes": [2, 3], "keep_aspect_ratio_policy": "not_smaller"},
        {"mode": "linear", "axes": [2, 3], "keep_aspect_ratio_policy": "not_larger", "antialias": 1},
    ],
)
def test_varying_shapes(attributes):
    if "axes" in attributes:
        nodes, constants = [], {"sizes": np.int64([15, 21])}
    else:
        nodes = [
            make_node("Shape", ["x"], ["outer"], end=2),
            make_node("Concat", ["outer", "inner"], ["sizes"], axis=0),
        ]
        constants = {"inner": np.int64([15, 21])}
    model = simple(*nodes, resize(**attributes), constants=constants, input=("n", 2, "h", "w"))
    repaired(model, "f32[1..3,2,8..40,8..40]", [(1, 2, 8, 8), (3, 2, 23, 37), (2, 2, 40, 11)])


def test_sizes_after_a_scale_that_onnx_infers_wrongly():
    first = make_node("Resize", ["x", "", "scales"], ["a"], "first", mode="linear")
    repaired(
        simple(first, resize("a"), constants=SIZES | {"scales": np.float32([1, 1, 0.7, 0.7])}, input=(1, 2, 10, 90))
    )


def test_quantisation_around_a_resize_survives():
    def quantised(a, b):
        return [
            make_node("QuantizeLinear", [a, "step", "zero"], [f"{a}q"], f"q{a}"),
            make_node("DequantizeLinear", [f"{a}q", "step", "zero"], [b], f"d{a}"),
        ]

    model = simple(
        *quantised("x", "a"),
        resize("a", "b"),
        *quantised("b", "y"),
        constants=SIZES | {"step": np.float32(0.01), "zero": np.int8(0)},
    )
    fixed = halfpixel.to_tensorrt(model).onnx.model
    assert [*fixed.graph.node[:2], *fixed.graph.node[-2:]] == [*model.graph.node[:2], *model.graph.node[-2:]]


def test_operators_that_tensorrt_lacks_are_all_listed_and_the_repair_is_written(tmp_path):
    nodes = [
        resize(y="a"),
        make_node("Unique", ["a"], ["b"], "first"),
        make_node("Compress", ["b", "mask"], ["y"], "second"),
    ]
    onnx.save(
        onnx_model(nodes, {"x": [1, 2, 12, 17]}, {"y": [None]}, SIZES | {"mask": np.array([True, True])}),
        tmp_path / "a.onnx",
    )
    done = command("convert", "a.onnx", "-o", "b.onnx", "--engine", "b.engine", cwd=tmp_path)
    assert done.returncode == 2
    for words in ("TensorRT-RTX 1.", "first: there is no Unique", "second: there is no Compress"):
        assert words in done.stderr
    assert "Resize" not in operators(onnx.load(tmp_path / "b.onnx"))


def test_file_with_a_plugin_has_its_resizes_checked_alone():
    nodes = [make_node("Fancy", ["x"], ["a"], "plugin", domain="theirs"), resize("a")]
    model = simple(*nodes, domains=["theirs"])
    report = halfpixel.check(model, halfpixel.to_onnx(model))
    assert (report.status, report.passed) == ("not run", False)
    assert [(resize.node, resize.status) for resize in report.backends[0].resizes] == [("shrink", "passed")]


def test_half_precision_leaves_scales_wide():
    nodes = [make_node("Conv", ["x", "w"], ["a"]), make_node("Resize", ["a", "", "scales"], ["y"], mode="linear")]
    model = simple(*nodes, constants={"w": noise(2, 2, 1, 1), "scales": np.float32([1, 1, 2, 2])})
    result = halfpixel.to_tensorrt(model, precision="fp16").onnx
    assert sorted(weight.data_type for weight in result.model.graph.initializer) == [
        TensorProto.FLOAT,
        TensorProto.FLOAT16,
    ]
    assert_parity(model, result)


class TestExternalData:
    @pytest.fixture
    def path(self, tmp_path):
        model = simple(make_node("Mul", ["x", "w"], ["a"]), resize("a"), constants=SIZES | {"w": noise(2, 12, 17)})
        (tmp_path / "theirs").mkdir()
        onnx.save(
            model, tmp_path / "theirs/a.onnx", save_as_external_data=True, location="weights.bin", size_threshold=100
        )
        return tmp_path / "theirs/a.onnx"

    def test_converts_checks_and_builds(self, path, tmp_path):
        engine = halfpixel.to_tensorrt(path)
        engine.onnx.save(tmp_path / "b.onnx")
        assert_parity(path, tmp_path / "b.onnx")
        assert len(list(tmp_path.glob("b.onnx.*.data"))) == 1
        assert engine.onnx.model.graph.initializer[1].raw_data == noise(2, 12, 17).tobytes()

    def test_failed_save_leaves_the_earlier_model_and_its_data_whole(self, path, tmp_path, monkeypatch):
        halfpixel.to_onnx(path).save(tmp_path / "b.onnx")
        earlier, other = (
            onnx.load(tmp_path / "b.onnx"),
            halfpixel.to_onnx(simple(make_node("Add", ["x", "w"], ["y"]), constants={"w": noise(2, 12, 17, seed=1)})),
        )
        monkeypatch.setattr(onnx_files, "INLINE_LIMIT", 0)
        publish = onnx_files.files.publish

        def killed_before_the_model(staged, final, **options):
            if final.suffix == ".onnx":
                raise KeyboardInterrupt
            publish(staged, final, **options)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
            patch.setattr(onnx_files.files, "publish", killed_before_the_model)
            other.save(tmp_path / "b.onnx")
        assert onnx.load(tmp_path / "b.onnx") == earlier

    @pytest.mark.parametrize(
        ("damage", "cause"), [("missing", "is missing"), ("cut", "cut short"), ("link", "outside"), ("dots", "outside")]
    )
    def test_bad_data_is_named(self, path, tmp_path, damage, cause):
        data = path.with_name("weights.bin")
        moved = data.rename(tmp_path / "weights.bin")
        if damage == "cut":
            data.write_bytes(moved.read_bytes()[:100])
        elif damage == "link":
            data.symlink_to(moved)
        elif damage == "dots":
            model = onnx.load(path, load_external_data=False)
            model.graph.initializer[1].external_data[0].value = "../weights.bin"
            path.write_bytes(model.SerializeToString())
        with pytest.raises(halfpixel.HalfpixelError, match=cause):
            halfpixel.to_onnx(path)


def test_unnamed_nodes_stay_unnamed_and_go_by_their_output():
    model = simple(make_node("Relu", ["x"], ["a"]), make_node("Resize", ["a", "", "", "sizes"], ["y"], **ANTIALIASED))
    result = repaired(model)
    assert (result.model.graph.node[0], result.resizes[0].node) == (model.graph.node[0], "y")


def test_repair_of_a_quantised_graph_raises_no_false_alarm():
    nodes = [
        make_node("QuantizeLinear", ["x", "step"], ["q"]),
        make_node("DequantizeLinear", ["q", "step"], ["a"]),
        resize("a", "b"),
    ]
    nodes += [make_node("QuantizeLinear", ["b", "step"], ["r"]), make_node("DequantizeLinear", ["r", "step"], ["y"])]
    model = simple(
        *nodes, constants={"sizes": np.int64([1, 2, 100, 100]), "step": np.float32(1 / 255)}, input=(1, 2, 200, 200)
    )
    assert_parity(model, halfpixel.to_onnx(model), target="onnxruntime")


def test_linear_volume_with_channels_last_and_a_varying_depth():
    model = simple(resize(mode="linear"), constants={"sizes": np.int64([1, 5, 6, 7, 2])}, input=(1, "d", 4, 4, 2))
    assert run(halfpixel.to_tensorrt(model, shapes="1x3..9x4x4x2").onnx, noise(1, 8, 4, 4, 2)).shape == (1, 5, 6, 7, 2)
