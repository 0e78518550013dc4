"""What this machine can do, and the traps in its installation."""

import platform
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata

from halfpixel import __version__
from halfpixel.convert.api import to_onnx, to_tensorrt
from halfpixel.errors import HalfpixelError
from halfpixel.runtimes.gpu import gpu
from halfpixel.runtimes.onnxruntime import CUDA, OnnxRuntimeRunner, onnxruntime
from halfpixel.runtimes.tensorrt.products import Product

_TINY = {"framework": "torch", "input": "f32[1,1,2,2]", "scale_factor": 2}
# The packages that each kind of source needs, and the extra that has them.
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
    subject: str
    text: str
    is_warning: bool = False


def examine() -> Iterator[Observation]:
    yield Observation(
        "halfpixel", f"{__version__}, on Python {platform.python_version()}, with onnx {_version('onnx')}"
    )
    yield Observation(
        "GPU", str(gpu() or "none: engines can be built with TensorRT-RTX, but not run or checked"), gpu() is None
    )
    yield from _onnxruntime()
    yield from _tensorrt()
    for extra, packages in _SOURCES.items():
        versions = {package: _version(package) or _version(f"{package}-cpu") for package in packages}
        found = ", ".join(f"{package} {version}" for package, version in versions.items())
        yield Observation(
            extra, found if all(versions.values()) else f"not installed; if needed: pip install 'halfpixel[{extra}]'"
        )


def _onnxruntime() -> Iterator[Observation]:
    subject = "ONNX Runtime"
    if _version("onnxruntime") and _version("onnxruntime-gpu"):
        remedy = "pip uninstall -y onnxruntime onnxruntime-gpu, then install one"
        yield Observation(
            subject, f"onnxruntime and onnxruntime-gpu are both installed, and overwrite each other; {remedy}", True
        )
    try:
        runtime = onnxruntime()
        yield Observation(subject, f"{runtime.__version__}, with {', '.join(runtime.get_available_providers())}")
        if CUDA in runtime.get_available_providers():
            OnnxRuntimeRunner(to_onnx(_TINY).graph, provider=CUDA)
    except HalfpixelError as error:
        yield Observation(subject, str(error), True)


def _tensorrt() -> Iterator[Observation]:
    installed = [product for product in Product if product.is_installed]
    if not installed:
        yield Observation(
            "TensorRT", "none, so no engine can be built and no file audited; pip install 'halfpixel[rtx]'", True
        )
    for product in installed:
        try:
            yield Observation("TensorRT", f"{to_tensorrt(_TINY, builder=product.value).built_with} builds engines")
        except HalfpixelError as error:
            yield Observation("TensorRT", str(error), True)


def _version(package: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=package)), None)
