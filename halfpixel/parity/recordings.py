"""The source's side of a check in a file, for a machine that has no framework.

The file is a NumPy `.npz` archive: a JSON manifest, and the arrays that it names. It holds no pickle.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np

from halfpixel.convert import archives, files
from halfpixel.convert.sites import Place
from halfpixel.errors import HalfpixelError, failing_as
from halfpixel.parity.fingerprints import Fingerprint
from halfpixel.parity.probing import Response
from halfpixel.parity.reference import Probed, Reference, Traced, Trial
from halfpixel.resize.declaration import Declaration
from halfpixel.resize.notation import parse_shape
from halfpixel.resize.shapes import DType
from halfpixel.resize.tables import Table

VERSION = 1
_MANIFEST = "halfpixel_recording"
_PARTS = {kind.__name__: kind for kind in (Trial, Probed, Traced, Place, Fingerprint, Response, Table)}


@dataclass
class Recording:
    label: str
    declaration: Declaration
    is_real: bool
    notes: list[str]
    _trials: list[Trial] = dataclasses.field(repr=False)

    @classmethod
    def of(cls, reference: Reference) -> Recording:
        trials = [replace(trial, trace=reference.trace(trial)) for trial in reference.trials()]
        return cls(reference.label, reference.declaration, reference.is_real, reference.notes, trials)

    @classmethod
    def load(cls, path: Path) -> Recording:
        arrays = archives.read_npz(path)
        with failing_as(f"{path} is not a recording from halfpixel record"):
            manifest = json.loads(arrays[_MANIFEST].tobytes())
            if manifest["version"] > VERSION:
                raise HalfpixelError(
                    f"{path} is in format {manifest['version']}, from a later halfpixel; upgrade this one"
                )
            declaration = Declaration.of({name: parse_shape(text) for name, text in manifest["inputs"].items()})
            return cls(
                manifest["source"], declaration, manifest["real"], manifest["notes"], _read(manifest["trials"], arrays)
            )

    def save(self, path: files.AnyPath) -> None:
        arrays: dict[str, np.ndarray] = {}
        manifest = {
            "version": VERSION,
            "source": self.label,
            "inputs": {name: str(spec) for name, spec in self.declaration.specs.items()},
            "real": self.is_real,
            "notes": self.notes,
            "trials": _write(self._trials, arrays),
        }
        arrays[_MANIFEST] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
        path = files.destination(path)
        with files.staging(path) as folder:
            np.savez(folder / "recording.npz", **arrays)  # type: ignore[arg-type]
            files.publish(folder / "recording.npz", path)

    def limited(self, *fixed_by_recording: Any, only_given: bool) -> Recording:
        if any(option is not None for option in fixed_by_recording):
            raise HalfpixelError("a recording has its own inputs, shapes and preprocessing; give those to record")
        trials = [trial for trial in self._trials if not only_given or trial.label.startswith("given")]
        return replace(self, notes=list(self.notes), _trials=trials)

    def trials(self) -> Iterator[Trial]:
        return iter(self._trials)

    def trace(self, trial: Trial) -> list[Traced]:
        return trial.trace


def is_recording(source: Any) -> bool:
    return isinstance(source, str | Path) and _MANIFEST + ".npy" in archives.members(Path(source))


def _write(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """JSON, in which whatever JSON lacks is an object with a `kind`."""
    if isinstance(value, np.ndarray):
        name = f"array_{len(arrays)}"
        # The .npy format has no bfloat16.
        arrays[name] = value.astype(np.float32) if value.dtype == DType.BF16.numpy else value
        return {"kind": "array", "name": name, "dtype": value.dtype.name}
    if isinstance(value, Enum):
        return {"kind": "dtype", "name": str(value)}
    if dataclasses.is_dataclass(value):
        parts = {field.name: _write(getattr(value, field.name), arrays) for field in dataclasses.fields(value)}
        return {"kind": type(value).__name__, **parts}
    if isinstance(value, dict):
        return {"kind": "dict", "items": [[key, _write(item, arrays)] for key, item in value.items()]}
    if isinstance(value, tuple):
        return {"kind": "tuple", "items": list(value)}
    return [_write(item, arrays) for item in value] if isinstance(value, list) else value


def _read(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    match value:
        case list():
            return [_read(item, arrays) for item in value]
        case {"kind": "array"}:
            return arrays[value["name"]].astype(DType.named(value["dtype"]).numpy, copy=False)
        case {"kind": "dtype"}:
            return DType.named(value["name"])
        case {"kind": "dict"}:
            return {key: _read(item, arrays) for key, item in value["items"]}
        case {"kind": "tuple"}:
            return tuple(value["items"])
        case {"kind": kind, **parts}:
            return _PARTS[kind](**{str(name): _read(part, arrays) for name, part in parts.items()})
    return value
