"""Open what the user named as the source's side: a recording, or any source."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from halfpixel.errors import HalfpixelError
from halfpixel.parity.reference.live import LiveReference
from halfpixel.parity.reference.recording import Recording, is_recording
from halfpixel.parity.reference.trials import Reference
from halfpixel.shapes.specs import TensorSpec
from halfpixel.sources.constants import as_flag
from halfpixel.sources.loading import load
from halfpixel.sources.request import Request
from halfpixel.sources.source import Source


@dataclass(frozen=True)
class NamedSource:
    """A source as the user gave it, with its inputs and its pipeline. It may have been loaded already."""

    source: object
    request: Request
    preprocess: object = None

    @property
    def label(self) -> str:
        """What to call it without loading it."""
        return str(self.source) if isinstance(self.source, str | os.PathLike) else type(self.source).__name__

    @property
    def is_loaded(self) -> bool:
        """Whether it was loaded for a conversion, whose result is then what is checked."""
        return isinstance(self.source, Source)

    @property
    def is_recorded(self) -> bool:
        return isinstance(self.source, Recording) or is_recording(self.source)

    def load(self) -> Source:
        """The source itself, to convert."""
        return load(self.source, self.request, self.preprocess)

    def open(
        self, artefact_inputs: Mapping[str, TensorSpec], *, only_given: bool, seed: int, kept: tuple[str, ...] = ()
    ) -> Reference:
        """The reference. An artefact's inputs stand in for undeclared shapes, and it may have `kept` few outputs."""
        source = self.source
        if isinstance(source, str | Path) and is_recording(source):
            source = Recording.load(Path(source))
        if isinstance(source, Recording):
            if self.request.states_inputs or self.request.constants or self.preprocess is not None:
                raise HalfpixelError("a recording has its own inputs, shapes and preprocessing; give those to record")
            return source.only_given() if only_given else source
        if not isinstance(source, Source):
            source = load(
                source, replace(self.request, artefact_inputs=artefact_inputs, keep_outputs=kept), self.preprocess
            )
        notes = []
        if kept and not self.is_loaded:
            notes.append(f"the file was made to keep only {', '.join(kept)}, so no other output is compared")
        return LiveReference(source, only_given=only_given, seed=seed, notes=notes)

    def converting_command(self, reference: Reference) -> str:
        """How to convert it: a command where all that was given has a name, and else a line of Python."""
        source, preprocess = self.source, self.preprocess
        if not (isinstance(source, str | os.PathLike) and isinstance(preprocess, str | os.PathLike | None)):
            pipeline = "" if preprocess is None else ", preprocess=preprocess"
            pinned = ", constants=constants" if self.request.constants else ""
            return f'halfpixel.to_onnx(source, example_inputs{pipeline}{pinned}).save("fixed.onnx")'
        words = ["halfpixel", "convert", reference.label if isinstance(reference, Recording) else os.fspath(source)]
        for spec in reference.declaration.specs.values():
            words += ["--shape", spec.declared]
        for name, value in self.request.constants.items():
            words += ["--constant", as_flag(name, value)]
        if preprocess is not None:
            words += ["--preprocess", os.fspath(preprocess)]
        return shlex.join([*words, "-o", "fixed.onnx"])
