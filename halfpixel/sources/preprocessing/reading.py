"""`preprocess=` in each of its forms: a mapping, "auto", an image processor, or transforms."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from halfpixel.errors import HalfpixelError
from halfpixel.sources.preprocessing import torchvision, transformers
from halfpixel.sources.preprocessing.processors import Processor, is_a
from halfpixel.sources.preprocessing.steps import Steps
from halfpixel.sources.stage_options import changes_beside_auto

# These say how a deployment calls the graph, and change nothing that the model sees.
_BESIDE_AUTO = ("channels", "box_mapping")


@dataclass(frozen=True)
class Preprocess:
    """The steps, the library's own code for them if there is any, and what the user wrote if that was "auto"."""

    steps: Steps
    processor: Processor | None = None
    auto: Mapping[str, Any] | None = None


def read_preprocess(document: object, own: Callable[[], object]) -> Preprocess:
    """The option's value, once any text or file has been read. `own` gives what "auto" stands for."""
    if (changes := changes_beside_auto(document)) is not None:
        if others := changes.keys() - _BESIDE_AUTO:
            raise HalfpixelError(f"preprocess: auto goes only with {' and '.join(_BESIDE_AUTO)}, not {others.pop()}")
        found = read_preprocess(own(), own)
        steps = Steps.parse(found.steps.model_dump(exclude_unset=True) | changes)
        return Preprocess(steps, found.processor, {"auto": True, **changes})
    processor = _processor(document)
    return Preprocess(processor.steps() if processor else Steps.parse(document), processor)


def _processor(given: object) -> Processor | None:
    if isinstance(given, Processor):
        return given
    # The processor of a timm model on Hugging Face only wraps timm's transforms.
    given = getattr(given, "val_transforms", given)
    if is_a(given, "Compose", *torchvision.PRESETS):
        return torchvision.read(given)
    if is_a(given, "BaseImageProcessor"):
        return transformers.read(given)
    if callable(given):
        raise HalfpixelError(f"{type(given).__name__} can't be read as a pipeline; give a Compose, or write the steps")
    return None
