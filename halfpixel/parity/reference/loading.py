"""Open what the user named as the source's side: a recording, or any source."""

import json
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from halfpixel.errors import HalfpixelError
from halfpixel.graph.stages import StoredStages
from halfpixel.parity.reference.live import LiveReference
from halfpixel.parity.reference.recording import Recording, is_recording
from halfpixel.parity.reference.trials import Reference
from halfpixel.shapes.specs import TensorSpec
from halfpixel.sources.constants import as_flag
from halfpixel.sources.loading import GivenSource, stages_in
from halfpixel.sources.source import Source


@dataclass(frozen=True)
class NamedSource(GivenSource):
    """A source as the user gave it to a check. It may be a recording, or have been loaded already."""

    # The options whose values are those that the artefact records.
    remembered: tuple[str, ...] = ()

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

    def with_stages(self, stored: StoredStages) -> "NamedSource":
        """With the stages that an artefact records, unless the user gives others or the source has them in itself."""
        if self.is_loaded or self.is_recorded or not stored.steps:
            return self
        own = stages_in(self.source).steps
        lacking = [option for option in stored.steps if option not in own and getattr(self, option, "") is None]
        remembered: dict[str, Any] = {option: stored.auto.get(option) or stored.steps[option] for option in lacking}
        return replace(self, remembered=tuple(lacking), **remembered)

    def open(
        self, artefact_inputs: Mapping[str, TensorSpec], *, only_given: bool, seed: int, kept: tuple[str, ...] = ()
    ) -> Reference:
        """The reference. An artefact's inputs stand in for undeclared shapes, and it may have `kept` few outputs."""
        source = self.source
        if isinstance(source, str | Path) and is_recording(source):
            source = Recording.load(Path(source))
        if isinstance(source, Recording):
            if self.request.states_inputs or self.request.constants or self._options:
                raise HalfpixelError("a recording has its own weights, inputs, shapes and stages; give those to record")
            return source.only_given() if only_given else source
        if not isinstance(source, Source):
            request = replace(self.request, artefact_inputs=artefact_inputs, keep_outputs=kept)
            source = replace(self, request=request).load()
        notes = []
        if self.remembered:
            notes.append(f"the source is given the {' and '.join(self.remembered)} that the artefact records")
        if kept and not self.is_loaded:
            notes.append(f"the file was made to keep only {', '.join(kept)}, so no other output is compared")
        return LiveReference(source, only_given=only_given, seed=seed, notes=notes)

    def converting_command(self, reference: Reference) -> str:
        """How to convert it: a command where all that was given has a name, and else a line of Python."""
        source, stages = self.source, self._options
        texts = {option: json.dumps(x, default=str) if isinstance(x, dict) else x for option, x in stages.items()}
        if not all(isinstance(each, str | os.PathLike) for each in (source, *texts.values())):
            pipeline = "".join(f", {option}={option}" for option in stages)
            pinned = ", constants=constants" if self.request.constants else ""
            return f'halfpixel.to_onnx(source, example_inputs{pipeline}{pinned}).save("fixed.onnx")'
        words = ["halfpixel", "convert", reference.label if isinstance(reference, Recording) else str(source)]
        for spec in reference.declaration.specs.values():
            words += ["--shape", spec.declared]
        for name, value in self.request.constants.items():
            words += ["--constant", as_flag(name, value)]
        for option, text in texts.items():
            words += [f"--{option}", os.fspath(text)]
        return shlex.join([*words, "-o", "fixed.onnx"])

    @property
    def _options(self) -> dict[str, Any]:
        given = {"weights": self.weights, "preprocess": self.preprocess, "postprocess": self.postprocess}
        return {option: value for option, value in given.items() if value is not None}
