"""Confirm a trace by its outputs. That shows whether it takes the model's branches; a check judges it more finely."""

from collections.abc import Callable

import numpy as np

from halfpixel import progress
from halfpixel.errors import HalfpixelError, SourceError
from halfpixel.resize import allowances
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import DType
from halfpixel.sizes.paths import BranchPath
from halfpixel.sizes.sweeps import MOST_SIZES, sweep, witnesses_of
from halfpixel.sources.source import Source

# The budget for sizes beyond the witness: the elements in their inputs, all together.
_MOST_ELEMENTS = 1 << 22


def confirm_outputs(source: Source, path: BranchPath, run_trace: Callable[[Tensors], Tensors], further: int) -> int:
    """Run a trace beside the model, at a witness of its path and at up to so many further sizes.

    Returns how many sizes were confirmed, and raises `HalfpixelError` at a difference.
    """
    progress.step("Confirming the trace")
    declaration, confirmed, spent = source.declaration, 0, 0
    base = next(witnesses_of(path.algebra, [path.condition], None, []))[0]
    for sizes in (base, *sweep(declaration, base, min(further, MOST_SIZES))):
        cost = 0 if sizes is base else declaration.elements(sizes)
        if not path.holds_at(sizes) or spent + cost > _MOST_ELEMENTS:
            continue
        spent += cost
        inputs = declaration.seeded_inputs(sizes, seed=0)
        try:
            wanted = source.run(inputs)
        except SourceError:
            # No graph is wrong at a size that the model doesn't take.
            continue
        if outputs_agree(wanted, run_trace(inputs), inputs):
            confirmed += 1
        # A model that draws random numbers doesn't even agree with itself.
        elif outputs_agree(wanted, source.run(inputs), inputs):
            raise HalfpixelError(
                f"{source.label} gives another result on {declaration.describe(sizes)} than its trace does, since its "
                "code tells a length that varies from a plain number; declare fixed sizes, or change that"
            )
    return confirmed


def outputs_agree(wanted: Tensors, found: Tensors, inputs: Tensors) -> bool:
    """Whether two runs on these inputs took the same branches, as far as their outputs show."""
    # The rounding of a resize's coordinates grows with the axis.
    longest = max((length for x in inputs.values() for length in x.shape), default=1)
    if [y.shape for y in wanted.values()] != [y.shape for y in found.values()]:
        return False
    for a, b in zip(wanted.values(), found.values(), strict=True):
        if DType.of(a.dtype).is_float:
            tolerance = allowances.for_shape_guard(a, longest)
            if not np.allclose(a.astype(float), b.astype(float), rtol=0, atol=tolerance, equal_nan=True):
                return False
        elif np.sum(a != b) > allowances.most_flipped(a.size, DType.F32):
            return False
    return True
