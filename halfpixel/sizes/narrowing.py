"""Find a narrower declaration that lies inside a region, to suggest when the whole one can't be converted."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from halfpixel.shapes.declaration import Declaration, Values
from halfpixel.shapes.specs import STRIDES, Dim, Variable
from halfpixel.sizes.algebra import Algebra
from halfpixel.sizes.formulas import Op, Size, all_of, variables_of

# Where a suggestion ends if the declaration doesn't.
_SOME_BOUND = 4096


@dataclass(frozen=True)
class _Box:
    """The values of the variables that are narrowed."""

    ranges: Mapping[str, range]

    def condition(self, algebra: Algebra) -> Size:
        conditions = []
        for name, values in self.ranges.items():
            variable = algebra.variables[name]
            conditions += [variable >= values[0], variable <= values[-1], Op.EQUAL(variable % values.step, 0)]
        return all_of(*conditions)


def widest_within(algebra: Algebra, regions: Sequence[Size]) -> Declaration:
    """A declaration whose sizes all lie in one of the regions, with as many sizes as we can find."""
    boxes = [_grown(algebra, region, sizes) for region in regions if (sizes := algebra.witness(region)) is not None]
    box = max(boxes, key=lambda box: math.prod(map(len, box.ranges.values())))

    def narrowed(dim: Dim) -> Dim:
        if dim.variable is None:
            return dim
        values, name = box.ranges[dim.variable.name], dim.variable.name
        if len(values) == 1:
            return Dim(dim.at(values[0]))
        is_unnamed = values.step == 1 and _is_generated(algebra.declaration, name)
        variable = Variable("" if is_unnamed else name, values[0] // values.step, values[-1] // values.step)
        return Dim(dim.at(values.step), variable, dim.power)

    specs = algebra.declaration.specs.items()
    return Declaration({name: replace(spec, dims=tuple(map(narrowed, spec.dims))) for name, spec in specs})


def _grown(algebra: Algebra, region: Size, sizes: Values) -> _Box:
    """A box around these sizes, widened one variable at a time."""
    ranges = {name: range(value, value + 1) for name, value in sizes.items()}
    for name, variable in algebra.declaration.variables.items():
        value, high = sizes[name], variable.high or max(_SOME_BOUND, sizes[name])
        if name not in variables_of(region):
            ranges[name] = range(variable.low, high + 1)
            continue

        def leaves_region(values: range, name: str = name) -> bool:
            involved = {other: ranges[other] for other in variables_of(region)}
            return not algebra.holds(region, _Box(involved | {name: values}).condition(algebra))

        candidates = []
        for step in (step for step in STRIDES if value % step == 0):
            above, below = range(value, high + 1, step), range(value, variable.low - 1, -step)
            last = above[bisect_left(above, True, key=lambda end: leaves_region(range(value, end + 1, step))) - 1]
            first = below[bisect_left(below, True, key=lambda end: leaves_region(range(end, value + 1, step))) - 1]
            candidates.append(range(first, last + 1, step))
        ranges[name] = max(candidates, key=len)
    return _Box(ranges)


def _is_generated(declaration: Declaration, name: str) -> bool:
    """Whether a variable is one that the user left without a name."""
    uses = [
        dim for spec in declaration.specs.values() for dim in spec.dims if dim.variable and dim.variable.name == name
    ]
    return len(uses) == 1 and uses[0].factor == 1 and name.rpartition("_")[2].isdigit()
