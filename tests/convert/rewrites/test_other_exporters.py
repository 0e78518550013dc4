"""The rewrites on what tf2onnx and PyTorch's TorchScript exporter write."""

import io

import onnx
import pytest

import halfpixel

pytestmark = pytest.mark.slow


def assert_right_and_built(source, shapes):
    result = halfpixel.to_onnx(source, shapes=shapes)
    assert result.rewrites
    assert halfpixel.check(source, result).passed
    halfpixel.to_tensorrt(result)


@pytest.mark.parametrize("name", ["mask", "inverse", "pool"])
def test_tensorflow(name):
    import tensorflow as tf

    functions = {
        "mask": lambda x: tf.reduce_sum(tf.boolean_mask(x, x > 0.5)),
        "inverse": lambda x: tf.linalg.inv(tf.tanh(x[:, 0, :3]) + 3 * tf.eye(3)),
        "pool": lambda x: tuple(tf.nn.max_pool_with_argmax(x, 2, 2, "VALID")),
    }
    assert_right_and_built(tf.function(functions[name]), "f32[1..2,8..24,8..24,3]")


@pytest.mark.filterwarnings("ignore")
def test_masked_assignment_from_torchscript():
    import torch

    class Doubling(torch.nn.Module):
        def forward(self, x):
            y, mask = x.clone(), x > 0.5
            y[mask] = 2 * x[mask]
            return y

    file, axes = io.BytesIO(), {"x": {0: "rows"}}
    torch.onnx.export(Doubling(), (torch.rand(4, 5),), file, dynamo=False, input_names=["x"], dynamic_axes=axes)
    assert_right_and_built(onnx.load_from_string(file.getvalue()), "f32[1..9,5]")
