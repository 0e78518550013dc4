"""Whole TensorFlow, Keras, JAX and Relax models."""

import numpy as np
import pytest

import halfpixel
from halfpixel.testing import assert_parity
from tests.support import assert_close, noise, run

pytestmark = pytest.mark.slow


def converted(source, examples=None, *, resizes, **options):
    """Builds, and holds each resize and the outputs to the framework."""
    result = halfpixel.to_tensorrt(source, examples, **options).onnx
    report = assert_parity(source, result, examples)
    assert len(result.resizes) == resizes
    assert {resize.status.value for resize in report.backends[0].resizes} == {"passed"}, str(report)
    return result


class TestTensorFlow:
    @pytest.fixture
    def tf(self):
        import tensorflow

        return tensorflow

    @pytest.fixture
    def unet(self):
        import keras
        from keras import layers

        keras.utils.set_random_seed(0)
        image = keras.Input((None, None, 3), name="image")
        fine = layers.Conv2D(4, 3, padding="same")(layers.Resizing(24, 28, "bicubic", antialias=True)(image))
        coarse = layers.Dropout(0.5)(layers.BatchNormalization()(layers.Conv2D(4, 3, 2, padding="same")(fine)))
        merged = layers.Concatenate()(
            [fine, layers.UpSampling2D(interpolation="lanczos3")(coarse), layers.UpSampling2D()(coarse)]
        )
        return keras.Model(image, layers.Resizing(31, 33, "area")(layers.Conv2D(2, 1)(merged)))

    def test_keras_unet_keeps_its_interface(self, unet):
        result = converted(unet, shapes="f32[1..2,20..64,20..64,3]", resizes=3)
        assert [value.name for value in result.model.graph.input] == ["image"]
        assert_close(run(result, x := noise(2, 41, 57, 3)), unet(x))

    def test_files(self, unet, tmp_path):
        unet.save(tmp_path / "unet.keras")
        unet.export(tmp_path / "saved", verbose=False)
        for name in ("unet.keras", "saved"):
            converted(tmp_path / name, shapes="1x40x50x3", resizes=3)

    def test_keras_file_can_run_no_code(self, tmp_path):
        import keras

        keras.Sequential([keras.Input((4,)), keras.layers.Lambda(lambda x: x + 1)]).save(tmp_path / "a.keras")
        with pytest.raises(halfpixel.HalfpixelError, match="safe mode"):
            halfpixel.to_onnx(tmp_path / "a.keras")

    def test_nested_and_compiled_functions(self, tf):
        inner = tf.function(lambda x: tf.image.resize(x, (11, 13), "area"), jit_compile=True)

        @tf.function
        def outer(image):
            return {"a": inner(image), "b": tf.image.resize(image, tf.shape(image)[1:3] // 3 + 1, "nearest")}

        result = halfpixel.to_tensorrt(outer, shapes="f32[1,20..50,20..50,2]").onnx
        x = noise(1, 26, 47, 2)
        wanted = [tf.image.resize(x, (11, 13), "area"), tf.image.resize(x, (9, 16), "nearest")]
        for found, y in zip(run(result, x), wanted, strict=True):
            assert_close(found, y)

    def test_example_alone_fixes_the_shape(self, unet):
        assert converted(unet, (noise(1, 30, 40, 3),), resizes=3).declaration.variables == {}

    @pytest.mark.parametrize("method", ["nearest", "bicubic"])
    def test_raw_uint8_image(self, tf, method):
        converted(tf.function(lambda x: tf.image.resize(x, (15, 17), method)), shapes="u8[20..50,20..50,3]", resizes=1)

    @pytest.mark.parametrize(("method", "count"), [("bilinear", 4), ("nearest", None)])
    def test_tf2onnxs_loop_of_crops_is_repaired(self, tf, method, count):
        import tf2onnx

        crops = tf.function(lambda x, boxes, picks: tf.image.crop_and_resize(x, boxes, picks, (4, 6), method, 2.0))
        signature = [tf.TensorSpec((2, 9, 11, 3)), tf.TensorSpec((count, 4)), tf.TensorSpec((count,), tf.int32)]
        theirs, _ = tf2onnx.convert.from_function(crops, signature)
        shapes = ["f32[2,9,11,3]", f"f32[{count or 'N=1..8'},4] in -0.2..1.2", f"s32[{count or 'N'}] in 0..1"]
        result = converted(theirs, shapes=shapes, resizes=1)
        inputs = noise(2, 9, 11, 3), 1.4 * noise(4, 4) - 0.2, np.int32([1, 0, 0, 1])
        assert_close(run(result, *inputs), crops(*inputs))

    def test_branches(self, tf):
        @tf.function
        def either(x):
            return tf.cond(
                tf.reduce_mean(x) > 0.5,
                lambda: tf.image.resize(x, (5, 7), "gaussian"),
                lambda: tf.image.resize(x, (5, 7), "area"),
            )

        result = halfpixel.to_onnx(either, shapes="f32[1,12,17,2]")
        for x in (noise(1, 12, 17, 2) + shift for shift in (-1, 1)):
            assert_close(run(result, x), either(x))

    @pytest.mark.parametrize("kernel", ["box", "lanczos1", "keyscubic", "gaussian"])
    def test_scale_and_translate(self, tf, kernel):
        @tf.function
        def warp(x):
            return tf.raw_ops.ScaleAndTranslate(
                images=x, size=[9, 30], scale=[0.45, 1.7], translation=[1.5, -3.25], kernel_type=kernel
            )

        converted(warp, shapes="f32[1,20,21,2]", resizes=1)

    @pytest.mark.parametrize("method", ["bilinear", "nearest"])
    def test_crop_and_resize(self, tf, method):
        @tf.function
        def crops(images, boxes):
            return tf.image.crop_and_resize(images, boxes, [1, 0, 1], (7, 5), method, extrapolation_value=-1.0)

        converted(
            crops,
            (noise(2, 13, 17, 3), np.float32([[0, 0, 1, 1], [0.8, -0.2, 0.1, 0.7], [0.2, 0.3, 1.3, 0.6]])),
            resizes=1,
        )

    def test_unconverted_operator_is_refused_by_name(self, tf):
        @tf.function
        def turn(x):
            return tf.raw_ops.ImageProjectiveTransformV3(
                images=x,
                transforms=[[2.0, 0, 0, 0, 2, 0, 0, 0]],
                output_shape=[4, 4],
                fill_value=0.0,
                interpolation="BILINEAR",
            )

        with pytest.raises(halfpixel.HalfpixelError, match="ImageProjectiveTransformV3"):
            halfpixel.to_onnx(turn, shapes="f32[1,8,8,1]")

    def test_plain_tf2onnx_export_is_blamed(self, tf):
        import tf2onnx

        area = tf.function(lambda x: tf.image.resize(x, (5, 7), "area"))
        plain, _ = tf2onnx.convert.from_function(area, [tf.TensorSpec((1, 12, 17, 3))])
        assert "area in the source, nearest in the graph" in halfpixel.check(area, plain).cause


class TestJax:
    @pytest.fixture
    def jax(self):
        import jax

        return jax

    def test_flax_decoder(self, jax):
        from flax import linen, nnx

        class Decoder(nnx.Module):
            def __init__(self):
                self.mix, self.drop = nnx.Conv(3, 4, (3, 3), rngs=nnx.Rngs(0)), nnx.Dropout(0.5, rngs=nnx.Rngs(0))

            def __call__(self, x):
                n, h, w, _ = x.shape
                x = jax.image.resize(self.drop(self.mix(x)), (n, 2 * h, w + 5, 4), "lanczos3")
                return jax.image.resize(x, (n, 9, 11, 4), "cubic")

        class Linen(linen.Module):
            @linen.compact
            def __call__(self, x):
                return jax.image.resize(linen.Conv(2, (1, 1))(x), (1, 22, 5, 2), "nearest")

        decoder = Decoder()
        converted(decoder, shapes="f32[1,10,12,3]", resizes=2)
        converted(decoder, shapes="f32[1..2,8..20,8..20,3]", resizes=2)
        assert not decoder.drop.deterministic
        x = noise(1, 26, 9, 3)
        converted(Linen().bind(Linen().init(jax.random.key(0), x)), (x,), resizes=1)

    def test_no_way_of_calling_escapes(self, jax):
        from jax.image import resize, scale_and_translate

        @jax.jit
        def compiled(x):
            return resize(x, (2, 5, 7), "linear")

        def ways(x):
            warped = scale_and_translate(x, (2, 9, 20), (1, 2), np.float32([0.6, 1.5]), np.float32([1.5, -2]), "cubic")
            return compiled(x), jax.vmap(lambda image: jax.image.resize(image, (7, 4), "area"))(x), warped

        x = noise(2, 12, 17)
        wanted = ways(x)
        result = halfpixel.to_tensorrt(ways, (x,)).onnx
        assert len(result.resizes) == 3
        for found, y, again in zip(run(result, x), wanted, ways(x), strict=True):
            assert_close(found, y)
            assert_close(np.asarray(again), y, 0)


class TestRelax:
    @staticmethod
    def module(*steps):
        from tvm import relax

        builder, x = relax.BlockBuilder(), relax.Var("volume", relax.TensorType([1, 2, 6, 9, 7], "float32"))
        with builder.function("main", [x]):
            y = x
            for step in steps:
                y = builder.emit(step(relax.op, y))
            builder.emit_func_output(y)
        return builder.get()

    CHAIN = (
        lambda op, x: op.image.resize3d(x, (9, 5, 11), method="cubic"),
        lambda op, x: op.permute_dims(x, [0, 2, 3, 4, 1]),
        lambda op, x: op.image.resize3d(
            x, (4, 7, 6), [0.1, 0, -0.2, 0.9, 1, 1.1], "NDHWC", "linear", "tf_crop_and_resize"
        ),
    )

    def test_chain_of_resizes_converts_from_its_file_too(self, tmp_path):
        import tvm

        module = self.module(*self.CHAIN)
        (tmp_path / "module.json").write_text(tvm.ir.save_json(module))
        assert converted(module, resizes=2).model == converted(tmp_path / "module.json", resizes=2).model

    def test_other_operators_are_named_and_the_module_is_still_explained_and_checked(self):
        module = self.module(self.CHAIN[0], lambda op, x: op.nn.relu(x), lambda op, x: op.exp(x))
        with pytest.raises(halfpixel.HalfpixelError, match=r"relax\.exp, relax\.nn\.relu"):
            halfpixel.to_onnx(module)
        (decision,) = halfpixel.explain(module)
        descriptor = decision.to_dict()["descriptor"]
        assert (descriptor["size"], descriptor["method"]) == ([9, 5, 11], "cubic")
        report = halfpixel.check(module, halfpixel.to_onnx(descriptor | {"method": "linear"}))
        assert "cubic (a = -0.75) in the source, linear in the graph" in report.cause
