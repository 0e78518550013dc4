"""PyTorch models that work out sizes in Python, or branch on them. Each is compared at every declared size."""

import math
import re
import shlex
import tracemalloc

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import (
    adaptive_max_pool2d,
    avg_pool2d,
    interpolate,
    layer_norm,
    pad,
    scaled_dot_product_attention,
)

import halfpixel
from halfpixel.testing import assert_parity
from tests.sources.support import Lambda, assert_same, exact
from tests.support import operators

pytestmark = pytest.mark.slow
IMAGES = "f32[1,2,17..40,17..40]"
TABLE = torch.rand(1, 2, 7, 7, generator=torch.Generator().manual_seed(0))


def through_int(x):
    return interpolate(x, (int(x.shape[2] * 0.7), math.ceil(x.shape[3] * 1.1)), mode="bilinear", align_corners=True)


def fitted(x):
    factor = min(24 / min(x.shape[2:]), 30 / max(x.shape[2:]))
    return interpolate(x, scale_factor=factor, mode="bilinear", recompute_scale_factor=True)


def short_side_and_crop(x):
    h, w = x.shape[2:]
    h, w = (int(12 * h / w), 12) if w <= h else (12, int(12 * w / h))
    top, left = round((h - 9) / 2), round((w - 9) / 2)
    return interpolate(x, (h, w), mode="bilinear", antialias=True)[..., top : top + 9, left : left + 9]


def positions(x):
    h, w = x.shape[2:]
    return x + interpolate(TABLE, scale_factor=(float(h + 0.1) / 7, float(w + 0.1) / 7), mode="bicubic")


def padded_to_a_multiple(x):
    padded = pad(x, (0, -x.shape[3] % 8, 0, -x.shape[2] % 8))
    return interpolate(avg_pool2d(padded, 8), scale_factor=8.0, mode="bilinear") + padded


def class_map(x):
    labels = avg_pool2d(x, 4).argmax(1, keepdim=True).to(torch.uint8)
    return interpolate(labels * 200 + 100, x.shape[2:])


def in_pieces(x):
    first, rest = x.split([x.shape[3] // 3, x.shape[3] - x.shape[3] // 3], dim=3)
    return torch.cat([*rest.chunk(3, 2)[::-1]], 2), first


def looked_up(x):
    return x * {20: 2.0, 21: 3.0}.get(x.shape[2], 1.0)


def through_numpy(x):
    return interpolate(x, (int(np.ceil(x.shape[2] / 8) * 8), int(np.round(x.shape[3] * 0.5))), mode="bilinear")


def by_many_ratios(x):
    h, w = x.shape[2:]
    return x[..., : int(sum(w / (h + n) for n in range(14)))]


def attention_with_a_bias(x):
    tokens = x.flatten(2).transpose(1, 2)[:, None, ::9].expand(-1, 2, -1, -1)
    mixed = scaled_dot_product_attention(tokens, tokens, tokens, tokens @ tokens.mT)
    return mixed.transpose(1, 2).reshape(1, -1, 4)


@pytest.mark.parametrize(
    "function",
    [
        through_int,
        fitted,
        short_side_and_crop,
        positions,
        padded_to_a_multiple,
        class_map,
        in_pieces,
        through_numpy,
        looked_up,
        by_many_ratios,
        attention_with_a_bias,
    ],
)
def test_size_that_python_works_out(function):
    assert "If" not in operators(exact(function, IMAGES))


def test_nearest_by_a_computed_scale_picks_the_same_pixels():
    exact(lambda x: interpolate(x, scale_factor=30 / x.shape[2]), IMAGES)


def test_size_beyond_int64_is_refused():
    with pytest.raises(halfpixel.HalfpixelError, match="too large for the int64"):
        halfpixel.to_onnx(Lambda(lambda x: x * (math.prod(x.shape[2:]) ** 6 % 7)), shapes="f32[1,1,2..50,2..50]")


def test_memory_follows_the_axes_that_a_formula_reads():
    def longest_side(x):
        factor = 64 / max(x.shape[2:])
        return interpolate(x, [int(side * factor + 0.5) for side in x.shape[2:]], mode="bilinear")

    def peak(batch):
        tracemalloc.start()
        halfpixel.to_onnx(Lambda(longest_side), shapes=f"f32[{batch},1,64..2048,64..2048]")
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    # The first conversion also imports.
    peak("1")
    assert peak("1..8") < 2 * peak("1")


def test_length_that_is_one_where_the_model_is_traced():
    def function(x):
        normal = layer_norm(x.flatten(2).mT, [2])
        return normal.reshape(len(normal), normal.shape[1] * 2).softmax(1)

    exact(function, "f32[1..1..3,2,1..1..4,1..1..4]")


def test_reshapes_around_a_resize_that_is_skipped():
    def shorter_side(x):
        h, w = x.shape[2:]
        size = (int(20 * h / w), 20) if w <= h else (20, int(20 * w / h))
        return x if size == (h, w) else interpolate(x.reshape(-1, 2, h, w), size, mode="bilinear").reshape(1, 2, *size)

    assert "If" not in operators(exact(shorter_side, IMAGES))


def test_scale_that_is_recomputed_in_float64():
    exact(nn.Upsample(scale_factor=0.7, mode="linear", recompute_scale_factor=True), "f32[1,2,20..200]")


def same_padding(x):
    rows, columns = (1 if n % 2 == 0 else 2 for n in x.shape[2:])
    return pad(x, (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2))


def test_helper_that_pads_as_tensorflow_does():
    layer = nn.Conv2d(2, 2, 3, 2)

    def network(x):
        for _ in range(4):
            x = layer(same_padding(x))
        return torch.cat([x, interpolate(x.mean((2, 3), keepdim=True), x.shape[2:], mode="bilinear")], 1)

    exact(Lambda(network, layer), IMAGES)


@pytest.mark.parametrize(
    ("layer", "shapes"),
    [
        (nn.AdaptiveMaxPool1d(7), "f32[1,2,3..40]"),
        (nn.AdaptiveMaxPool2d((5, None)), "f32[2,13,9]"),
        (nn.AdaptiveMaxPool2d(1), IMAGES),
        (nn.AdaptiveMaxPool3d((2, 3, 4)), "f32[1,2,2..5,5..9,7]"),
        (Lambda(lambda x: adaptive_max_pool2d(-x, (x.shape[2] // 3, 6))), IMAGES),
    ],
)
def test_adaptive_max_pooling(layer, shapes):
    assert_parity(layer, exact(layer, shapes))


def test_indices_of_adaptive_max_pooling_are_refused():
    with pytest.raises(halfpixel.HalfpixelError, match="only its maxima convert"):
        halfpixel.to_onnx(nn.AdaptiveMaxPool2d(3, return_indices=True), shapes="f32[1,2,8,8]")


class TestBranches:
    def test_branches_that_agree_become_one(self):
        model = Lambda(lambda x: x if x.shape[2:] == (32, 32) else interpolate(x, (32, 32), mode="bilinear"))
        assert "If" not in operators(exact(model, IMAGES))

    @pytest.mark.parametrize(
        ("function", "shapes"),
        [
            (lambda x: x + 1 if x.shape[2] == 32 and x.shape[3] == 33 else x * 2, IMAGES),
            (lambda x: x.sin() if x.shape[0] == 1 else x.cos(), "f32[1..4,2]"),
            (lambda x: interpolate(x, 9, mode="bicubic" if x.shape[2] < 20 else "area"), IMAGES),
            (lambda x: x @ x.mT if x.shape[2] % 3 else x.cos(), IMAGES),
            (lambda x: x[..., 1:].sin() if x.shape[2] % 3 else x.mT, IMAGES),
            (lambda x: x.mT.sin() if x.shape[2] > x.shape[3] else interpolate(x, scale_factor=2.0), IMAGES),
        ],
    )
    def test_branches_that_differ_are_both_written(self, function, shapes):
        result = exact(function, shapes)
        assert {"If", "Where"} & set(operators(result))
        assert_parity(Lambda(function), result)

    @pytest.mark.parametrize("shapes", ["f32[1,1,33..2000,33..2000]", "f32[1,1,?,?]"])
    def test_branch_at_a_few_of_very_many_sizes(self, shapes):
        model = Lambda(lambda x: x.mean() + 1 if x.shape[2] == 331 and x.shape[3] == 1201 else x.mean())
        result = halfpixel.to_onnx(model, shapes=shapes)
        assert_same(model, result, [{"x_2": 331, "x_3": 1201}, {"x_2": 331, "x_3": 40}, {"x_2": 40, "x_3": 1201}])

    def test_squeeze_of_a_batch_that_may_be_one(self):
        with pytest.raises(halfpixel.HalfpixelError, match="differ between the branches in number, type or rank"):
            halfpixel.to_onnx(Lambda(lambda x: x.squeeze()), shapes="f32[1..4,3]")

    def test_if_that_tensorrt_cannot_build_is_refused_with_a_declaration_that_works(self):
        def function(x):
            return x + TABLE[..., :1, :1].expand(1, 2, 30, 1) if x.shape[2] == 30 else x.cos()

        line = function.__code__.co_firstlineno + 1
        with pytest.raises(halfpixel.HalfpixelError, match=f"test_sizes.py:{line}: the model branches") as error:
            halfpixel.to_onnx(Lambda(function), shapes=IMAGES)
        exact(function, shlex.split(re.search("--shape ('.*')", str(error.value))[1])[0])
        assert_same(Lambda(function), halfpixel.to_onnx(Lambda(function), shapes=IMAGES, target="onnxruntime"))

    def test_size_that_must_be_a_number_is_refused_with_its_line(self):
        model = Lambda(lambda x: torch.stack([x[..., i] for i in range(x.shape[2])]))
        line = model.function.__code__.co_firstlineno
        with pytest.raises(halfpixel.HalfpixelError, match=f"test_sizes.py:{line}: .*freezes a size"):
            halfpixel.to_onnx(model, shapes="f32[1,2,8..200]")

    def test_saved_program_is_held_to_its_own_guards(self):
        model = Lambda(lambda x: x[..., :-1] if x.shape[2] % 8 else x.sigmoid())
        program = torch.export.export(model, (torch.rand(1, 2, 40),), dynamic_shapes=({2: torch.export.Dim.AUTO},))
        with pytest.raises(halfpixel.HalfpixelError, match=r"% 8 == 0.*f32\[1,2,8\*"):
            halfpixel.to_onnx(program, shapes="f32[1,2,17..130]")
        assert_same(model, halfpixel.to_onnx(program, shapes="f32[1,2,8*N=3..9]"))


class TestState:
    def test_models_own_train_is_called_and_undone(self):
        class Head(nn.Module):
            def train(self, mode=True):
                self.gives_logits = mode
                return super().train(mode)

            def forward(self, x):
                return x + 1 if self.gives_logits else x.softmax(1)

        model = Head().train()
        result = halfpixel.to_onnx(model, shapes="f32[1,3,4..8]")
        assert (model.training, model.gives_logits) == (True, True)
        assert_same(model, result)

    def test_hooks_and_caches_that_a_model_adds_as_it_runs_are_taken_off(self):
        class Lazy(nn.Module):
            def __init__(self):
                super().__init__()
                self.layer, self.is_hooked, self.ramps = nn.ReLU(), False, {}

            def forward(self, x):
                if not self.is_hooked:
                    self.is_hooked = bool(self.layer.register_forward_hook(lambda module, given, y: y + 1))
                return self.layer(x) + self.ramps.setdefault(x.dtype, torch.arange(3.0))

        model = Lazy()
        result = halfpixel.to_onnx(model, shapes="f32[1..4,3]")
        assert (model.is_hooked, model.ramps) == (False, {})
        assert_same(model, result)


def test_assignment_to_a_slice_does_not_branch_on_a_length_of_one():
    def halved(points):
        points = points.clone()
        points[:, :, 0] = points[:, :, 0] / 2
        points[..., 1] += 1
        return points

    assert "If" not in operators(exact(halved, "f32[1..2,1..3,2]"))


def test_attention_in_padded_windows_builds_in_half_precision():
    """TensorRT fuses it only there, and then needs a small upper bound on the count of windows."""

    def in_windows(x):
        padded = pad(x, (0, -x.shape[3] % 4, 0, -x.shape[2] % 4))
        rows, columns = padded.shape[2] // 4, padded.shape[3] // 4
        windows = padded.reshape(16, rows, 4, columns, 4).permute(1, 3, 2, 4, 0).reshape(-1, 1, 16, 16)
        windows = scaled_dot_product_attention(windows, windows, windows)
        y = windows.reshape(rows, columns, 4, 4, 16).permute(4, 0, 2, 1, 3).reshape(padded.shape)
        return interpolate(y, x.shape[2:], mode="bilinear")

    model = Lambda(in_windows)
    assert_parity(model, halfpixel.to_tensorrt(model, shapes="1,16,9..40,9..40", precision="fp16").onnx)
