"""Settle the names, types and shapes of a source's inputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from halfpixel.errors import HalfpixelError, suggest
from halfpixel.shapes.declaration import Declaration, Tensors, bind
from halfpixel.shapes.specs import DType, TensorSpec
from halfpixel.sources.constants import as_tensor
from halfpixel.sources.examples import Examples, as_array
from halfpixel.sources.request import Request


@dataclass(frozen=True)
class Interface:
    """A source's inputs, under the names that the converted graph will have.

    Attributes:
        declaration: Their types and shapes.
        examples: The first set of example inputs, if there is one.
        own_names: The model's own name for each.
        parameters: The model's own names for all that it takes by position, pinned or not.
        pinned: The value of each of those that is pinned.
        casts: The float type in which the model takes each input that is declared as integers.
    """

    declaration: Declaration
    examples: Tensors | None
    own_names: dict[str, str] = field(default_factory=dict)
    parameters: Sequence[str] = ()
    pinned: Mapping[str, Any] = field(default_factory=dict)
    casts: Mapping[str, DType] = field(default_factory=dict)

    @classmethod
    def of(cls, request: Request, own: Mapping[str, TensorSpec | None], examples: Tensors | None) -> Interface:
        """Settle each input from what the user declared, what the model states as its `own`, and its example.

        `own` and `examples` are keyed by the model's own names.
        """
        own_names = dict(zip(renamed(list(own), request.input_names, "input"), own, strict=True))
        declared = _declared(request, own_names)
        of_artefact = _of_artefact(request, list(own_names))
        specs, casts = {}, {}
        for name, own_name in own_names.items():
            example = None if examples is None else TensorSpec.of(examples[own_name])
            stated = declared.get(name) or _if_usable(of_artefact.get(name), own[own_name], example)
            specs[name] = _settle(name, stated, own[own_name], example)
            if (taken := own[own_name] or example) and _is_made_whole(taken, specs[name]):
                casts[name] = taken.dtype
        interface = cls(Declaration.of(specs), None, own_names, casts=casts)
        if examples is None:
            return interface
        examples = interface.as_declared({name: examples[own_name] for name, own_name in own_names.items()})
        return replace(interface, declaration=_preferring(interface.declaration, examples), examples=examples)

    @classmethod
    def of_flat(cls, request: Request, own: Mapping[str, TensorSpec | None]) -> Interface:
        """As `of`, for a model whose inputs are a flat list of tensors."""
        for name in request.constants:
            if name not in own:
                raise HalfpixelError(f"the model has no input '{name}' to pin; {suggest(name, own)}")
        free = {name: own[name] for name in request.unpinned(own)}
        if request.constants and not free:
            raise HalfpixelError("every input is pinned; leave one for the graph to take")
        examples = None
        if request.examples is not None:
            examples = named(without_pinned(request.examples, list(own), request), list(free), request.input_names)
        pinned = {}
        for name, spec in own.items():
            if name in request.constants:
                value = request.constants[name]
                # A function that states nothing about a parameter may want a plain number there.
                pinned[name] = as_tensor(name, value, spec) if spec or hasattr(value, "shape") else value
        return replace(cls.of(request, free, examples), parameters=list(own), pinned=pinned)

    def arguments(self, tensors: Sequence[Any], cast: Callable[[Any, DType], Any]) -> list[Any]:
        """All that the model takes, given a tensor for each declared input and its framework's `cast`."""
        pairs = zip(self.declaration.specs, tensors, strict=True)
        arguments = [cast(x, self.casts[name]) if name in self.casts else x for name, x in pairs]
        for name, value in self.pinned.items():
            arguments.insert(self.parameters.index(name), value)
        return arguments

    def as_declared(self, inputs: Tensors) -> Tensors:
        """Real inputs, with integers where those are declared in place of the model's floats."""
        whole = {name: inputs[name].astype(self.declaration.specs[name].dtype.numpy) for name in self.casts}
        for name, x in whole.items():
            if not np.array_equal(x, inputs[name]):
                raise HalfpixelError(f"input '{name}' is declared as integers, and its example is {inputs[name]}")
        return inputs | whole


def without_pinned(examples: Examples, names: Sequence[str], request: Request) -> Examples:
    """The examples of the inputs that are left. They may have been given for all, which have these `names`."""
    if isinstance(examples, Mapping):
        return {name: examples[name] for name in request.unpinned(examples)}
    if len(examples) > len(names) or len(examples) <= len(request.unpinned(names)):
        return examples
    return tuple(x for name, x in zip(names, examples, strict=False) if name not in request.constants)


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
    # Stating a shape again doesn't forget its values.
    return own if own and own == stated and not stated.values else stated


def _is_made_whole(taken: TensorSpec, declared: TensorSpec) -> bool:
    """Whether integers are declared for a size that the model takes as floats."""
    return taken.dtype.is_float and declared.dtype.is_index and declared.may_be_size


def _holds(outer: TensorSpec | None, inner: TensorSpec) -> bool:
    """Whether every tensor that fits `inner` fits `outer` too. None takes anything."""
    if outer is None:
        return True
    if outer.rank != inner.rank or not (outer.dtype is inner.dtype or _is_made_whole(outer, inner)):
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
