"""The shapes of all of a model's inputs. One declaration drives the export, the profile and the check."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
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
# A first axis that starts here is a length, and no batch.
_LEAST_LENGTH = 16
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

    @property
    def batches(self) -> list[str]:
        """The variables that count a batch: they start low, and are only on first axes that are no image's height."""
        lengths = set()
        for spec in self.specs.values():
            is_one_image = spec.dtype is DType.U8 and spec.rank in (2, 3)
            lengths |= {dim.variable.name for dim in spec.dims[0 if is_one_image else 1 :] if dim.variable}
        return [name for name, each in self.variables.items() if name not in lengths and each.low < _LEAST_LENGTH]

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
        """The sizes to try, each once: preferred, smallest, largest, odd, and each pair of axes in each order."""
        low = self.smallest()
        high = self.largest()
        for name, variable in self.variables.items():
            # Nobody has said how small a model's input without a range may be.
            if variable.high is None:
                low[name] = max(variable.low, self._stand_in(variable) // 2)

        odd, lopsided = {}, {}
        for position, name in enumerate(low):
            third_of_the_way = (2 * low[name] + high[name]) // 3
            # The offset keeps variables with the same range unequal.
            odd[name] = min((third_of_the_way + 2 * position) | 1, high[name])
            is_short = len(low) > 1 and (len(low) - position) % 2
            lopsided[name] = min(low[name] + 1, high[name]) if is_short else odd[name]

        samples = [self.preferred(), low, high, odd, lopsided]
        for longer, shorter in self._axis_pairs():
            if not any(_length(longer, values) > _length(shorter, values) for values in samples):
                samples += _in_order(longer, shorter, lopsided, odd, high)
        return _distinct(samples)

    def runnable_samples(self) -> list[Values]:
        """The samples, shrunk to fit in memory. An axis that none then has at its longest gets a sample of its own."""
        samples = [self.runnable(values) for values in self.samples()]
        shortest = self.runnable({name: min(values[name] for values in samples) for name in self.variables})
        for name, longest in self.largest().items():
            if all(values[name] < longest for values in samples) and self.fits_a_trial(shortest | {name: longest}):
                samples.append(shortest | {name: longest})
        return _distinct(samples)

    def _axis_pairs(self) -> list[tuple[Dim, Dim]]:
        """Each two axes of one input that vary on their own, in both orders. A batch is compared with no length."""
        pairs: list[tuple[Dim, Dim]] = []
        for spec in self.specs.values():
            lengths = [dim for dim in spec.dims if dim.variable and dim.variable.name not in self.batches]
            pairs += [(a, b) for a, b in permutations(lengths, 2) if a.variable != b.variable]
        return pairs

    def fits_a_trial(self, values: Values) -> bool:
        """Whether a check makes up inputs this large."""
        return self._bytes(values) <= MAX_TRIAL

    def elements(self, values: Values) -> int:
        """How many elements the inputs have in all."""
        return sum(math.prod(spec.shape_at(values)) for spec in self.specs.values())

    def runnable(self, values: Values) -> Values:
        """These sizes, or smaller declared ones if they would take too much memory. The widest range shrinks first."""
        values, smallest = dict(values), self.smallest()
        # Once they are no longer the sizes that were asked for, being near the limit gains nothing.
        limit = MAX_TRIAL if self.fits_a_trial(values) else MAX_TRIAL // 4
        while self._bytes(values) > limit and values != smallest:
            name = max(values, key=lambda name: values[name] / smallest[name])
            values[name] = max(smallest[name], values[name] * 3 // 4)
        self._require_room(values)
        return values

    def _bytes(self, values: Values) -> int:
        return sum(math.prod(spec.shape_at(values)) * spec.dtype.numpy.itemsize for spec in self.specs.values())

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
        """A value for a variable without a bound."""
        if variable.preferred:
            return variable.preferred
        return max(variable.low, _SOME_BATCH if variable.name in self.batches else _SOME_LENGTH)


def as_identifier(name: str) -> str:
    """A dimension's name as a declaration can write it. Exporters use any text, such as `p2o.DynamicDimension.0`."""
    return re.sub(r"\W|^(?=\d)", "_", name)


def _length(dim: Dim, values: Values) -> int:
    assert dim.variable is not None
    return int(dim.at(values[dim.variable.name]))


def _in_order(longer: Dim, shorter: Dim, short: Values, odd: Values, high: Values) -> list[Values]:
    """A sample in which one axis is longer than another, if their ranges allow that. It is near the odd one."""
    assert longer.variable is not None and shorter.variable is not None
    long_name, short_name, low = longer.variable.name, shorter.variable.name, shorter.variable.low
    for least in (min(short[short_name], odd[short_name]), min(low + 1, high[short_name]), low):
        for most in (odd[long_name], (odd[long_name] + high[long_name]) // 2, high[long_name]):
            if longer.at(most) > shorter.at(least):
                return [odd | {long_name: most, short_name: least}]
    return []


def _distinct(samples: Iterable[Values]) -> list[Values]:
    return list({tuple(values.items()): values for values in samples}.values())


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
