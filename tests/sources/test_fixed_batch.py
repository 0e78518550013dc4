"""A file's fixed batch is freed. PyTorch, or the file on one image at a time, is the oracle."""

import io

import numpy as np
import onnx
import pytest
import timm
import torch
import torchvision
import transformers
from torch import nn

import halfpixel
from halfpixel.testing import assert_parity
from tests.support import assert_close, invoke, noise, parsed, run

pytestmark = pytest.mark.filterwarnings("ignore")
START = "g (float[1,4,6] x) => (float[{}] y)"


def exported(model, x, dynamo):
    if dynamo:
        return torch.onnx.export(model.eval(), (x,), verbose=False).model_proto
    torch.onnx.export(model.eval(), (x,), file := io.BytesIO(), dynamo=False, opset_version=17)
    return onnx.load_from_string(file.getvalue())


def first_of(outputs):
    return (
        outputs
        if isinstance(outputs, torch.Tensor | np.ndarray)
        else next(iter(getattr(outputs, "values", lambda: outputs)()))
    )


def vit():
    model = torchvision.models.VisionTransformer(32, 8, num_layers=2, num_heads=2, hidden_dim=8, mlp_dim=8)
    nn.init.normal_(model.heads.head.weight)
    return model


MODELS = {
    "attention with the sequence first": vit,
    "shifted windows": lambda: timm.create_model(
        "swin_tiny_patch4_window7_224", img_size=32, window_size=2, embed_dim=8, depths=[2, 2], num_heads=[2, 2]
    ),
    "shuffled channels": lambda: nn.Sequential(*list(torchvision.models.shufflenet_v2_x0_5().children())[:3]),
    "resizes": lambda: transformers.SegformerForSemanticSegmentation(
        transformers.SegformerConfig(hidden_sizes=[8, 8, 10, 8], depths=[1] * 4, decoder_hidden_size=8)
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(("dynamo", "batch"), [(False, 1), (True, 1), (False, 2)])
@pytest.mark.parametrize("name", MODELS)
def test_export_takes_any_batch(name, dynamo, batch):
    torch.manual_seed(0)
    model = MODELS[name]()
    file = exported(model, torch.rand(batch, 3, 32, 32), dynamo)
    result, images = halfpixel.to_onnx(file, shapes="1..5,3,32,32"), noise(3, 3, 32, 32)
    assert_close(first_of(run(result, images)), first_of(model(torch.tensor(images))).detach())
    assert_parity(file, result, target="onnxruntime")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet18", "vit"])
def test_real_model_matches_pytorch_and_builds(name, tmp_path):
    if name == "vit":
        model = transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    else:
        model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    file, images = exported(model, torch.rand(1, 3, 224, 224), dynamo=False), noise(2, 3, 224, 224)
    result = halfpixel.to_tensorrt(file, shapes="1..8,3,224,224").onnx
    with torch.no_grad():
        assert_close(run(result, images), first_of(model(torch.tensor(images))), 1e-4)


def test_command_frees_checks_and_remembers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = """g (float[1,4,W] x, float[1,4,1] gain) => (float[1,2,V] y) <int64[1] two = {2}, int64[1] rest = {-1}> {
        scaled = Mul(x, gain) first = Shape<end = 1>(x) shape = Concat<axis = 0>(first, two, rest)
        y = Reshape(scaled, shape) }"""
    onnx.save(parsed(text), "fixed.onnx")
    done = invoke(
        "convert", "fixed.onnx", "--shape", "1..8,4,2..9", "--shape", "1..8,4,1", "-o", "a.onnx", "--engine", "a.engine"
    )
    assert done.exit_code == 0 and "batch of 1 is freed" in done.output, done.output
    assert_close(
        halfpixel.load("a.onnx")(noise(5, 4, 3), noise(5, 4, 1))["y"],
        (noise(5, 4, 3) * noise(5, 4, 1)).reshape(5, 2, 6),
    )
    assert "8x4x9" in invoke("check", "fixed.onnx", "a.onnx", "-v").output


def test_check_fails_a_graph_that_is_right_only_for_one_image():
    fixed = parsed(START.format("1,4,6") + "{ y = Softmax(x) }")
    mixing = parsed("""g (float[N,4,6] x) => (float[N,4,6] y) <int64[1] zero = {0}> {
        mean = ReduceMean(x, zero) both = Max(mean, x) y = Softmax(both) }""")
    assert halfpixel.check(fixed, mixing, shapes="1..4,4,6").status == "failed"


@pytest.mark.parametrize(
    ("result", "body"),
    [
        ("1,4,6", "{ [culprit] mean = ReduceMean(x) y = Sub(x, mean) }"),
        ("1,4,6", "{ [culprit] y = Softmax<axis = 0>(x) }"),
        ("2,4,6", "{ [culprit] y = Concat<axis = 0>(x, x) }"),
        ("4,6", "<int64 zero = {0}> { [culprit] y = Gather(x, zero) }"),
        (
            "4,4",
            "<int64[2] flat = {4, 6}> { rows = Reshape(x, flat) t = Transpose(rows) [culprit] y = MatMul(rows, t) }",
        ),
        ("3,N", "{ [culprit] found = NonZero(x) y = Cast<to = 1>(found) }"),
    ],
)
def test_graph_that_mixes_its_images_is_refused_with_the_node(result, body):
    with pytest.raises(halfpixel.HalfpixelError, match=r"the batch can't be freed: \w+ 'culprit'"):
        halfpixel.to_onnx(parsed(START.format(result) + body), shapes="1..4,4,6")
