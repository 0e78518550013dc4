"""What was not compared has not passed, and every resize is decided wherever it is."""

import onnx
import pytest
import torch
from torch import nn
from torch.nn.functional import interpolate

import halfpixel
from halfpixel.errors import RunnerError
from halfpixel.testing import assert_parity
from tests.parity.support import Function, check, converted_from, exported
from tests.support import command, parsed

SHAPE = (1, 3, 24, 24)
BRANCHES = """model (float[1,1,8,8] x) => (float[1,1,5,5] y) <int64[4] size = {1,1,5,5}, float far = {99}> {
    most = ReduceMax<keepdims=0>(x) never = Greater(most, far)
    y = If(never) <then_branch = rare () => (float[1,1,5,5] a) { a = Resize<mode="%s">(x, "", "", size) },
                   else_branch = usual () => (float[1,1,5,5] b) { b = Resize<mode="linear">(x, "", "", size) }> }"""
LOOP = """model (float[1,1,8,8] x) => (float y) <int64[4] size = {1,1,5,5}, int64 twice = {2}, bool go = {1}> {
    last = Loop(twice, go, x) <body = step (int64 i, bool on, float[1,1,H,W] a) => (bool more, float[1,1,5,5] b) {
        more = Identity(on) b = Resize<mode="%s">(a, "", "", size) }>
    y = ReduceMean<keepdims=0>(last) }"""
HALF_NAN = "model (float[9] x) => (float[9] y, float[9] z) { y = Neg(x) zero = Sub(x, x) z = Div(zero, zero) }"


def resizes(report):
    return {(each.node, each.status, each.method) for each in report.backends[0].resizes}


class TestOutputs:
    def test_output_that_was_never_compared_leaves_the_verdict_open(self):
        report = check(parsed(HALF_NAN), parsed(HALF_NAN))
        assert (report.status, report.passed) == ("not decided", False)
        assert str(report).startswith("Parity is not decided: output 'z' was not compared on random input 9")
        assert 'errors="1"' in report.to_junit()
        assert "--outputs" in report.remedy
        assert check(parsed(HALF_NAN), parsed(HALF_NAN), outputs=["y"]).passed
        with pytest.raises(AssertionError, match="not decided"):
            assert_parity(parsed(HALF_NAN), parsed(HALF_NAN))

    @pytest.mark.slow
    def test_check_then_exits_1_and_convert_0(self, tmp_path):
        onnx.save(parsed(HALF_NAN), tmp_path / "in.onnx")
        converting = command("convert", "in.onnx", "-o", "out.onnx", "--engine", "out.engine", cwd=tmp_path)
        checking = command("check", "in.onnx", "out.onnx", cwd=tmp_path)
        assert (converting.returncode, checking.returncode) == (0, 1)
        assert "Parity is not decided" in converting.stdout

    def test_output_that_only_the_graph_has(self):
        more = parsed("model (float[9] x) => (float[9] y, float[9] z) { y = Neg(x) z = Abs(x) }")
        assert check(parsed("model (float[9] x) => (float[9] y) { y = Neg(x) }"), more).status == "not decided"

    def test_names_that_agree_pair_whatever_the_others_do(self):
        source = parsed("model (float[9] x) => (float[9] boxes, float[9] scores) { boxes = Neg(x) scores = Abs(x) }")
        renamed = "model (float[9] x) => (float[9] scores, float[9] bbox) { scores = %s(x) bbox = %s(x) }"
        assert check(source, parsed(renamed % ("Abs", "Neg"))).passed
        assert check(source, parsed(renamed % ("Neg", "Abs"))).status == "failed"

    def test_output_that_is_lost_in_rounding(self):
        tiny = parsed("model (float[99] x) => (float[99] y) <float k = {1e-4}> { small = Mul(x, k) y = Mul(small, k) }")
        narrow = """model (float[99] x) => (float[99] y) <float k = {1e-4}> {
            a = Cast<to=10>(x) b = Cast<to=10>(k) small = Mul(a, b) tiny = Mul(small, b) y = Cast<to=1>(tiny) }"""
        report = check(tiny, parsed(narrow))
        assert (report.status, "zeros would pass" in report.cause) == ("not decided", True)


class TestBranchesAndLoops:
    @pytest.mark.parametrize("text", [BRANCHES, LOOP], ids=["branch that is not taken", "loop"])
    @pytest.mark.parametrize("side", [lambda model: model, halfpixel.record], ids=["live", "recorded"])
    def test_onnx(self, text, side):
        source = side(parsed(text % "cubic"))
        right, wrong = (check(source, parsed(text % mode)) for mode in ("cubic", "linear"))
        assert (right.status, wrong.status) == ("passed", "failed")
        assert {method for _, _, method in resizes(right)} == {"weights"}
        assert "cubic (a = -0.75) in the source, linear in the graph" in wrong.cause

    @pytest.mark.slow
    def test_torch_cond(self):
        def choosing(rare):
            def to_nine(mode):
                return lambda x: interpolate(x, (9, 9), mode=mode)

            return Function(lambda x: torch.cond(x.max() > 99, to_nine(rare), to_nine("bilinear"), (x,)))

        statuses = [
            converted_from(choosing(mode), choosing("bicubic"), SHAPE).status for mode in ("bicubic", "nearest")
        ]
        assert statuses == ["passed", "failed"]

    @pytest.mark.slow
    def test_keras_resizing_that_pads(self):
        import keras

        def padding(method):
            image = keras.Input((None, None, 3))
            return keras.Model(image, keras.layers.Resizing(20, 30, method, pad_to_aspect_ratio=True)(image))

        shapes = "f32[1,15..70,15..70,3]"
        right, wrong = (converted_from(padding(name), padding("bilinear"), shapes) for name in ("bilinear", "bicubic"))
        assert (right.status, wrong.status) == ("passed", "failed")
        assert {(status, method) for _, status, method in resizes(right)} == {("passed", "weights")}


@pytest.mark.slow
class TestWithoutANode:
    def test_missing_resize_is_open_even_where_the_outputs_agree(self):
        source = Function(lambda x: interpolate(x, scale_factor=2.0).amax((2, 3)))
        report = check(source, exported(Function(lambda x: x.amax((2, 3))), SHAPE))
        assert (report.status, "neither such a resize nor its result" in report.cause) == ("not decided", True)

    def test_missing_resize_in_front_of_a_mean_fails(self):
        source = Function(lambda x: interpolate(x, (11, 11), mode="bilinear", antialias=True).mean((2, 3)))
        assert check(source, exported(Function(lambda x: x.mean((2, 3))), SHAPE)).status == "failed"

    def test_decomposed_resize_is_probed(self):
        repeated = Function(lambda x: x.tanh().repeat_interleave(2, 2).repeat_interleave(2, 3).exp())
        report = check(Function(lambda x: interpolate(x.tanh(), scale_factor=2.0).exp()), exported(repeated, SHAPE))
        assert (report.passed, [each.method for each in report.backends[0].resizes]) == (True, ["weights"])

    def test_folded_resize_is_judged_by_its_result(self):
        grid = torch.randn(1, 3, 5, 5)
        source = Function(lambda x: x + interpolate(grid, (24, 24), mode="bicubic"))

        def folded(mode, gain=1.0):
            constant = interpolate(grid, (24, 24), mode=mode) / gain
            return exported(Function(lambda x: x + gain * constant), SHAPE)

        assert resizes(check(source, folded("bicubic"))) == {(None, "passed", "result")}
        assert check(source, folded("bilinear")).status == "failed"

    def test_resize_that_no_output_needs_or_that_changes_nothing(self):
        conv = nn.Conv2d(3, 3, 1)
        source = Function(lambda x: [interpolate(x, (7, 7)), conv(interpolate(x, (24, 24), mode="bilinear"))][1], conv)
        report = check(source, exported(Function(conv, conv), SHAPE))
        assert (report.passed, len(report.backends[0].resizes)) == (True, 2)

    def test_resize_behind_an_output_that_is_left_out(self):
        both = Function(lambda x: {"main": x.exp(), "aux": interpolate(x, (7, 7))})
        main = exported(Function(torch.exp), SHAPE, outputs=["main"])
        for source in (both, halfpixel.record(both, shapes=SHAPE), exported(both, SHAPE, outputs=["main", "aux"])):
            assert check(source, main, outputs=["main"]).passed

    def test_resize_that_the_source_writes_in_another_way(self):
        source = Function(lambda x: x.repeat_interleave(2, 2).repeat_interleave(2, 3))
        assert check(source, exported(Function(lambda x: interpolate(x, scale_factor=2.0)), SHAPE)).passed


def test_error_in_a_probe_leaves_its_resize_open(monkeypatch):
    def refuse(*arguments):
        raise RunnerError("no such kernel")

    monkeypatch.setattr("halfpixel.runtimes.observing.SubgraphRun.rerun", refuse)
    call = {"framework": "opencv", "input": "f32[8,8,3]", "dsize": [5, 5]}
    report = check(call, halfpixel.to_onnx(call))
    assert (report.status, "no such kernel" in report.cause) == ("not decided", True)
