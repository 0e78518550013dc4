"""Seeded inputs can show a fault, at every declared size that the source takes."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn.functional import interpolate, max_pool2d

import halfpixel
from halfpixel.parity.reference.rounding import Effort
from tests.parity.support import Function, check, exported
from tests.support import command, parsed

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")]
SHAPE = (1, 3, 32, 32)


def first_inputs(source, *examples, **options):
    return next(halfpixel.record(source, examples or None, **options).trials()).inputs["x"]


class TestValues:
    @pytest.mark.parametrize("fault", [lambda x: x.clamp(0, 1), torch.abs, lambda x: x.flip(1), lambda x: x.flip(3)])
    @pytest.mark.parametrize("examples", [(), (torch.rand(SHAPE),)], ids=["no example", "example from 0 to 1"])
    def test_fault_in_front_of_a_mean(self, fault, examples):
        conv = nn.Conv2d(3, 4, 3)
        source, wrong = (Function(lambda x, f=f: conv(f(x)).relu().mean((2, 3)), conv) for f in (lambda x: x, fault))
        assert check(source, exported(wrong, SHAPE), *examples).status == "failed"

    def test_integers_span_the_table_that_they_index(self):
        table = nn.Embedding(1000, 4)
        x = torch.zeros(8, 64, dtype=torch.int64)
        wrong = exported(Function(lambda x: table(x.clamp(max=900)), table), x)
        assert check(Function(table, table), exported(Function(table, table), x)).passed
        assert check(Function(table, table), wrong).status == "failed"

    def test_integers_that_index_nothing_have_both_signs(self):
        source, wrong = (parsed(f"model (int8[40] x) => (int8[40] y) {{ y = {op}(x) }}") for op in ("Abs", "Identity"))
        assert check(source, wrong).status == "failed"

    @pytest.mark.parametrize(
        ("shape", "low", "high"),
        [("f32[1,3,20,20] in 0..255", 0, 255), ("s64[400] in 12..64", 12, 64), ("s64[2] in (3,8..8)", 3, 8)],
    )
    def test_declared_range_is_what_is_seeded(self, shape, low, high):
        x = first_inputs(Function(lambda x: x + 1), shapes=shape)
        assert (x.min(), x.max()) == (low, high)

    def test_declared_range_is_kept_in_the_file_and_the_recording(self, tmp_path):
        halfpixel.to_onnx(Function(torch.log), shapes="f32[N=1..4,50] in 1..9").save(tmp_path / "log.onnx")
        halfpixel.record(tmp_path / "log.onnx").save(tmp_path / "log.recording")
        recording = halfpixel.Recording.load(tmp_path / "log.recording")
        assert (recording.declaration.specs["x"].declared, recording.notes) == ("f32[N=1..4,50] in 1..9", [])

    def test_example_that_is_wider_sets_the_range(self):
        assert first_inputs(Function(torch.neg), torch.rand(SHAPE) * 255).max() > 250

    def test_source_that_gives_nan_or_raises_gets_tamer_values(self):
        def guarded(x):
            assert x.min() >= 0, "an image has no negative pixel"
            return x.sqrt()

        for function, trouble in ((torch.sqrt, "gives NaN"), (guarded, "no negative pixel")):
            report = check(Function(function), exported(Function(torch.sqrt), SHAPE))
            (note,) = report.notes
            assert (report.passed, trouble in note, "in 0..1" in note) == (True, True, True)

    def test_source_that_guards_its_range_still_has_its_noise_measured(self):
        def guarded(x):
            assert 0 <= x.min() <= x.max() <= 1
            return x.exp()

        (trial,) = halfpixel.record(Function(guarded), shapes="f32[1,3,20,20] in 0..1").trials()
        assert 1e-7 < trial.reruns.noise(Effort.USUAL)["output"].values.max() < 1e-5


class Pair(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, other):
        return self.function(x, other)


class TestMasksAndFlags:
    @pytest.mark.parametrize("dtype", [torch.int64, torch.float32, torch.bool, torch.uint8])
    @pytest.mark.parametrize("has_example", [True, False])
    def test_mask_that_is_ignored(self, dtype, has_example):
        examples = torch.randn(2, 30), torch.ones(2, 30, dtype=dtype)
        source = Pair(lambda x, keep: x.masked_fill(keep == 0, -9))
        graphs = [halfpixel.to_onnx(model, examples) for model in (source, Pair(lambda x, keep: x + 0 * keep))]
        assert [check(source, graph, *examples * has_example).status for graph in graphs] == ["passed", "failed"]

    @pytest.mark.parametrize("flags", [torch.tensor(True), torch.tensor([0]), torch.tensor(1.0)], ids=str)
    @pytest.mark.parametrize("frozen", [0, 1])
    def test_flag_that_is_frozen(self, flags, frozen):
        examples = torch.randn(30), flags
        source = Pair(lambda x, flag: torch.where(flag.bool(), x, -x))
        graph = halfpixel.to_onnx(Pair(lambda x, flag: (x if frozen else -x) + 0 * flag), examples)
        assert [check(source, graph, *given).status for given in (examples, ())] == ["failed"] * 2


@pytest.mark.parametrize(
    "normalise",
    [
        pytest.param(lambda x: x / 255 * 200, id="by 255"),
        pytest.param(lambda x: x - torch.tensor([104.0, 117.0, 123.0])[:, None, None] / 2, id="by a mean"),
    ],
)
def test_model_that_normalises_its_pixels_is_tried_on_0_to_255(normalise):
    source = Function(lambda x: (normalise(x) * 2).square().sqrt())
    for_dark_images = halfpixel.to_onnx(source, shapes="f32[1,3,32,32] in 0..9", precision="fp16")
    assert check(source, for_dark_images).passed
    assert "overflows" in check(source, for_dark_images, shapes=SHAPE).cause
    report = check(source, halfpixel.to_onnx(source, shapes=SHAPE, precision="fp16"))
    assert (report.passed, report.backends[0].outputs[-1].trial) == (True, "random input 1x3x32x32, from 0 to 255")


class TestSizes:
    @pytest.mark.parametrize("strides", [0, 2])
    def test_nearest_that_is_wrong_at_a_few_sizes(self, strides):
        def forward(x):
            for _ in range(strides):
                x = max_pool2d(x, 3, 2, 1)
            return interpolate(x, (56, 56))

        span = f"{32 << strides}..{128 << strides}"
        report = check(
            Function(forward), exported(Function(forward), SHAPE, varying=(2, 3)), shapes=f"f32[1,3,{span},{span}]"
        )
        assert (report.status, "nearest rounding differs" in report.cause) == ("failed", True)

    def test_length_that_is_wrong_at_a_few_sizes(self):
        """90 × 0.7 is 62 in float64, and 63 in float32."""
        model = Function(lambda x: interpolate(x, scale_factor=(0.7, 1), mode="bilinear"))
        report = check(model, exported(model, SHAPE, varying=(2,)), shapes="f32[1,3,41..148,32]")
        assert "1x3x62x32 in the source, 1x3x63x32 in the graph" in report.cause

    def test_example_does_not_hide_that_the_file_varies(self):
        model = Function(lambda x: interpolate(x, (int(x.shape[2]) + 9, 20), mode="bilinear"))
        assert check(model, exported(model, SHAPE, varying=(2,)), torch.randn(SHAPE)).status == "failed"

    def test_sizes_that_the_source_rejects_are_left_out_and_the_step_is_named(self, tmp_path):
        def pyramid(x):
            levels = [x]
            for _ in range(5):
                levels.append(max_pool2d(levels[-1], 3, 2, 1))
            y = levels.pop()
            while levels:
                y = torch.cat([interpolate(y, scale_factor=2.0), levels.pop()], 1)
            return y

        onnx.save(exported(Function(pyramid), SHAPE, varying=(2, 3)), tmp_path / "pyramid.onnx")
        shapes = ["--minShapes", "x:1x3x32x32", "--optShapes", "x:1x3x128x128", "--maxShapes", "x:1x3x256x256"]
        done = command("convert", "pyramid.onnx", *shapes, "--engine", "pyramid.engine", cwd=tmp_path)
        assert (done.returncode, (tmp_path / "pyramid.engine").exists()) == (0, True), done.stderr
        assert "It takes multiples of 32, as in f32[1,3,32*" in done.stdout

    def test_source_that_takes_no_size_is_an_error(self):
        with pytest.raises(halfpixel.HalfpixelError, match="failed"):
            check(Function(lambda x: x.reshape(7, -1)), exported(Function(torch.neg), SHAPE))


def test_recording_takes_any_name_for_a_dimension(tmp_path):
    model = parsed("model (float[N,3] x) => (float[N,3] y) { y = Abs(x) }")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "p2o.DynamicDimension.0"
    halfpixel.record(model, (np.ones((5, 3), np.float32),)).save(tmp_path / "paddle.recording")
    assert check(tmp_path / "paddle.recording", model).passed
