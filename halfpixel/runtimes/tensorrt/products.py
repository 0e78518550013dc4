"""Which TensorRT is installed, and whether there is a GPU. Neither question loads TensorRT itself."""

import ctypes
from dataclasses import dataclass
from enum import Enum
from functools import cache
from importlib.util import find_spec

from halfpixel.errors import HalfpixelError, UnavailableError, suggest


class Product(Enum):
    TENSORRT = "tensorrt"
    RTX = "tensorrt-rtx"

    @property
    def module(self) -> str:
        return self.value.replace("-", "_")

    @property
    def is_installed(self) -> bool:
        return find_spec(self.module) is not None

    def __str__(self) -> str:
        return "TensorRT" if self is Product.TENSORRT else "TensorRT-RTX"


def choose(name: str | None = None) -> Product:
    """`tensorrt` where it is installed, else TensorRT-RTX. A named one never gives way to the other."""
    known = {product.value: product for product in Product} | {"rtx": Product.RTX}
    wanted = name and known.get(name.lower().replace("_", "-"))
    if name and not wanted:
        raise HalfpixelError(f"unknown builder '{name}'; {suggest(name, [product.value for product in Product])}")
    for product in [wanted] if wanted else Product:
        if product.is_installed:
            return product
    extra = "gpu" if wanted is Product.TENSORRT else "rtx"
    raise UnavailableError(f"{wanted or 'TensorRT'} is not installed; run: pip install 'halfpixel[{extra}]'")


@dataclass(frozen=True)
class Gpu:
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
