"""Where a framework has changed what we rely on, the error names its version. Nothing goes on in silence."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import halfpixel
from halfpixel.sources.torch.internals import patches, torchlib

pytestmark = pytest.mark.slow


def names_version(package):
    return pytest.raises(
        halfpixel.UnavailableError, match=f"{package.__name__} {package.__version__[:3]}.* has changed"
    )


def test_each_patch_of_pytorch_does_what_it_is_for_and_is_undone():
    before = dict(vars(torch.compiler))
    patches.require_working_patches.__wrapped__()
    assert vars(torch.compiler) == before


def test_patches_are_tested_on_a_release_that_is_new_to_us(monkeypatch):
    monkeypatch.setattr(torch, "cond", lambda truth, then, otherwise, operands: then(*operands))
    monkeypatch.setattr(torch, "__version__", "9.0.0")
    patches.require_working_patches.cache_clear()
    with pytest.raises(halfpixel.UnavailableError, match=r"torch 9\.0\.0 has changed how torch\.cond"):
        halfpixel.to_onnx(nn.ReLU(), shapes="f32[4]")


def test_registry_that_has_moved(monkeypatch):
    monkeypatch.delattr("torch.onnx._internal.exporter._registration.ONNXRegistry.get_decomps")
    torchlib.translation_of.cache_clear()
    with names_version(torch):
        halfpixel.to_onnx(nn.ReLU(), shapes="f32[4]")


def test_program_tells_where_each_resize_was():
    class Head(nn.Module):
        def forward(self, x):
            return functional.interpolate(x, size=9)

    program = torch.export.export(nn.Sequential(nn.ReLU(), Head()), (torch.rand(1, 1, 4),))
    (resize,) = halfpixel.check(program, halfpixel.to_onnx(program), target="onnxruntime").backends[0].resizes
    assert resize.path == "1"
    assert resize.line.endswith(f"test_private_api.py:{Head.forward.__code__.co_firstlineno + 1}")


def test_compiled_and_parallel_wrappers_are_taken_off():
    (decision,) = halfpixel.explain(nn.DataParallel(torch.compile(nn.Sequential(nn.Upsample(9)))), shapes="1x1x4")
    assert decision.place.path == "0"


def test_jax_resize_that_gets_past_the_hook(monkeypatch):
    import jax

    from halfpixel.sources.jax import internals

    internals._require_interception.cache_clear()
    monkeypatch.setattr(jax.image, "scale_and_translate", lambda x, *arguments: x)
    with names_version(jax):
        halfpixel.to_onnx(lambda x: jax.image.resize(x, (9,), "linear"), shapes="f32[4]")


def test_tf2onnx_without_its_loader(monkeypatch):
    import tensorflow as tf
    import tf2onnx

    monkeypatch.delattr("tf2onnx.tf_loader.tf_optimize")
    with names_version(tf2onnx):
        halfpixel.to_onnx(tf.function(lambda x: x + 1), shapes="f32[4]")


def test_tvm_that_names_its_kernels_otherwise(monkeypatch):
    import tvm
    from tvm import relax

    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType([1, 1, 4, 4], "float32"))
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(relax.op.image.resize2d(x, (9, 9))))
    monkeypatch.setattr("halfpixel.sources.relax.internals._KERNELS", ("interpolate",))
    with names_version(tvm):
        halfpixel.record(builder.get())


def test_pytorch_below_the_bound_is_named_before_tracing(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.8.0+cu126")
    with pytest.raises(halfpixel.UnavailableError, match=r"2\.8\.0.* needs 2\.9 or later"):
        halfpixel.to_onnx(nn.Upsample(size=9), shapes="f32[1,1,4]")
