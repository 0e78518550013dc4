"""The trials cover the declared sizes, and one that can't be run or compared is no pass."""

from itertools import permutations

import numpy as np
import pytest
import torch
from torch import nn

import halfpixel
from halfpixel.shapes.declaration import Declaration
from halfpixel.shapes.notation import parse_shape
from tests.parity.support import Function, check, converted_from, exported
from tests.support import parsed

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
ONE_BATCH = "g (float[N,2,3] x) => (float[N,6] y) <int64[2] flat = {1, 6}> { y = Reshape(x, flat) }"
LONG_ROWS = """g (float[1,N] x) => (float[1,N] y) <int64 second = {1}, int64 special = {77}> {
    shape = Shape(x) length = Gather(shape, second) is_special = Equal(length, special)
    y = If(is_special) <then_branch = a () => (float[1,N] p) { p = Neg(x) },
                        else_branch = b () => (float[1,N] q) { q = Relu(x) }> }"""


@pytest.fixture(params=["live", "recorded"])
def checked(request, tmp_path):
    def run(source, artefact, shapes=None):
        if request.param == "live":
            return check(source, artefact, shapes=shapes)
        halfpixel.record(source, shapes=shapes).save(tmp_path / "source.recording")
        return check(tmp_path / "source.recording", artefact)

    return run


@pytest.mark.parametrize(
    "shape",
    [
        "f32[1..8,3,32..128,32..128]",
        "u8[240..1080,320..1920,3]",
        "f32[1..2,1,16..64,16..64,16..64]",
        "f32[1,3,14*H=2..9,32*W=3..20]",
        "f32[B,3,H,W]",
    ],
)
def test_each_pair_of_axes_comes_in_each_order(shape):
    declaration = Declaration.of({"x": parse_shape(shape)})
    spec = declaration.specs["x"]
    axes = [axis for axis, dim in enumerate(spec.dims) if dim.variable and dim.variable.name not in declaration.batches]
    shapes = [spec.shape_at(values) for values in declaration.samples()]
    assert len(shapes) <= 8
    for a, b in permutations(axes, 2):
        assert any(each[a] > each[b] for each in shapes), (a, b)


def test_wide_ranges_still_have_each_axis_at_its_longest():
    declaration = Declaration.of({"x": parse_shape("f32[1..8,3,64..4096,64..4096]")})
    shapes = np.array([declaration.specs["x"].shape_at(values) for values in declaration.runnable_samples()])
    assert shapes.max(axis=0).tolist() == [8, 3, 4096, 4096]
    assert shapes.prod(axis=1).max() <= 2**23


class TestBranches:
    @pytest.mark.parametrize("is_special", [lambda x: x.shape[2] == 51, lambda x: x.shape[2] == 2 * x.shape[3] + 1])
    def test_file_that_was_traced_down_one_branch(self, checked, is_special):
        model = Function(lambda x: -x if is_special(x) else x.relu())
        shapes = "f32[1,1,8..90,8..90]"
        assert checked(model, exported(model, (1, 1, 16, 16), varying=(2, 3)), shapes).status == "failed"
        assert checked(model, halfpixel.to_onnx(model, shapes=shapes, target="onnxruntime"), shapes).passed

    def test_behind_a_pipeline(self):
        source, other = (Function(lambda x, k=k: x * (k if x.shape[3] % 4 == 0 else 1)) for k in (2, 1))
        steps = {"scale": 1 / 255, "layout": "NCHW"}
        assert converted_from(other, source, "u8[21..61,21..61,3]", steps).status == "failed"

    def test_if_of_an_onnx_source(self):
        usual = parsed("g (float[1,N] x) => (float[1,N] y) { y = Relu(x) }")
        assert "1x77" in check(parsed(LONG_ROWS), usual, shapes="f32[1,2..300]").cause
        assert check(parsed(LONG_ROWS), parsed(LONG_ROWS), shapes="f32[1,2..300]").passed

    @pytest.mark.slow
    def test_jax(self):
        import jax

        source, other = (jax.jit(lambda x, k=k: x * (k if x.shape[1] == 23 else 1)) for k in (2, 1))
        shapes = "f32[1,4..64]"
        assert check(source, halfpixel.to_onnx(other, shapes=shapes), shapes=shapes).status == "failed"


class TestRejectedSizes:
    @pytest.mark.parametrize("shapes", ["f32[1..8,2,3]", None], ids=["declared", "stated by the file"])
    def test_batch_that_crashes_fails(self, checked, shapes):
        report = checked(parsed(ONE_BATCH), parsed(ONE_BATCH), shapes)
        assert (report.status, "fails on the declared batch" in report.cause) == ("failed", True)
        assert "--shape" in report.remedy
        assert checked(parsed(ONE_BATCH), parsed(ONE_BATCH), "f32[1,2,3]").passed

    def test_batch_that_only_the_source_rejects_is_not_decided(self):
        free = parsed("g (float[N,2,3] x) => (float[N,6] y) { y = Flatten(x) }")
        assert check(parsed(ONE_BATCH), free, shapes="f32[1..8,2,3]").status == "not decided"

    def test_size_that_is_too_small_counts_only_where_a_range_claims_it(self, checked):
        model = nn.Conv1d(1, 1, 40)
        graph = exported(model, (1, 1, 64), varying=(2,))
        report = checked(model, graph, "f32[1,1,33..200]")
        assert (report.status, "f32[1,1,33] is declared" in report.cause) == ("not decided", True)
        assert checked(model, graph, "f32[1,1,?]").passed

    def test_source_that_takes_only_the_given_values(self):
        def picky(x):
            assert torch.equal(x, x.sort().values)
            return x.neg()

        graph, example = exported(Function(torch.neg), (1, 20), varying=(1,)), torch.arange(20.0)[None]
        assert check(Function(picky), graph, example, shapes="f32[1,20]").passed
        assert check(Function(picky), graph, example, shapes="f32[1,10..30]").status == "not decided"
        assert check(Function(picky), graph, example, shapes="f32[1,10..30]", only_given_inputs=True).passed

    def test_inputs_whose_lengths_must_agree(self):
        model = parsed("g (float[A,B] x, float[C,D] z) => (float[A,B] y) { y = Add(x, z) }")
        report = check(model, model, shapes=["f32[1..4,5..30]"] * 2)
        assert (report.passed, "lengths agree" in report.notes[0]) == (True, True)


def test_size_at_which_an_output_is_never_compared():
    model = Function(lambda x: x / (x.shape[1] - 4) * 0)
    report = converted_from(model, model, "f32[1,4..40]")
    assert (report.status, "on random input 1x4" in report.cause) == ("not decided", True)
