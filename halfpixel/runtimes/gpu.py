"""Whether this machine has an NVIDIA GPU. The driver is asked, so no CUDA library is loaded."""

import ctypes
from dataclasses import dataclass
from functools import cache

from halfpixel.errors import UnavailableError


@dataclass(frozen=True)
class Gpu:
    """A device, with its compute capability as major and minor."""

    name: str
    capability: tuple[int, int]

    def __str__(self) -> str:
        return f"{self.name} (compute capability {self.capability[0]}.{self.capability[1]})"


@cache
def gpu() -> Gpu | None:
    """The first GPU that the CUDA driver offers."""
    for library in ("libcuda.so.1", "nvcuda.dll"):
        try:
            driver = ctypes.CDLL(library)
        except OSError:
            continue
        device, major, minor, name = ctypes.c_int(), ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
        if driver.cuInit(0) == 0 and driver.cuDeviceGet(ctypes.byref(device), 0) == 0:
            driver.cuDeviceGetName(name, len(name), device)
            driver.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), device)
            return Gpu(name.value.decode(), (major.value, minor.value))
    return None


def require_gpu() -> Gpu:
    """The GPU, for what can't run without one."""
    device = gpu()
    if device is None:
        raise UnavailableError("no GPU")
    return device
