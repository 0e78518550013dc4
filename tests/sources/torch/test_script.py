"""A TorchScript file converts, with exact resizes."""

from typing import NamedTuple

import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional

import halfpixel
from halfpixel.sources.torch import script_interpreter
from halfpixel.testing import assert_parity
from tests.support import assert_close, invoke, noise, run

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


class Maps(NamedTuple):
    fine: torch.Tensor
    classes: torch.Tensor


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Dropout())
        self.up = nn.Upsample(scale_factor=1.5)

    def forward(self, image: torch.Tensor, gain: float = 2.0):
        x = functional.interpolate(self.stem(image), scale_factor=0.6, mode="bilinear", antialias=True)
        left, right = self.up(x).chunk(2, 1)
        x = functional.interpolate(left * right, [image.shape[2] // 2, image.shape[3] + 1], mode="bicubic")
        return Maps(x * gain, x.argmax(1).to(torch.int32))


MAKERS = {
    "traced": lambda model, x: torch.jit.trace(model, x),
    "scripted": lambda model, x: torch.jit.script(model),
    "frozen": lambda model, x: torch.jit.freeze(torch.jit.script(model)),
}


@pytest.mark.parametrize("how", MAKERS)
def test_file_converts_at_every_size(how, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = Decoder().eval()
    MAKERS[how](model, torch.rand(1, 3, 30, 30)).save("my model.pt")
    done = invoke("convert", "my model.pt", "--shape", "1..2,3,20..50,20..50", "--engine", "a.engine", "-o", "a.onnx")
    assert done.exit_code == 0 and "3 resizes and 2 outputs" in done.output, done.output
    assert "  up: nearest" in done.output or how == "frozen"
    image = noise(2, 3, 47, 23)
    assert_close(next(iter(halfpixel.load("a.onnx")(image).values())), model(torch.tensor(image)).fine.detach())


@pytest.mark.parametrize("how", ["traced", "scripted"])
@pytest.mark.parametrize("name", ["lraspp", "vit"])
def test_whole_models(how, name):
    if name == "vit":
        model = torchvision.models.VisionTransformer(32, 8, num_layers=1, num_heads=2, hidden_dim=8, mlp_dim=8)
        nn.init.normal_(model.heads.head.weight)
    else:
        model = torchvision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None)
    x = torch.rand(1, 3, 32, 32)
    script = (
        torch.jit.trace(model.eval(), x, strict=False, check_trace=False)
        if how == "traced"
        else torch.jit.script(model.eval())
    )
    result = halfpixel.to_onnx(script, shapes="f32[1..3,3,32,32]")
    wanted = model(torch.tensor(noise(3, 3, 32, 32)))
    assert_close(run(result, noise(3, 3, 32, 32)), (wanted if name == "vit" else wanted["out"]).detach())
    assert_parity(script, result)


def test_scripted_in_training_mode_is_put_into_eval_and_a_trace_is_refused():
    script = torch.jit.script(Decoder())
    assert_parity(script, halfpixel.to_onnx(script, shapes="f32[1,3,20,20]"))
    assert script.training
    with pytest.raises(halfpixel.HalfpixelError, match="traced in training mode"):
        halfpixel.to_onnx(
            torch.jit.trace(Decoder(), torch.rand(2, 3, 20, 20), check_trace=False), shapes="f32[1,3,20,20]"
        )


def test_a_misreading_does_not_pass(monkeypatch):
    monkeypatch.setitem(script_interpreter._WITHOUT_TENSORS, "add", lambda a, b: a - b)
    script = torch.jit.script(Decoder().eval())
    with pytest.raises(halfpixel.HalfpixelError, match="another result in TorchScript"):
        halfpixel.to_onnx(script, shapes="f32[1,3,20,20]")


def test_file_that_is_cut_short(tmp_path):
    torch.jit.script(Decoder()).save(path := tmp_path / "a.pt")
    path.write_bytes(path.read_bytes()[:3000])
    done = invoke("convert", path, "--shape", "1,3,20,20", "-o", tmp_path / "a.onnx")
    assert done.exit_code == 2 and "cut short" in done.output
