"""A Keras model, which keeps its NHWC interface."""

import keras

import halfpixel

model = keras.Sequential(
    [
        keras.Input((None, None, 3), name="image"),
        keras.layers.Resizing(32, 32, interpolation="area"),
        keras.layers.Conv2D(8, 3),
    ]
)
onnx = halfpixel.to_onnx(model, shapes="f32[1,64..256,64..256,3]")
onnx.save("keras.onnx")
print(*onnx.resizes, halfpixel.check(model, "keras.onnx"), sep="\n")
