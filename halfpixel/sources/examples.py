"""Real inputs from files: `.npz`, `.npy`, Polygraphy's JSON, and images."""

import base64
import io
import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from halfpixel import archives, files
from halfpixel.errors import HalfpixelError, failing_as, require

_IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".gif")


def sets_of(examples: Any) -> list[Any]:
    """`example_inputs` as a list of whole sets of inputs. A path, or a list of paths, is read."""
    if examples is None:
        return []
    paths = examples if isinstance(examples, list | tuple) else [examples]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        return [examples]
    return [inputs for path in paths for inputs in _read(Path(path).expanduser())]


def first_of(examples: Any) -> Any:
    return next(iter(sets_of(examples)), None)


def read_array(path: Path) -> np.ndarray:
    files.require_content(path)
    if path.suffix.lower() in _IMAGES:
        pillow = require("PIL.Image", "halfpixel[images]", purpose="reading an image")
        with failing_as(f"{path} is not an image"), pillow.open(path) as image:
            return np.asarray(image.convert("RGB"))
    with failing_as(f"{path} is not a plain array from numpy.save"):
        # Mapping the file checks its length before anything is allocated.
        return _native(np.array(np.lib.format.open_memmap(path, mode="r")))


def _read(path: Path) -> list[Any]:
    suffix = path.suffix.lower()
    if suffix == ".npy" or suffix in _IMAGES:
        return [(read_array(path),)]
    if suffix == ".npz":
        arrays = {name: _native(array) for name, array in archives.read_npz(path).items()}
        is_positional = list(arrays) == [f"arr_{position}" for position in range(len(arrays))]
        return [tuple(arrays.values()) if is_positional else arrays]
    if suffix != ".json":
        raise HalfpixelError(f"{path} is no file of inputs; give .npz, .npy, Polygraphy's .json, or an image")
    files.require_content(path)
    with failing_as(f"{path} is not a file from Polygraphy's --save-inputs"):
        sets = [{name: _decoded(entry) for name, entry in feed.items()} for feed in json.loads(path.read_bytes())]
    if not sets:
        raise HalfpixelError(f"{path} holds no inputs")
    return sets


def _decoded(entry: dict[str, Any]) -> np.ndarray:
    """Polygraphy's own reader would unpickle PyTorch tensors."""
    if "array" not in entry:
        raise HalfpixelError("a Polygraphy input is a pickled tensor, which could run code; save NumPy arrays instead")
    return _native(np.lib.format.read_array(io.BytesIO(base64.b64decode(entry["array"])), allow_pickle=False))


def _native(array: np.ndarray) -> np.ndarray:
    return array.astype(array.dtype.newbyteorder("="), copy=False)
