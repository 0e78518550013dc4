"""Load an engine's file, or say why it doesn't load here."""

import ctypes
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

from halfpixel.contents import split_header
from halfpixel.errors import HalfpixelError, RunnerError, UnavailableError, failing_as, summary
from halfpixel.runtimes.machine_faults import machine_fault
from halfpixel.runtimes.tensorrt.products import Product, search_path


def without_metadata(content: bytes) -> bytes:
    """The engine itself, without any header of Ultralytics'."""
    return content[split_header(content)[1] :]


class LoadedEngine:
    """An `ICudaEngine` with all that must outlive it.

    Attributes:
        trt: The product's module.
        loader: The product and its version.
        engine: The engine.
    """

    def __init__(self, path: Path, product: Product, plugins: Sequence[Path]) -> None:
        self._errors: list[str] = []
        try:
            with mock.patch.object(sys, "path", search_path()):
                self.trt = import_module(product.module)
            self._logger = _logger(self.trt, self._errors)
            self._runtime = self.trt.Runtime(self._logger)
        except Exception as error:
            said = f"{self.errors()}\n{summary(error)}"
            raise machine_fault(said) or UnavailableError(f"{product} doesn't start: {said.strip()}") from error
        self.loader = f"{product} {self.trt.__version__}"
        self._load_plugins(plugins)
        self.engine = self._runtime.deserialize_cuda_engine(without_metadata(path.read_bytes()))
        if self.engine is None:
            said = self.errors()
            raise machine_fault(said) or UnavailableError(f"{self.loader} can't load {path.name}: {_cause(said)}")

    def errors(self) -> str:
        """What TensorRT has logged since this was last asked."""
        said = "\n".join(self._errors)
        self._errors.clear()
        return said

    def failure(self, what: str) -> HalfpixelError:
        """The error for a call that has just failed: the machine's if the log shows that, and else the engine's."""
        said = self.errors()
        return machine_fault(said) or RunnerError(f"{what}: {said or 'TensorRT gave no reason'}")

    def _load_plugins(self, plugins: Sequence[Path]) -> None:
        if hasattr(self.trt, "init_libnvinfer_plugins"):
            self.trt.init_libnvinfer_plugins(self._logger, "")
        for plugin in map(str, map(Path.absolute, plugins)):
            with failing_as("a plugin doesn't load"):
                if hasattr(ctypes.CDLL(plugin, ctypes.RTLD_GLOBAL), "getCreators"):
                    self._runtime.get_plugin_registry().load_library(plugin)


def _logger(trt: Any, errors: list[str]) -> Any:
    class Logger(trt.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.ERROR):
                errors.append(message)

    return Logger()


def _cause(said: str) -> str:
    """Why an engine doesn't load, and what to do. TensorRT gives no code for it, only its words."""
    words, remedy = said.lower(), "build it again on this machine"
    if "plugin" in words:
        cause, remedy = "it needs a plugin", "give its library with --plugins"
    elif "compute" in words or "incompatible device" in words:
        cause = "it was built for another GPU"
    elif "version tag" in words or "version of tensorrt" in words or "library version" in words:
        cause = "it was built by another version"
    else:
        cause = "it is cut short, or was built by another product"
    return f"{cause} ({said:.300}); {remedy}"
