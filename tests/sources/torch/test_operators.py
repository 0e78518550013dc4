"""Operators whose own translations are wrong, missing or not built. Eager PyTorch is the oracle, at varying sizes."""

import math
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves
from torchvision import ops

import halfpixel
from tests.rewriting import as_list
from tests.support import ROOT, command_here, run, session

SHAPE = "f32[1..3,3,4..20,4..20]"
SIZES = [(1, 3, 4, 4), (2, 3, 7, 20), (3, 3, 17, 8)]
WEIGHTS = torch.randn(4, 3, 3, 3, generator=torch.Generator().manual_seed(0))
BOXES = torch.tensor([[0, 0.5, 1, 3, 3.5], [0, -2, 1, 15.5, 9]])


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def changed(x, index, value):
    y = x.clone()
    y[index] = value
    return y


def bins(x):
    return (x.abs() * 7).long() % 3


def attention(x, as_floats):
    mask = (x @ x.mT > 0) & (x[..., :1] > 0)
    return F.scaled_dot_product_attention(x, x, x, torch.where(mask, 0, -math.inf) if as_floats else mask, scale=-0.01)


def own_kernels(x, convolve, **options):
    kernels = WEIGHTS[None, :3] * x.mean((2, 3))[:, None, :, None, None]
    return convolve(x.flatten(0, 1)[None], kernels.flatten(0, 1), groups=x.shape[0], **options)


def unpooled(x, **window):
    pooled, indices = F.max_pool2d(x, 2, return_indices=True, **window)
    return F.max_unpool2d(pooled, indices, 2, output_size=x.shape[2:], **window), indices


def low_frequencies(x):
    spectrum = torch.fft.rfft2(x)
    kept = changed(torch.zeros_like(spectrum), np.s_[..., :2, :2], spectrum[..., :2, :2] * (1 + 2j))
    return torch.fft.irfft2(kept, s=x.shape[2:])


def neural_operator(x):
    spectrum, mixed = (
        torch.fft.rfft2(x),
        torch.zeros(x.shape[0], 4, x.shape[2], x.shape[3] // 2 + 1, dtype=torch.cfloat),
    )
    mixed[..., :3, :3] = torch.einsum("bixy,oixy->boxy", spectrum[..., :3, :3], torch.complex(WEIGHTS, 1 - WEIGHTS))
    return torch.fft.irfft2(torch.fft.fftshift(mixed, 2).flip(1), s=x.shape[2:])


def cameras(x):
    return x[..., :4, :4].tanh() + 3 * torch.eye(4).flip(0)


# These are held to each value's own size, on large and small values and on zeros.
ELEMENTWISE = {
    "atan2": lambda x: torch.atan2(x, x.flip(-1)),
    "logsigmoid": F.logsigmoid,
    "log1p": lambda x: x.abs().log1p(),
    "expm1": lambda x: x.clamp(max=80).expm1(),
    "logaddexp": lambda x: torch.logaddexp(x.abs(), x.flip(-1)),
    "logit": lambda x: torch.logit(x, 0.6),
    "hypot": lambda x: (torch.hypot(1e25 * x, x.flip(-1)), torch.hypot(1 / x, x.flip(-1).sqrt())),
    "copysign": lambda x: torch.copysign(x + 1, -x),
    "floor division": lambda x: (x // 0.1, x // -3, 7 // x.abs().clamp(min=0.1)),
    "remainder": lambda x: (x % 0.1, x % -0.3, 5 % (x.abs() + 0.1)),
    "division of integers": lambda x: [(x.long() * 2**26 + 1).div(-3, rounding_mode=m) for m in ("floor", "trunc")],
    "fmax": lambda x: torch.fmax(x.sqrt(), x.flip(-1)),
}
OTHERS = {
    "divisor_override": lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, divisor_override=5),
    "batch statistics": lambda x: F.batch_norm(x, torch.zeros(3), torch.ones(3), training=True),
    "negative padding": lambda x: F.pad(x, (-3, 2, 3, -2), mode="reflect"),
    "output padding beyond the stride": lambda x: F.conv_transpose2d(x, WEIGHTS[:3], dilation=3, output_padding=2),
    "soft labels": lambda x: F.cross_entropy(x, x.flip(1).softmax(1), reduction="none"),
    "rows masked by booleans": lambda x: attention(x, as_floats=False),
    "rows masked by infinities": lambda x: attention(x, as_floats=True),
    "arange of floats": lambda x: torch.arange(0.5, x.shape[3]) * x,
    "logsumexp": lambda x: (100 * x).logsumexp((1, 3)),
    "logcumsumexp": lambda x: (100 * x).logcumsumexp(3),
    "cumprod": lambda x: x.cumprod(2),
    "cummax": lambda x: tuple(x.round().cummax(-1)),
    "median": lambda x: (x.median(), *x.median(2)),
    "median with NaN": lambda x: (x.sqrt().median(1).values, x.sqrt().nanmedian(3, keepdim=True).values),
    "kthvalue": lambda x: tuple(x.kthvalue(3, 3)),
    "quantile": lambda x: x.flatten(1).quantile(torch.tensor([0.02, 0.98]), 1),
    "stable sort": lambda x: tuple(x.round().sort(dim=2, descending=True, stable=True)),
    "searchsorted": lambda x: [torch.searchsorted(x.round().sort()[0], x.round(), right=r) for r in (False, True)],
    "bucketize": lambda x: torch.bucketize(x.round(), torch.tensor([-1.0, 0, 0.5])),
    "scatter_reduce": lambda x: [x.scatter_reduce(1, bins(x), 2 * x, kind) for kind in ("mean", "prod", "amax")],
    "without self": lambda x: [x.scatter_reduce(2, bins(x), -x, k, include_self=False) for k in ("mean", "amin")],
    "scatter from a larger source": lambda x: x.scatter_add(3, bins(x)[:, :2, :3], x),
    "index_add to every row": lambda x: x.transpose(0, 1).index_add(0, torch.arange(3), x.transpose(0, 1), alpha=2),
    "index_reduce": lambda x: x.index_reduce(1, torch.tensor([2, 0, 2]), x + 1, "amax"),
    "nonzero_static": lambda x: torch.nonzero_static(x > 1, size=9),
    "a number by mask": lambda x: changed(x, np.s_[:, :, x[0, 0] < 0], 0.25),
    "rows by mask": lambda x: changed(x, x[..., 0] < 0, x.flip(3)[x[..., 0] < 0].abs().sqrt()),
    "reductions by mask": lambda x: (x[x > 0].sum(), x[x > 0].log().mean(), x.movedim(1, 3)[x[:, 0] > 0].amax(0)),
    "two selections": lambda x: (x[x > 0] - x.flip(3)[x > 0]).abs().mean(),
    "masked_scatter": lambda x: x.masked_scatter(x > 0, x.flip(2)),
    "slice assignment": lambda x: changed(x, np.s_[:, :, 1:-1:2], 1),
    "inverse": lambda x: (cameras(x).inverse(), cameras(x).det(), torch.linalg.solve(cameras(x), x[..., :4, :])),
    "a kernel for each image": lambda x: own_kernels(x, F.conv2d, padding=2, stride=2, dilation=2),
    "transposed too": lambda x: own_kernels(x, F.conv_transpose2d, padding=1, stride=2, output_padding=1),
    "fold": lambda x: F.fold(F.unfold(x, 3, padding=1, stride=2), x.shape[2:], 3, padding=1, stride=2),
    "unpool": unpooled,
    "indices with ceil_mode": lambda x: F.max_pool2d(x, 2, 3, 1, ceil_mode=True, return_indices=True),
    "low frequencies": low_frequencies,
    "neural operator": neural_operator,
    "padded transform": lambda x: torch.fft.ifftn(torch.fft.fft(x), s=(21, 3), norm="forward").abs(),
    "stft": lambda x: torch.stft(x.flatten(1), 16, 4, window=torch.hann_window(16), return_complex=True).abs(),
    "roi_align": lambda x: [ops.roi_align(x, BOXES, (2, 3), 0.5, ratio, ratio > 0) for ratio in (-1, 2)],
    "deform_conv2d": lambda x: ops.deform_conv2d(x, x.repeat(1, 6, 1, 1), WEIGHTS, padding=1),
    "a question about the type": lambda x: x + (x.type() == "torch.FloatTensor"),
    "stacks": lambda x: torch.hstack(torch.atleast_3d(x[0, 0], x[0, 1])),
}


def converted(function, **options):
    result = halfpixel.to_onnx(Calling(function), shapes=SHAPE, **options)
    onnx.checker.check_model(result.model, full_check=True)
    return result


def pairs(function, loaded, x):
    wanted = [y.numpy() for y in tree_leaves(function(torch.from_numpy(x)))]
    found = as_list(run(loaded, x))
    assert [(y.shape, y.dtype) for y in found] == [(y.shape, y.dtype) for y in wanted]
    return zip(found, wanted, strict=True)


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise(name):
    loaded = session(converted(ELEMENTWISE[name]))
    x = np.random.default_rng(0).standard_normal(SIZES[2], np.float32)
    for values in (x, 20 * x, 1e-7 * x, x.round(), (10 * x).round() / 10):
        for found, wanted in pairs(ELEMENTWISE[name], loaded, values):
            np.testing.assert_allclose(found, wanted, rtol=0 if wanted.dtype == np.int64 else 1e-5, atol=1e-30)


@pytest.mark.parametrize("name", OTHERS)
def test_at_varying_sizes(name):
    result, rng = converted(OTHERS[name]), np.random.default_rng(0)
    loaded = session(result)
    for size in SIZES:
        for found, wanted in pairs(OTHERS[name], loaded, rng.standard_normal(size, np.float32)):
            np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-5 * np.nanmax(np.abs(wanted), initial=1))
    report = halfpixel.check(Calling(OTHERS[name]), result)
    assert report.passed, report.cause
    assert not [finding for backend in report.backends for finding in backend.findings]
    halfpixel.to_tensorrt(result)


@pytest.mark.parametrize(
    "name",
    [
        "roi_align",
        "deform_conv2d",
        "low frequencies",
        "fold",
        "inverse",
        "scatter_reduce",
        "rows by mask",
        "scatter from a larger source",
        "stft",
    ],
)
def test_in_half_precision(name):
    result = converted(OTHERS[name], precision="fp16")
    report = halfpixel.check(Calling(OTHERS[name]), result)
    assert report.passed, report.cause
    halfpixel.to_tensorrt(result)


@pytest.mark.parametrize("name", ["unpool", "fold", "scatter from a larger source", "roi_align"])
def test_bfloat16_builds(name):
    halfpixel.to_tensorrt(converted(OTHERS[name], precision="bf16"))


def test_overflow_inside_a_rewrite_keeps_the_whole_operator_wide():
    model = Calling(lambda x: F.fold(F.unfold(30000 * x, 3), x.shape[2:], 3) / 1e4)
    result = halfpixel.to_onnx(model, shapes=SHAPE, precision="fp16")
    assert "--keep-fp32 /Col2Im " in result.notes[0]
    assert halfpixel.check(model, result).passed


def test_coordinates_stay_wide_in_half_precision():
    """At 3,000 pixels, float16 has steps of two."""
    boxes = torch.tensor([[0, 3000.3, 0, 3007.3, 1]])

    def sampled(x):
        shifted = ops.deform_conv2d(x, 0 * x.repeat(1, 2, 1, 1) + 0.25, torch.ones(1, 1, 1, 1))
        return ops.roi_align(shifted, boxes, (1, 7), sampling_ratio=1)

    result = halfpixel.to_onnx(Calling(sampled), shapes="f32[1,1,4,3010]", precision="fp16")
    ((found, wanted),) = pairs(sampled, result, np.random.default_rng(0).random((1, 1, 4, 3010), np.float32))
    assert [node.outputs[0].dtype.name for node in result.graph.graph if node.op_type == "MatMul"] == ["FLOAT16"]
    np.testing.assert_allclose(found, wanted, atol=3e-3)


def test_deformable_convolution_is_valid_for_onnx_runtime_too():
    assert [each.call for each in converted(OTHERS["deform_conv2d"], target="onnxruntime").rewrites] == ["DeformConv"]


def test_every_refused_call_is_named_with_its_line_and_advice():
    def refused(x):
        values = torch.linalg.svdvals(x)
        return values.erfinv(), x.mode(1).values

    with pytest.raises(halfpixel.HalfpixelError) as raised:
        halfpixel.to_onnx(Calling(refused), shapes="f32[2,4,4]")
    heading, *lines = str(raised.value).splitlines()
    first = refused.__code__.co_firstlineno
    assert heading == "3 calls can't be converted:"
    assert [f"test_operators.py:{first + n}:" in line for n, line in zip((1, 2, 2), lines, strict=True)] == [True] * 3
    assert "one_hot" in lines[2]


@pytest.mark.slow
def test_torchvision_may_be_imported_after_a_conversion():
    script = """
import halfpixel, torch
halfpixel.to_onnx(torch.nn.ReLU(), shapes="f32[2]")
from torchvision.ops import DeformConv2d
halfpixel.to_onnx(DeformConv2d(1, 1, 1), shapes=["f32[1,1,4,4]", "f32[1,2,4,4]"])
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0


def test_attention_with_dropout_is_refused():
    with pytest.raises(halfpixel.HalfpixelError, match="drops weights at random"):
        converted(lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.1))


def test_invalid_translation_is_refused(monkeypatch):
    from halfpixel.sources.torch.aten import rules

    monkeypatch.delitem(rules._OPERATOR_RULES, torch.ops.aten.cross_entropy_loss.default)
    with pytest.raises(halfpixel.HalfpixelError, match="invalid ONNX"):
        halfpixel.to_onnx(Calling(OTHERS["soft labels"]), shapes=SHAPE)


def test_commands_list_rewrites_and_what_is_left(tmp_path):
    (tmp_path / "patches.py").write_text(
        "import torch\n"
        "class Model(torch.nn.Module):\n"
        "    def forward(self, x):\n"
        "        y = torch.nn.functional.fold(x, (4, 4), 2, stride=2)\n"
        "        return y.unique(), y.nonzero()\n"
        "model = Model()\n"
    )
    explained = command_here("explain", "patches.py:model", "--shape", "1,4,4", cwd=tmp_path)
    assert "patches.py:4: Col2Im\n  becomes Pad + Add + Transpose: TensorRT has no Col2Im" in explained.stdout
    done = command_here("convert", "patches.py:model", "--shape", "1,4,4", "-o", "m.onnx", "--no-check", cwd=tmp_path)
    assert "Rewrites\n  patches.py:4: Col2Im -> " in done.stdout
    assert done.returncode == 2
    assert "patches.py:5: /Unique: there is no Unique operator; sort and mark" in done.stderr
    assert "has no NonZero, though TensorRT has; keep every row" in done.stdout
