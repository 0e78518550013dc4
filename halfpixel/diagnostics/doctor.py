"""What this machine can do, and the traps in its installation."""

import platform
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata

from halfpixel.convert.api import to_onnx, to_tensorrt
from halfpixel.errors import HalfpixelError
from halfpixel.runtimes.gpu import gpu
from halfpixel.runtimes.onnxruntime import OnnxRuntimeRunner, Provider, onnxruntime
from halfpixel.runtimes.tensorrt.products import Product
from halfpixel.version import __version__

_TINY = {"framework": "torch", "input": "f32[1,1,2,2]", "scale_factor": 2}
# The extra for each kind of source, and the packages that it needs.
_SOURCES = {
    "torch": ("torch", "onnxscript"),
    "transformers": ("transformers",),
    "tensorflow": ("tensorflow", "tf2onnx"),
    "jax": ("jax", "jax2onnx"),
    "tvm": ("apache-tvm",),
    "images": ("pillow",),
}


@dataclass(frozen=True)
class Observation:
    """One line of `doctor`."""

    subject: str
    text: str
    is_warning: bool = False


def examine() -> list[Observation]:
    """The GPU, the runtimes and the frameworks. A runtime is tried, and a framework only looked up."""
    versions = f"{__version__}, on Python {platform.python_version()}, with onnx {_version('onnx')}"
    return [Observation("halfpixel", versions), _gpu(), *_onnxruntime(), *_tensorrt(), *map(_source, _SOURCES)]


def _gpu() -> Observation:
    if gpu() is None:
        return Observation("GPU", "none: engines can be built with TensorRT-RTX, but not run or checked", True)
    return Observation("GPU", str(gpu()))


def _onnxruntime() -> Iterator[Observation]:
    subject = "ONNX Runtime"
    if _version("onnxruntime") and _version("onnxruntime-gpu"):
        trap = "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other"
        yield Observation(subject, f"{trap}; pip uninstall -y onnxruntime onnxruntime-gpu, then install one", True)
    try:
        runtime = onnxruntime()
        yield Observation(subject, f"{runtime.__version__}, with {', '.join(runtime.get_available_providers())}")
        # A provider that is listed may still fail to load.
        if Provider.CUDA.value in runtime.get_available_providers():
            OnnxRuntimeRunner(to_onnx(_TINY).graph, provider=Provider.CUDA)
    except HalfpixelError as error:
        yield Observation(subject, str(error), True)


def _tensorrt() -> Iterator[Observation]:
    subject, installed = "TensorRT", [product for product in Product if product.is_installed]
    if not installed:
        lack = "none, so no engine can be built and no file audited"
        yield Observation(subject, f"{lack}; pip install 'halfpixel[rtx]'", True)
    for product in installed:
        try:
            yield Observation(subject, f"{to_tensorrt(_TINY, builder=product.value).built_with} builds engines")
        except HalfpixelError as error:
            yield Observation(subject, str(error), True)


def _source(extra: str) -> Observation:
    versions = {package: _version(package) or _version(f"{package}-cpu") for package in _SOURCES[extra]}
    if not all(versions.values()):
        return Observation(extra, f"not installed; if needed: pip install 'halfpixel[{extra}]'")
    return Observation(extra, ", ".join(f"{package} {version}" for package, version in versions.items()))


def _version(package: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=package)), None)
