"""The source's side of a check in a file, for a machine that has no framework.

The file is a NumPy `.npz` archive: a JSON manifest, and the arrays that it names. It holds no pickle.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from halfpixel import archives, files
from halfpixel.errors import HalfpixelError, failing_as
from halfpixel.graph.stages import StoredStages
from halfpixel.parity.reference import recording_format as stored
from halfpixel.parity.reference.recorded_reruns import RecordedReruns
from halfpixel.parity.reference.recording_codec import Reader, Writer
from halfpixel.parity.reference.trials import Reference, Rejection, Trial
from halfpixel.shapes.declaration import Declaration, Tensors, Values, as_identifier
from halfpixel.shapes.notation import parse_shape
from halfpixel.shapes.specs import TensorSpec
from halfpixel.sources.postprocessing.stage import Postprocessing, recorded_postprocessing


@dataclass
class Recording:
    """What a source did on each trial's inputs. `check` takes it, or its file, in place of the source.

    Attributes:
        label: The source's name.
        declaration: The shapes that it was recorded for.
        is_real: False where a formula stood in for a kernel that couldn't run.
        notes: Remarks for the report, such as a size that was left out.
        rejections: The declared sizes that the source rejects.
        stages: The source's stages. With postprocessing, each trial has the outputs of the network.
    """

    label: str
    declaration: Declaration
    is_real: bool
    notes: list[str]
    rejections: list[Rejection]
    stages: StoredStages
    _trials: list[Trial] = field(repr=False)

    @classmethod
    def of(cls, reference: Reference) -> Recording:
        """Run every trial of `reference`, with all of its reruns."""
        has_answer = recorded_postprocessing(reference.stages, reference.declaration) is not None
        trials = [_recorded(trial, with_branches=reference.hides_resizes) for trial in reference.trials()]
        notes, rejections = list(reference.notes), list(reference.rejections)
        is_real = reference.is_real and not has_answer
        return cls(reference.label, reference.declaration, is_real, notes, rejections, reference.stages, trials)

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
            declaration = Declaration.of({name: _stored_shape(text) for name, text in manifest.inputs.items()})
            trials = [Reader(arrays).trial(entry) for entry in manifest.trials]
        rejections = [Rejection(each.shapes, each.cause, each.batch_sizes) for each in manifest.rejected]
        return cls(manifest.source, declaration, manifest.real, manifest.notes, rejections, manifest.stages, trials)

    def save(self, path: files.AnyPath) -> None:
        """Write the recording to `path`, whole or not at all."""
        writer = Writer()
        manifest = stored.Manifest(
            source=self.label,
            inputs={name: spec.declared for name, spec in self.declaration.specs.items()},
            real=self.is_real,
            stages=self.stages,
            notes=self.notes,
            trials=[writer.trial(trial) for trial in self._trials],
            rejected=[stored.RejectedShapes(**asdict(rejection)) for rejection in self.rejections],
        )
        # Python's own JSON keeps a fill value of NaN, which pydantic would write as null.
        document = np.frombuffer(json.dumps(manifest.model_dump()).encode(), np.uint8)
        path = files.destination(path)
        with files.staging(path) as folder:
            arrays: dict[str, Any] = writer.arrays | {stored.MANIFEST: document}
            # Nearly all jumps are zero.
            np.savez_compressed(folder / "recording.npz", **arrays)
            files.publish(folder / "recording.npz", path)

    def only_given(self) -> Recording:
        """A copy without the random trials."""
        return replace(self, rejections=[], _trials=[trial for trial in self._trials if trial.is_given])

    def trials(self) -> Iterator[Trial]:
        """The recorded trials, in the order in which they were run."""
        return iter(self._trials)

    def trials_at(self, sizes: Sequence[Values]) -> Iterator[Trial]:
        """None: a recording has only the sizes that it was made at."""
        return iter(())

    def trials_again(self, shapes: Collection[str]) -> Iterator[Trial]:
        """None, as for `trials_at`."""
        return iter(())

    def trials_on_pixels(self, names: Collection[str]) -> Iterator[Trial]:
        """None, as for `trials_at`."""
        return iter(())

    def float_graph(self) -> None:
        """None: a recording has no weights."""

    @property
    def postprocessing(self) -> Postprocessing | None:
        """Our formula of the source's postprocessing, which needs no library."""
        return recorded_postprocessing(self.stages, self.declaration)

    @property
    def example(self) -> Tensors | None:
        """The first set of inputs that the user gave."""
        return next((trial.inputs for trial in self._trials if trial.is_given), None)

    @property
    def is_quantised(self) -> bool:
        """False: a recording doesn't say."""
        return False

    @property
    def hides_resizes(self) -> bool:
        """Whether it holds resizes from branches or loops."""
        return any(trial.reruns.branch_resizes for trial in self._trials)


def _recorded(trial: Trial, *, with_branches: bool) -> Trial:
    """The trial without anything that needs the source."""
    resizes = trial.resizes and [
        replace(call, rules=None, is_replaceable=False, reaches=None) for call in trial.resizes
    ]
    return replace(trial, resizes=resizes, reruns=RecordedReruns.of(trial, with_branches=with_branches))


def _stored_shape(text: str) -> TensorSpec:
    """A declared shape. Format 1 holds an exporter's names of dimensions as they were, which may be any text."""
    try:
        return parse_shape(text)
    except HalfpixelError:
        dtype, _, dims = text.removesuffix("]").partition("[")
        names = [dim if dim.isdigit() or dim == "?" else as_identifier(dim) for dim in dims.split(",")]
        return parse_shape(f"{dtype}[{','.join(names)}]")


def is_recording(source: object) -> bool:
    """Whether `source` is the path of a recording, whatever its name ends in."""
    return isinstance(source, str | Path) and f"{stored.MANIFEST}.npy" in archives.members(Path(source))
