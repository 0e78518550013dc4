"""Which TensorRT is installed. Asking doesn't load it."""

import sys
from enum import Enum
from importlib.machinery import PathFinder
from pathlib import Path

from halfpixel.errors import HalfpixelError, UnavailableError, suggest


class Product(Enum):
    """One of NVIDIA's two TensorRT packages. They share an API, and neither loads the other's engines."""

    TENSORRT = "tensorrt"
    RTX = "tensorrt-rtx"

    @property
    def module(self) -> str:
        return self.value.replace("-", "_")

    @property
    def is_installed(self) -> bool:
        """Whether it is among the installed packages. A folder of the user's own with that name is not."""
        if self.module in sys.modules:
            return hasattr(sys.modules[self.module], "Builder")
        spec = PathFinder.find_spec(self.module, search_path())
        return spec is not None and spec.origin is not None

    def __str__(self) -> str:
        return "TensorRT" if self is Product.TENSORRT else "TensorRT-RTX"


def search_path() -> list[str]:
    """`sys.path` without the working directory."""
    return [entry for entry in sys.path if Path(entry).resolve() != Path.cwd().resolve() or entry.endswith("-packages")]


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
