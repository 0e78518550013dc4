"""Sizes near one that the source rejects. Most such models take the multiples of a step, or lengths that agree."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from halfpixel.shapes.declaration import Declaration, Values
from halfpixel.shapes.specs import STRIDES, Dim, Variable


def stepped(declaration: Declaration, values: Values, least: int) -> Iterator[tuple[int, Values]]:
    """Each step from `least` up, with the nearest declared sizes that are multiples of it."""
    for step in (step for step in STRIDES if step >= max(least, 2)):
        near = {name: _nearest(values[name], step, variable) for name, variable in _lengths(declaration).items()}
        if near and all(near.values()):
            yield step, values | near


def one_step_on(declaration: Declaration, values: Values, step: int) -> Values:
    """These sizes with each length a step longer, where its range has room."""
    longer = {name: values[name] + step for name in _lengths(declaration)}
    return values | {
        name: value for name, value in longer.items() if value <= (declaration.variables[name].high or value)
    }


def tied(declaration: Declaration, values: Values, only: Collection[str] | None = None) -> Values:
    """These sizes, with each length as that of the same axis of an earlier input, as a mask or a second image has."""
    values, specs = dict(values), list(declaration.specs.values())
    for position, spec in enumerate(specs):
        for axis, dim in enumerate(spec.dims):
            if dim.variable is None or not (only is None or dim.variable.name in only):
                continue
            # The batch comes first, and the other axes line up from the last, as they broadcast.
            index = axis - spec.rank if axis else 0
            for earlier in specs[:position]:
                if -earlier.rank < index < earlier.rank and earlier.dims[index].variable:
                    name = dim.variable.name
                    values[name] = dim.value_for(earlier.shape_at(values)[index]) or values[name]
                    break
    return values


def in_steps(declaration: Declaration, step: int) -> str:
    """The shapes that have lengths, declared in multiples of this step: `f32[1,3,32*H=2..20,32*W=2..20]`."""
    lengths = _lengths(declaration)

    def multiples(dim: Dim) -> Dim:
        if dim.variable is None or dim.variable.name not in lengths:
            return dim
        name, low, high = dim.variable.name, dim.variable.low, dim.variable.high
        return replace(
            dim, factor=dim.factor * step**dim.power, variable=Variable(name, -(-low // step), high and high // step)
        )

    changed = [replace(spec, dims=tuple(map(multiples, spec.dims))) for spec in declaration.specs.values()]
    return ", ".join(str(spec) for spec in changed if not spec.is_fixed)


def _lengths(declaration: Declaration) -> dict[str, Variable]:
    """The variables that are no batch."""
    return {name: variable for name, variable in declaration.variables.items() if name not in declaration.batches}


def _nearest(value: int, step: int, variable: Variable) -> int:
    """The nearest multiple in range, or zero. An odd one is preferred, since an even one would suit twice the step."""
    near = [count * step for count in range(value // step - 1, value // step + 3)]
    in_range = [size for size in near if variable.low <= size <= (variable.high or size)]
    return min(in_range, key=lambda size: (size // step % 2 == 0, abs(size - value)), default=0)
