"""Writes in place reach every view of their tensor, and no copy of it."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import halfpixel
from tests.sources.support import Lambda, assert_same, exact
from tests.support import operators

pytestmark = pytest.mark.slow
IMAGES = "f32[1..2,3,4..7,4..7]"

VIEWS = {
    "slice": lambda y: y[:, 1:, ::2],
    "row": lambda y: y[:, -1],
    "row by a size": lambda y: y[:, :, y.shape[2] // 2],
    "flat": lambda y: y.flatten(1)[:, 3:11],
    "permuted": lambda y: y.permute(0, 2, 3, 1)[..., 0].mT,
    "chunk": lambda y: y.chunk(3, 1)[1].squeeze(1).unsqueeze(0),
    "diagonal": lambda y: y[..., :4, :4].diagonal(0, 2, 3),
    "detached": lambda y: y.data,
    "copy by reshape": lambda y: y.mT.reshape(-1),
    "copy by contiguous": lambda y: y.mT.contiguous(),
    "no copy by contiguous": lambda y: y.contiguous().float(),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_write_through_a_view(view):
    def function(x):
        y = x + 1
        earlier, part = y[..., 1:], view(y)
        before = earlier * 2
        part.mul_(3).sigmoid_()
        y += 1
        return y, earlier, before, part

    assert_same(Lambda(function), halfpixel.to_onnx(Lambda(function), shapes=IMAGES))


def filling(x):
    canvas = torch.zeros(2, 3, 8, 8)
    corner = canvas[:1, :, :4, :4]
    canvas[0] += 1
    corner += x[:1, :, :4, :4]
    canvas[1, :, : x.shape[2]] = x.shape[3]
    return canvas


def into_the_input(x):
    x[:, 0] = 1 - x[:, 1]
    torch.add(x[:, 1], 2, out=x[:, 2])
    functional.relu(x, inplace=True)
    x[..., [0, 2]] *= 2
    return x.unsqueeze_(0).transpose_(3, 4)


def into_other_types(x):
    counts = torch.empty(x.shape, dtype=torch.int32)
    counts[:] = x * 9
    mask = counts > 3
    mask &= x < 0.8
    return counts, x.masked_fill_(mask, -1)


@pytest.mark.parametrize("function", [filling, into_the_input, into_other_types])
def test_other_writes(function):
    exact(function, IMAGES)


def skipped_resize(x):
    features = x + 1
    y = features if x.shape[2:] == (5, 5) else functional.interpolate(features, (5, 5), mode="bilinear")
    y[:, :2] = y[:, :2].sigmoid()
    return y + features.mean((2, 3), keepdim=True)


def skipped_copy(x):
    features = x + 1
    y = features.clone() if x.shape[2] == 5 else functional.pad(features, (0, 0, 0, 0))[:, :, :]
    z = y if x.shape[3] % 2 else y.clone()
    z *= 2
    return y + features


@pytest.mark.parametrize("function", [skipped_resize, skipped_copy])
def test_branches_that_a_later_write_tells_apart_are_not_merged(function):
    assert_same(Lambda(function), halfpixel.to_onnx(Lambda(function), shapes=IMAGES, target="onnxruntime"))


def test_branches_are_merged_where_a_later_write_shows_nothing():
    def function(x):
        y = x + 1 if x.shape[2:] == (5, 5) else functional.interpolate(x + 1, (5, 5), mode="bilinear")
        return y.sigmoid_()

    assert "If" not in operators(exact(function, IMAGES))


def padded(x, multiple):
    missing = -x.shape[2] % multiple, -x.shape[3] % multiple
    return functional.pad(x, (0, missing[1], 0, missing[0])) if any(missing) else x


def test_write_behind_two_helpers_that_may_each_return_their_input_is_refused():
    def function(x):
        features = x + 1
        y = padded(padded(features, 2), 3).mul_(2)
        return y[..., :4, :4] + features[..., :4, :4]

    with pytest.raises(halfpixel.HalfpixelError, match="takes too many different paths"):
        halfpixel.to_onnx(Lambda(function), shapes="f32[1,1,4..9,4..9]", target="onnxruntime")


def test_copy_that_hangs_on_a_length_of_one_is_refused():
    def function(x):
        y = x + 1
        y.mT.contiguous().mul_(x.shape[1])
        return y

    with pytest.raises(halfpixel.HalfpixelError, match="whether contiguous copies its input"):
        halfpixel.to_onnx(Lambda(function), shapes="f32[1..4,2..5]")


def test_lengths_that_hang_on_data_are_not_selected_between():
    model = Lambda(lambda x: x[x > (0.2 if x.shape[1] < 20 else 0.6)])
    assert_same(model, halfpixel.to_onnx(model, shapes="f32[1,8..40,2]", target="onnxruntime"))


ROWS, MASK = torch.tensor([[2], [0]]), torch.tensor([True, False, True])


@pytest.mark.parametrize(
    "index",
    [
        lambda h: (slice(None), -1, None, h // 2),
        lambda h: (..., [0, h - 1], slice(1, None, 2)),
        lambda h: (0, ROWS, slice(torch.tensor(1), h - 1), np.array([1, 3])),
        lambda h: (slice(None), MASK, np.int64(2)),
        lambda h: (None, slice(None), [0, 2], ..., torch.tensor(-1)),
        lambda h: [0],
    ],
)
@pytest.mark.parametrize("value", [lambda picked: 7, lambda picked: picked[None].sin()], ids=["number", "tensor"])
def test_reading_and_assigning_by_index(index, value):
    def function(x):
        picked = x[index(x.shape[2])].clone()
        x[index(x.shape[2])] = value(picked)
        return x, picked

    assert_same(Lambda(function), halfpixel.to_onnx(Lambda(function), shapes=IMAGES, target="onnxruntime"))
