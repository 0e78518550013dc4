"""Which TensorRT is installed. Asking doesn't load it."""

from enum import Enum
from importlib.util import find_spec

from halfpixel.errors import HalfpixelError, UnavailableError, suggest

ENGINE_SUFFIXES = (".engine", ".plan", ".trt")


class Product(Enum):
    """One of NVIDIA's two TensorRT packages. They share an API, and neither loads the other's engines."""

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
    """The product of this name, or else TensorRT if it is installed, or else TensorRT-RTX."""
    known = {product.value: product for product in Product} | {"rtx": Product.RTX}
    wanted = known.get(name.lower().replace("_", "-")) if name else None
    if name and not wanted:
        raise HalfpixelError(f"unknown builder '{name}'; {suggest(name, [product.value for product in Product])}")
    for product in [wanted] if wanted else Product:
        if product.is_installed:
            return product
    extra = "gpu" if wanted is Product.TENSORRT else "rtx"
    raise UnavailableError(f"{wanted or 'TensorRT'} is not installed; run: pip install 'halfpixel[{extra}]'")
