"""Which TensorRT is installed, and whether there is a GPU. Neither question loads TensorRT itself."""

from enum import Enum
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
