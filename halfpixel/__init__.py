"""Convert models to ONNX and TensorRT with every resize exact, and check parity against the source."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from halfpixel.errors import HalfpixelError, UnavailableError
from halfpixel.version import __version__ as __version__

if TYPE_CHECKING:
    from halfpixel.convert.add_resize import add_resize
    from halfpixel.convert.api import explain, to_onnx, to_tensorrt
    from halfpixel.convert.decisions import Decision, NativeSettings, Rewrite
    from halfpixel.convert.results import EngineResult, OnnxResult
    from halfpixel.diagnostics.identification import identify
    from halfpixel.parity.api import check, record
    from halfpixel.parity.reference.recording import Recording
    from halfpixel.parity.report import Report
    from halfpixel.parity.report.results import (
        Backend,
        Figures,
        Finding,
        LayerResult,
        OutputResult,
        ResizeResult,
        Role,
        Status,
    )
    from halfpixel.running.model import Model, load
    from halfpixel.running.timing import bench
    from halfpixel.running.timings import Timing, Timings

__all__ = [
    "Backend", "Decision", "EngineResult", "Figures", "Finding", "HalfpixelError", "LayerResult", "Model",
    "NativeSettings", "OnnxResult", "OutputResult", "Recording", "Report", "ResizeResult", "Rewrite", "Role", "Status",
    "Timing", "Timings", "UnavailableError", "add_resize", "bench", "check", "explain", "identify", "load", "record",
    "to_onnx", "to_tensorrt",
]  # fmt: skip

# A module is imported when one of its names is first used, since ONNX takes seconds and `--help` needs none of it.
_MODULES = {
    "convert.add_resize": ("add_resize",),
    "convert.api": ("explain", "to_onnx", "to_tensorrt"),
    "convert.decisions": ("Decision", "NativeSettings", "Rewrite"),
    "convert.results": ("EngineResult", "OnnxResult"),
    "diagnostics.identification": ("identify",),
    "parity.api": ("check", "record"),
    "parity.reference.recording": ("Recording",),
    "parity.report": ("Report",),
    "parity.report.results": (
        "Backend", "Figures", "Finding", "LayerResult", "OutputResult", "ResizeResult", "Role", "Status",
    ),
    "running.model": ("Model", "load"),
    "running.timing": ("bench",),
    "running.timings": ("Timing", "Timings"),
}  # fmt: skip


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"halfpixel.{module}"), name)
    raise AttributeError(f"module 'halfpixel' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
