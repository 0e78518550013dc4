"""`--weights`, with checkpoints as training scripts save them."""

import argparse
import copy
import os
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn

import halfpixel
from tests.support import assert_close, invoke, noise, run

NET = """
from torch import nn

def build():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Upsample(scale_factor=2), nn.Conv2d(4, 2, 1))
"""
IMAGE = noise(1, 3, 8, 8)


class Settings(dict):
    """As Lightning's `AttributeDict`."""


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("net.py").write_text(NET)


def trained(seed=1):
    torch.manual_seed(seed)
    exec(NET, namespace := {})
    model = namespace["build"]()
    model(torch.rand(4, 3, 8, 8))
    return model.eval()


def under(prefix, state):
    return {prefix + key: x for key, x in state.items()}


def convert(weights, *more):
    return invoke("convert", "net.py:build", "--weights", weights, "--shape", "1,3,8,8", "-o", "a.onnx", *more)


def assert_has_weights_of(model, weights):
    done = convert(weights, "--no-check", "--target", "onnxruntime")
    assert done.exit_code == 0, done.output
    assert_close(halfpixel.load("a.onnx")(IMAGE)["output"], model(torch.tensor(IMAGE)).detach())


LAYOUTS = {
    "plain": lambda model: model.state_dict(),
    "DataParallel": lambda model: nn.DataParallel(model).state_dict(),
    "compiled": lambda model: under("module._orig_mod.", model.state_dict()),
    "with an optimiser": lambda model: {
        "epoch": torch.tensor(3),
        "model": model.state_dict(),
        "optimizer": {"state": {0: {"step": torch.ones(1)}}},
    },
    "Lightning": lambda model: {
        "state_dict": under("model.", model.state_dict()),
        "hyper_parameters": Settings(root=Path("data"), options=argparse.Namespace(rate=0.1), sizes={1, 2}),
        "callbacks": {"best": {"score": torch.tensor(0.5), "scores": noise(3)}},
    },
    "whole": lambda model: {"net": model},
    "old": lambda model: {key: x for key, x in model.state_dict().items() if "num_batches" not in key},
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("is_zip", [True, False])
def test_state_dict_is_found(layout, is_zip):
    torch.save(LAYOUTS[layout](trained()), "best é.ckpt", _use_new_zipfile_serialization=is_zip)
    assert_has_weights_of(trained(), "best é.ckpt")


def test_safetensors_and_the_check():
    safetensors.torch.save_file(trained().state_dict(), "a.safetensors")
    assert_has_weights_of(trained(), "a.safetensors")
    assert invoke("check", "net.py:build", "a.onnx", "--weights", "a.safetensors").exit_code == 0
    failed = invoke("check", "net.py:build", "a.onnx")
    assert failed.exit_code == 1 and "/Conv'" in failed.output


def test_no_pickle_is_run():
    torch.save({"model": trained().state_dict(), "callback": MakesAFolder()}, "a.pth")
    assert_has_weights_of(trained(), "a.pth")
    assert not Path("ran").exists()


@pytest.mark.parametrize("is_one_dict", [False, True])
def test_two_sets_are_asked_about(is_one_dict):
    sets = {"model": trained().state_dict(), "ema": trained(2).state_dict()}
    torch.save(under("model.", sets["model"]) | under("ema.module.", sets["ema"]) if is_one_dict else sets, "a.pth")
    asked = convert("a.pth")
    assert asked.exit_code == 2 and "--weights a.pth:model or --weights a.pth:ema" in asked.output
    assert_has_weights_of(trained(2), "a.pth:ema")
    assert_has_weights_of(trained(), "a.pth:model")
    assert "did you mean 'model'" in convert("a.pth:modle").output


def test_average_beside_weights_that_have_no_prefix():
    torch.save(trained().state_dict() | under("ema.", trained(2).state_dict()), "a.pth")
    assert "--weights a.pth:. or --weights a.pth:ema" in convert("a.pth").output
    assert_has_weights_of(trained(), "a.pth:.")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda state: {key: x for key, x in state.items() if key != "3.bias"}, "lacks 3.bias"),
        (lambda state: state | {"head.\x1b[2Jweight": torch.ones(1)}, "no place in the model for head.\\x1b[2Jweight"),
        (lambda state: under("net.", state) | {"loss.weight": torch.ones(1)}, "for loss.weight; to take only net.*"),
        (lambda state: state | {"3.bias": torch.ones(5)}, "3.bias is [5] in a.pth, and [2] in the model"),
        (lambda state: {"fc.weight": torch.ones(1)}, "lacks 0.bias, 0.weight"),
        (lambda state: [1, 2], "holds no state dict"),
    ],
)
def test_keys_that_do_not_fit_are_named(change, cause):
    torch.save(change(dict(trained().state_dict())), "a.pth")
    done = convert("a.pth")
    assert done.exit_code == 2 and cause in done.output, done.output
    assert not Path("a.onnx").exists()


@pytest.mark.parametrize("name", ["a.pth", "a.safetensors"])
def test_damaged_file_is_refused(name):
    torch.save(trained().state_dict(), "whole.pth")
    for content, cause in [
        (Path("whole.pth").read_bytes()[:900], "cut short"),
        (b"<html>", "no checkpoint"),
        (b"", "empty"),
    ]:
        Path(name).write_bytes(content)
        done = convert(name)
        assert done.exit_code == 2 and cause in done.output, done.output


def test_tied_weights_are_stored_once_and_the_users_model_keeps_its_own():
    model = nn.Sequential(nn.Linear(3, 3, bias=False), nn.Linear(3, 3, bias=False))
    model[1].weight = model[0].weight
    before = copy.deepcopy(model.state_dict())
    safetensors.torch.save_file({"0.weight": 2 * torch.eye(3)}, "a.safetensors")
    assert_close(
        run(halfpixel.to_onnx(model, shapes="f32[1,3]", weights="a.safetensors"), noise(1, 3)), 4 * noise(1, 3)
    )
    assert torch.equal(model[0].weight, before["0.weight"])


@pytest.mark.slow
def test_model_by_name_downloads_no_weights():
    import torchvision

    model = torchvision.models.squeezenet1_1().eval()
    torch.save(model.state_dict(), "a.pth")
    result = halfpixel.to_onnx("torchvision:squeezenet1_1", shapes="f32[1,3,32,32]", weights="a.pth")
    assert_close(run(result, noise(1, 3, 32, 32)), model(torch.tensor(noise(1, 3, 32, 32))).detach())
