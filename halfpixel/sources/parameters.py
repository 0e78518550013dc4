"""A Python function's parameters as a model's inputs."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from halfpixel.errors import HalfpixelError
from halfpixel.sources.request import Request

_BY_POSITION = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def positional_names(function: Callable[..., object]) -> list[str]:
    """The parameters that can be given by position."""
    return [name for name, each in inspect.signature(function).parameters.items() if each.kind in _BY_POSITION]


def first_names(function: Callable[..., object], count: int) -> list[str]:
    """A name for each of a function's first arguments. One of `*args` names nothing itself."""
    names = positional_names(function) or ["input"] * (count == 1)
    return [*names, *(f"input_{position}" for position in range(len(names), count))][:count]


def parameter_names(function: Callable[..., object], request: Request) -> list[str]:
    """The inputs of a function that states none: as many as the request has, and those that it pins."""
    given = request.examples if request.examples is not None else request.shapes
    if given is None and not request.artefact_inputs:
        raise HalfpixelError("the model needs example_inputs or shapes, such as --shape 'f32[1,224,224,3]'")
    count, names = len(request.artefact_inputs if given is None else given), positional_names(function)
    if not names and isinstance(given, Mapping):
        return list(given)
    if not request.constants:
        return first_names(function, count)
    chosen = {*request.unpinned(names)[:count], *request.constants}
    return [name for name in inspect.signature(function).parameters if name in chosen]


def by_position(
    function: Callable[..., Any], names: Sequence[str], described: Callable[..., Any]
) -> Callable[..., Any]:
    """A function of the arguments with these names, which need not be the first that `described` has."""
    first = first_names(described, len(names)) if positional_names(described) else names
    count = next((position for position, name in enumerate(names) if name != first[position]), len(names))
    if count == len(names):
        return function
    return lambda *values: function(*values[:count], **dict(zip(names[count:], values[count:], strict=True)))
