"""A small cost model that orders the passes and lays out each band.

The prices are nanoseconds in ONNX Runtime on one CPU thread. `benchmarks/fit_costs.py` fits those of `Work`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations, product

from halfpixel.convert.plan import Band, Native, Step, Take
from halfpixel.resize.description import Axis
from halfpixel.runtimes.targets import Target


@dataclass(frozen=True)
class Work:
    """How much of each kind of work a form does. With times in the fields, it holds the price of each kind."""

    gathered: float = 0  # Elements.
    rows: float = 0  # Separate copies and small matrix products.
    transposed: float = 0  # Elements.
    written: float = 0  # Elements of results.

    def __add__(self, other: Work) -> Work:
        return Work(
            gathered=self.gathered + other.gathered,
            rows=self.rows + other.rows,
            transposed=self.transposed + other.transposed,
            written=self.written + other.written,
        )

    def time_at(self, prices: Work) -> float:
        """The time that this work takes at these prices."""
        times = [
            self.gathered * prices.gathered,
            self.rows * prices.rows,
            self.transposed * prices.transposed,
            self.written * prices.written,
        ]
        return sum(times)


PRICES = Work(gathered=0.12, rows=17.0, transposed=0.68, written=0.71)
# ONNX Runtime's own kernels, per output element.
_NATIVE_PRICES = {"nearest": 0.6, "linear": 1.5, "cubic": 70.0}
_ANTIALIAS_PRICE_PER_TAP = 0.5
_POOL_PRICE_PER_TAP = 1.0
_PRICE_BY_ELEMENT = 1.0
# One small matrix product counts as this many copies of a row.
_COPIES_PER_PRODUCT = 4
# Each chunk adds its own nodes to the graph.
_MOST_CHUNKS = 32
# The number of layouts grows with the factorial of the number of passes.
_MOST_AXES_REORDERED = 3


@dataclass(frozen=True)
class TypicalSize:
    """The lengths at which a resize is priced. The mappings are keyed by the indices of the resized axes."""

    shape: tuple[int, ...]  # Of the input.
    outputs: Mapping[int, int]
    taps: Mapping[int, int]
    # The axes whose output length is the same at every size.
    fixed_outputs: frozenset[int]


def arrange(steps: Sequence[Step], typical: TypicalSize, target: Target, *, keeps_order: bool) -> tuple[Step, ...]:
    """The cheapest layout of these steps, with its large bands cut into chunks."""
    options = layouts(steps, target, keeps_order=keeps_order)
    cheapest = min(options, key=lambda option: cost(option, typical))
    return chunked(cheapest, typical, target)


def layouts(steps: Sequence[Step], target: Target, *, keeps_order: bool) -> Iterator[tuple[Step, ...]]:
    """Each order of the passes, with each band both in place and turned to the front.

    `keeps_order` is for fixed point, where a pass rounds and another order would give other pixels.
    """
    if len(steps) > _MOST_AXES_REORDERED:
        yield tuple(steps)
        return
    orders = [tuple(steps)] if keeps_order else permutations(steps)
    for order in orders:
        placements = [_placements(step, target) for step in order]
        yield from product(*placements)


def cost(steps: Sequence[Step], typical: TypicalSize) -> float:
    """The estimated time of these steps, in nanoseconds."""
    work, native_time = count(steps, typical)
    return native_time + work.time_at(PRICES)


def count(steps: Sequence[Step], typical: TypicalSize) -> tuple[Work, float]:
    """The work of the steps that apply tables, and the time of those that are native nodes."""
    work = Work()
    native_time = 0.0
    shape = list(typical.shape)
    front = 0
    for step in steps:
        next_front = _front_for(step, front)
        if next_front != front:
            work += Work(transposed=math.prod(shape))
        front = next_front

        reads = 0.0
        for axis in _axes_of(step):
            shape[axis.index] = typical.outputs[axis.index]
            reads += typical.taps[axis.index] * math.prod(shape)
        written = math.prod(shape)

        if isinstance(step, Take) and step.by_element:
            native_time += written * _PRICE_BY_ELEMENT
        elif isinstance(step, Band | Take):
            products = _COPIES_PER_PRODUCT * written if isinstance(step, Band) else 0
            rows = (reads + products) / _row_length(shape, step.axis.index, front)
            work += Work(gathered=reads, rows=rows, written=written)
        elif not isinstance(step, Native):
            native_time += reads * _POOL_PRICE_PER_TAP
        elif step.settings.antialias:
            native_time += reads * _ANTIALIAS_PRICE_PER_TAP
        else:
            native_time += written * _NATIVE_PRICES[step.settings.mode]
    if front != 0:
        # The result is turned upright again.
        work += Work(transposed=math.prod(shape))
    return work, native_time


def chunked(steps: Sequence[Step], typical: TypicalSize, target: Target) -> tuple[Step, ...]:
    """The steps with each large band cut into chunks of about the size that the target likes.

    The cuts are constants in the graph, so only a band with a fixed output length is cut.
    """
    shape = list(typical.shape)
    result = []
    for step in steps:
        for axis in _axes_of(step):
            shape[axis.index] = typical.outputs[axis.index]
        if isinstance(step, Band) and step.axis.index in typical.fixed_outputs and not step.unrolled:
            gathered = math.prod(shape) * typical.taps[step.axis.index]
            chunks = min(gathered // target.tuning.chunk_elements, _MOST_CHUNKS, shape[step.axis.index])
            step = replace(step, chunks=max(1, chunks))
        result.append(step)
    return tuple(result)


def _placements(step: Step, target: Target) -> list[Step]:
    """The step in place, and turned to the front where longer rows may pay for the transpose."""
    may_turn = not target.tuning.gathers_elements_fast
    if isinstance(step, Band) or (isinstance(step, Take) and may_turn and not step.by_element):
        return [step, replace(step, rotates=True)]
    return [step]


def _axes_of(step: Step) -> tuple[Axis, ...]:
    return (step.axis,) if isinstance(step, Band | Take) else step.axes


def _front_for(step: Step, front: int) -> int:
    """The axis that comes first in memory during this step, where `front` did before it."""
    if not isinstance(step, Band | Take) or (isinstance(step, Take) and step.by_element):
        # Such a node needs the tensor upright.
        return 0
    return step.axis.index if step.rotates else front


def _row_length(shape: Sequence[int], axis: int, front: int) -> int:
    """How many elements lie behind one index of `axis`, which is what a Gather copies in one piece."""
    order = [*range(front, len(shape)), *range(front)]
    behind = order[order.index(axis) + 1 :]
    return math.prod(shape[index] for index in behind)
