"""TensorFlow and JAX code that looks at a size."""

import importlib
import re

import numpy as np
import pytest

import halfpixel
from tests.support import assert_close, noise, run, session

pytestmark = pytest.mark.slow
IMAGES = "f32[1,17..130,17..130,2]"
SIDES = [(64, 64), (32, 32), (50, 51), (64, 50), (17, 130)]


@pytest.fixture
def tf():
    import tensorflow

    return tensorflow


def assert_right(function, shapes=IMAGES, sides=SIDES, tolerance=1e-4):
    loaded = session(halfpixel.to_onnx(function, shapes=shapes))
    for x in (noise(1, *pair, 2) for pair in sides):
        assert_close(run(loaded, x), function(x), tolerance, x.shape)


def refusal_of(function, shapes=IMAGES):
    with pytest.raises(halfpixel.HalfpixelError, match=r"test_other_sizes.py:\d+: the model") as error:
        halfpixel.to_onnx(function, shapes=shapes)
    return str(error.value)


def suggested(refusal):
    return re.search("--shape '(.*)'", refusal)[1]


# Each tells a length from a plain number, or reads it as text.
LEAKS = [
    lambda x: x * 2 if isinstance(x.shape[1], int) and x.shape[1] > 100 else x,
    lambda x: x * 2 if type(x.shape[1]) is int else x,
    lambda x: x * {"50": 2.0}.get(f"{x.shape[1]}", 1.0),
    lambda x: x * {"50": 2.0}.get(str(x.shape[1]), 1.0),
]


@pytest.mark.parametrize("framework", ["tensorflow", "jax"])
class TestConfirming:
    @pytest.fixture
    def as_model(self, framework):
        module = importlib.import_module(framework)
        return module.function if framework == "tensorflow" else module.jit

    @pytest.mark.parametrize("function", LEAKS)
    def test_code_that_tells_a_traced_length_from_a_number_is_refused(self, as_model, function):
        with pytest.raises(halfpixel.HalfpixelError, match=r"the model|than its trace"):
            halfpixel.to_onnx(as_model(function), shapes=IMAGES)

    def test_result_says_how_many_sizes_were_confirmed(self, as_model):
        assert halfpixel.to_onnx(as_model(lambda x: x * 2 if x.shape[1] != 0 else x), shapes=IMAGES).confirmed_sizes > 1


class TestTensorFlow:
    def test_branch_is_refused_and_the_function_stays_as_it_was(self, tf):
        @tf.function
        def shrink(x):
            if x.shape[1] == 64 and x.shape[2] == 64:
                return x[:, :32, :32]
            return tf.image.resize(x, (32, 32))

        assert_right(shrink, suggested(refusal_of(tf.function(lambda x: shrink(x)))), [(65, 64), (130, 17)])
        assert_close(shrink(x := noise(1, 64, 64, 2)).numpy(), x[:, :32, :32], 0)

    def test_branch_in_a_layer_on_an_inner_tensor(self, tf):
        import keras

        class Gate(keras.layers.Layer):
            def call(self, x):
                return x * 2 if tuple(x.shape[1:3]) == (25, 9) else x

        image = keras.Input((None, None, 2))
        assert re.search(
            r"wrong on f32\[1,(49|50),(17|18),2\]",
            refusal_of(keras.Model(image, Gate()(keras.layers.Conv2D(2, 3, 2, "same")(image)))),
        )

    def test_branch_on_a_length_that_we_cannot_follow(self, tf):
        @tf.function
        def function(x):
            tiled = tf.tile(x, [1, 2, 1, 1])
            return tiled + 1 if tiled.get_shape().as_list()[1] == 64 else tiled

        assert "can't be followed" in refusal_of(function)

    def test_resize_that_is_skipped_where_it_does_nothing(self, tf):
        assert_right(tf.function(lambda x: 2 * (x if x.shape[1:3] == (32, 32) else tf.image.resize(x, (32, 32)))))

    def test_code_that_counts_on_none(self, tf):
        @tf.function
        def double(x):
            height = x.shape[1] or tf.shape(x)[1]
            width = x.shape.as_list()[2]
            if width is None:
                width = tf.shape(x)[2]
            return tf.ensure_shape(tf.image.resize(x, (2 * height, 2 * width)), [x.shape[0], None, None, x.shape[3]])

        assert_right(double)

    def test_sizes_are_rounded_as_in_the_eager_model(self, tf):
        def fitted(x):
            return tf.image.resize_with_pad(x, 28, 28)

        loaded = session(halfpixel.to_onnx(tf.function(fitted), shapes="f32[1,32..80,32..80,2]"))
        for x in (noise(1, h, w, 2) for h in range(32, 81, 3) for w in range(32, 81, 4)):
            assert_close(run(loaded, x), fitted(x), 1e-4, x.shape)


class TestJax:
    @pytest.fixture
    def jax(self):
        import jax

        return jax

    def test_branch_is_refused_with_a_declaration_that_works(self, jax):
        def resize(x):
            return jax.image.resize(x, (1, 32, 32, 2), "linear" if x.shape[1] % 16 else "nearest")

        assert_right(resize, suggested(refusal_of(resize)), [(65, 20)])
        assert_right(resize, "f32[1,16*H=2..6,20,2]", [(64, 20), (48, 20)])

    @pytest.mark.parametrize(
        "function", [lambda x: x + 1 if x.shape[1] > x.shape[2] else x, lambda x: x + (x[:, ::2].shape[1] in {25, 9})]
    )
    def test_other_ways_to_ask(self, jax, function):
        assert "Declare only sizes that take one path" in refusal_of(jax.jit(function))

    def test_resize_that_is_skipped_where_it_does_nothing(self, jax):
        assert_right(
            lambda x: np.float32(2) * (x if x.shape[1:3] == (32, 32) else jax.image.resize(x, (1, 32, 32, 2), "linear"))
        )
