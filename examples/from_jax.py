"""A Flax module. A plain JAX function converts in the same way."""

import jax
from flax import nnx

import halfpixel


class Decoder(nnx.Module):
    def __init__(self) -> None:
        self.mix = nnx.Conv(8, 3, (3, 3), rngs=nnx.Rngs(0))

    def __call__(self, features: jax.Array) -> jax.Array:
        return jax.image.resize(self.mix(features), (1, 48, 48, 3), "lanczos3")


model = Decoder()
onnx = halfpixel.to_onnx(model, shapes="f32[1,14,14,8]")
onnx.save("decoder.onnx")
print(*onnx.resizes, halfpixel.check(model, "decoder.onnx"), sep="\n")
