"""A small cost model that orders the passes and lays out each band.

The constants are nanoseconds in ONNX Runtime on one CPU thread. `benchmarks/fit_costs.py` fits them.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from itertools import permutations, product

from halfpixel.convert.planning.plan import Band, Native, Step, Take, Target


@dataclass(frozen=True)
class Work:
    """What a form does, counted. With times in the fields, the price of each."""

    gathered: float = 0  # Elements.
    rows: float = 0  # Separate copies and small matrix products.
    transposed: float = 0  # Elements.
    written: float = 0  # Elements of results.

    def __add__(self, other: "Work") -> "Work":
        return Work(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))


PRICES = astuple(Work(gathered=0.25, rows=12.0, transposed=0.35, written=0.3))
# ONNX Runtime's own kernels, per output element.
_NATIVE_PRICES = {"nearest": 0.6, "linear": 1.5, "cubic": 70.0}
_ANTIALIAS_PRICE_PER_TAP = 0.5
# Gathered elements per chunk that stay in a core's cache.
_CHUNK = 1 << 17
# Each chunk is a kernel launch on a GPU.
_MOST_CHUNKS = {Target.TENSORRT: 8, Target.ONNXRUNTIME: 32}
_MOST_AXES_REORDERED = 3


@dataclass(frozen=True)
class Typical:
    """A resize at one typical size."""

    shape: tuple[int, ...]
    outputs: Mapping[int, int]
    taps: Mapping[int, int]
    # The axes whose output length is the same at every size.
    fixed_outputs: frozenset[int]


def arrange(steps: Sequence[Step], typical: Typical, target: Target, *, keeps_order: bool) -> tuple[Step, ...]:
    reorders = not keeps_order and len(steps) <= _MOST_AXES_REORDERED
    orders = permutations(steps) if reorders else [tuple(steps)]
    options = (option for order in orders for option in product(*map(_layouts, order)))
    best = min(options, key=lambda option: cost(option, typical))
    return tuple(_chunked(best, typical, target))


def cost(steps: Sequence[Step], typical: Typical) -> float:
    work, native = count(steps, typical)
    return native + sum(amount * price for amount, price in zip(vars(work).values(), PRICES, strict=True))


def count(steps: Sequence[Step], typical: Typical) -> tuple[Work, float]:
    """The work of the tables, and the time of the native nodes."""
    work, native, shape, front = Work(), 0.0, list(typical.shape), 0
    for step in steps:
        wanted = (step.axis.index if step.rotates else front) if isinstance(step, Band) else 0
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
            work += Work(gathered=taps)
    return work + Work(transposed=math.prod(shape) * (front != 0)), native


def _layouts(step: Step) -> list[Step]:
    return [step, replace(step, rotates=True)] if isinstance(step, Band) else [step]


def _chunked(steps: Sequence[Step], typical: Typical, target: Target) -> Iterator[Step]:
    shape = list(typical.shape)
    for step in steps:
        for axis in [step.axis] if isinstance(step, Band | Take) else step.axes:
            shape[axis.index] = typical.outputs[axis.index]
        if isinstance(step, Band) and step.axis.index in typical.fixed_outputs and not step.unrolled:
            gathered = math.prod(shape) * typical.taps[step.axis.index]
            step = replace(step, chunks=max(1, min(gathered // _CHUNK, _MOST_CHUNKS[target], shape[step.axis.index])))
        yield step
