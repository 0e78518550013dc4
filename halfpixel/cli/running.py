"""`halfpixel run`: each input file through a model, and its answer to the screen and to files."""

import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from halfpixel import files
from halfpixel.answers import answers_in
from halfpixel.cli import destinations
from halfpixel.cli.screen import Screen
from halfpixel.contents import MODEL_SUFFIXES
from halfpixel.errors import HalfpixelError, UnavailableError, failing_as, located
from halfpixel.running.describing import describe
from halfpixel.running.drawing import drawn
from halfpixel.running.model import Model
from halfpixel.shapes.declaration import Tensors
from halfpixel.sources.examples import files_in, named_sets_of
from halfpixel.sources.images import ImageFile, is_image
from halfpixel.terminal import printable


def require_order(file: Path, inputs: Sequence[Path]) -> None:
    models = [path for path in inputs if path.suffix.lower() in MODEL_SUFFIXES]
    if models and file.suffix.lower() not in MODEL_SUFFIXES:
        raise HalfpixelError(f"the model comes first; did you mean: halfpixel run {models[0]} {file}")


def run_on_files(screen: Screen, model: Model, given: Sequence[Path], output: Path | None, draw: Path | None) -> None:
    """Go through all the inputs, and raise at the end if any could not be run."""
    given = list(map(files.expanded, given))
    inputs = list(dict.fromkeys(file for path in given for file in files_in(path)))
    if not inputs:
        raise HalfpixelError(f"there is no image or input file in {', '.join(map(str, given))}")
    if draw and not (model.task and model.pipeline and all(map(is_image, inputs))):
        raise HalfpixelError("--draw needs images, and a file that was converted with --preprocess and --postprocess")
    is_one = inputs == given[:1]
    arrays, pictures = _destinations(inputs, output, ".npz", is_one), _destinations(inputs, draw, ".png", is_one)
    _require_writable(model, inputs, [*arrays.values(), *pictures.values()])
    destinations.ARRAYS.require_replaceable(*filter(Path.exists, arrays.values()))
    destinations.PICTURE.require_replaceable(*filter(Path.exists, pictures.values()))

    screen.show(printable(f"Running {model.path} on {model.runtime}"))
    failures = 0
    for path in inputs:
        try:
            _run_on(screen, model, path, arrays.get(path), pictures.get(path))
        except HalfpixelError as error:
            if is_one or isinstance(error, UnavailableError):
                raise
            screen.show(printable(f"Error: {error}"), is_error=True)
            failures += 1
    if failures:
        raise HalfpixelError(f"{failures} of {len(inputs)} inputs were not run")


def _run_on(screen: Screen, model: Model, path: Path, arrays: Path | None, picture: Path | None) -> None:
    sets = named_sets_of(path)
    if arrays and len(sets) > 1:
        raise HalfpixelError(f"{path} holds {len(sets)} sets of inputs, and -o saves one for each file")
    for label, inputs in sets.items():
        with located(label):
            outputs = model(**inputs) if isinstance(inputs, Mapping) else model(*inputs)
        lines = describe(outputs, model.task, model.names)
        screen.show("\n".join(map(printable, [label, *(f"  {line}" for line in lines)])))
    if arrays:
        _save(screen, arrays, _as_npz(outputs))
    if picture and model.task:
        image = drawn(ImageFile(path).pixels(), answers_in(outputs, model.task)[0], model.task, model.names)
        content = io.BytesIO()
        # Pillow takes the format from the name.
        content.name = picture.name
        with failing_as(f"{picture} can't be written as an image"):
            image.save(content)
        _save(screen, picture, content.getvalue())


def _destinations(inputs: Sequence[Path], given: Path | None, suffix: str, is_one: bool) -> dict[Path, Path]:
    """Where each input's result goes. Those of several go into a folder, in which they keep their own folders."""
    if given is None:
        return {}
    given = files.expanded(given)
    if is_one and not given.is_dir():
        return {inputs[0]: given}
    if given.is_file() or (given.suffix.lower() in (".npz", suffix) and not given.is_dir()):
        raise HalfpixelError(f"there are several inputs, so {given} must be a folder")
    root = os.path.commonpath([path.absolute().parent for path in inputs])
    # The whole name stays, so that `a.jpg` and `a.png` have a result each.
    return {path: given / f"{os.path.relpath(path.absolute(), root)}{suffix}" for path in inputs}


def _require_writable(model: Model, inputs: Sequence[Path], results: Sequence[Path]) -> None:
    """No result may take the place of an input or of another result."""
    taken = {path.resolve() for path in (model.path, *inputs)}
    for path in results:
        if path.resolve() in taken:
            raise HalfpixelError(f"{path} is an input or another result, and would be lost; choose another name")
        taken.add(path.resolve())


def _as_npz(outputs: Tensors) -> bytes:
    content = io.BytesIO()
    with failing_as("the outputs can't be saved as .npz"):
        np.savez_compressed(content, allow_pickle=False, **outputs)
    return content.getvalue()


def _save(screen: Screen, path: Path, content: bytes) -> None:
    with failing_as(f"{path} can't be written"):
        path.parent.mkdir(parents=True, exist_ok=True)
    files.write(path, content)
    screen.show(printable(f"Wrote {path}"))
