"""Load and run an engine, through Polygraphy. This needs a GPU."""

import ctypes
import json
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import numpy as np
import onnx_ir as ir

from halfpixel.errors import HalfpixelError, UnavailableError, failing_as
from halfpixel.graph import onnx_files
from halfpixel.progress import quietly
from halfpixel.runtimes.gpu import require_gpu
from halfpixel.runtimes.tensorrt import builder
from halfpixel.runtimes.tensorrt.options import BuildOptions
from halfpixel.runtimes.tensorrt.products import Product
from halfpixel.shapes.declaration import Declaration, Tensors
from halfpixel.shapes.specs import Dim, DType, TensorSpec

# What a report calls an engine that didn't load.
ENGINE = "TensorRT engine"
# TensorRT's names for the types whose names NumPy doesn't share.
_TYPES = {"FLOAT": "f32", "HALF": "f16", "BOOL": "pred"}


def without_metadata(content: bytes) -> bytes:
    """The engine itself. Ultralytics puts a length and that many bytes of JSON in front of its engines."""
    end = 4 + int.from_bytes(content[:4], "little")
    with suppress(ValueError):
        if content[4:5] == b"{" and json.loads(content[4:end]) is not None:
            return content[end:]
    return content


@dataclass(frozen=True)
class TensorRT:
    """TensorRT as a `Runtime`: it builds an engine for the declared shapes, and loads it."""

    options: BuildOptions
    title: str = ENGINE

    def load(self, model: ir.Model, declaration: Declaration, path: Path | None = None) -> "EngineRunner":
        require_gpu()
        with ExitStack() as cleanup:
            path = path or cleanup.enter_context(onnx_files.on_disk(model))
            engine = Path(cleanup.enter_context(TemporaryDirectory(prefix="halfpixel-")), "model.engine")
            builder.build(model, path, replace(self.options, profiles=[declaration]), engine)
            return EngineRunner(engine, self.options.product, self.options.plugins)


class EngineRunner:
    """An engine's file, loaded by the product that built it, as a `Runner`."""

    def __init__(self, path: Path, product: Product, plugins: Sequence[Path] = ()) -> None:
        device = require_gpu()
        trt = import_module(product.module)
        loader = f"{product} {trt.__version__}"
        self.title = f"{loader} engine on {device}"
        messages: list[str] = []

        class Logger(trt.ILogger):  # type: ignore[misc, name-defined]
            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(trt.ILogger.ERROR):
                    messages.append(message)

        self._logger = Logger()
        if hasattr(trt, "init_libnvinfer_plugins"):
            trt.init_libnvinfer_plugins(self._logger, "")
        self._runtime = trt.Runtime(self._logger)
        for plugin in map(str, map(Path.absolute, plugins)):
            if hasattr(ctypes.CDLL(plugin, ctypes.RTLD_GLOBAL), "getCreators"):
                self._runtime.get_plugin_registry().load_library(plugin)
        self.cuda_engine = self._runtime.deserialize_cuda_engine(without_metadata(path.read_bytes()))
        if self.cuda_engine is None:
            raise HalfpixelError(explain_load_failure(path, loader, " ".join(messages)))
        names = list(map(self.cuda_engine.get_tensor_name, range(self.cuda_engine.num_io_tensors)))
        self.inputs = [name for name in names if self.cuda_engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT]
        self.outputs = [name for name in names if name not in self.inputs]
        self._runner_class = _runner_class(product)

    def specs(self) -> dict[str, TensorSpec]:
        """The inputs, with the ranges of the first profile."""
        specs = {}
        for name in self.inputs:
            kind = self.cuda_engine.get_tensor_dtype(name).name
            dims = tuple(Dim.spanning(np.arange(low, high + 1)) for low, high in self._ranges(name, 0))
            specs[name] = TensorSpec(DType.named(_TYPES.get(kind, kind)), dims)
        return specs

    def takes(self, feeds: Tensors) -> bool:
        return self._profile_for(feeds) is not None

    def run(self, feeds: Tensors) -> Tensors:
        profile = self._profile_for(feeds)
        if profile is None:
            raise HalfpixelError(f"no profile of the engine takes inputs of shapes {[x.shape for x in feeds.values()]}")
        with (
            failing_as("the engine doesn't run"),
            self._runner_class(self.cuda_engine, optimization_profile=profile) as runner,
        ):
            inputs = {name: np.ascontiguousarray(feeds[name]) for name in self.inputs}
            outputs = runner.infer(inputs, check_inputs=False)
            # The runner owns these buffers.
            return {name: np.array(outputs[name]) for name in self.outputs}

    def _profile_for(self, feeds: Tensors) -> int | None:
        """The first optimisation profile that holds these shapes."""
        for profile in range(self.cuda_engine.num_optimization_profiles):
            if all(self._holds(profile, name, feeds[name].shape) for name in self.inputs):
                return profile
        return None

    def _holds(self, profile: int, name: str, shape: Sequence[int]) -> bool:
        return all(low <= n <= high for n, (low, high) in zip(shape, self._ranges(name, profile), strict=False))

    def _ranges(self, name: str, profile: int) -> list[tuple[int, int]]:
        """The smallest and the largest length of each of an input's axes."""
        shape = tuple(self.cuda_engine.get_tensor_shape(name))
        smallest, _, largest = self.cuda_engine.get_tensor_profile_shape(name, profile) if -1 in shape else [shape] * 3
        return list(zip(smallest, largest, strict=True))


def explain_load_failure(path: Path, product: str, message: str) -> str:
    """Why an engine doesn't load. TensorRT gives no code for it, only the `message` in its log."""
    said = message.lower()
    if "compute" in said or "incompatible device" in said:
        cause = "was built for another GPU"
    elif "version" in said:
        cause = "was built by another version of TensorRT"
    else:
        cause = "is cut short, or was built by another product"
    return f"{path} {cause}, so {product} can't load it ({message:.300}); build it again on this machine"


def _runner_class(product: Product) -> Any:
    """Polygraphy's runner. It reads its product and the CUDA runtime's folder from the environment, once."""
    folders = [str(found.parent) for root in sys.path for found in Path(root).glob("nvidia/*/lib/libcudart.so*")]
    environment = {
        "POLYGRAPHY_USE_TENSORRT_RTX": str(int(product is Product.RTX)),
        "LD_LIBRARY_PATH": os.pathsep.join([os.environ.get("LD_LIBRARY_PATH", ""), *folders]),
    }
    with quietly(), mock.patch.dict(os.environ, environment):
        try:
            runner = import_module("polygraphy.backend.trt").TrtRunner
            import_module("polygraphy.cuda").wrapper()
        except Exception as error:
            raise UnavailableError(
                f"Polygraphy finds no CUDA runtime ({error}); run: pip install nvidia-cuda-runtime"
            ) from error
    return runner
