"""`keep_outputs`, and options that would have no effect."""

import pytest
from click.testing import CliRunner
from torch.nn import functional

import halfpixel
from halfpixel import cli
from halfpixel.testing import assert_parity
from tests.sources.support import Lambda
from tests.support import assert_close, noise, operators, parsed, run

X = (noise(1, 2, 4, 4),)
FILE = """g (float[1,2,4,4] x) => (float[1,2,8,8] large, float[1,2,4,4] a, float[1,2,4,4] b)
    <float[4] scales = {1, 1, 2, 2}> { large = Resize(x, , scales) a = Neg(x) b = Sqrt(x) }"""
MODULE = Lambda(lambda x: {"large": functional.interpolate(x, scale_factor=2), "a": -x, "b": x.sqrt()})


@pytest.mark.parametrize("source", [parsed(FILE), MODULE], ids=["onnx", "torch"])
def test_graph_has_only_these_outputs_and_a_check_knows(source):
    result = halfpixel.to_onnx(source, X, keep_outputs=["b", "a"], output_names=["root"])
    assert [output.name for output in result.model.graph.output] == ["root", "a"]
    assert sorted(operators(result)) == ["Neg", "Sqrt"]
    assert_close(run(result, *X)[0], X[0] ** 0.5)
    assert "keep only b, a" in assert_parity(source, result.model).notes[0]
    with pytest.raises(halfpixel.HalfpixelError, match="no output 'larg' to keep; did you mean 'large'"):
        halfpixel.to_onnx(source, X, keep_outputs="larg")


def in_jax():
    import jax

    return lambda x: {"large": jax.image.resize(x, (1, 9, 9, 4), "cubic"), "a": -x}


def in_tensorflow():
    import tensorflow as tf

    return tf.function(lambda x: {"large": tf.image.resize(x, (9, 9)), "a": -x})


@pytest.mark.slow
@pytest.mark.parametrize("make", [in_jax, in_tensorflow])
def test_resize_behind_a_dropped_output_is_not_missed(make):
    assert_parity(make(), halfpixel.to_onnx(make(), X, keep_outputs=["a"]))
    with pytest.raises(halfpixel.HalfpixelError, match=r"^the model has no output 'larg' to keep"):
        halfpixel.to_onnx(make(), X, keep_outputs="larg")


def test_recording_of_all_outputs_checks_the_kept_ones():
    assert_parity(halfpixel.record(MODULE, X), halfpixel.to_onnx(MODULE, X, keep_outputs=["b"]))


@pytest.mark.parametrize(
    "options",
    [
        "--keep-fp32 Neg",
        "--opset 20",
        "--min-snr 20",
        "--no-check --atol 1",
        "--no-check --seed 1",
        "--no-check --outputs a",
        "--only-given-inputs",
        "--target onnxruntime --builder tensorrt-rtx",
    ],
)
def test_option_that_would_have_no_effect_is_an_error(options, tmp_path):
    (tmp_path / "theirs.onnx").write_bytes(parsed(FILE).SerializeToString())
    files = [str(tmp_path / "theirs.onnx"), "-o", str(tmp_path / "ours.onnx")]
    done = CliRunner().invoke(cli.main, ["convert", *files, *options.split()])
    assert done.exit_code == 2, done.output
    assert not (tmp_path / "ours.onnx").exists()
