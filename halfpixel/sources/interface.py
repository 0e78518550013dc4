"""Settle the names, types and shapes of a source's inputs."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from halfpixel.errors import HalfpixelError, failing_as, suggest
from halfpixel.shapes.declaration import Declaration, Tensors, bind
from halfpixel.shapes.notation import is_by_name, parse_shapes
from halfpixel.shapes.specs import TensorSpec
from halfpixel.sources.request import Request


@dataclass(frozen=True)
class Interface:
    """A source's inputs, settled from the model's own signature, the examples and the declared shapes."""

    declaration: Declaration
    examples: Tensors | None
    # The model's own name for each input.
    own_names: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, request: Request, own: Mapping[str, TensorSpec | None], examples: Tensors | None) -> Interface:
        """`own` is what the model itself states, and `examples` is keyed like it."""
        names = renamed(list(own), request.input_names, "input")
        own_names = dict(zip(names, own, strict=True))
        shapes = request.shapes
        if is_by_name(shapes):
            new_names = {old: new for new, old in own_names.items()}
            shapes = {key if key in own_names else new_names.get(key, key): shape for key, shape in shapes.items()}
        declared, specs = bind(shapes, names), {}
        hints = (
            request.hints
            if set(request.hints) == set(names)
            else dict(zip(names, request.hints.values(), strict=False))
        )
        for name, own_name in own_names.items():
            example = None if examples is None else TensorSpec.of(examples[own_name])
            hint = hints.get(name)
            is_usable = (
                hint is not None
                and _holds(own[own_name], hint)
                and (_has_ranges(hint) or not (own[own_name] or example))
            )
            specs[name] = _settle(name, declared.get(name) or (hint if is_usable else None), own[own_name], example)
        declaration = Declaration.of(specs)
        if examples is None:
            return cls(declaration, None, own_names)
        examples = {name: examples[own_name] for name, own_name in own_names.items()}
        values = declaration.values_of(examples)
        variables = declaration.variables.items()
        preferred = {
            name: replace(variable, preferred=variable.preferred or values[name]) for name, variable in variables
        }
        return cls(declaration.with_variables(preferred), examples, own_names)


def _settle(name: str, declared: TensorSpec | None, own: TensorSpec | None, example: TensorSpec | None) -> TensorSpec:
    known = own or example
    if declared is None:
        if known is None:
            raise HalfpixelError(f"input '{name}' needs example_inputs or a shape, such as --shape 'f32[1,3,224,224]'")
        return known
    if known is not None and not declared.states_dtype:
        declared = TensorSpec(known.dtype, declared.dims)
    if not _holds(own, declared):
        raise HalfpixelError(f"input '{name}' is declared as {declared}, but the model takes {own}")
    return declared


def _holds(outer: TensorSpec | None, inner: TensorSpec) -> bool:
    if outer is None:
        return True
    return (outer.dtype, outer.rank) == (inner.dtype, inner.rank) and all(
        a.smallest <= b.smallest and (a.largest is None or (b.largest or np.inf) <= a.largest)
        for a, b in zip(outer.dims, inner.dims, strict=True)
    )


def _has_ranges(spec: TensorSpec) -> bool:
    return all(dim.largest for dim in spec.dims)


def renamed(own: Sequence[str], given: Sequence[str] | None, what: str) -> list[str]:
    given = [given] if isinstance(given, str) else list(given or [])
    names = [*given, *own[len(given) :]]
    if len(given) > len(own):
        raise HalfpixelError(f"{len(given)} {what} names are given for {len(own)} {what}s: {', '.join(own)}")
    if len(set(names)) < len(names) or not all(isinstance(name, str) and name for name in names):
        raise HalfpixelError(f"the {what} names must be distinct and not empty, and are {names}")
    return names


def as_array(value: Any) -> np.ndarray:
    """Any framework's tensor."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        if str(value.dtype) == "torch.bfloat16":
            return np.asarray(value.float().numpy().astype("bfloat16"))
    with failing_as("an input is not an array"):
        return np.asarray(value)


def named_examples(request: Request, names: Sequence[str]) -> Tensors | None:
    """The examples of a model whose inputs are a flat list of tensors, under the model's own names."""
    examples = request.examples
    if examples is None:
        return None
    if not isinstance(examples, Mapping):
        arrays = list(examples) if isinstance(examples, tuple | list) else [examples]
        if len(arrays) != len(names):
            raise HalfpixelError(f"{len(arrays)} example inputs are given for {len(names)} inputs: {', '.join(names)}")
        return dict(zip(names, map(as_array, arrays), strict=True))
    own_names = dict(zip(renamed(names, request.input_names, "input"), names, strict=True))
    given = {own_names.get(key, key): value for key, value in examples.items()}
    for key in given:
        if key not in names:
            raise HalfpixelError(f"the model has no input '{key}'; {suggest(key, own_names)}")
    if missing := [name for name in names if name not in given]:
        raise HalfpixelError(f"the example inputs lack {', '.join(missing)}")
    return {name: as_array(given[name]) for name in names}


def parameter_names(function: Any, request: Request, count: int | None) -> list[str]:
    """The names of a function's tensor inputs: its first parameters, as many as there are examples or shapes."""
    given = request.examples if request.examples is not None else request.shapes
    if count is None and given is None and not request.hints:
        raise HalfpixelError("the model needs example_inputs or shapes, such as --shape 'f32[1,224,224,3]'")
    if count is None and request.examples is not None:
        count = len(given) if isinstance(given, Mapping | tuple | list) else 1
    elif count is None:
        count = len(request.hints if given is None else given if is_by_name(given) else parse_shapes(given))
    parameters = inspect.signature(function).parameters.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    unnamed = list(given) if not names and is_by_name(given) else ["input"] if count == 1 else []
    return [*names, *unnamed, *(f"input_{position}" for position in range(len(names), count))][:count]
