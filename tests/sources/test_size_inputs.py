"""Inputs that are sizes or scales: declared with their range, or pinned."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn.functional import adaptive_avg_pool2d, adaptive_max_pool2d, interpolate

import halfpixel
from halfpixel.testing import assert_parity
from tests.support import assert_close, command, noise, parsed, run

pytestmark = pytest.mark.slow
MASKS = noise(1, 2, 16, 16)
SHAPES = ["f32[1,2,16,16]", "s64[2] in 12..64"]
BY_FLOAT_SIZE = """g (float[1,2,16,16] masks, float[2] size) => (float[1,2,h,w] y) <int64[2] front = {1, 2}> {
    whole = Cast<to=7>(size)
    sizes = Concat<axis=0>(front, whole)
    y = Resize<mode="linear">(masks, "", "", sizes) }"""
BY_RATIO = """g (float[1,2,16,16] masks, float[1] ratio) => (float[1,2,h,w] y) <float[2] ones = {1, 1}> {
    scales = Concat<axis=0>(ones, ratio, ratio)
    y = Resize<mode="linear">(masks, "", scales) }"""


class ToSize(nn.Module):
    def forward(self, masks, size):
        size = size.to(torch.int64)
        return interpolate(masks, (size[0], size[1]), mode="bilinear")


class ByRatio(nn.Module):
    def forward(self, ratio, masks, gain=1.0):
        return gain * (masks if ratio == 1 else interpolate(masks, scale_factor=float(ratio), mode="bilinear"))


def resized(**amount):
    return interpolate(torch.from_numpy(MASKS), mode="bilinear", **amount)


def input_names(result):
    return [value.name for value in result.model.graph.input]


@pytest.mark.parametrize(
    ("source", "examples"), [(ToSize(), None), (ToSize(), (MASKS, np.float32([30, 45]))), (parsed(BY_FLOAT_SIZE), None)]
)
def test_declared_range_reaches_the_profile_and_the_check(source, examples):
    engine = halfpixel.to_tensorrt(source, examples, shapes=SHAPES)
    assert "--minShapes=size:12x12 --optShapes=size:38x38 --maxShapes=size:64x64" in engine.trtexec()
    assert_close(run(engine.onnx, MASKS, np.int64([51, 17])), resized(size=(51, 17)))
    report = assert_parity(source, engine.onnx.model, examples)
    trials = " ".join(output.trial for output in report.backends[0].outputs)
    assert all(size in trials for size in ("[12,12]", "[64,64]", "[12,64]"))


@pytest.mark.parametrize(
    "resize",
    [
        lambda x, size: interpolate(x, (size // 2).tolist(), mode="bicubic", antialias=True),
        lambda x, size: interpolate(x, (int(size[0]), size[1].item() + 1), mode="area"),
        lambda x, size: adaptive_avg_pool2d(x, (size[0], size[1])),
        lambda x, size: adaptive_avg_pool2d(x, size),
        lambda x, size: adaptive_max_pool2d(x, (size // 4).tolist()),
    ],
    ids=["antialias", "area", "average", "average to the whole tensor", "maximum"],
)
def test_size_may_be_read_from_its_tensor(resize):
    class Reading(nn.Module):
        def forward(self, masks, size):
            return resize(masks, size)

    result = halfpixel.to_tensorrt(Reading(), shapes=SHAPES).onnx
    for size in np.int64([[12, 64], [31, 45], [51, 17]]):
        assert_close(run(result, MASKS, size), resize(torch.from_numpy(MASKS), torch.from_numpy(size)))


def test_graph_that_is_wrong_only_at_the_end_of_the_range_fails():
    clipped = BY_FLOAT_SIZE.replace("{1, 2}>", "{1, 2}, int64 top = {63}>").replace("(front, whole)", "(front, less)")
    clipped = clipped.replace("    sizes =", "    less = Min(whole, top)\n    sizes =")
    wrong = halfpixel.to_onnx(parsed(clipped), shapes=SHAPES)
    assert not halfpixel.check(parsed(BY_FLOAT_SIZE), wrong).passed


@pytest.mark.parametrize(
    ("source", "shapes", "need"),
    [(ToSize(), ["f32[1,2,16,16]", "s64[2]"], "its range"), (parsed(BY_FLOAT_SIZE), None, "integers")],
)
def test_size_without_a_range_is_told_what_to_use(source, shapes, need):
    with pytest.raises(halfpixel.HalfpixelError, match=rf"'size' .* needs {need}.*'s64\[2\] in LOW..HIGH'.*constants="):
        halfpixel.to_tensorrt(source, shapes=shapes)


class ByTensor(nn.Module):
    def forward(self, ratio, masks):
        return interpolate(masks, scale_factor=float(ratio))


@pytest.mark.parametrize("model", [ByRatio(), ByTensor()])
def test_input_whose_value_python_needs_is_told_to_be_pinned(model):
    with pytest.raises(halfpixel.HalfpixelError, match=r"test_size_inputs.py.*--constant ratio="):
        halfpixel.to_onnx(model, (torch.tensor(0.5), MASKS))


@pytest.mark.parametrize("ratio", [0.375, np.float32([0.375]), torch.tensor(0.375)])
@pytest.mark.parametrize("source", [ByRatio(), parsed(BY_RATIO)], ids=["module", "file"])
def test_pinned_input_leaves_the_interface(source, ratio):
    result = halfpixel.to_tensorrt(source, shapes="f32[1,2,16,16]", constants={"ratio": ratio}).onnx
    assert input_names(result) == ["masks"]
    assert_close(run(result, MASKS), resized(scale_factor=0.375))
    assert_parity(source, result, constants={"ratio": ratio})
    assert not halfpixel.check(source, result, constants={"ratio": 0.4}).passed


@pytest.mark.parametrize("examples", [(MASKS,), (MASKS, np.int64([5, 5])), {"masks": MASKS, "size": np.int64([5, 5])}])
def test_examples_may_have_the_pinned_input_or_not(examples):
    result = halfpixel.to_onnx(ToSize(), examples, constants={"size": np.int64([9, 21])})
    assert_close(run(result, MASKS), resized(size=(9, 21)))


def test_saved_program_is_pinned():
    class Scaled(nn.Module):
        def forward(self, gain, masks):
            return interpolate(masks * gain, (9, 21), mode="bilinear")

    program = torch.export.export(Scaled(), (torch.ones(1), torch.from_numpy(MASKS)))
    assert_close(run(halfpixel.to_onnx(program, constants={"gain": 3}), MASKS), 3 * resized(size=(9, 21)))


def test_functions_of_tensorflow_and_jax_are_pinned():
    import jax
    import tensorflow as tf

    def in_jax(x, gain=1.0, side=4):
        return gain * jax.image.resize(x, (1, side, side, 16), "linear")

    in_tensorflow = tf.function(lambda side, x: tf.image.resize(x, (side, side)))
    for source, wanted in ((in_jax, in_jax(MASKS, side=7)), (in_tensorflow, in_tensorflow(7, MASKS))):
        assert_close(run(halfpixel.to_onnx(source, (MASKS,), constants={"side": 7}), MASKS), wanted)


@pytest.mark.parametrize(
    ("constants", "message"),
    [
        ({"ratoi": 1}, "did you mean 'ratio'"),
        ({"ratio": [1, 2]}, r"shape \[2\], and the model takes f32\[1\]"),
        ({"ratio": "half"}, "no number"),
        ({"ratio": 1, "masks": MASKS}, "every input is pinned"),
    ],
)
def test_constant_that_does_not_fit(constants, message):
    with pytest.raises(halfpixel.HalfpixelError, match=message):
        halfpixel.to_onnx(parsed(BY_RATIO), constants=constants)


def test_input_with_a_default_is_pinned_or_heeded():
    model = parsed(BY_RATIO.replace("{1, 1}>", "{1, 1}, float[1] ratio = {0.375}>"))
    pinned, kept = halfpixel.to_onnx(model), halfpixel.to_onnx(model, shapes={"ratio": "f32[1]"})
    assert (input_names(pinned), input_names(kept)) == (["masks"], ["masks", "ratio"])
    assert "pinned to its default" in pinned.notes[0]
    assert_close(run(pinned, MASKS), resized(scale_factor=0.375))
    assert_close(run(kept, MASKS, np.float32([0.75])), resized(scale_factor=0.75))


def test_command_line(tmp_path):
    onnx.save(parsed(BY_RATIO), tmp_path / "theirs.onnx")
    unpinned = command("convert", "theirs.onnx", "-o", "a.onnx", "--no-check", cwd=tmp_path)
    assert (unpinned.returncode, "--constant ratio=VALUE" in unpinned.stderr) == (2, True)
    pinned = command("convert", "theirs.onnx", "-o", "a.onnx", "--constant", "ratio=0.375", cwd=tmp_path)
    assert (pinned.returncode, "Parity passed" in pinned.stdout) == (0, True), pinned.stderr
    assert_close(run(onnx.load(tmp_path / "a.onnx"), MASKS), resized(scale_factor=0.375))
