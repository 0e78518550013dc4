"""A PyTorch module for a range of image sizes, to ONNX and to an engine."""

import torch

import halfpixel


class Thumbnail(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = torch.nn.Conv2d(3, 8, 3)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.features(torch.nn.functional.interpolate(image, (32, 32), mode="bicubic", antialias=True))


model = Thumbnail()
onnx = halfpixel.to_onnx(model, shapes="f32[1..4,3,64..256,64..256]")
onnx.save("thumbnail.onnx")
halfpixel.to_tensorrt(onnx).save("thumbnail.engine")
print(*onnx.resizes, halfpixel.check(model, "thumbnail.onnx"), sep="\n")
