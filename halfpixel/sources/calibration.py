"""The inputs that a model is calibrated on: a folder of images, or input files. They are read one at a time."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from halfpixel.errors import HalfpixelError, located
from halfpixel.shapes.declaration import Tensors
from halfpixel.sources.examples import INPUT_SUFFIXES, named_sets_of
from halfpixel.sources.source import Source


@dataclass(frozen=True)
class Calibration:
    """The files, in a fixed order."""

    paths: tuple[Path, ...]

    @classmethod
    def parse(cls, given: object) -> Calibration:
        """The API's `calibration`: a folder, a file, or a list of either."""
        listed = [given] if isinstance(given, str | os.PathLike) else given
        if not (isinstance(listed, Sequence) and all(isinstance(each, str | os.PathLike) for each in listed)):
            raise HalfpixelError("calibration must be a folder or a list of input files")
        paths = [file for each in listed for file in _files_in(Path(each).expanduser())]
        if not paths:
            raise HalfpixelError(f"there is no image or input file to calibrate on in {', '.join(map(str, listed))}")
        return cls(tuple(paths))

    def spread(self, count: int) -> Calibration:
        """At most so many of the files, from all over the list."""
        return Calibration(self.paths[:: -(-len(self.paths) // count)])

    def inputs(self, source: Source) -> Iterator[tuple[float, Tensors]]:
        """Each set of inputs, with the share of the files that came before it."""
        for number, path in enumerate(self.paths):
            given = named_sets_of(path).values()
            with located(f"calibrating on {path}"):
                sets = list(map(source.fitted, given))
            yield from ((number / len(self.paths), inputs) for inputs in sets)


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    # Hidden files are a system's own, such as macOS's `._photo.jpg`.
    found = [file for file in path.rglob("*") if not any(part.startswith(".") for part in file.relative_to(path).parts)]
    return sorted(file for file in found if file.suffix.lower() in INPUT_SUFFIXES and file.is_file())
