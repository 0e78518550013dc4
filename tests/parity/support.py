"""Small models, and graphs that are right or wrong for them."""

import io

import onnx
import onnx.parser
import torch

import halfpixel

LETTERBOX = {"resize": {"framework": "opencv"}, "letterbox": [48, 48], "scale": 1 / 255, "layout": "NCHW"}


class Function(torch.nn.Module):
    """A function of one input as a module. `layers` are those that it calls."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function = function
        self.layers = torch.nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x)


def exported(model, x, *, varying=(), outputs=None):
    """What the TorchScript exporter writes. `x` is an input or a shape, and `varying` are its axes."""
    x = x if torch.is_tensor(x) else torch.randn(x)
    axes = {"x": {axis: f"axis_{axis}" for axis in varying}}
    buffer = io.BytesIO()
    torch.onnx.export(
        model.eval(), (x,), buffer, dynamo=False, input_names=["x"], output_names=outputs, dynamic_axes=axes
    )
    return onnx.load_from_string(buffer.getvalue())


def check(source, artefact, *examples, **options):
    return halfpixel.check(source, artefact, examples or None, target="onnxruntime", **options)


def converted_from(other, source, shapes, preprocess=None, precision="fp32", **options):
    """The check of `source` against our conversion of `other`."""
    result = halfpixel.to_onnx(other, shapes=shapes, preprocess=preprocess, precision=precision)
    return check(source, result, preprocess=preprocess, **options)
