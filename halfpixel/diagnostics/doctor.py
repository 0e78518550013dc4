"""What this machine can do, and the traps in its installation."""

import platform
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from importlib import metadata

import numpy as np
import onnx.parser

from halfpixel.convert.api import to_onnx, to_tensorrt
from halfpixel.errors import HalfpixelError
from halfpixel.mappings.releases import release
from halfpixel.runtimes.gpu import gpu
from halfpixel.runtimes.onnxruntime import Provider, onnxruntime
from halfpixel.runtimes.runner import Runner
from halfpixel.runtimes.tensorrt.engines import EngineRunner
from halfpixel.runtimes.tensorrt.products import Product
from halfpixel.version import __version__

# cuDNN may load as late as the first Conv.
_TINY = """<ir_version: 10, opset_import: ["": 18]> tiny (float[1,1,2,2] x) => (float[1,1,2,2] y)
    <float[1,1,2,2] weights = {1, 2, 3, 4}, float[4] scales = {1, 1, 2, 2}> {
        sum = Conv(x, weights)
        y = Resize(sum, "", scales)
    }"""
_ONES, _TENS = np.ones((1, 1, 2, 2), np.float32), 10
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
    """The GPU, the runtimes and the frameworks. A runtime is tried, and a framework's version looked up."""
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
            tiny = to_onnx(onnx.parser.parse_model(_TINY))
            _try(Provider.CUDA.load(tiny.graph, tiny.declaration))
            yield Observation(subject, "its CUDA provider runs a Conv")
        elif gpu():
            yield Observation(subject, "it has no CUDA provider; onnxruntime-gpu has one, in its place", True)
    except HalfpixelError as error:
        yield Observation(subject, str(error), True)


def _tensorrt() -> Iterator[Observation]:
    subject, installed = "TensorRT", [product for product in Product if product.is_installed]
    if not installed:
        lack = "none, so no engine can be built and no file audited"
        yield Observation(subject, f"{lack}; pip install 'halfpixel[rtx]'", True)
    for product in installed:
        try:
            engine = to_tensorrt(onnx.parser.parse_model(_TINY), builder=product.value)
            yield Observation(subject, f"{engine.built_with} builds engines")
            if gpu():
                _try(EngineRunner(engine.path, product))
                yield Observation(subject, f"{engine.built_with} loads and runs them")
        except HalfpixelError as error:
            yield Observation(subject, str(error), True)


def _try(runner: Runner) -> None:
    with closing(runner):
        (y,) = runner.run({"x": _ONES}).values()
    if not np.array_equal(y, _TENS * _ONES):
        raise HalfpixelError(f"{runner.title} gives {y.ravel()} for a Conv and a Resize that make {_TENS}")


def _source(extra: str) -> Observation:
    versions = {package: _version(package) or _version(f"{package}-cpu") for package in _SOURCES[extra]}
    if not all(versions.values()):
        return Observation(extra, f"not installed; if needed: pip install 'halfpixel[{extra}]'")
    found = ", ".join(f"{package} {version}" for package, version in versions.items())
    for package, version in versions.items():
        if (oldest := _oldest(package)) and release(str(version)) < release(oldest):
            return Observation(extra, f"{found}; halfpixel needs {package} {oldest} or later", True)
    return Observation(extra, found)


def _oldest(package: str) -> str | None:
    """The lower bound that halfpixel's own metadata states for a package."""
    requirements = [line for found in metadata.distributions(name="halfpixel") for line in found.requires or ()]
    bounds = (re.match(rf"{package}(?:<[\d.]+,)?>=([\d.]+)", line) for line in requirements)
    return next((bound[1] for bound in bounds if bound), None)


def _version(package: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=package)), None)
