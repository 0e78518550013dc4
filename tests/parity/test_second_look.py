"""Right graphs whose rounding the first measurement doesn't explain, each beside a wrong one."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import halfpixel
from tests.parity.support import Function, check, converted_from, exported
from tests.support import parsed

pytestmark = pytest.mark.slow


def statuses(model_with, shapes, wrong_gain, precision="fp32"):
    return [
        converted_from(model_with(gain), model_with(1), shapes, precision=precision).status for gain in (1, wrong_gain)
    ]


def tagger(gain):
    torch.manual_seed(3)
    layers = nn.Sequential(nn.Embedding(50, 32), nn.Linear(32, 32), nn.GELU(), nn.Linear(32, 80))
    return Function(lambda x: (30 * gain * layers(x)).softmax(-1), layers)


@pytest.mark.parametrize(("precision", "wrong_gain"), [("fp32", 1.001), ("fp16", 1.05)])
def test_integer_inputs(precision, wrong_gain):
    assert statuses(tagger, "s64[2,24]", wrong_gain, precision) == ["passed", "failed"]


def test_integer_inputs_of_an_onnx_source_and_of_its_recording():
    source = exported(tagger(1), torch.zeros(2, 24, dtype=torch.int64))
    graphs = [halfpixel.to_onnx(tagger(gain), shapes="s64[2,24]") for gain in (1, 1.001)]
    for side in (source, halfpixel.record(source)):
        assert [check(side, graph).status for graph in graphs] == ["passed", "failed"]


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        pytest.param(lambda x: torch.fft.rfft(x).abs(), "f32[3,1000]", id="rfft"),
        pytest.param(lambda x: torch.fft.ifft2(torch.fft.fft2(x) * 2).real, "f32[1,37,90]", id="fft2"),
        pytest.param(lambda x: (4 * x).sigmoid().log(), "f32[4,500]", id="logarithm of a sigmoid"),
        pytest.param(lambda x: functional.instance_norm(x.relu()), "f32[1,1,2000,1500]", id="instance norm"),
        pytest.param(lambda x: functional.normalize(x.flatten(1) + 3), "f32[1,3,1200,1200]", id="norm"),
        pytest.param(lambda x: (40 * x).softmax(-1), "f32[8,300]", id="subnormal values"),
    ],
)
def test_kernels_that_onnx_runtime_rounds_in_its_own_way(function, shapes):
    def model_with(gain):
        return Function(lambda x: gain * function(x))

    assert statuses(model_with, shapes, 1.005) == ["passed", "failed"]


@pytest.mark.parametrize(("count", "times", "status"), [(2, 1.25, "passed"), (2, 4, "failed"), (200, 1.25, "failed")])
def test_only_a_few_values_may_pass_their_allowance_and_only_by_a_little(count, times, status):
    x = np.linspace(1, 1.1, 4000, dtype=np.float32)

    def checked(offset):
        model = parsed("g (float[4000] x) => (float[4000] y) <float[1] k = {0}> { y = Add(x, k) }")
        weight = model.graph.initializer[0]
        weight.dims[0], weight.float_data[:] = 4000, np.where(np.arange(4000) < count, offset, 0)
        source = parsed("g (float[4000] x) => (float[4000] y) { y = Identity(x) }")
        return check(source, model, x, only_given_inputs=True, precision="fp16").backends[0].outputs[0]

    assert checked(times * checked(1.0).allowed).status == status


def test_output_that_is_empty_on_both_sides_matches():
    def model_with(limit):
        return Function(lambda x: (x + 1, x[x > 2 * limit + 8]))

    assert statuses(model_with, "f32[1,64]", -4) == ["passed", "failed"]


def peaks(heat):
    return heat * (functional.max_pool2d(heat, 3, 1, 1) == heat)


def detections(x, threshold):
    rows = torch.cat([x[0, :, :1].sigmoid(), 100 * x[0, :, 1:]], 1)
    return rows[rows[:, 0] > threshold]


def sorted_detections(x, threshold):
    rows = detections(x, threshold)
    return rows[rows[:, 0].argsort(descending=True)]


class TestNearTiesInHalfPrecision:
    @pytest.mark.parametrize("seed", range(3))
    @pytest.mark.parametrize(
        ("function", "shapes"),
        [
            pytest.param(lambda x, k: (k * x).masked_fill(x.tanh() > 0.6, -torch.inf), "f32[1,20000]", id="infinity"),
            pytest.param(lambda x, k: k * peaks((2 * x).sigmoid()), "f32[1,3,64,64]", id="peaks"),
            pytest.param(lambda x, k: k * detections(x, 0.6), "f32[1,6000,5]", id="filter"),
            pytest.param(lambda x, k: detections(x, 0.6 * k), "f32[1,6000,5]", id="threshold"),
            pytest.param(lambda x, k: (x.sigmoid() > 0.6 * k).nonzero(), "f32[200,100]", id="indices"),
            pytest.param(lambda x, k: k * sorted_detections(x, 0.6), "f32[1,3000,5]", id="sorted"),
        ],
    )
    def test_other_values_are_still_compared(self, function, shapes, seed):
        right, wrong = (Function(lambda x, k=k: function(x, k)) for k in (1, 1.04))
        reports = [converted_from(model, right, shapes, precision="fp16", seed=seed) for model in (right, wrong)]
        assert [report.status for report in reports] == ["passed", "failed"], reports[0]

    @pytest.mark.parametrize("precision", ["fp16", "bf16"])
    @pytest.mark.parametrize("seed", range(3))
    def test_best_peaks(self, precision, seed):
        """CenterNet's decoder. Two neighbours that round to the same score are both peaks."""
        torch.manual_seed(seed)
        head = nn.Conv2d(3, 2, 5)

        def decoder(shift):
            return Function(lambda x: peaks(head(x).sigmoid()).flatten(1).topk(40)[1] + shift - 1, head)

        assert statuses(decoder, "f32[1,3,64,64]", 2, precision) == ["passed", "failed"]

    def test_one_missing_row_is_no_near_tie(self):
        source, short = Function(lambda x: x[x > 1]), Function(lambda x: x[x > 1][1:])
        assert converted_from(short, source, "f32[1,4000]", precision="fp16").status == "failed"

    def test_filter_of_a_recording_and_of_an_onnx_source(self):
        right, wrong = (Function(lambda x, k=k: k * detections(x, 0.6)) for k in (1, 1.04))
        graphs = [halfpixel.to_onnx(model, shapes="f32[1,6000,5]", precision="fp16") for model in (right, wrong)]
        for source in (halfpixel.record(right, shapes="f32[1,6000,5]"), exported(right, (1, 6000, 5))):
            assert [check(source, graph).status for graph in graphs] == ["passed", "failed"]


@pytest.mark.parametrize("inside", ["y = Exp(x)", "wide = Cast<to=1>(x) e = Exp(wide) y = Cast<to=10>(e)"])
def test_file_with_fp16_inputs_is_fed_fp16(inside):
    graph = parsed(f"g (float16[3,50] x) => (float16[3,50] y) {{ {inside} }}")
    assert [check(Function(function), graph).status for function in (torch.exp, torch.expm1)] == ["passed", "failed"]
