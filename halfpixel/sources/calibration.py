"""The inputs that a model is calibrated on: a folder of images, or input files. They are read one at a time."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from halfpixel import files, progress
from halfpixel.errors import HalfpixelError, located
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import DType
from halfpixel.sources.examples import files_in, named_sets_of
from halfpixel.sources.source import Source

# One file in so many is held out, up to this many.
_ONE_HELD_OUT_IN, _MOST_HELD_OUT = 5, 16
# A file's range is far from the others' if its peak is this many times the median's, or as much below it.
_FAR = 8
_MOST_NAMED = 3


@dataclass(frozen=True)
class Calibration:
    """The files to calibrate on, in a fixed order, and those that are `held_out` for the check."""

    paths: tuple[Path, ...]
    held_out: tuple[Path, ...] = ()

    @classmethod
    def parse(cls, given: object) -> Calibration:
        """The API's `calibration`: a folder, a file, or a list of either."""
        listed = [given] if isinstance(given, str | os.PathLike) else given
        if not (isinstance(listed, Sequence) and all(isinstance(each, str | os.PathLike) for each in listed)):
            raise HalfpixelError("calibration must be a folder or a list of input files")
        paths = [file for each in listed for file in files_in(files.expanded(each))]
        for path in paths:
            files.require_content(path)
        if not paths:
            raise HalfpixelError(f"there is no image or input file to calibrate on in {', '.join(map(str, listed))}")
        return cls(tuple(paths))

    def holding_some_out(self) -> Calibration:
        """With a few files from all over the list held out, unless there is only one."""
        total = len(self.paths)
        count = min(max(total // _ONE_HELD_OUT_IN, 1), _MOST_HELD_OUT, total - 1)
        held_out = tuple(self.paths[(2 * number + 1) * total // (2 * count)] for number in range(count))
        rest = tuple(path for path in self.paths if path not in held_out)
        return Calibration(rest, held_out) if rest else self

    def spread(self, count: int) -> Calibration:
        """At most so many of the files, from all over the list."""
        return Calibration(self.paths[:: -(-len(self.paths) // count)])

    def inputs(self, source: Source) -> Iterator[Tensors]:
        for number, path in enumerate(self.paths):
            progress.step(path.name, number, len(self.paths))
            yield from _read(path, source)

    def survey(self, source: Source) -> list[str]:
        """Read every file, so that a bad one is refused before the long work. Returns notes on those that stand out."""
        paths = sorted({*self.paths, *self.held_out})
        peaks: dict[str, dict[Path, float]] = defaultdict(dict)
        for number, path in enumerate(paths):
            progress.step("Reading the calibration files", number, len(paths))
            for inputs in _read(path, source):
                for name, x in inputs.items():
                    if DType.of(x.dtype).is_float:
                        peaks[name][path] = max(_peak(x, path), peaks[name].get(path, 0))
        return [note for name, by_file in peaks.items() for note in _about_outliers(name, by_file)]


def _read(path: Path, source: Source) -> list[Tensors]:
    given = named_sets_of(path).values()
    with located(f"calibrating on {path}"):
        return list(map(source.fitted, given))


def _peak(x: np.ndarray, path: Path) -> float:
    magnitudes = np.abs(x.astype(np.float64))
    if np.isnan(magnitudes).any():
        raise HalfpixelError(f"calibrating on {path}: it holds a NaN; leave it out")
    # An additive mask has infinities.
    return float(magnitudes.max(where=np.isfinite(magnitudes), initial=0))


def _about_outliers(name: str, peaks: dict[Path, float]) -> list[str]:
    usual = float(np.quantile(list(peaks.values()), 0.5, method="lower"))
    far = [path for path, peak in peaks.items() if not usual / _FAR <= peak <= usual * _FAR]
    if not (far and usual):
        return []
    listed = ", ".join(f"{path} reaches {peaks[path]:.3g}" for path in far[:_MOST_NAMED])
    more = f", and {len(far) - _MOST_NAMED} more are as far off" if len(far) > _MOST_NAMED else ""
    return [f"most calibration files reach about {usual:.3g} in '{name}', but {listed}{more}; are they scaled alike?"]
