"""The shapes of all of a model's inputs. One declaration drives the export, the profile and the check."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from halfpixel.errors import HalfpixelError, located, suggest
from halfpixel.shapes.notation import is_by_name, parse_shape, parse_shapes
from halfpixel.shapes.specs import Dim, DType, TensorSpec, Variable

Values = dict[str, int]
Tensors = dict[str, np.ndarray]

# Stand-ins for a variable without a bound: a batch, and anything else.
_SOME_BATCH, _SOME_LENGTH = 2, 64


def bind(shapes: Any, names: Sequence[str]) -> dict[str, TensorSpec]:
    """The user's `shapes`, by position or by name, keyed by the inputs that they describe."""
    if shapes is None:
        return {}
    if not is_by_name(shapes):
        specs = parse_shapes(shapes)
        if len(specs) > len(names):
            raise HalfpixelError(f"{len(specs)} shapes are declared for {len(names)} inputs: {', '.join(names)}")
        return dict(zip(names, specs, strict=False))
    bound = {}
    for name, shape in shapes.items():
        if name not in names:
            raise HalfpixelError(f"the model has no input '{name}'; {suggest(name, names)}")
        with located(f"input '{name}'"):
            bound[name] = parse_shape(shape)
    return {name: bound[name] for name in names if name in bound}


@dataclass(frozen=True)
class Declaration:
    """Every variable has a name here, and the same range wherever it appears."""

    specs: Mapping[str, TensorSpec]

    @classmethod
    def of(cls, specs: Mapping[str, TensorSpec]) -> Declaration:
        named = {name: _name_variables(name, spec) for name, spec in specs.items()}
        variables: dict[str, Variable] = {}
        for variable in _variables(named.values()):
            known = variables.setdefault(variable.name, variable)
            if known.high is None:
                variables[variable.name] = variable
            elif variable.high is not None and variable != known:
                raise HalfpixelError(f"the dimension {variable.name} has two ranges: {known} and {variable}")
        return cls(named).with_variables(variables)

    def with_variables(self, variables: Mapping[str, Variable]) -> Declaration:
        def settled(dim: Dim) -> Dim:
            if dim.variable is None:
                return dim
            changed = replace(dim, variable=variables.get(dim.variable.name, dim.variable))
            return Dim(changed.size) if changed.size else changed

        specs = {name: replace(spec, dims=tuple(map(settled, spec.dims))) for name, spec in self.specs.items()}
        return Declaration(specs)

    @property
    def variables(self) -> dict[str, Variable]:
        return {variable.name: variable for variable in _variables(self.specs.values())}

    def values_of(self, tensors: Tensors) -> Values:
        """The variables' values in these inputs, which must fit the declaration."""
        values: Values = {}
        for name, spec in self.specs.items():
            found = TensorSpec.of(tensors[name])
            fits = (found.dtype, found.rank) == (spec.dtype, spec.rank)
            for dim, size in zip(spec.dims, tensors[name].shape, strict=False):
                if dim.variable is None:
                    fits &= size == dim.factor
                else:
                    value = dim.value_for(size)
                    fits &= value is not None and values.setdefault(dim.variable.name, value) == value
            if not fits:
                raise HalfpixelError(f"input '{name}' is {found}, which doesn't fit {spec}")
        return values

    def smallest(self) -> Values:
        return {name: variable.low for name, variable in self.variables.items()}

    def largest(self) -> Values:
        return {name: variable.high or self._stand_in(variable) for name, variable in self.variables.items()}

    def preferred(self) -> Values:
        return {
            name: variable.preferred
            or ((variable.low + variable.high) // 2 if variable.high else self._stand_in(variable))
            for name, variable in self.variables.items()
        }

    def samples(self) -> list[Values]:
        """The preferred, smallest and largest sizes, then awkward ones: odd, unequal and lopsided."""
        preferred, low, high = self.preferred(), self.smallest(), self.largest()
        # Nobody has said how small a model's input without a range may be.
        low |= {name: max(1, high[name] // 2) for name, variable in self.variables.items() if variable.high is None}
        odd = {name: min((2 * low[name] + high[name]) // 3 + 2 * i | 1, high[name]) for i, name in enumerate(low)}
        lopsided = {name: min(low[name] + 1, high[name]) if i % 2 else odd[name] for i, name in enumerate(low)}
        samples = [preferred, low, high, odd, lopsided]
        return [values for i, values in enumerate(samples) if values not in samples[:i]]

    def seeded_inputs(self, values: Values, seed: int) -> Tensors:
        rng = np.random.default_rng(seed)
        return {name: noise(spec.dtype, spec.shape_at(values), rng) for name, spec in self.specs.items()}

    def require_bounds(self, purpose: str) -> None:
        for name, spec in self.specs.items():
            for axis, dim in enumerate(spec.dims):
                if dim.variable and dim.variable.high is None:
                    example = spec.with_dims({axis: replace(dim, variable=replace(dim.variable, high=1024))})
                    raise HalfpixelError(
                        f"{purpose} needs a bound on axis {axis} of input '{name}'; "
                        f"declare its range with shapes= or --shape, as in '{example}'"
                    )

    def _stand_in(self, variable: Variable) -> int:
        leads = all(dim.variable != variable for spec in self.specs.values() for dim in spec.dims[1:])
        return variable.preferred or max(variable.low, _SOME_BATCH if leads else _SOME_LENGTH)


def noise(dtype: DType, shape: Sequence[int], rng: np.random.Generator) -> np.ndarray:
    """Floats in [0, 1), any uint8 pixel, and otherwise 0 or 1, which is valid as an index or a mask."""
    if dtype.is_float:
        return np.asarray(rng.random(shape, np.float32)).astype(dtype.numpy, copy=False)
    return np.asarray(rng.integers(0, 256 if dtype is DType.U8 else 2, shape, np.uint8)).astype(dtype.numpy, copy=False)


def _variables(specs: Iterable[TensorSpec]) -> list[Variable]:
    return [dim.variable for spec in specs for dim in spec.dims if dim.variable]


def _name_variables(input_name: str, spec: TensorSpec) -> TensorSpec:
    stem = re.sub(r"\W|^(?=\d)", "_", input_name)
    return spec.with_dims(
        {
            axis: replace(dim, variable=replace(dim.variable, name=f"{stem}_{axis}"))
            for axis, dim in enumerate(spec.dims)
            if dim.variable and not dim.variable.name
        }
    )
