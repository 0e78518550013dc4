"""What ONNX Runtime runs and TensorRT wouldn't build is fixed in other people's files, once."""

import numpy as np
import onnx
import pytest

import halfpixel
from halfpixel.testing import assert_parity
from tests.support import assert_close, noise, operators, parsed, run


def fixed(model, *inputs, shapes=None, oracle=None, tolerance=0, **options):
    result = halfpixel.to_tensorrt(model, shapes=shapes, **options).onnx
    onnx.checker.check_model(result.model, full_check=True)
    assert_close(run(result, *inputs), run(oracle or model, *inputs), tolerance)
    assert halfpixel.to_onnx(result.model, shapes=shapes).model == result.model
    return result


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(
    "body",
    [
        "t = Transpose<perm=[0,2,1]>(x) y = Transpose<perm=[0,2,1]>(t)",
        "a = Mul(x, x) b = Sub(a, seven) y = Add(b, x)",
        "a = Div(x, seven) b = Mod(x, seven) y = Max(a, b)",
        "big = Greater(x, seven) y = Where(big, x, seven)",
        "a, b = Split<axis=2, num_outputs=2>(x) y = Concat<axis=2>(b, a)",
        "i = Cast<to=7>(x) n = Neg(i) y = Cast<to=2>(n)",
        "f = Cast<to=1>(x) h = Mul(f, half) u = Cast<to=2>(h) g = Cast<to=1>(u) y = Cast<to=2>(g)",
        "i = ArgMax<axis=0>(x) p = Gather(palette, i) y = Min(p, x)",
    ],
)
def test_uint8_between_layers(body, precision):
    constants = "uint8 seven = {7}, float half = {0.5}, uint8[2] palette = {9, 200}"
    model = parsed(f"g (uint8[2,16,16] x) => (uint8[2,16,16] y) <{constants}> {{ {body} }}")
    fixed(model, noise(2, 16, 16, dtype=np.uint8), precision=precision)


def test_uint8_at_the_ends_is_left_alone():
    model = parsed("g (uint8[4] x) => (uint8[4] y) { f = Cast<to=1>(x) r = Sqrt(f) y = Cast<to=2>(r) }")
    assert operators(fixed(model, noise(4, dtype=np.uint8))) == operators(model)


@pytest.mark.parametrize("ending", ["y = Identity(up)", "y = Add(up, pooled)", "y = Concat<axis=1>(up, pooled)"])
def test_size_behind_padding_to_a_multiple(ending):
    model = parsed(f"""g (float[1,1,H,16] x) => (float[1,c,h,2] y) <int64[1] zero = {{0}}, int64[1] eight = {{8}}> {{
        height = Shape<start=2, end=3>(x)
        negated = Neg(height)
        rest = Mod(negated, eight)
        pads = Concat<axis=0>(zero, zero, zero, zero, zero, zero, rest, zero)
        padded = Pad(x, pads)
        pooled = AveragePool<kernel_shape=[8,8], strides=[8,8]>(padded)
        mean = GlobalAveragePool(pooled)
        sizes = Shape(pooled)
        up = Resize<mode="linear">(mean, "", "", sizes)
        {ending} }}""")
    fixed(model, noise(1, 1, 43, 16), shapes="f32[1,1,33..100,16]", tolerance=1e-6)


@pytest.mark.parametrize("scales", ["scales = Identity(stored)", "scales = Cast<to=10>(wide)"])
def test_scales_that_were_narrowed(scales):
    def doubling(line):
        constants = "float16[4] stored = {15360, 15360, 16384, 16384}, float[4] wide = {1, 1, 2, 2}"
        resize = 'y = Resize<mode="linear">(x, "", scales)'
        return parsed(f"g (float16[1,3,6,6] x) => (float16[1,3,12,12] y) <{constants}> {{ {line} {resize} }}")

    result = fixed(doubling(scales), noise(1, 3, 6, 6, dtype=np.float16), oracle=doubling("scales = Identity(wide)"))
    assert_parity(doubling(scales), result)
