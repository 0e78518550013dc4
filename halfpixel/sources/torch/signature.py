"""A PyTorch model's inputs as a flat list of named tensors."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from halfpixel.errors import HalfpixelError, suggest
from halfpixel.shapes.declaration import Tensors
from halfpixel.sources.examples import Examples
from halfpixel.sources.interface import as_array, renamed
from halfpixel.sources.request import Request
from halfpixel.sources.torch import internals

_BY_POSITION = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


@dataclass(frozen=True)
class Arguments:
    """A call of `forward`, with a place for each tensor. Whatever else was passed is passed as it is."""

    leaves: Sequence[Any]
    structure: Any
    slots: dict[str, int]  # Each tensor's name, and its position among the leaves.

    @classmethod
    def of(cls, forward: Any, request: Request) -> tuple[Arguments, Tensors | None]:
        """The call that the request stands for, and its examples by name if it has any."""
        parameters = inspect.signature(forward).parameters
        positional = [name for name, parameter in parameters.items() if parameter.kind in _BY_POSITION]
        given = request.examples if request.examples is not None else _placeholders(parameters, request)
        args = () if isinstance(given, Mapping) else given
        kwargs = _under_own_names(given, parameters, positional, request) if isinstance(given, Mapping) else {}
        try:
            inspect.signature(forward).bind(*args, **kwargs)
        except TypeError as error:
            raise HalfpixelError(f"the inputs don't fit forward({', '.join(parameters)}): {error}") from error

        pairs, structure = internals.flatten_with_path((args, kwargs))
        slots = {}
        for position, (keys, leaf) in enumerate(pairs):
            if isinstance(leaf, torch.Tensor | np.ndarray):
                # The path starts with the choice between args and kwargs.
                _, first, *rest = map(_key, keys)
                if isinstance(first, int):
                    first = positional[first] if first < len(positional) else f"input_{first}"
                slots["_".join(map(str, (first, *rest)))] = position
        if not slots:
            raise HalfpixelError("the example inputs hold no tensor")
        leaves = [leaf for _, leaf in pairs]
        examples = {name: as_array(leaves[position]) for name, position in slots.items()}
        return cls(leaves, structure, slots), None if request.examples is None else examples

    def call(self, model: Any, tensors: Sequence[Any]) -> Any:
        """Call the model with these tensors in the slots."""
        leaves = list(self.leaves)
        for position, tensor in zip(self.slots.values(), tensors, strict=True):
            leaves[position] = tensor
        args, kwargs = internals.unflatten(leaves, self.structure)
        return model(*args, **kwargs)


def _key(entry: Any) -> object:
    """The index, key or attribute name in one step of a path."""
    return getattr(entry, dataclasses.fields(entry)[0].name)


def _placeholders(parameters: Mapping[str, inspect.Parameter], request: Request) -> Examples:
    """Empty arrays in place of examples: one for each declared shape, or else for each input of the artefact."""
    shapes, of_artefact = request.shapes, request.artefact_inputs
    if shapes is None and of_artefact:
        shapes = of_artefact if set(of_artefact) <= set(parameters) else tuple(of_artefact.values())
    if shapes is None:
        raise HalfpixelError("a PyTorch model needs example_inputs or shapes, such as --shape 'f32[1,3,224,224]'")
    if isinstance(shapes, Mapping):
        return {name: np.zeros(0) for name in shapes}
    return tuple(np.zeros(0) for _ in shapes)


def _under_own_names(
    given: Mapping[str, Any], parameters: Mapping[str, inspect.Parameter], positional: list[str], request: Request
) -> dict[str, Any]:
    """Keyword arguments under `forward`'s own names, and in its order."""
    new_names = renamed(positional, request.input_names[: len(positional)], "input")
    own_names = dict(zip(new_names, positional, strict=True))
    kwargs = {key if key in parameters else own_names.get(key, key): value for key, value in given.items()}
    named = [name for name, parameter in parameters.items() if parameter.kind is not parameter.VAR_KEYWORD]
    for key in kwargs:
        if key not in named and len(named) == len(parameters):
            raise HalfpixelError(f"the model has no input '{key}'; {suggest(key, named)}")
    return dict(sorted(kwargs.items(), key=lambda item: named.index(item[0]) if item[0] in named else len(named)))
