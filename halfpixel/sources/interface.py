"""Settle the names, types and shapes of a source's inputs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from halfpixel.errors import HalfpixelError, failing_as, suggest
from halfpixel.shapes.declaration import Declaration, Tensors, bind
from halfpixel.shapes.specs import TensorSpec
from halfpixel.sources.examples import Examples
from halfpixel.sources.request import Request


@dataclass(frozen=True)
class Interface:
    """A source's inputs, under the names that the converted graph will have.

    Attributes:
        declaration: Their types and shapes.
        examples: The first set of example inputs, if there is one.
        own_names: The model's own name for each.
    """

    declaration: Declaration
    examples: Tensors | None
    own_names: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, request: Request, own: Mapping[str, TensorSpec | None], examples: Tensors | None) -> Interface:
        """Settle each input from what the user declared, what the model states as its `own`, and its example.

        `own` and `examples` are keyed by the model's own names.
        """
        own_names = dict(zip(renamed(list(own), request.input_names, "input"), own, strict=True))
        declared = _declared(request, own_names)
        of_artefact = _of_artefact(request, list(own_names))
        specs = {}
        for name, own_name in own_names.items():
            example = None if examples is None else TensorSpec.of(examples[own_name])
            stated = declared.get(name) or _if_usable(of_artefact.get(name), own[own_name], example)
            specs[name] = _settle(name, stated, own[own_name], example)
        declaration = Declaration.of(specs)
        if examples is None:
            return cls(declaration, None, own_names)
        examples = {name: examples[own_name] for name, own_name in own_names.items()}
        return cls(_preferring(declaration, examples), examples, own_names)

    @classmethod
    def of_flat(cls, request: Request, own: Mapping[str, TensorSpec | None]) -> Interface:
        """As `of`, for a model whose inputs are a flat list of tensors."""
        examples = None if request.examples is None else named(request.examples, list(own), request.input_names)
        return cls.of(request, own, examples)


def _declared(request: Request, own_names: Mapping[str, str]) -> dict[str, TensorSpec]:
    """The user's shapes under the new names. A renamed input may be declared by either of its names."""
    shapes = request.shapes
    if isinstance(shapes, Mapping):
        new_names = {old: new for new, old in own_names.items() if old not in own_names}
        shapes = {new_names.get(key, key): spec for key, spec in shapes.items()}
    return bind(shapes, list(own_names))


def _of_artefact(request: Request, names: Sequence[str]) -> Mapping[str, TensorSpec]:
    """The artefact's inputs under the source's names: by name where all agree, and else by position."""
    if set(request.artefact_inputs) == set(names):
        return request.artefact_inputs
    return dict(zip(names, request.artefact_inputs.values(), strict=False))


def _if_usable(spec: TensorSpec | None, own: TensorSpec | None, example: TensorSpec | None) -> TensorSpec | None:
    """An artefact's shape counts if the model takes it and the example fits it, unless the model's own says more."""
    if spec is None or not _holds(own, spec) or (example and not _holds(spec, example) and not _has_bounds(spec)):
        return None
    return spec if _has_bounds(spec) or own is None else None


def _has_bounds(spec: TensorSpec) -> bool:
    return all(dim.largest for dim in spec.dims)


def _settle(name: str, stated: TensorSpec | None, own: TensorSpec | None, example: TensorSpec | None) -> TensorSpec:
    known = own or example
    if stated is None:
        if known is None:
            raise HalfpixelError(f"input '{name}' needs example_inputs or a shape, such as --shape 'f32[1,3,224,224]'")
        return known
    if known is not None and not stated.states_dtype:
        stated = TensorSpec(known.dtype, stated.dims).with_values(stated.values)
    if not _holds(own, stated):
        raise HalfpixelError(f"input '{name}' is declared as {stated}, but the model takes {own}")
    return stated


def _holds(outer: TensorSpec | None, inner: TensorSpec) -> bool:
    """Whether every tensor that fits `inner` fits `outer` too. None takes anything."""
    if outer is None:
        return True
    if (outer.dtype, outer.rank) != (inner.dtype, inner.rank):
        return False
    pairs = zip(outer.dims, inner.dims, strict=True)
    return all(a.smallest <= b.smallest and (b.largest or np.inf) <= (a.largest or np.inf) for a, b in pairs)


def _preferring(declaration: Declaration, examples: Tensors) -> Declaration:
    """The declaration with the examples' sizes as the preferred ones, where it states none."""
    values = declaration.values_of(examples)
    variables = {
        name: replace(variable, preferred=variable.preferred or values[name])
        for name, variable in declaration.variables.items()
    }
    return declaration.with_variables(variables)


def renamed(own: Sequence[str], given: Sequence[str], what: str) -> list[str]:
    """The model's `own` names with the first ones replaced. `what` is "input" or "output", for the messages."""
    if len(given) > len(own):
        raise HalfpixelError(f"{len(given)} {what} names are given for {len(own)} {what}s: {', '.join(own)}")
    names = [*given, *own[len(given) :]]
    if len(set(names)) < len(names) or not all(isinstance(name, str) and name for name in names):
        raise HalfpixelError(f"the {what} names must be distinct and not empty, and are {names}")
    return names


def as_array(value: Any) -> np.ndarray:
    """Any framework's tensor as a NumPy array."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        if str(value.dtype) == "torch.bfloat16":
            return np.asarray(value.float().numpy().astype("bfloat16"))
    with failing_as("an input is not an array"):
        return np.asarray(value)


def named(examples: Examples, names: Sequence[str], new_names: Sequence[str] = ()) -> Tensors:
    """A flat set of examples under the model's own `names`. A key may be one of those, or of their `new_names`."""
    if not isinstance(examples, Mapping):
        if len(examples) != len(names):
            raise HalfpixelError(
                f"{len(examples)} example inputs are given for {len(names)} inputs: {', '.join(names)}"
            )
        return dict(zip(names, map(as_array, examples), strict=True))
    own_names = dict(zip(renamed(names, new_names, "input"), names, strict=True))
    given = {own_names.get(key, key): value for key, value in examples.items()}
    for key in given:
        if key not in names:
            raise HalfpixelError(f"the model has no input '{key}'; {suggest(key, own_names)}")
    if missing := [name for name in names if name not in given]:
        raise HalfpixelError(f"the example inputs lack {', '.join(missing)}")
    return {name: as_array(given[name]) for name in names}


def parameter_names(function: Callable[..., object], request: Request, count: int | None = None) -> list[str]:
    """The names of a function's tensor inputs: its first `count` parameters, or as many as the request has."""
    given = request.examples if request.examples is not None else request.shapes
    if count is None:
        if given is None and not request.artefact_inputs:
            raise HalfpixelError("the model needs example_inputs or shapes, such as --shape 'f32[1,224,224,3]'")
        count = len(request.artefact_inputs if given is None else given)
    parameters = inspect.signature(function).parameters.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    # A function of `*args` names nothing itself.
    if not names and isinstance(given, Mapping):
        names = list(given)
    elif not names and count == 1:
        names = ["input"]
    return [*names, *(f"input_{position}" for position in range(len(names), count))][:count]
