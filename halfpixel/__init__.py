"""Convert models to ONNX and TensorRT with every resize exact, and check parity against the source."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from halfpixel.errors import HalfpixelError, UnavailableError

if TYPE_CHECKING:
    from halfpixel.convert.add_resize import add_resize
    from halfpixel.convert.api import explain, to_onnx, to_tensorrt
    from halfpixel.diagnostics.identification import identify
    from halfpixel.parity.api import check, record

__version__ = "0.1.0"
__all__ = [
    "HalfpixelError",
    "UnavailableError",
    "add_resize",
    "check",
    "explain",
    "identify",
    "record",
    "to_onnx",
    "to_tensorrt",
]

_HOMES = {
    "add_resize": "convert.add_resize",
    "check": "parity.api",
    "explain": "convert.api",
    "identify": "diagnostics.identification",
    "record": "parity.api",
    "to_onnx": "convert.api",
    "to_tensorrt": "convert.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'halfpixel' has no attribute {name!r}")
    return getattr(import_module(f"halfpixel.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
