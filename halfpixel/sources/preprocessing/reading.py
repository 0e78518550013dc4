"""`preprocess=` in each of its forms: a mapping, JSON, a file, "auto", an image processor, or transforms."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path

from halfpixel.errors import HalfpixelError, failing_as
from halfpixel.mappings.descriptors import read_document
from halfpixel.sources.preprocessing import torchvision, transformers
from halfpixel.sources.preprocessing.processors import Processor, is_a
from halfpixel.sources.preprocessing.steps import Steps

# These say how a deployment calls the graph, and change nothing that the model sees.
_BESIDE_AUTO = ("channels", "box_mapping")


def read_preprocess(preprocess: object, own: Callable[[], object]) -> tuple[Steps, Processor | None]:
    """The steps, and the library's own code for them if there is any. `own` gives what "auto" stands for."""
    document = _document(preprocess)
    if isinstance(document, Mapping) and document.get("auto") is True:
        changes = {key: value for key, value in document.items() if key != "auto"}
        if others := changes.keys() - _BESIDE_AUTO:
            raise HalfpixelError(f"preprocess: auto goes only with {' and '.join(_BESIDE_AUTO)}, not {others.pop()}")
        steps, processor = read_preprocess(own(), own)
        return Steps.parse(steps.model_dump(exclude_unset=True) | changes), processor
    processor = _processor(document)
    return processor.steps() if processor else Steps.parse(document), processor


def _document(preprocess: object) -> object:
    if isinstance(preprocess, str) and preprocess.strip().lower() == "auto":
        return {"auto": True}
    if isinstance(preprocess, str) and preprocess.lstrip().startswith("{"):
        with failing_as("preprocess is not valid JSON"):
            return json.loads(preprocess)
    return read_document(Path(preprocess)) if isinstance(preprocess, str | os.PathLike) else preprocess


def _processor(given: object) -> Processor | None:
    # The processor of a timm model on Hugging Face only wraps timm's transforms.
    given = getattr(given, "val_transforms", given)
    if is_a(given, "Compose", *torchvision.PRESETS):
        return torchvision.read(given)
    if is_a(given, "BaseImageProcessor"):
        return transformers.read(given)
    if callable(given):
        raise HalfpixelError(f"{type(given).__name__} can't be read as a pipeline; give a Compose, or write the steps")
    return None
