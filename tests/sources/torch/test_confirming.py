"""What no trace can see is found by running the model itself."""

import itertools
import operator
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import halfpixel
from tests.sources.support import Lambda, assert_same
from tests.support import invoke, run

pytestmark = pytest.mark.slow
ROWS = "f32[1,5..24,2]"
FIRST, SECOND = nn.Linear(2, 2), nn.Linear(2, 2)


def is_real(x, length):
    """True for real tensors of this length, and never in a trace."""
    return not isinstance(x.shape[1], torch.SymInt) and x.shape[1] == length


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sin() if is_real(x, 17) else x.cos(),
        # No seeded input is large enough to show this one in the output.
        lambda x: x.clamp(max=50 if is_real(x, 17) else 60),
        lambda x: functional.linear(x, (FIRST if is_real(x, 17) else SECOND).weight),
        lambda x: x + torch.full((2,), 1e-9 if is_real(x, 17) else 0),
        lambda x: x.flip(1) if is_real(x, 17) else x,
    ],
    ids=["call", "argument", "weight", "constant", "skipped call"],
)
def test_difference_at_one_length_is_refused_with_its_line(function):
    line = function.__code__.co_firstlineno
    with pytest.raises(halfpixel.HalfpixelError, match=rf"py:{line}\b.*something else on f32\[1,17,2\]"):
        halfpixel.to_onnx(Lambda(function), shapes=ROWS)


def test_constant_that_numpy_changes_behind_the_trace_is_never_wrong():
    def function(x):
        gains = torch.ones(2) * FIRST.bias
        gains.detach().numpy()[0] = 5
        return x * gains

    with pytest.raises(halfpixel.HalfpixelError, match="something else"):
        halfpixel.to_onnx(Lambda(function), shapes="f32[1,2]")


@pytest.mark.parametrize("compare", [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne])
def test_constant_on_the_left_of_a_comparison(compare):
    class Comparing(torch.nn.Module):
        def forward(self, x):
            return compare(torch.arange(3.0), x)

    found = run(halfpixel.to_onnx(Comparing(), shapes="f32[3]"), np.ones(3, np.float32))
    assert found.tolist() == [compare(number, 1) for number in range(3)]


def test_sizes_are_swept_only_where_python_reads_one():
    assert halfpixel.to_onnx(nn.Conv1d(2, 2, 3), shapes="f32[1..4,2,5..24]").confirmed_sizes == 1
    assert halfpixel.to_onnx(Lambda(lambda x: x * x.shape[1]), shapes=ROWS).confirmed_sizes == 20
    assert halfpixel.to_onnx(Lambda(lambda x: x * x.shape[1]), shapes="f32[1,5..9000,2]").confirmed_sizes == 129


def test_each_branch_is_confirmed_however_large_its_sizes():
    def function(x):
        if x.shape[1] == 2999:
            return x.sin() if is_real(x, 2999) else x.cos()
        return x

    with pytest.raises(halfpixel.HalfpixelError, match=r"something else on f32\[1,2999,2\]"):
        halfpixel.to_onnx(Lambda(function), shapes="f32[1,5..9000,2]")


def test_command_says_how_many_sizes_were_confirmed(tmp_path):
    (tmp_path / "scaled.py").write_text(
        "import torch\nclass Scaled(torch.nn.Module):\n    def forward(self, x):\n        return x / x.shape[1]"
    )
    done = invoke("convert", f"{tmp_path}/scaled.py:Scaled", "--shape", ROWS, "-o", tmp_path / "a.onnx", "--no-check")
    assert "confirmed its trace at 20 sizes" in done.stdout


class Stateful(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.count, self.previous, self.history = step, 0, None, []
        self.inner = nn.Module()
        self.inner.register_buffer("mean", torch.zeros(4))

    def forward(self, x):
        return self.step(self, x)


def counting(self, x):
    self.count += 1
    return x * self.count


def differencing(self, x):
    """On the same input twice it gives zeros twice."""
    previous, self.previous = x if self.previous is None else self.previous, x
    return x - previous


def averaging(self, x):
    self.history.append(x)
    return torch.stack(self.history).mean(0)


@pytest.mark.parametrize(
    ("step", "carrier"),
    [
        (lambda self, x: self.inner.mean.mul_(0.5).add_(x) * 1, "'inner.mean'"),
        (lambda self, x: x + self.inner.mean.data.add_(1), "'inner.mean'"),
        (counting, "'count'"),
        (differencing, "'previous'"),
        (averaging, "'history'"),
        (lambda self, x: x + random.random(), "Python's random state"),
        (lambda self, x: x + torch.from_numpy(np.random.rand(4)), "NumPy's random state"),
    ],
)
def test_state_between_calls_is_refused_with_what_carries_it(step, carrier):
    with pytest.raises(halfpixel.HalfpixelError, match=f"second call.*changes {carrier}"):
        halfpixel.to_onnx(Stateful(step), shapes="f32[4]")


COUNTER = itertools.count()


def test_state_outside_the_model_is_refused():
    with pytest.raises(halfpixel.HalfpixelError, match="keeps state outside the model"):
        halfpixel.to_onnx(Lambda(lambda x: x + next(COUNTER)), shapes="f32[4]")


def test_state_that_no_result_depends_on_is_no_reason_to_refuse():
    def step(self, x):
        self.count += 1
        self.previous = self.inner.mean.copy_(x)
        return self.inner.mean * 2

    assert_same(Stateful(step), halfpixel.to_onnx(Stateful(step), shapes="f32[4]"))


def test_pytorchs_random_numbers_are_drawn_in_the_graph():
    result = halfpixel.to_onnx(Lambda(lambda x: x + torch.randn(4)), shapes="f32[4]", target="onnxruntime")
    assert any("Random" in node.op_type for node in result.model.graph.node)
