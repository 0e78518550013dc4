import copy
import dataclasses
import logging
import warnings

import pytest
import torch
from torch import nn
from torch.nn import functional

import halfpixel
from fixtures.segmenter import build
from halfpixel.testing import assert_parity
from tests.sources.support import Lambda
from tests.support import SEGMENTER, assert_close, noise, operators, run

pytestmark = pytest.mark.slow


@dataclasses.dataclass
class Maps:
    small: torch.Tensor
    extras: list


class Nested(nn.Module):
    def forward(self, image, pair, *, gain, mode="bicubic"):
        small = functional.interpolate(image, size=(5, 6), mode=mode, antialias=True) * gain
        return {"maps": Maps(small, [pair[0] + pair[1], None]), "image": image}


def decided(report):
    return [resize.status.value for resize in report.backends[0].resizes]


def test_segmenter_converts_builds_and_matches():
    model, x = build(), noise(1, 3, 97, 131)
    engine = halfpixel.to_tensorrt(model, (x,))
    assert engine.path.stat().st_size > 1000
    assert_close(run(engine.onnx, x), model(torch.from_numpy(x))["logits"].detach())
    assert [decision.place.path for decision in engine.resizes] == ["", "pyramid.pool", "pyramid", "", ""]
    assert all("segmenter.py:" in decision.place.line for decision in engine.resizes)
    assert decided(assert_parity(model, engine.onnx)) == ["passed"] * 5
    assert "segmenter.py" not in str(engine.onnx.model), "the file must hold no path of this machine"


def test_segmenter_over_a_range():
    engine = halfpixel.to_tensorrt(SEGMENTER, shapes="f32[1..3,3,40..200,40..200]")
    assert decided(assert_parity(SEGMENTER, engine.onnx)) == ["passed"] * 25


def test_keyword_inputs_and_nested_outputs_keep_their_names():
    given = {
        "gain": torch.rand(1),
        "image": torch.rand(1, 2, 9, 9),
        "pair": (torch.rand(2), torch.rand(2)),
        "mode": "bilinear",
    }
    result = halfpixel.to_onnx(Nested(), given)
    assert [value.name for value in result.model.graph.input] == ["image", "pair_0", "pair_1", "gain"]
    assert [value.name for value in result.model.graph.output] == ["maps_small", "maps_extras_0", "image_out"]
    assert_parity(Nested(), result, given)

    renamed = halfpixel.to_onnx(Nested(), given, input_names=["a", "b", "c", "d"], output_names=["y"])
    assert [value.name for value in (*renamed.model.graph.input, renamed.model.graph.output[0])] == list("abcdy")
    assert_parity(Nested(), renamed, given)


def test_model_is_exported_in_eval_mode_and_left_as_it_was():
    model = nn.Sequential(nn.BatchNorm2d(2), nn.Dropout(), nn.Upsample(scale_factor=2), nn.Dropout().eval())
    before, x = copy.deepcopy(model.state_dict()), noise(2, 2, 4, 4)
    levels, filters = logging.getLogger("torch.onnx").level, list(warnings.filters)
    result = halfpixel.to_onnx(model, (x,))
    assert_parity(model, result)
    assert [module.training for module in model] == [True, True, True, False]
    torch.testing.assert_close(model.state_dict(), before)
    assert (logging.getLogger("torch.onnx").level, warnings.filters) == (levels, filters)
    assert_close(run(result, x), model.eval()(torch.from_numpy(x)).detach())


def test_exported_program_and_its_file(tmp_path):
    height = torch.export.Dim("height", min=10, max=20)
    program = torch.export.export(build(), (torch.rand(1, 3, 60, 50),), dynamic_shapes=({2: 4 * height},))
    torch.export.save(program, tmp_path / "Model.PT2")
    for source in (program, tmp_path / "Model.PT2"):
        result = halfpixel.to_onnx(source)
        assert (result.declaration.specs["image"].dims[2].smallest, len(result.resizes)) == (40, 5)
        assert set(decided(assert_parity(source, result))) == {"passed"}


def test_program_in_training_mode_is_refused():
    with pytest.raises(halfpixel.HalfpixelError, match="training mode"):
        halfpixel.to_onnx(torch.export.export(nn.Dropout(), (torch.rand(2),)))


@pytest.mark.parametrize("operator", ["upsample_bilinear2d", "upsample_bicubic2d"])
@pytest.mark.parametrize("shapes", ["f32[1,2,6,7]", "f32[1,2,5..9,7]"])
def test_direct_call_of_atens_operator_keeps_its_values(operator, shapes):
    class Direct(nn.Module):
        def forward(self, x):
            return getattr(torch.ops.aten, operator).default(x, [11, 4], False)

    x = noise(1, 2, 6, 7)
    assert_close(run(halfpixel.to_onnx(Direct(), shapes=shapes), x), Direct()(torch.from_numpy(x)))


def test_decomposed_program_says_that_it_has_lost_its_resizes():
    program = torch.export.export(
        nn.Upsample(scale_factor=2, mode="bicubic"), (torch.rand(1, 1, 4, 4),)
    ).run_decompositions()
    result = halfpixel.to_onnx(program)
    assert (result.resizes, "decomposed" in result.notes[0]) == ([], True)
    assert_parity(program, result)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.ops.aten.upsample_bilinear2d.vec(x, [7, 9], False, None),
        lambda x: torch.ops.aten.upsample_nearest2d.default(x, [7, 9]),
        lambda x: torch.ops.aten._upsample_bilinear2d_aa.default(x, [3, 3], False, 0.65, 0.65),
        lambda x: torch.ops.aten.upsample_bilinear2d.default(x, [7, 9], False),
        lambda x: torch.ops.aten.upsample_bicubic2d.default(x, [7, 9], False),
    ],
)
def test_direct_call_of_aten_is_planned(function):
    result = halfpixel.to_onnx(Lambda(function), shapes="f32[1,2,5,5]")
    assert (len(result.resizes), result.notes) == (1, [])
    assert_close(run(result, x := noise(1, 2, 5, 5)), function(torch.from_numpy(x)))


def test_resizes_in_branches_are_planned():
    def branches(x):
        smooth = lambda x: functional.interpolate(x, size=5, mode="bicubic", antialias=True)  # noqa: E731
        return torch.cond(x.mean() > 0.5, smooth, lambda x: functional.adaptive_avg_pool2d(x, 5), (x,))

    result = halfpixel.to_onnx(Lambda(branches), shapes="f32[1,2,13,13]")
    assert len(result.resizes) == 2
    for x in (noise(1, 2, 13, 13) + shift for shift in (-1, 1)):
        assert_close(run(result, x), branches(torch.from_numpy(x)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: functional.interpolate(x, scale_factor=0.7, mode="area"),
        lambda x: functional.interpolate(x, scale_factor=0.7, mode="bilinear", recompute_scale_factor=True),
        lambda x: functional.interpolate(functional.max_pool2d(x, 3), size=x.shape[2:]) + x,
        lambda x: functional.adaptive_avg_pool2d(x[0], (None, 3)),
        lambda x: functional.adaptive_avg_pool1d(x[0], 7),
        lambda x: functional.adaptive_avg_pool3d(x, 3),
        lambda x: functional.interpolate(x.permute(0, 3, 1, 2), size=(3, 9), mode="bicubic").permute(0, 2, 3, 1),
        lambda x: functional.interpolate(x.contiguous(memory_format=torch.channels_last), scale_factor=1.04),
        lambda x: functional.interpolate((x * 255).byte(), size=20, mode="bilinear", antialias=True).float(),
    ],
)
def test_varying_sizes(function):
    result = halfpixel.to_onnx(Lambda(function), shapes="f32[1,4,12..100,80..100]")
    for shape in [(12, 80), (90, 90), (26, 99), (100, 100)]:
        x = noise(1, 4, *shape)
        assert_close(run(result, x), function(torch.from_numpy(x)))


def test_cubic_between_transposes_runs_at_a_fixed_size():
    model = Lambda(
        lambda x: functional.interpolate(x.permute(0, 3, 1, 2) + 1, size=3, mode="bicubic").permute(0, 2, 3, 1)
    )
    for channels in (1, 3):
        assert_parity(model, halfpixel.to_tensorrt(model, shapes=[1, 9, 9, channels]).onnx)


@pytest.mark.parametrize("ending", [lambda y: y[0].permute(1, 2, 0), lambda y: y.float() / 255])
def test_uint8_image_is_turned_for_its_resize_and_builds(ending):
    model = Lambda(
        lambda x: ending(functional.interpolate(x.permute(2, 0, 1)[None], size=9, mode="bicubic", antialias=True))
    )
    assert decided(assert_parity(model, halfpixel.to_tensorrt(model, shapes="u8[20,30,3]").onnx)) == ["passed"]


def test_doubling_by_a_size_stays_native_over_a_range():
    model = Lambda(lambda x: functional.interpolate(x, size=(2 * x.shape[2], 2 * x.shape[3])))
    assert operators(halfpixel.to_onnx(model, shapes="f32[1,2,8..4096,8..4096]")) == ["Resize"]


def test_resize_of_a_constant_is_folded():
    class Grid(nn.Module):
        def __init__(self):
            super().__init__()
            self.grid = nn.Parameter(torch.rand(1, 37, 37, 16))

        def forward(self, x):
            return x + functional.interpolate(self.grid.permute(0, 3, 1, 2), size=x.shape[2:], mode="bicubic")

    model = Grid()
    result = halfpixel.to_onnx(model, shapes="f32[1,16,9,11]")
    assert operators(result) == ["Add"]
    assert decided(assert_parity(model, result)) == ["passed"]


def test_exception_in_the_model_names_its_line():
    with pytest.raises(halfpixel.HalfpixelError, match=r"f32\[1,4,32,32\].*segmenter.py:\d+.*channels"):
        halfpixel.to_onnx(build(), shapes="f32[1,4,32,32]")


@pytest.mark.parametrize(("precision", "code"), [("fp16", 10), ("bf16", 16)])
def test_half_precision_keeps_ends_and_coordinates_wide(precision, code):
    engine = halfpixel.to_tensorrt(SEGMENTER, shapes="f32[1,3,40..120,40..2400]", precision=precision)
    graph = engine.onnx.model.graph
    assert {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)} == {1}
    assert {weight.data_type for weight in graph.initializer if len(weight.dims) == 4} == {code}
    assert set(decided(assert_parity(SEGMENTER, engine.onnx))) == {"passed"}
