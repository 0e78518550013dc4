"""The CUDA runtime, through Polygraphy: a stream, and buffers that are all freed together."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from halfpixel.errors import UnavailableError
from halfpixel.progress import quietly
from halfpixel.runtimes.machine_faults import machine_fault

# Where NVIDIA's wheels keep the runtime, on Linux and on Windows. Polygraphy knows only the places of CUDA 12's.
_RUNTIMES = ("nvidia/*/lib/libcudart.so*", "nvidia/*/bin/**/cudart64_*.dll")


@contextmanager
def calling_cuda() -> Iterator[None]:
    """Polygraphy logs a CUDA error and raises. None of those is a verdict on a model."""
    logger = import_module("polygraphy.logger").G_LOGGER
    try:
        with logger.verbosity(logger.CRITICAL + 1):
            yield
    except import_module("polygraphy.exception").PolygraphyException as error:
        code = str(error).partition(". ")[0]
        raise machine_fault(code) or UnavailableError(f"the GPU fails with {code}; see: halfpixel doctor") from error


def cuda_runtime() -> Any:
    """Polygraphy's `cuda` module, with the runtime loaded."""
    folders = [str(found.parent) for root in sys.path for pattern in _RUNTIMES for found in Path(root).glob(pattern)]
    variable = "PATH" if sys.platform == "win32" else "LD_LIBRARY_PATH"
    search_path = os.pathsep.join([*folders, os.environ.get(variable, "")])
    with quietly(), mock.patch.dict(os.environ, {variable: search_path}):
        cuda = import_module("polygraphy.cuda")
        try:
            with calling_cuda():
                cuda.wrapper()
        except (OSError, UnavailableError) as error:
            raise UnavailableError("there is no CUDA runtime; run: pip install nvidia-cuda-runtime") from error
    return cuda


class DeviceMemory:
    """A stream, and a buffer of bytes for each name. A buffer grows as needed."""

    def __init__(self) -> None:
        self._cuda = cuda_runtime()
        self.stream = self._cuda.Stream()
        self._buffers: dict[str, Any] = {}

    def reserve(self, name: str, size: int) -> int:
        """The address of at least so many bytes. TensorRT takes no null address, even for an empty tensor."""
        if name not in self._buffers:
            self._buffers[name] = self._cuda.DeviceArray.raw((0,))
        return int(self._buffers[name].resize((max(size, 1),)).ptr)

    def write(self, name: str, array: np.ndarray) -> int:
        """Copy a contiguous array to the device, and return its address."""
        address = self.reserve(name, array.nbytes)
        self._copy(address, array.ctypes.data, array.nbytes, self._cuda.MemcpyKind.HostToDevice)
        return address

    def read(self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
        array = np.empty(shape, dtype)
        self._copy(
            array.ctypes.data,
            self._buffers[name].ptr if array.size else 0,
            array.nbytes,
            self._cuda.MemcpyKind.DeviceToHost,
        )
        return array

    def free(self) -> None:
        # After an error, CUDA refuses every later call, and the driver takes the memory back at the end.
        for held in (*self._buffers.values(), self.stream):
            with suppress(UnavailableError), calling_cuda():
                held.free()
        self._buffers.clear()

    def _copy(self, destination: int, source: int, size: int, kind: object) -> None:
        if size:
            self._cuda.wrapper().memcpy(destination, source, size, kind, self.stream.ptr)
            self.stream.synchronize()
