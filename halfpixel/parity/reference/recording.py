"""The source's side of a check in a file, for a machine that has no framework.

The file is a NumPy `.npz` archive: a JSON manifest, and the arrays that it names. It holds no pickle.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from halfpixel import archives, files
from halfpixel.errors import HalfpixelError, failing_as
from halfpixel.parity.compare.layers import TracedTensor
from halfpixel.parity.reference import recording_format as stored
from halfpixel.parity.reference.recording_codec import Reader, Writer
from halfpixel.parity.reference.trials import Reference, Trial
from halfpixel.shapes.declaration import Declaration
from halfpixel.shapes.notation import parse_shape


@dataclass
class Recording:
    """What a source did on each trial's inputs. `check` takes it, or its file, in place of the source.

    Attributes:
        label: The source's name.
        declaration: The shapes that it was recorded for.
        is_real: False where a formula stood in for a kernel that couldn't run.
        notes: Remarks for the report, such as a size that was left out.
    """

    label: str
    declaration: Declaration
    is_real: bool
    notes: list[str]
    _trials: list[Trial] = field(repr=False)

    @classmethod
    def of(cls, reference: Reference) -> Recording:
        """Run every trial of `reference`, and keep its inner tensors too."""
        trials = [replace(trial, trace=reference.trace(trial)) for trial in reference.trials()]
        return cls(reference.label, reference.declaration, reference.is_real, reference.notes, trials)

    @classmethod
    def load(cls, path: Path) -> Recording:
        """Open the recording that was saved at `path`."""
        arrays = archives.read_npz(path)
        with failing_as(f"{path} is not a recording from halfpixel record"):
            document = json.loads(arrays[stored.MANIFEST].tobytes())
            if document["version"] > stored.VERSION:
                raise HalfpixelError(
                    f"{path} is in format {document['version']}, from a later halfpixel; upgrade this one"
                )
            manifest = stored.Manifest.model_validate(document)
            declaration = Declaration.of({name: parse_shape(text) for name, text in manifest.inputs.items()})
            trials = [Reader(arrays).trial(entry) for entry in manifest.trials]
        return cls(manifest.source, declaration, manifest.real, manifest.notes, trials)

    def save(self, path: files.AnyPath) -> None:
        """Write the recording to `path`, whole or not at all."""
        writer = Writer()
        manifest = stored.Manifest(
            source=self.label,
            inputs={name: str(spec) for name, spec in self.declaration.specs.items()},
            real=self.is_real,
            notes=self.notes,
            trials=[writer.trial(trial) for trial in self._trials],
        )
        # Python's own JSON keeps a fill value of NaN, which pydantic would write as null.
        document = np.frombuffer(json.dumps(manifest.model_dump()).encode(), np.uint8)
        path = files.destination(path)
        with files.staging(path) as folder:
            np.savez(folder / "recording.npz", **writer.arrays, **{stored.MANIFEST: document})  # type: ignore[arg-type]
            files.publish(folder / "recording.npz", path)

    def for_check(self, *, only_given: bool) -> Recording:
        """A copy to which a check may add its notes. With `only_given` it has no seeded trial."""
        trials = [trial for trial in self._trials if trial.is_given or not only_given]
        return replace(self, notes=list(self.notes), _trials=trials)

    def trials(self) -> Iterator[Trial]:
        """The recorded trials, in the order in which they were run."""
        return iter(self._trials)

    def trace(self, trial: Trial) -> list[TracedTensor]:
        """The fingerprints of the tensors that the source computed in `trial`."""
        return trial.trace


def is_recording(source: object) -> bool:
    """Whether `source` is the path of a recording, whatever its name ends in."""
    return isinstance(source, str | Path) and f"{stored.MANIFEST}.npy" in archives.members(Path(source))
