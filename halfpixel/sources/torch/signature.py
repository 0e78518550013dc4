"""A PyTorch model's inputs and outputs as flat lists of named tensors."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from halfpixel.errors import HalfpixelError, suggest
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.notation import is_by_name, parse_shapes
from halfpixel.sources.interface import as_array, renamed
from halfpixel.sources.request import Request

_BY_POSITION = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


@dataclass(frozen=True)
class Arguments:
    """A call of `forward`, with a place for each tensor. Whatever else was passed is passed as it is."""

    leaves: Sequence[Any]
    structure: Any
    slots: dict[str, int]  # Each tensor's name, and its position among the leaves.

    @classmethod
    def of(cls, forward: Any, request: Request) -> tuple[Arguments, Tensors | None]:
        parameters = inspect.signature(forward).parameters
        positional = [name for name, parameter in parameters.items() if parameter.kind in _BY_POSITION]
        given = request.examples if request.examples is not None else _placeholders(parameters, request)
        if isinstance(given, Mapping):
            args, kwargs = (), _under_own_names(given, parameters, positional, request)
        else:
            args, kwargs = tuple(given) if isinstance(given, tuple | list) else (given,), {}
        try:
            inspect.signature(forward).bind(*args, **kwargs)
        except TypeError as error:
            raise HalfpixelError(f"the inputs don't fit forward({', '.join(parameters)}): {error}") from error

        pairs, structure = pytree.tree_flatten_with_path((args, kwargs))
        slots = {}
        for position, (keys, leaf) in enumerate(pairs):
            if isinstance(leaf, torch.Tensor | np.ndarray):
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
        leaves = list(self.leaves)
        for position, tensor in zip(self.slots.values(), tensors, strict=True):
            leaves[position] = tensor
        args, kwargs = pytree.tree_unflatten(leaves, self.structure)
        return model(*args, **kwargs)


def _key(entry: Any) -> Any:
    return getattr(entry, dataclasses.fields(entry)[0].name)


def _placeholders(parameters: Mapping[str, inspect.Parameter], request: Request) -> Any:
    """Without examples, the declared shapes say which arguments there are."""
    shapes = request.shapes
    if shapes is None and request.hints:
        shapes = request.hints if set(request.hints) <= set(parameters) else list(request.hints.values())
    if shapes is None:
        raise HalfpixelError("a PyTorch model needs example_inputs or shapes, such as --shape 'f32[1,3,224,224]'")
    if is_by_name(shapes):
        return {name: np.zeros(0) for name in shapes}
    return tuple(np.zeros(0) for _ in parse_shapes(shapes))


def _under_own_names(
    given: Mapping[str, Any], parameters: Mapping[str, inspect.Parameter], positional: list[str], request: Request
) -> dict[str, Any]:
    new_names = renamed(positional, list(request.input_names or [])[: len(positional)], "input")
    own_names = dict(zip(new_names, positional, strict=True))
    kwargs = {key if key in parameters else own_names.get(key, key): value for key, value in given.items()}
    named = [name for name, parameter in parameters.items() if parameter.kind is not parameter.VAR_KEYWORD]
    for key in kwargs:
        if key not in named and len(named) == len(parameters):
            raise HalfpixelError(f"the model has no input '{key}'; {suggest(key, named)}")
    return dict(sorted(kwargs.items(), key=lambda item: named.index(item[0]) if item[0] in named else len(named)))
