"""What "auto" stands for: the preprocessing and the postprocessing of the library that a model comes from.

Each module reads one library's settings, and calls its code as the reference. None imports its library before it has
met one of that library's objects.
"""

from typing import Any, Protocol

import onnx_ir as ir

from halfpixel.errors import HalfpixelError
from halfpixel.sources.libraries import timm, torchvision, transformers, ultralytics
from halfpixel.sources.onnx.ultralytics import has_written
from halfpixel.sources.postprocessing.postprocessors import Postprocessor


class Library(Protocol):
    """The stages of one library's models."""

    def preprocessing(self, model: Any) -> object:
        """The model's image processor, its transforms, or the steps of a pipeline."""

    def postprocessing(self, model: Any, processor: object) -> Postprocessor:
        """What follows the model. `processor` is the image processor in front of it, if the user has given one."""


_BY_PACKAGE: dict[str, Library] = {
    "ultralytics": ultralytics,
    "transformers": transformers,
    "torchvision": torchvision,
}


def library_of(model: object, option: str) -> Library:
    """The library whose class the model is or derives from. `option` is the argument that says "auto"."""
    if isinstance(model, ir.Model) and has_written(model):
        return ultralytics
    packages = [kind.__module__.partition(".")[0] for kind in type(model).__mro__]
    if "timm" in packages and hasattr(model, "pretrained_cfg"):
        return timm
    for package in packages:
        if package in _BY_PACKAGE:
            return _BY_PACKAGE[package]
    raise HalfpixelError(
        f"{option} 'auto' is for the models of transformers, timm, torchvision and Ultralytics, and for ONNX files "
        f"from Ultralytics; for others give {'a pipeline' if option == 'preprocess' else 'the steps'}"
    )
