"""Inputs that the user pins to one value, and which then leave the interface."""

import ast
import os
from collections.abc import Mapping

import numpy as np

from halfpixel import files
from halfpixel.errors import HalfpixelError, located
from halfpixel.shapes.specs import TensorSpec
from halfpixel.sources.examples import as_array, read_array

# Each pinned input's value, by the model's own name for it.
Constants = Mapping[str, object]

_WORDS = {"true": True, "false": False, "none": None}


def parse_constants(constants: object) -> Constants:
    """The API's `constants`. The path of a `.npy` file is read."""
    if constants is None:
        return {}
    if not isinstance(constants, Mapping):
        raise HalfpixelError("constants must be a dict of values by input name, such as {'ratio': 0.25}")
    return {name: _read(value) for name, value in constants.items()}


def parse_flag(text: str) -> tuple[str, object]:
    """The name and the value in `ratio=0.25`, `size=30,45` or `size=size.npy`."""
    name, _, value = map(str.strip, text.partition("="))
    if not (name and value):
        raise HalfpixelError(f"'{text}' pins no input; write --constant NAME=VALUE, such as ratio=0.25")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, _WORDS.get(value.lower(), value)


def as_flag(name: str, value: object) -> str:
    """What `parse_flag` reads as this name and value."""
    plain = as_array(value).tolist() if hasattr(value, "shape") else value
    return f"{name}={plain!r}"


def as_tensor(name: str, value: object, spec: TensorSpec | None) -> np.ndarray:
    """A pinned value in the type and the shape that its input has. A lone number fills a fixed shape."""
    with located(f"the constant '{name}'"):
        array = as_array(value)
        if array.dtype.kind not in "biufV":
            raise HalfpixelError(f"{value!r} is no number, list of numbers or .npy file")
        if spec is None:
            return array.astype(np.float32) if array.dtype == np.float64 and array is not value else array
        if array.size == 1:
            array = np.full([dim.size or 1 for dim in spec.dims], array.item())
        if array.ndim != spec.rank or any(
            dim.value_for(n) is None for dim, n in zip(spec.dims, array.shape, strict=True)
        ):
            raise HalfpixelError(f"it has the shape {list(array.shape)}, and the model takes {spec}")
        if not (spec.dtype.is_float or all(map(spec.dtype.holds, np.unique(array).tolist()))):
            raise HalfpixelError(f"the model takes {spec}, which can't hold {value}")
        return array.astype(spec.dtype.numpy)


def _read(value: object) -> object:
    is_file = isinstance(value, os.PathLike) or (isinstance(value, str) and value.lower().endswith(".npy"))
    return read_array(files.expanded(str(value))) if is_file else value
