"""The model is called as its owner calls it, and the owner's objects are the same afterwards."""

import copy
import functools
import random
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import halfpixel
from halfpixel.testing import assert_parity
from tests.sources.support import Lambda, assert_same
from tests.support import assert_close, noise, run

pytestmark = pytest.mark.slow
IMAGE, ROWS = "f32[1,2,4,4]", "f32[1,5..9,2]"
RAMPS, FEATURES, TABLES = {}, {}, {}
GLOBAL_NORM = nn.BatchNorm2d(2)


def convert_check_and_record(model, shapes):
    result = halfpixel.to_onnx(model, shapes=shapes)
    assert_parity(model, result)
    halfpixel.record(model, shapes=shapes)
    return result


@pytest.mark.parametrize("shapes", [IMAGE, {"input": IMAGE}])
def test_pre_hook_sees_the_input_however_the_shape_is_given(shapes):
    model, bare = nn.Conv2d(2, 2, 1), nn.Conv2d(2, 2, 1)
    bare.load_state_dict(model.state_dict())
    model.register_forward_pre_hook(lambda module, args: tuple(x / 255 for x in args))
    assert_same(model, convert_check_and_record(model, shapes))
    assert not halfpixel.check(model, halfpixel.to_onnx(bare, shapes=shapes)).passed


def test_hook_on_keywords_gets_the_examples_by_keyword():
    model, x = nn.Conv2d(2, 2, 1), noise(1, 2, 4, 4)
    model.register_forward_pre_hook(lambda module, args, kwargs: ((), {"input": kwargs["input"] / 9}), with_kwargs=True)
    assert_close(run(halfpixel.to_onnx(model, {"input": x}), x), model(input=torch.from_numpy(x)).detach())


class Folding(nn.Conv2d):
    is_folded = False

    def train(self, mode=True):
        if not mode and not self.is_folded:
            self.weight.data *= 0.5
            self.is_folded = True
        return super().train(mode)


class FoldingLate(nn.Conv2d):
    is_folded = False

    def forward(self, x):
        if not self.is_folded:
            self.weight.data.mul_(0.5)
            self.bias.data = self.bias * 3
            self.is_folded = True
        return super().forward(x)


def clamping():
    conv = nn.Conv2d(2, 2, 1)
    return Lambda(lambda x: functional.conv2d(x, conv.weight.detach().clamp_(-0.1, 0.1)), conv)


def normalising_through_a_closure():
    norm = nn.BatchNorm2d(2)
    return Lambda(lambda x: norm(x), norm)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Folding(2, 2, 1),
        lambda: FoldingLate(2, 2, 1),
        clamping,
        normalising_through_a_closure,
        lambda: Lambda(lambda x: GLOBAL_NORM(x), GLOBAL_NORM.train()),
        lambda: nn.utils.spectral_norm(nn.Conv2d(2, 2, 1)),
        lambda: nn.utils.weight_norm(nn.Conv2d(2, 2, 1)),
        lambda: nn.utils.parametrizations.weight_norm(nn.Conv2d(2, 2, 1)),
    ],
)
def test_weights_buffers_and_attributes_stay(make):
    model = make().train()
    weights, attributes = copy.deepcopy(model.state_dict()), [dict(vars(module)) for module in model.modules()]
    result = convert_check_and_record(model, IMAGE)
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    for module, before in zip(model.modules(), attributes, strict=True):
        assert vars(module).keys() == before.keys() and all(vars(module)[name] is before[name] for name in before)
    x = noise(1, 2, 4, 4)
    assert_close(run(result, x), model.eval()(torch.from_numpy(x)).detach())


def test_result_keeps_its_weights_when_the_model_trains_on():
    model, x = nn.Linear(4, 2), noise(1, 4)
    result, wanted = halfpixel.to_onnx(model, (x,)), model(torch.from_numpy(x)).detach()
    nn.init.zeros_(model.weight)
    assert_close(run(result, x), wanted)


@pytest.mark.parametrize("shapes", ["f32[1,5,2]", ROWS])
def test_caches_of_the_model_stay_empty(shapes):
    ramp, ramps, memory = functools.lru_cache(lambda n: torch.arange(n)[:, None]), {}, SimpleNamespace(last=None)

    def function(x):
        memory.last = x
        if x.shape[1] not in ramps:
            ramps[x.shape[1]] = torch.linspace(0, 1, x.shape[1])[:, None]
        return x + ramp(x.shape[1]) * ramps[x.shape[1]]

    result = convert_check_and_record(Lambda(function), shapes)
    assert (ramp.cache_info().currsize, ramps, memory.last) == (0, {}, None)
    assert_same(Lambda(function), result)
    # A cache that has been filled gives the same graph.
    assert_same(Lambda(function), halfpixel.to_onnx(Lambda(function), shapes=shapes))


@functools.lru_cache
def global_ramp(length):
    return torch.arange(length)[:, None]


@pytest.mark.parametrize("shapes", ["f32[1,5,2]", ROWS])
def test_global_caches_hold_only_what_a_real_call_puts_there(shapes):
    def function(x):
        key = x.shape[1], x.dtype
        if key not in RAMPS:
            RAMPS[key] = torch.arange(x.shape[1])[:, None].to(x)
        return x + RAMPS[key] + global_ramp(x.shape[1]) + TABLES.setdefault(x.shape[1], torch.ones_like(x))

    for cache in (RAMPS, TABLES):
        cache.clear()
    result = convert_check_and_record(Lambda(function), shapes)
    assert {type(key[0]) for key in RAMPS} | set(map(type, TABLES)) == {int}
    assert set(map(type, [*RAMPS.values(), *TABLES.values(), global_ramp(5)])) == {torch.Tensor}
    assert_same(Lambda(function), result)


def test_hook_and_forward_may_reach_one_dict_by_different_names():
    taken = {}

    class Tapped(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.features = nn.Linear(2, 2), FEATURES
            self.layer.register_forward_hook(lambda module, args, y: taken.update(y=y) or FEATURES.update(y=y.sin()))

        def forward(self, x):
            self.layer(x)
            return taken["y"] + self.features["y"]

    model = Tapped()
    result, x = convert_check_and_record(model, ROWS), noise(1, 7, 2)
    assert {type(taken["y"]), type(FEATURES["y"])} == {torch.Tensor}
    assert_close(run(result, x), model(torch.from_numpy(x)).detach())


def test_layer_that_a_class_reaches_from_outside_must_be_in_eval_mode():
    norm = nn.BatchNorm2d(2)

    class Outer(nn.Module):
        def forward(self, x):
            return norm(x)

    model = Outer()
    model.norm = norm
    with pytest.raises(halfpixel.HalfpixelError, match=r"BatchNorm2d .* call model.eval\(\) first"):
        halfpixel.to_onnx(model, shapes=IMAGE)
    assert_same(model, halfpixel.to_onnx(model.eval(), shapes=IMAGE))


def test_random_generators_stay():
    def function(x):
        random.random(), np.random.rand(), torch.rand(3)
        return x + 1

    def states():
        return random.getstate(), np.random.get_state()[1].tobytes(), torch.get_rng_state().tolist()

    before = states()
    convert_check_and_record(Lambda(function), ROWS)
    assert states() == before


SERVED = {}


class Served(nn.Module):
    """While it is converted, it has another thread call the owner's object, which makes the race certain."""

    def __init__(self):
        super().__init__()
        self.layer, self.lock = nn.Linear(2, 2), threading.Lock()

    def forward(self, x):
        self.rows = int(x.shape[1] * 0.7)
        if threading.current_thread() is threading.main_thread() and SERVED:
            thread = threading.Thread(target=SERVED["serve"])
            thread.start()
            thread.join()
        is_plain = int is np.dtype(int).type(1).item().__class__ and not torch.compiler.is_compiling()
        return self.layer(x[:, : self.rows]) * is_plain


def test_another_thread_gets_real_results_meanwhile(monkeypatch):
    model, x, results = Served().eval(), torch.rand(1, 7, 2), []
    wanted = model(x)
    monkeypatch.setitem(SERVED, "serve", lambda: results.append(model(x)))
    halfpixel.to_onnx(model, shapes=ROWS)
    assert len(results) > 1 and all(type(y) is torch.Tensor and torch.equal(y, wanted) for y in results)


def test_lazy_layer_is_refused_until_it_has_weights():
    model = nn.LazyLinear(2)
    with pytest.raises(halfpixel.HalfpixelError, match="run it once first"):
        halfpixel.to_onnx(model, shapes=ROWS)
    model(torch.zeros(1, 2))
    assert_same(model, halfpixel.to_onnx(model, shapes=ROWS))
