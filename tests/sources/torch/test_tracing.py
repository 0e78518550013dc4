"""Python that could tell a traced size from an `int` is converted rightly, or refused with its line."""

import functools
import logging
import math
import re
from math import log2

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import halfpixel
from tests.sources.support import Lambda, assert_same, exact
from tests.support import operators

pytestmark = pytest.mark.slow
ROWS = "f32[1,5..24,2]"
# Far too wide to sweep, so a branch at one length of it is found by the trace or not at all.
WIDE, RARE = "f32[1,5..9000,2]", 4001
IMAGES = "f32[1..2,2,9..16,9..16]"
HEADS = nn.ModuleDict({"8": nn.Linear(2, 2), str(RARE): nn.Linear(2, 2)})
GAINS = {8: 2.0, RARE: 3.0}


def is_plain_integer(number):
    return type(number) is int


def swallowing(x):
    try:
        return x * 2 if x.sum() > 1e9 else x * 3
    except Exception:
        return x * 3


def without_a_file():
    names = {}
    exec("def function(x):\n    return x * 2 if int(x.shape[1] / 2) * 2 + 1 == 4001 else x + 1", names)
    return names["function"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if is_plain_integer(x.shape[1]) and x.shape[1] == RARE else x + 1,
        lambda x: x * 2 if isinstance(x.shape[1], int) and x.shape[1] == RARE else x + 1,
        lambda x: x * 2 if type(x) is torch.Tensor and x.shape[1] == RARE else x + 1,
        lambda x: x * 2 if not torch.compiler.is_compiling() and x.shape[1] == RARE else x + 1,
        lambda x: x * 2 if not torch.compiler.is_exporting() and x.shape[1] == RARE else x + 1,
        lambda x: x * GAINS.get(x.shape[1], 1.0),
        lambda x: x * (x.shape[1] in {8, RARE}),
        without_a_file(),
    ],
)
def test_branch_at_one_length_of_a_wide_range_is_traced(function):
    result = halfpixel.to_onnx(Lambda(function), shapes=WIDE)
    assert_same(Lambda(function), result, [{"x_1": n} for n in (5, 8, RARE - 1, RARE, RARE + 1)])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: HEADS[key](x) if (key := str(x.shape[1])) in HEADS else x,
        lambda x: HEADS[key](x) if (key := f"{x.shape[1]}") in HEADS else x,
        lambda x: getattr(HEADS, "%d" % x.shape[1], torch.sin)(x),  # noqa: UP031
        lambda x: x * len(str(x.shape)),
        lambda x: x * len(set([x.shape[1]] * 2 + [RARE])),
        lambda x: x * {n * n: 2.0 for n in range(3, 90)}.get(x.shape[1], 1.0),
    ],
)
def test_size_as_text_or_as_an_unseen_key_takes_each_value_or_is_refused(function):
    assert_same(Lambda(function), halfpixel.to_onnx(Lambda(function), shapes=ROWS))
    with pytest.raises(halfpixel.HalfpixelError, match=rf"py:{function.__code__.co_firstlineno}: .*freezes a size"):
        halfpixel.to_onnx(Lambda(function), shapes=WIDE)


def test_size_in_a_message_decides_nothing(capsys):
    def talkative(x):
        print("rows:", x.shape, x)
        logging.getLogger("model").error("%s rows", x.shape[1])
        torch._assert(x.shape[1] > 1, f"{x.shape[1]} rows are too few")
        if x.shape[1] > 8000:
            raise ValueError(f"{x.shape[1]} rows are too many")
        return x + 1

    result = halfpixel.to_onnx(Lambda(talkative), shapes=WIDE)
    assert operators(result) == ["Add"]
    assert re.search(r"doesn't take every declared size.* rows are too many", result.notes[0])


def test_key_is_not_taken_for_a_message_by_the_names_around_it():
    def function(x, debug=True):
        outputs, checkpoint = [], {str(RARE): 2.0}
        if debug:
            outputs.append(x * checkpoint.get(f"{x.shape[1]}", 1.0))
        return outputs

    with pytest.raises(halfpixel.HalfpixelError, match="freezes a size"):
        halfpixel.to_onnx(Lambda(function), shapes=WIDE)


def test_refusal_that_the_model_swallows_still_holds():
    with pytest.raises(halfpixel.HalfpixelError, match=rf"py:{swallowing.__code__.co_firstlineno + 2}: .*values in a"):
        halfpixel.to_onnx(Lambda(swallowing), shapes="f32[1,4]")


def test_only_the_function_that_decides_on_data_is_told_that_it_is_exported():
    def masked(x):
        is_needless = not torch.compiler.is_compiling() and (x >= 0).all()
        return x if is_needless else x.clamp(min=0)

    def function(x):
        return masked(x) * (2 if not torch.compiler.is_compiling() and x.shape[1] == RARE else 3)

    result = halfpixel.to_onnx(Lambda(function), shapes=WIDE)
    assert_same(Lambda(function), result, [{"x_1": 9}, {"x_1": RARE}])


def test_builtins_stay_themselves_where_they_are_not_called():
    def function(x):
        half = int(x.shape[1] * 0.5)
        return x[:, :half] + torch.arange(2, dtype=int).to(float).float() * np.ones(1, dtype=int).item()

    exact(function, ROWS)
    assert {"int", "float", "len", "type"}.isdisjoint(globals()) and globals()["math"].__name__ == "math"


@functools.lru_cache
def ramp(length):
    return torch.arange(length, dtype=torch.float32)[:, None]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: functional.pad(x, (0, 0, 0, 2 ** math.ceil(math.log2(x.shape[1])) - x.shape[1])),
        lambda x: functional.pad(x, (0, 0, 0, (1 << (x.shape[1] - 1).bit_length()) - x.shape[1])),
        lambda x: x[:, : int(log2(x.shape[1])) + math.isqrt(x.shape[1]) - int(math.log(x.shape[1], 5))],
        lambda x: x[:, : int(math.hypot(*x.shape) / 2 + math.log10(x.shape[1]))] * math.exp(-x.shape[1] / 9),
        lambda x: x[:, : sum(divmod(x.shape[1], 4))],
        lambda x: x[:, : int(np.sqrt(x.shape[1]))] / np.sqrt(x.shape[1]) * np.log(x.shape[1]),
        lambda x: x[:, : np.maximum(x.shape[1] >> 1, 4)][:, : (x.shape[1] + 7) & ~7],
        lambda x: x[:, : max(map(int, np.array(x.shape[1:]) * 0.7))] * int(np.prod(x.shape)),
        lambda x: x * (x.shape[2] / x.shape[1]) + x.shape[1] ** -0.5,
        lambda x: (x / x.shape[1]) ** x.shape[1] + x[..., :1].flatten(1).sum(),
        lambda x: (x * 9).long() * (x.shape[2] / x.shape[1]),
        lambda x: x * torch.tensor([x.shape[1], 0.5]) + x.new_tensor([[1, len(x[0])]]),
        lambda x: x.roll(x.shape[1] // 2, 1) + x.roll(-7, 1) + x.roll(x.shape[1]),
        lambda x: x + ramp(x.shape[1]),
        lambda x: torch.arange(0, 1, 1 / x.shape[1]) + x.mean(),
        lambda x: torch.arange(0.5, x.shape[1]) * torch.arange(x.shape[1], 0, -1) + x.mean(),
        lambda x: torch.linspace(0.5 / x.shape[1], 1 - 0.5 / x.shape[1], x.shape[1]) + x.mean(),
        lambda x: functional.scaled_dot_product_attention(x[None], x[None], x[None], scale=x.shape[1] ** -0.5),
        lambda x: functional.scaled_dot_product_attention(x, x, x, torch.ones(x.shape[1], x.shape[1]).tril() > 0),
    ],
)
def test_ordinary_size_code(function):
    assert "If" not in operators(exact(function, "f32[1,5..130,2]"))


@pytest.mark.parametrize("align_corners", [False, True])
def test_affine_grid(align_corners):
    def function(x):
        grid = functional.affine_grid(x[:, :, 0, :3], x.shape, align_corners=align_corners)
        return functional.grid_sample(x, grid, align_corners=align_corners)

    exact(function, IMAGES)


@pytest.mark.parametrize("stride", [2, 3])
def test_transposed_convolution_to_a_size(stride):
    down, up = nn.Conv2d(2, 2, 3, stride, 1), nn.ConvTranspose2d(2, 2, 3, stride, 1)
    assert "If" not in operators(exact(Lambda(lambda x: up(down(x), output_size=x.shape) + x, down, up), IMAGES))


@pytest.mark.parametrize(
    "layer",
    [
        nn.MaxPool2d(3, 2, ceil_mode=True),
        nn.MaxPool2d(2, 2, 1, ceil_mode=True),
        nn.MaxPool2d(2, 3, ceil_mode=True),
        nn.AvgPool2d(3, 2, 1, ceil_mode=True),
        nn.AvgPool2d(3, 3, 1, ceil_mode=True, count_include_pad=False),
        nn.AvgPool2d(2, 2, 1, ceil_mode=True),
    ],
)
def test_pooling_with_ceil_mode(layer):
    assert "If" not in operators(exact(Lambda(lambda x: (y := layer(x)).view(len(x), -1) * y.shape[2], layer), IMAGES))


@pytest.mark.parametrize(
    "layer",
    [
        nn.LSTM(3, 4, batch_first=True),
        nn.LSTM(3, 4, 2, bidirectional=True, bias=False),
        nn.GRU(3, 4, 2, batch_first=True, bidirectional=True),
        nn.GRU(3, 4),
    ],
    ids=str,
)
def test_recurrent_layer_at_varying_lengths(layer):
    assert "If" not in operators(exact(layer, "f32[1..3,1..9,3]"))


def test_model_with_one_path_runs_once_in_the_trace(capsys):
    def function(x):
        print(type(x.shape[1]).__name__, isinstance(x.shape[1], torch.SymInt))
        return x[:, : int(x.shape[1] * 0.7)]

    halfpixel.to_onnx(Lambda(function), shapes=ROWS)
    assert capsys.readouterr().out.count("int True") == 1


def test_compiled_helper():
    compiled = torch.compile(lambda x: x.sin() * x.shape[1], backend="eager")
    exact(lambda x: compiled(x) + 1, ROWS)


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no TorchScript")
def test_torchscript_layer():
    scripted = torch.jit.trace(nn.Sequential(nn.Linear(2, 2), nn.Softplus()), torch.ones(2))
    exact(Lambda(lambda x: scripted(x) + 1, scripted), ROWS)


def test_while_loop():
    def function(x):
        return torch.while_loop(lambda y: y.sum() < 99, lambda y: (y * 2 + x,), (x + 1,))

    model = Lambda(function)
    assert_same(model, halfpixel.to_onnx(model, shapes="f32[1,4]", target="onnxruntime"))
