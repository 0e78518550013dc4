"""Real inputs from files: `.npz`, `.npy`, Polygraphy's JSON, and images."""

import base64
import io
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from halfpixel import archives, files
from halfpixel.errors import HalfpixelError, failing_as
from halfpixel.sources.images import ImageFile, is_image

# One set of a model's arguments, by name or by position. They are any framework's tensors, and may be nested.
Examples = Mapping[str, object] | tuple[object, ...]


def _is_input_file(path: Path) -> bool:
    """Whether a file in a folder counts as inputs. JSON files seldom are, so those count only when they are named."""
    return path.suffix.lower() in (".npy", ".npz") or is_image(path)


def files_in(path: Path) -> list[Path]:
    """The file itself, or those in a folder. Links are followed, and a folder that several lead to counts once."""
    # Path.is_dir raises on a name that is too long for a file.
    if not os.path.isdir(path):  # noqa: PTH112
        return [path]
    found, seen = [], set()
    for folder, subfolders, names in os.walk(path, onerror=_refuse_folder, followlinks=True):
        if Path(folder).resolve() in seen:
            subfolders.clear()
            continue
        seen.add(Path(folder).resolve())
        # Hidden files are a system's own, such as macOS's `._photo.jpg`.
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        found += [Path(folder, name) for name in names if not name.startswith(".")]
    return sorted(filter(_is_input_file, found))


def _refuse_folder(error: OSError) -> None:
    raise HalfpixelError(f"{error.filename} can't be read: {error.strerror}; check the path") from error


def named_sets_of(example_inputs: object) -> dict[str, Examples]:
    """The API's `example_inputs` as whole sets of inputs. Paths are read, and each of their sets is named after one."""
    if example_inputs is None:
        return {}
    if isinstance(example_inputs, Mapping):
        return {"": example_inputs}
    items = tuple(example_inputs) if isinstance(example_inputs, list | tuple) else (example_inputs,)
    paths = [files.expanded(item) for item in items if isinstance(item, str | os.PathLike)]
    if not items or len(paths) < len(items):
        return {"": items}
    named: dict[str, Examples] = {}
    found = [file for path in paths for file in files_in(path)]
    if not found:
        raise HalfpixelError(f"there is no image or input file in {', '.join(map(str, paths))}")
    for path in found:
        sets = _read(path)
        named |= {f"{path}, set {number}" if sets[1:] else str(path): inputs for number, inputs in enumerate(sets, 1)}
    return named


def as_array(value: Any) -> np.ndarray:
    """Any framework's tensor as a NumPy array."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        if str(value.dtype) == "torch.bfloat16":
            return np.asarray(value.float().numpy().astype("bfloat16"))
    with failing_as("an input is not an array"):
        return np.asarray(value)


def read_array(path: Path) -> np.ndarray:
    """The array in a `.npy` file, or an image's pixels as RGB."""
    files.require_content(path)
    if path.suffix.lower() != ".npy" and is_image(path):
        return ImageFile(path).pixels()
    with failing_as(f"{path} is not a plain array from numpy.save"):
        # Mapping the file checks its length before anything is allocated.
        return _native(np.array(np.lib.format.open_memmap(path, mode="r")))


def _read(path: Path) -> list[Examples]:
    """The sets of inputs in one file. Only Polygraphy's may hold several."""
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return [(read_array(path),)]
    if suffix == ".npz":
        arrays = {name: _native(array) for name, array in archives.read_npz(path).items()}
        is_positional = list(arrays) == [f"arr_{position}" for position in range(len(arrays))]
        return [tuple(arrays.values()) if is_positional else arrays]
    if is_image(path):
        return [(ImageFile(path),)]
    if suffix != ".json":
        raise HalfpixelError(f"{path} is no file of inputs; give .npz, .npy, Polygraphy's .json, or an image")
    files.require_content(path)
    with failing_as(f"{path} is not a file from Polygraphy's --save-inputs"):
        sets: list[Examples] = [
            {name: _decoded(entry) for name, entry in feed.items()} for feed in json.loads(path.read_bytes())
        ]
    if not sets:
        raise HalfpixelError(f"{path} holds no inputs")
    return sets


def _decoded(entry: dict[str, Any]) -> np.ndarray:
    """One array of Polygraphy's JSON. Its own reader would unpickle PyTorch tensors."""
    if "array" not in entry:
        raise HalfpixelError("a Polygraphy input is a pickled tensor, which could run code; save NumPy arrays instead")
    return _native(np.lib.format.read_array(io.BytesIO(base64.b64decode(entry["array"])), allow_pickle=False))


def _native(array: np.ndarray) -> np.ndarray:
    """The array in this machine's byte order, which is all that the runtimes take."""
    return array.astype(array.dtype.newbyteorder("="), copy=False)
