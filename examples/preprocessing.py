"""A graph that takes the raw image, and feeds the model what Pillow fed it in training, bit for bit."""

import torch

import halfpixel

model = torch.nn.Conv2d(3, 8, 16, stride=16)
steps = {
    "resize": {"framework": "pillow", "resample": "BICUBIC"},
    "shortest_edge": 256,
    "crop": [224, 224],
    "scale": 1 / 255,
    "mean": [0.485, 0.456, 0.406],
    "std": [0.229, 0.224, 0.225],
    "layout": "NCHW",
}
onnx = halfpixel.to_onnx(model, shapes="u8[240..1080,240..1920,3]", preprocess=steps)
onnx.save("raw.onnx")
print(*onnx.resizes, halfpixel.check(model, "raw.onnx", preprocess=steps), sep="\n")
