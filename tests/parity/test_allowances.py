"""Each value has an allowance of its own, and an entry may flip only where the source is undecided."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.functional import adaptive_avg_pool1d, interpolate

import halfpixel
from halfpixel.parity.reference.loading import NamedSource
from halfpixel.parity.reference.rounding import Effort
from halfpixel.sources.request import Request
from tests.parity.support import LETTERBOX, Function, check, converted_from, exported
from tests.support import parsed

pytestmark = pytest.mark.slow
IMAGE = "f32[1,3,96,96]"
PHOTO = "u8[60..150,60..150,3]"


def detector(scores=torch.sigmoid):
    torch.manual_seed(1)
    features, head = nn.Conv2d(3, 6, 8, 8), nn.Conv2d(6, 24, 1)

    def forward(x):
        y = head(interpolate(features(x), scale_factor=2.0))
        return torch.cat([512 * torch.sigmoid(6 * y[:, :4]), scores(y[:, 4:] - 5)], 1)

    return Function(forward, features, head)


def ranker(rescore=lambda scores: scores, shift=0.0):
    torch.manual_seed(1)
    head = nn.Conv2d(3, 5, 3, 3)

    def forward(x):
        y = head(x).flatten(2)
        scores, ranks = rescore(y[:, 0].sigmoid()).topk(30)
        return scores, (y[:, 1:] + shift).gather(2, ranks[:, None].expand(-1, 4, -1)).transpose(1, 2)

    return Function(forward, head)


@pytest.fixture(params=["live", "recorded"])
def judge(request):
    """Checks a conversion against the source, or against its recording."""

    def run(other, source, shapes, preprocess=None, precision="fp32"):
        if request.param == "live":
            return converted_from(other, source, shapes, preprocess, precision)
        result = halfpixel.to_onnx(other, shapes=shapes, preprocess=preprocess, precision=precision)
        return check(halfpixel.record(source, shapes=shapes, preprocess=preprocess), result)

    return run


class TestNoValueExcusesAnother:
    @pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
    def test_scores_beside_boxes(self, judge, precision):
        others = [detector(), detector(torch.zeros_like), detector(torch.relu), detector(lambda logits: logits)]
        statuses = [judge(other, detector(), IMAGE, precision=precision).status for other in others]
        assert statuses == ["passed", "failed", "failed", "failed"]

    def test_scores_behind_a_letterbox(self, judge):
        assert judge(detector(), detector(), PHOTO, LETTERBOX).passed
        assert judge(detector(torch.zeros_like), detector(), PHOTO, LETTERBOX).status == "failed"

    def test_logits_beside_a_mask_of_minus_1e9(self):
        def masked(gain):
            return Function(lambda x: (gain * x).masked_fill(torch.arange(20) > 14, -1e9))

        assert [check(masked(1), exported(masked(gain), (6, 20))).passed for gain in (1, 1.001)] == [True, False]


class TestOnlyWhatReachesAnOutputCounts:
    SOURCE = "model (float[40] x) => (float[40] y, float[40] z) { y = Neg(x) z = Relu(x) }"
    MIXED = """model (float[40] x) => (float[40] y, float[40] z) <float k = {%s}> {
        y = Mul(x, k) narrow = Cast<to=10>(x) half = Relu(narrow) z = Cast<to=1>(half) }"""

    def test_half_precision_on_another_outputs_path(self):
        report = check(parsed(self.SOURCE), parsed(self.MIXED % -1.001))
        assert [(each.status, each.precision) for each in report.backends[0].outputs] == [
            ("failed", "float32"),
            ("passed", "float16"),
        ]

    def test_verdict_names_the_precision_and_it_can_be_pinned(self):
        source = Function(torch.exp)
        pair = source, halfpixel.to_onnx(source, shapes="f32[40]", precision="bf16")
        assert str(check(*pair)).startswith("Parity passed in bfloat16: ")
        assert str(check(*pair, precision="fp32")).startswith("Parity failed")

    def test_long_global_pool_widens_nothing_and_is_no_resize(self):
        conv = nn.Conv1d(1, 4, 3)

        def pooled(gain):
            return Function(lambda x: gain * adaptive_avg_pool1d(conv(x).abs(), 1), conv)

        right, wrong = (check(pooled(1), exported(pooled(gain), (1, 1, 90_000))) for gain in (1, 0.99))
        assert (right.status, wrong.status, right.backends[0].resizes) == ("passed", "failed", [])

    def test_coordinates_of_a_long_axis(self, judge):
        def stretched(gain):
            return Function(lambda x: gain * interpolate(x, (2, 5003), mode="bilinear"))

        assert judge(stretched(200), stretched(200), "f32[1,1,2,3001]").passed
        assert check(stretched(200), exported(stretched(200), (1, 1, 2, 3001))).passed
        assert not judge(stretched(202), stretched(200), "f32[1,1,2,3001]").passed


def test_artefacts_resize_has_no_say_in_the_noise():
    source = NamedSource(detector(), Request.parse(None, IMAGE))
    (trial,) = source.open({}, only_given=False, seed=0).trials()

    def in_bfloat16(x):
        return interpolate(torch.from_numpy(x).bfloat16(), scale_factor=2.0).float().numpy()

    changed = trial.reruns.with_results({0: in_bfloat16}).reruns.noise(Effort.THOROUGH)
    (again,) = source.open({}, only_given=False, seed=0).trials()
    np.testing.assert_array_equal(changed["output"].values, again.reruns.noise(Effort.THOROUGH)["output"].values)


class TestIntegersAndBooleans:
    def test_inverted_mask_behind_a_letterbox(self, judge):
        conv = nn.Conv2d(3, 1, 3)
        above, below = Function(lambda x: conv(x) > 0.1, conv), Function(lambda x: conv(x) < 0.1, conv)
        assert [judge(other, above, PHOTO, LETTERBOX).status for other in (above, below)] == ["passed", "failed"]

    @pytest.mark.parametrize("precision", ["fp32", "fp16"])
    def test_small_object_cannot_vanish(self, judge, precision):
        lift = torch.zeros(1, 3, 96, 96)
        lift[0, 2, 40:42, 40:42] = 20

        def classes(lift):
            return Function(lambda x: (x * 1.7 + lift).argmax(1))

        statuses = [judge(classes(each), classes(lift), IMAGE, precision=precision).status for each in (lift, -lift)]
        assert statuses == ["passed", "failed"]

    def test_class_map_behind_pillow(self, judge):
        torch.manual_seed(1)
        layers = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.Conv2d(8, 19, 1, bias=False))
        model = Function(lambda x: interpolate(layers(x), (500, 610), mode="bilinear").argmax(1), layers)
        pipeline = {"resize": {"framework": "pillow", "size": [256, 256]}, "mean": [128] * 3, "layout": "NCHW"}
        assert judge(model, model, "u8[300,400,3]", pipeline).passed

    def test_image_may_be_a_level_off_only_where_it_was_rounded(self, judge):
        def enlarged(offset):
            def forward(x):
                y = interpolate(x, scale_factor=1.7, mode="bicubic").sigmoid()
                return (y * 250 + offset).round().to(torch.uint8)

            return Function(forward)

        statuses = [judge(enlarged(offset), enlarged(0), "f32[1,3,16,1500]").status for offset in (0, 0.5)]
        assert statuses == ["passed", "failed"]

    def test_formula_clips_a_cubic_that_overshoots(self):
        call = {"framework": "onnx", "input": "u8[1,7,12,3]", "sizes": [1, 18, 25, 3], "mode": "cubic"}
        assert check(call, halfpixel.to_onnx(call)).passed


class TestTopK:
    @pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
    def test_near_ties_may_change_places_and_nothing_else(self, judge, precision):
        assert judge(ranker(), ranker(), IMAGE, precision=precision).passed
        assert not judge(ranker(shift=0.5), ranker(), IMAGE, precision=precision).passed

    def test_ties_of_the_artefact_excuse_nothing(self, judge):
        assert judge(ranker(lambda scores: 0 * scores), ranker(), IMAGE).status == "failed"

    def test_exact_ties_of_the_source_are_still_compared(self):
        def tied(shift):
            return ranker(lambda scores: scores.clamp(max=0.3), shift)

        assert [converted_from(tied(shift), tied(0), IMAGE).passed for shift in (0, 0.001)] == [True, False]

    def test_flat_image(self):
        flat = np.full((1, 3, 96, 96), 0.7, np.float32)
        assert check(ranker(), halfpixel.to_onnx(ranker(), shapes=IMAGE), flat, only_given_inputs=True).passed


class TestRightGraphsThatRoundOtherwise:
    @pytest.mark.parametrize(
        "function",
        [
            pytest.param(lambda x: x.exp().mean((2, 3)), id="long mean"),
            pytest.param(lambda x: functional.normalize(x.flatten(1)), id="long norm"),
            pytest.param(lambda x: functional.group_norm(x.relu(), 1), id="group norm"),
            pytest.param(lambda x: functional.layer_norm(x + 30, (400,)), id="large bias"),
            pytest.param(lambda x: functional.elu(x / 100), id="elu near zero"),
            pytest.param(lambda x: functional.logsigmoid(3 * x), id="logarithm of a sigmoid"),
        ],
    )
    def test_passes_and_half_a_percent_more_does_not(self, function):
        graphs = [exported(Function(lambda x, gain=gain: gain * function(x)), (1, 3, 400, 400)) for gain in (1, 1.005)]
        assert [check(Function(function), graph).status for graph in graphs] == ["passed", "failed"]

    @pytest.mark.parametrize("function", [lambda x: (0.3 * x).sigmoid() > 0.5, lambda x: x.exp().sort(3)])
    def test_scores_that_bfloat16_cannot_tell_apart(self, judge, function):
        assert judge(Function(function), Function(function), IMAGE, precision="bf16").passed


@pytest.mark.parametrize("gain", [0, 1], ids=["nothing moves", "only the scores move"])
def test_box_that_no_nudge_moves_has_the_last_places_of_its_edges(gain):
    """A YOLO without trained weights has such boxes."""

    def head(error):
        def forward(x):
            anchors, reach = torch.arange(64.0) + 0.5, 7.5 + 1e-9 * x[:, :1]
            centres = 4 * ((anchors - reach) + (anchors + reach + error))
            return torch.cat([centres, (gain * x).sigmoid() / 1e4], 1)

        return Function(forward)

    two_last_places = 2.0**-19
    assert converted_from(head(two_last_places), head(0), "f32[1,16,64]").passed
    assert not converted_from(head(2e-5), head(0), "f32[1,16,64]").passed


def test_flip_in_a_mask_may_move_its_whole_query_in_half_precision():
    """Mask2Former's queries attend to where their last mask was."""

    def decoder(gain):
        torch.manual_seed(0)
        scores, values = nn.Linear(64, 64), nn.Linear(64, 200)
        return Function(lambda x: gain * values((scores(x).sigmoid() < 0.5) * x), scores, values)

    assert converted_from(decoder(1), decoder(1), "f32[1,60,64]", precision="fp16").passed
    assert not converted_from(decoder(1.02), decoder(1), "f32[1,60,64]", precision="fp16").passed
