"""A small cost model that orders the passes and lays out each band.

The constants are nanoseconds in ONNX Runtime on one CPU thread. `benchmarks/fit_costs.py` fits them.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from itertools import permutations, product

from halfpixel.convert.planning.plan import Band, Native, Step, Take
from halfpixel.runtimes.targets import Target


@dataclass(frozen=True)
class Work:
    """What a form does, counted. With times in the fields, the price of each."""

    gathered: float = 0  # Elements.
    rows: float = 0  # Separate copies and small matrix products.
    transposed: float = 0  # Elements.
    written: float = 0  # Elements of results.

    def __add__(self, other: "Work") -> "Work":
        return Work(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))


PRICES = astuple(Work(gathered=0.12, rows=17.0, transposed=0.68, written=0.71))
# ONNX Runtime's own kernels, per output element.
_NATIVE_PRICES = {"nearest": 0.6, "linear": 1.5, "cubic": 70.0}
_ANTIALIAS_PRICE_PER_TAP = 0.5
_POOL_PRICE_PER_TAP = 1.0
_MOST_CHUNKS = 32
_MOST_AXES_REORDERED = 3


@dataclass(frozen=True)
class TypicalSize:
    """A resize at one typical size."""

    shape: tuple[int, ...]
    outputs: Mapping[int, int]
    taps: Mapping[int, int]
    # The axes whose output length is the same at every size.
    fixed_outputs: frozenset[int]


def arrange(steps: Sequence[Step], typical: TypicalSize, target: Target, *, keeps_order: bool) -> tuple[Step, ...]:
    return chunked(
        min(layouts(steps, target, keeps_order=keeps_order), key=lambda option: cost(option, typical)), typical, target
    )


def layouts(steps: Sequence[Step], target: Target, *, keeps_order: bool) -> Iterator[tuple[Step, ...]]:
    """Each order of the passes, with each band in place and turned to the front."""
    if len(steps) > _MOST_AXES_REORDERED:
        return iter([tuple(steps)])
    orders = [tuple(steps)] if keeps_order else permutations(steps)
    return (option for order in orders for option in product(*(_placements(step, target) for step in order)))


def cost(steps: Sequence[Step], typical: TypicalSize) -> float:
    work, native = count(steps, typical)
    return native + sum(amount * price for amount, price in zip(vars(work).values(), PRICES, strict=True))


def count(steps: Sequence[Step], typical: TypicalSize) -> tuple[Work, float]:
    """The work of the tables, and the time of the native nodes."""
    work, native, shape, front = Work(), 0.0, list(typical.shape), 0
    for step in steps:
        wanted = (step.axis.index if step.rotates else front) if isinstance(step, Band | Take) else 0
        work += Work(transposed=math.prod(shape) * (wanted != front))
        front = wanted
        taps = 0.0
        for axis in [step.axis] if isinstance(step, Band | Take) else step.axes:
            shape[axis.index] = typical.outputs[axis.index]
            taps += typical.taps[axis.index] * math.prod(shape)
        size = math.prod(shape)
        if isinstance(step, Band | Take):
            order = [*range(front, len(shape)), *range(front)]
            row = math.prod(shape[index] for index in order[order.index(step.axis.index) + 1 :])
            products = 4 * size * isinstance(step, Band)
            work += Work(gathered=taps, rows=(taps + products) / row, written=size)
        elif isinstance(step, Native):
            native += (
                taps * _ANTIALIAS_PRICE_PER_TAP
                if step.settings.antialias
                else size * _NATIVE_PRICES[step.settings.mode]
            )
        else:
            native += taps * _POOL_PRICE_PER_TAP
    return work + Work(transposed=math.prod(shape) * (front != 0)), native


def _placements(step: Step, target: Target) -> list[Step]:
    """The step in place, and turned to the front where longer rows may pay for the transpose."""
    if isinstance(step, Band) or (isinstance(step, Take) and not target.tuning.gathers_elements_fast):
        return [step, replace(step, rotates=True)]
    return [step]


def chunked(steps: Sequence[Step], typical: TypicalSize, target: Target) -> tuple[Step, ...]:
    shape, parted = list(typical.shape), []
    for step in steps:
        for axis in [step.axis] if isinstance(step, Band | Take) else step.axes:
            shape[axis.index] = typical.outputs[axis.index]
        if isinstance(step, Band) and step.axis.index in typical.fixed_outputs and not step.unrolled:
            gathered = math.prod(shape) * typical.taps[step.axis.index]
            step = replace(
                step, chunks=max(1, min(gathered // target.tuning.chunk_elements, _MOST_CHUNKS, shape[step.axis.index]))
            )
        parted.append(step)
    return tuple(parted)
