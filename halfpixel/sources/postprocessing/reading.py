"""`postprocess=` in each of its forms: a mapping, or "auto" with or without changes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from halfpixel.errors import HalfpixelError
from halfpixel.mappings.descriptors import named_fields
from halfpixel.mappings.schema import spelling
from halfpixel.sources.postprocessing.postprocessors import Postprocessor
from halfpixel.sources.postprocessing.steps import BuiltIn, Steps
from halfpixel.sources.stage_options import changes_beside_auto


@dataclass(frozen=True)
class Postprocess:
    """The steps, and where they come from.

    Attributes:
        steps: The steps.
        library: What they were read from, if the user said "auto".
        auto: What the user wrote then.
        is_librarys: Whether the library's own code follows these very steps.
    """

    steps: Steps
    library: Postprocessor | None = None
    auto: Mapping[str, Any] | None = None
    is_librarys: bool = False


def read_postprocess(document: object, own: Callable[[], Postprocessor]) -> Postprocess:
    """The option's value, once any text or file has been read. `own` gives what "auto" stands for."""
    changes = changes_beside_auto(document)
    if changes is None:
        steps = Steps.parse(document)
        if isinstance(steps, BuiltIn):
            raise HalfpixelError('postprocess: the steps of a torchvision detector are given as {"auto": true}')
        return Postprocess(steps)
    library = own()
    found = library.steps()
    changed = {spelling(key): value for key, value in named_fields(changes, "postprocess").items()}
    kept = {key: value for key, value in found.model_dump(exclude_unset=True).items() if spelling(key) not in changed}
    steps = Steps.parse(kept | changes | ({} if "task" in changed else {"task": found.task.value}))
    differing = {key for key, value in steps if value != getattr(found, key, None)}
    is_librarys = library.function is not None and differing <= {"names", *library.takes}
    return Postprocess(steps, library, {"auto": True, **changes}, is_librarys)
