"""Load and run an engine, through Polygraphy. This needs a GPU."""

import ctypes
import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from halfpixel.errors import HalfpixelError, UnavailableError, failing_as
from halfpixel.progress import quietly
from halfpixel.runtimes.gpu import gpu
from halfpixel.runtimes.tensorrt.products import Product
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import Dim, DType, TensorSpec

_TYPES = {"FLOAT": "f32", "HALF": "f16", "BOOL": "pred"}


def without_metadata(content: bytes) -> bytes:
    """Ultralytics puts a length and that many bytes of JSON in front of its engines."""
    end = 4 + int.from_bytes(content[:4], "little")
    with suppress(ValueError):
        if content[4:5] == b"{" and json.loads(content[4:end]) is not None:
            return content[end:]
    return content


class EngineRunner:
    def __init__(self, path: Path, product: Product, plugins: Sequence[Path] = ()) -> None:
        if gpu() is None:
            raise UnavailableError("no GPU")
        self._trt = trt = import_module(product.module)
        self.product = f"{product} {trt.__version__}"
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
            raise HalfpixelError(explain_load_failure(path, self.product, " ".join(messages)))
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

    def profile_for(self, inputs: Tensors) -> int | None:
        for index in range(self.cuda_engine.num_optimization_profiles):
            sizes = [
                pair
                for name in self.inputs
                for pair in zip(inputs[name].shape, self._ranges(name, index), strict=False)
            ]
            if all(low <= size <= high for size, (low, high) in sizes):
                return index
        return None

    def run(self, inputs: Tensors) -> Tensors:
        profile = self.profile_for(inputs)
        if profile is None:
            raise HalfpixelError(
                f"no profile of the engine takes inputs of shapes {[x.shape for x in inputs.values()]}"
            )
        with (
            failing_as("the engine doesn't run"),
            self._runner_class(self.cuda_engine, optimization_profile=profile) as runner,
        ):
            feeds = {name: np.ascontiguousarray(inputs[name]) for name in self.inputs}
            outputs = runner.infer(feeds, check_inputs=False)
            # The runner owns these buffers.
            return {name: np.array(outputs[name]) for name in self.outputs}

    def _ranges(self, name: str, profile: int) -> list[tuple[int, int]]:
        shape = tuple(self.cuda_engine.get_tensor_shape(name))
        smallest, _, largest = self.cuda_engine.get_tensor_profile_shape(name, profile) if -1 in shape else [shape] * 3
        return list(zip(smallest, largest, strict=True))


def explain_load_failure(path: Path, product: str, message: str) -> str:
    said = message.lower()
    if "compute" in said or "incompatible device" in said:
        cause = "was built for another GPU"
    elif "version" in said:
        cause = "was built by another version of TensorRT"
    else:
        cause = "is cut short, or was built by another product"
    return f"{path} {cause}, so {product} can't load it ({message:.300}); build it again on this machine"


def _runner_class(product: Product) -> Any:
    """Polygraphy reads both of these settings from the environment, once."""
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
