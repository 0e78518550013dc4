"""A PyTorch model's inputs as a flat list of named tensors."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
import torch

from halfpixel.errors import HalfpixelError, suggest
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import TensorSpec
from halfpixel.sources.constants import as_tensor
from halfpixel.sources.examples import Examples, as_array
from halfpixel.sources.interface import renamed
from halfpixel.sources.parameters import positional_names
from halfpixel.sources.request import Request
from halfpixel.sources.torch.internals import modules
from halfpixel.sources.torch.tensors import device_of, to_tensor

_NO_EXAMPLE = np.zeros(0)


@dataclass(frozen=True)
class Arguments:
    """A call of `forward`, with a place for each tensor. Whatever else was passed is passed as it is."""

    leaves: Sequence[Any]
    structure: Any
    slots: dict[str, int]  # Each tensor's name, and its position among the leaves.

    @classmethod
    def of(cls, model: torch.nn.Module, request: Request) -> tuple[Arguments, Tensors | None]:
        """The call that the request stands for, and its examples by name if it has any."""
        forward = model.forward
        parameters, positional = inspect.signature(forward).parameters, positional_names(forward)
        given = request.examples if request.examples is not None else _placeholders(parameters, request)
        if request.constants:
            given = _with_places_for_constants(given, parameters, positional, request)
        args, kwargs = given, {}
        if isinstance(given, Mapping):
            kwargs = _under_own_names(given, parameters, request.unpinned(positional), request)
            # A name only says which input is meant. Most pre-hooks see no argument that is passed by keyword.
            is_by_keyword = isinstance(request.examples, Mapping) and modules.has_keyword_hook(model)
            args = () if is_by_keyword else tuple(map(kwargs.pop, takewhile(kwargs.__contains__, positional)))
        try:
            inspect.signature(forward).bind(*args, **kwargs)
        except TypeError as error:
            raise HalfpixelError(f"the inputs don't fit forward({', '.join(parameters)}): {error}") from error

        pairs, structure = modules.flatten_with_path((args, kwargs))
        slots = {}
        for position, (keys, leaf) in enumerate(pairs):
            if isinstance(leaf, torch.Tensor | np.ndarray):
                # The path starts with the choice between args and kwargs.
                _, first, *rest = map(_key, keys)
                if isinstance(first, int):
                    first = positional[first] if first < len(positional) else f"input_{first}"
                slots["_".join(map(str, (first, *rest)))] = position
        leaves = [leaf for _, leaf in pairs]
        for name, value in request.constants.items():
            if name not in slots:
                raise HalfpixelError(f"the model has no input '{name}' to pin; {suggest(name, [*parameters, *slots])}")
            position = slots.pop(name)
            leaves[position] = _pinned(name, value, leaves[position], parameters.get(name))
        if not slots:
            raise HalfpixelError("the example inputs hold no tensor for the graph to take")
        examples = {name: as_array(leaves[position]) for name, position in slots.items()}
        return cls(leaves, structure, slots), None if request.examples is None else examples

    def call(self, model: torch.nn.Module, tensors: Sequence[torch.Tensor]) -> Any:
        """Call the model with these tensors in the slots, and with copies of the pinned ones, which it may write to."""
        leaves = list(self.leaves)
        for position in set(range(len(leaves))).difference(self.slots.values()):
            if torch.is_tensor(leaves[position]):
                leaves[position] = leaves[position].to(device_of(model), copy=True)
        for position, tensor in zip(self.slots.values(), tensors, strict=True):
            leaves[position] = tensor
        args, kwargs = modules.unflatten(leaves, self.structure)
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
        return dict.fromkeys(shapes, _NO_EXAMPLE)
    return (_NO_EXAMPLE,) * len(shapes)


def _with_places_for_constants(
    given: Examples, parameters: Mapping[str, inspect.Parameter], positional: list[str], request: Request
) -> dict[str, Any]:
    """The arguments by name, with an array for each pinned one. A pinned part of a nested argument has its own."""
    if not isinstance(given, Mapping):
        free = request.unpinned(positional)
        if len(given) > len(positional):
            raise HalfpixelError(f"{len(given)} inputs are given for forward({', '.join(parameters)})")
        given = dict(zip(positional if len(given) > len(free) else free, given, strict=False))
    places = dict(given)
    for name in request.constants:
        is_part = name not in parameters and any(name.startswith(f"{key}_") for key in given)
        if not (is_part or isinstance(given.get(name), torch.Tensor | np.ndarray)):
            places[name] = _NO_EXAMPLE
    return places


def _pinned(name: str, value: Any, example: Any, parameter: inspect.Parameter | None) -> Any:
    """A constant as `forward` gets it: as it is, unless it, its example or its annotation shows that it is a tensor."""
    if example is not _NO_EXAMPLE:
        return to_tensor(as_tensor(name, value, TensorSpec.of(as_array(example))))
    is_annotated = parameter is not None and parameter.annotation in (torch.Tensor, "torch.Tensor", "Tensor")
    return to_tensor(as_tensor(name, value, None)) if is_annotated or hasattr(value, "shape") else value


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
