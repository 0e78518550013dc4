"""A TVM Relax function made of resizes."""

from tvm import relax

import halfpixel

builder, volume = relax.BlockBuilder(), relax.Var("volume", relax.TensorType([1, 2, 8, 12, 12], "float32"))
with builder.function("main", [volume]):
    builder.emit_func_output(builder.emit(relax.op.image.resize3d(volume, (12, 20, 20), method="cubic")))
module = builder.get()

onnx = halfpixel.to_onnx(module)
onnx.save("volume.onnx")
print(*onnx.resizes, halfpixel.check(module, "volume.onnx"), sep="\n")
