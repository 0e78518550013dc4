"""Half precision finds the nodes that need float32 by itself."""

import shlex

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto
from torch import nn

import halfpixel
from halfpixel.testing import assert_parity
from tests.sources.support import Lambda
from tests.support import assert_close, command_here, noise, operators, parsed, run

SHAPE = "f32[1,4,16,16]"
MODEL = """
import torch
from torch import nn

class Loud(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(4, 4, 3, padding=1)

    def forward(self, x):
        y = self.conv(x) * 3000
        return y / (y.square().mean() + 1).sqrt()

def build():
    torch.manual_seed(0)
    blocks = [nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), nn.GroupNorm(1, 4), nn.ReLU()) for _ in range(11)]
    return nn.Sequential(*blocks[:5], Loud(), *blocks[5:], nn.Upsample(scale_factor=1.5, mode="bilinear"))
"""


def between_convolutions(function):
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(4, 4, 3), Lambda(function), nn.Conv2d(4, 4, 3))


def types_of(model, operator):
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.output)}
    return [types[node.output[0]] for node in graph.node if node.op_type == operator]


def flags_in(text):
    return shlex.split(next(line for line in text.splitlines() if "--keep-fp32" in line).partition("float32: ")[2])


@pytest.mark.slow
def test_overflow_in_one_block_passes_in_one_command(tmp_path):
    (tmp_path / "loud.py").write_text(MODEL)
    arguments = ["convert", "loud.py:build", "--shape", SHAPE, "--precision", "fp16"]
    done = command_here(*arguments, "-o", "first.onnx", "--engine", "first.engine", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Parity passed" in done.stdout
    convolutions = types_of(onnx.load(tmp_path / "first.onnx"), "Conv")
    assert convolutions.count(TensorProto.FLOAT16) >= 0.9 * len(convolutions)

    repeated = command_here(*arguments, *flags_in(done.stdout), "-o", "repeated.onnx", "--no-check", cwd=tmp_path)
    assert "--keep-fp32" not in repeated.stdout
    assert (tmp_path / "repeated.onnx").read_bytes() == (tmp_path / "first.onnx").read_bytes()


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda x: ((x + 9) * 300).square().sqrt() / 3000, id="overflow"),
        pytest.param(lambda x: (x * 1e-4).square() * 1e4 * 1e4, id="underflow"),
        pytest.param(lambda x: (x + 2000) - 1999, id="cancellation"),
    ],
)
def test_lost_result_is_fixed_and_the_convolutions_stay_narrow(function):
    model = between_convolutions(function)
    result = halfpixel.to_tensorrt(model, shapes=SHAPE, precision="fp16").onnx
    assert any("--keep-fp32" in note for note in result.notes)
    assert types_of(result.model, "Conv") == [TensorProto.FLOAT16] * 2
    report = assert_parity(model, result)
    assert all(output.figures.snr > 50 for output in report.backends[0].outputs)
    assert halfpixel.to_onnx(model, shapes=SHAPE, precision="fp16").model == result.model


def test_model_that_does_not_overflow_gets_no_further_cast():
    result = halfpixel.to_onnx(between_convolutions(torch.relu), shapes=SHAPE, precision="fp16")
    assert operators(result) == ["Cast", "Conv", "Relu", "Conv", "Cast"]
    assert not result.notes


def test_overflow_on_other_inputs_is_reported_with_the_patterns_that_fix_it():
    model, large = between_convolutions(lambda x: (x.square() + 1).sqrt()), (2000 * noise(1, 4, 16, 16),)
    report = halfpixel.check(model, halfpixel.to_onnx(model, shapes=SHAPE, precision="fp16"), large)
    assert "overflows" in report.cause
    assert "pow" in report.culprit.lower()
    patterns = shlex.split(report.remedy.removeprefix("convert with ").partition(" (")[0])[1::2]
    assert_parity(model, halfpixel.to_onnx(model, shapes=SHAPE, precision="fp16", keep_fp32=patterns), large)
    assert_parity(model, halfpixel.to_onnx(model, shapes=SHAPE, precision="fp16", keep_fp32=["1"]), large)
    assert_parity(model, halfpixel.to_onnx(model, large, precision="fp16"), large)


def test_infinity_of_a_mask_is_no_overflow():
    mask = torch.from_numpy(np.triu(np.full((14, 14), -np.inf, np.float32), 1))
    model = between_convolutions(lambda x: (x + mask).softmax(-1))
    assert not halfpixel.to_onnx(model, shapes=SHAPE, precision="fp16").notes


@pytest.mark.parametrize("layer", [nn.Hardswish(), nn.Mish(), nn.ConvTranspose2d(4, 4, 2, 2)], ids=str)
def test_node_stays_wide_where_tensorrt_lacks_its_type(layer):
    model = nn.Sequential(nn.Conv2d(4, 4, 3), layer, nn.Conv2d(4, 4, 3))
    result = halfpixel.to_tensorrt(model, shapes=SHAPE, precision="bf16").onnx
    assert types_of(result.model, "Conv") == [TensorProto.BFLOAT16] * 2
    assert_parity(model, result)


def test_output_that_is_too_small_for_float16_is_kept_and_decided():
    model = between_convolutions(lambda x: x * 1e-3 * 1e-3 * 1e-3)
    model[2].bias = None
    assert_parity(model, halfpixel.to_onnx(model, shapes=SHAPE, precision="fp16"))


def test_large_angles_stay_wide_all_the_way_from_the_input():
    """SAM encodes its points so."""
    model = nn.Sequential(Lambda(lambda x: (((x + 1) / 3 * 7 - 1) * 400).sin()), nn.Conv2d(4, 4, 3))
    result = halfpixel.to_onnx(model, shapes=SHAPE, precision="fp16")
    assert types_of(result.model, "Conv") == [TensorProto.FLOAT16]
    x = noise(1, 4, 16, 16)
    assert_close(run(result, x), model(torch.from_numpy(x)).detach(), 5e-3)
    assert_parity(model, result)


def test_file_whose_nodes_have_no_names():
    text = "g (float[40] x) => (float[40] y) <float k = {500}> { a = Mul(x, k) b = Mul(a, a) c = Sqrt(b) y = Tanh(c) }"
    result = halfpixel.to_onnx(parsed(text), precision="fp16")
    assert_parity(parsed(text), result)
    patterns = flags_in(result.notes[0])[1::2]
    assert halfpixel.to_onnx(parsed(text), precision="fp16", keep_fp32=patterns).model == result.model


def test_search_says_why_it_gives_up():
    model = parsed("g (float[N] x) => (float[7,1001] y) <int64[2] s = {7, 1001}> { y = Reshape(x, s) }")
    (note,) = halfpixel.to_onnx(model, precision="fp16").notes
    assert note.startswith("no nodes were looked for that need float32 in place of float16: ONNX Runtime can't run")


@pytest.mark.slow
def test_mask_of_every_layer_is_found_in_one_run():
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    result = halfpixel.to_onnx(path, precision="fp16")
    assert all(f"layer.{number}/attention/self/Add" in result.notes[0] for number in range(6))
    assert set(types_of(result.model, "MatMul")) == {TensorProto.FLOAT16}
    assert_parity(path, result, target="onnxruntime")
