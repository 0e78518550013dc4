"""Choose the sizes at which a model is really run, to confirm a trace of it."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest

import numpy as np

from halfpixel.shapes.declaration import Declaration, Values
from halfpixel.sizes.algebra import Algebra
from halfpixel.sizes.formulas import Formula, Size
from halfpixel.sizes.ranges import SAMPLES

# The most sizes that are confirmed beyond the witnesses.
MOST_SIZES = 128
# So many sizes are offered for one condition, in case the model doesn't take the first.
_CANDIDATES = 4
# How far the sweep of a range without a bound goes past its start.
_OPEN_SPAN = 512


def witnesses_of(
    algebra: Algebra, conditions: Sequence[Size], example: Values | None, done: Sequence[Values]
) -> Iterator[list[Values]]:
    """Some sizes for each condition that holds at none of those that are `done` by then.

    The example's go first, since its values suit the model, and then small ones that meet many conditions.
    """
    declaration, ranges = algebra.declaration, algebra.ranges
    samples = [ranges.sample(number) for number in range(SAMPLES + 1)]
    elements = np.array([declaration.elements(sizes) for sizes in samples], float)
    # A length of 1, or two equal lengths, would hide a mistake about them.
    is_special = np.array([len({1, *sizes.values()}) <= len(sizes) for sizes in samples])
    holds = {each: each.samples if isinstance(each, Formula) else np.ones(len(samples), bool) for each in conditions}
    for condition in conditions:
        holds = {each: at for each, at in holds.items() if not any(ranges.value_at(each, sizes) for sizes in done)}
        if condition not in holds:
            continue
        work_per_condition = elements / np.maximum(sum(holds.values()), 1)
        best = [samples[number] for number in np.lexsort((work_per_condition, is_special)) if holds[condition][number]]
        given = [example] if example is not None and ranges.value_at(condition, example) else []
        candidates = [*given, *best[:: 1 + len(best) // _CANDIDATES], algebra.witness(condition) or {}]
        yield list({tuple(sizes.items()): sizes for sizes in candidates}.values())


def sweep(declaration: Declaration, base: Values, count: int) -> Iterator[Values]:
    """Up to so many sizes that differ from the base along one axis, taking the axes in turn."""
    axes = []
    for name, variable in declaration.variables.items():
        values = _coarse_to_fine(variable.low, variable.high or variable.low + _OPEN_SPAN)
        axes.append([base | {name: value} for value in islice(values, count + 1) if value != base[name]])
    in_turn = (sizes for row in zip_longest(*axes) for sizes in row if sizes is not None)
    return islice(in_turn, count)


def _coarse_to_fine(low: int, high: int) -> Iterator[int]:
    """Each value of a range: its ends, and then the middle of each gap. A long gap is split at a round number."""
    yield from dict.fromkeys([low, high])
    gaps = deque([(low, high)])
    while gaps:
        start, end = gaps.popleft()
        if end - start > 1:
            # Code that singles out a length mostly picks a multiple of a power of two.
            unit = 1 << (start ^ (end - 1)).bit_length() - 1
            middle = (end - 1) // unit * unit
            yield middle
            gaps += [(start, middle), (middle, end)]
