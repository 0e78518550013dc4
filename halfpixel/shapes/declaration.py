"""The shapes of all of a model's inputs. One declaration drives the export, the profile and the check."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from halfpixel.errors import HalfpixelError, located, suggest
from halfpixel.limits import MAX_INPUT, MAX_TRIAL
from halfpixel.shapes.notation import is_by_name, parse_shape, parse_shapes
from halfpixel.shapes.seeded import noise, within
from halfpixel.shapes.specs import Dim, DType, TensorSpec, Variable

# A value for each variable, by the variable's name.
Values = dict[str, int]
# An array for each input, by the input's name.
Tensors = dict[str, np.ndarray]

# Stand-ins for a variable without a bound: a batch, and anything else.
_SOME_BATCH = 2
_SOME_LENGTH = 64
# The bound that an error suggests for an axis that lacks one.
_EXAMPLE_BOUND = 1024


def bind(shapes: Any, names: Sequence[str]) -> dict[str, TensorSpec]:
    """Match the user's `shapes`, given by position or by name, to the inputs in `names`.

    The result is in the order of `names`, and leaves out the inputs for which no shape is given.
    """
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
    """The type and shape of each input, by name.

    Built with `of`, every variable has a name, and the same range wherever it appears.
    """

    specs: Mapping[str, TensorSpec]

    @classmethod
    def of(cls, specs: Mapping[str, TensorSpec]) -> Declaration:
        """Declare these inputs: name the unnamed variables, and give each name the one range that is stated for it."""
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
        """Replace variables by name. A dimension that is left with one size becomes fixed."""

        def updated(dim: Dim) -> Dim:
            if dim.variable is None:
                return dim
            changed = replace(dim, variable=variables.get(dim.variable.name, dim.variable))
            return Dim(changed.size) if changed.size else changed

        specs = {name: replace(spec, dims=tuple(map(updated, spec.dims))) for name, spec in self.specs.items()}
        return Declaration(specs)

    @property
    def variables(self) -> dict[str, Variable]:
        """The variables by name, in the order in which they first appear."""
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
                    continue
                value = dim.value_for(size)
                if value is None:
                    fits = False
                    continue
                # A variable has the same value wherever it appears.
                first_value = values.setdefault(dim.variable.name, value)
                fits &= value == first_value
            if not fits:
                hint = "; an image needs --preprocess" if found.dtype is DType.U8 and spec.dtype.is_float else ""
                raise HalfpixelError(f"input '{name}' is {found}, which doesn't fit {spec}{hint}")
        return values

    def smallest(self) -> Values:
        """Each variable at its lower bound."""
        return {name: variable.low for name, variable in self.variables.items()}

    def largest(self) -> Values:
        """Each variable at its upper bound. One without a bound is at half as much again as it is preferred."""
        preferred = self.preferred()
        return {name: variable.high or (3 * preferred[name] + 1) // 2 for name, variable in self.variables.items()}

    def preferred(self) -> Values:
        """Each variable at its preferred value, or else in the middle of its range, or else at a stand-in."""
        values = {}
        for name, variable in self.variables.items():
            if variable.preferred:
                values[name] = variable.preferred
            elif variable.high:
                values[name] = (variable.low + variable.high) // 2
            else:
                values[name] = self._stand_in(variable)
        return values

    def samples(self) -> list[Values]:
        """The sizes to try, each once: preferred, smallest and largest, then awkward ones that are odd or lopsided."""
        low = self.smallest()
        high = self.largest()
        for name, variable in self.variables.items():
            # Nobody has said how small a model's input without a range may be.
            if variable.high is None:
                low[name] = max(variable.low, self._stand_in(variable) // 2)

        odd = {}
        lopsided = {}
        for position, name in enumerate(low):
            third_of_the_way = (2 * low[name] + high[name]) // 3
            # The offset keeps variables with the same range unequal.
            odd[name] = min((third_of_the_way + 2 * position) | 1, high[name])
            nearly_smallest = min(low[name] + 1, high[name])
            lopsided[name] = nearly_smallest if position % 2 else odd[name]

        samples = []
        for values in (self.preferred(), low, high, odd, lopsided):
            if values not in samples:
                samples.append(values)
        return samples

    def elements(self, values: Values) -> int:
        """How many elements the inputs have in all."""
        return sum(math.prod(spec.shape_at(values)) for spec in self.specs.values())

    def runnable(self, values: Values) -> Values:
        """These sizes, or smaller declared ones if they would take too much memory. The widest range shrinks first."""
        values, smallest = dict(values), self.smallest()
        while self.elements(values) > MAX_TRIAL and values != smallest:
            name = max(values, key=lambda name: values[name] / smallest[name])
            values[name] = max(smallest[name], values[name] * 3 // 4)
        self._require_room(values)
        return values

    def _require_room(self, values: Values) -> None:
        if self.elements(values) > MAX_INPUT:
            raise HalfpixelError(f"{self.describe(values)} is too large to run; declare smaller sizes")

    def seeded_inputs(self, values: Values, seed: int) -> Tensors:
        """Noise for every input, at the shapes that these values give. The same seed gives the same arrays."""
        self._require_room(values)
        rng = np.random.default_rng(seed)
        inputs = {}
        for name, spec in self.specs.items():
            shape = spec.shape_at(values)
            if spec.values:
                inputs[name] = within(noise(DType.F32, shape, rng), spec.dtype, spec.values)
            else:
                inputs[name] = noise(spec.dtype, shape, rng)
        return inputs

    def describe(self, values: Values) -> str:
        """The inputs' types and shapes when the variables have these values."""
        return ", ".join(str(TensorSpec.fixed(spec.dtype, spec.shape_at(values))) for spec in self.specs.values())

    def require_bounds(self, purpose: str) -> None:
        """Refuse an axis without an upper bound. `purpose` names what needs one, for the error."""
        for name, spec in self.specs.items():
            for axis, dim in enumerate(spec.dims):
                if dim.variable and dim.variable.high is None:
                    bounded = replace(dim.variable, high=_EXAMPLE_BOUND)
                    example = spec.with_dims({axis: replace(dim, variable=bounded)})
                    raise HalfpixelError(
                        f"{purpose} needs a bound on axis {axis} of input '{name}'; "
                        f"declare its range with shapes= or --shape, as in '{example}'"
                    )

    def _stand_in(self, variable: Variable) -> int:
        """A value for a variable without a bound. One that appears only on first axes is taken for a batch."""
        if variable.preferred:
            return variable.preferred
        is_batch = all(dim.variable != variable for spec in self.specs.values() for dim in spec.dims[1:])
        return max(variable.low, _SOME_BATCH if is_batch else _SOME_LENGTH)


def as_identifier(name: str) -> str:
    """A dimension's name as a declaration can write it. Exporters use any text, such as `p2o.DynamicDimension.0`."""
    return re.sub(r"\W|^(?=\d)", "_", name)


def _variables(specs: Iterable[TensorSpec]) -> list[Variable]:
    return [dim.variable for spec in specs for dim in spec.dims if dim.variable]


def _name_variables(input_name: str, spec: TensorSpec) -> TensorSpec:
    """Name each unnamed variable after its input and axis, as in `image_2`."""
    stem = as_identifier(input_name)
    named = {}
    for axis, dim in enumerate(spec.dims):
        if dim.variable and not dim.variable.name:
            named[axis] = replace(dim, variable=replace(dim.variable, name=f"{stem}_{axis}"))
    return spec.with_dims(named)
