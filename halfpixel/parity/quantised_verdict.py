"""Judge quantised outputs by their figures. Each set of inputs must meet the floors on its own."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

from halfpixel.parity.compare.costs import Cost
from halfpixel.parity.compare.figures import Floors, GivenFloors, figures_of
from halfpixel.parity.observations import OutputObservation
from halfpixel.parity.report.results import Figures, OutputResult, Status
from halfpixel.shapes.specs import DType

_REAL_INPUTS = "a quantised graph is right only on inputs like those of its calibration, so give some with --inputs"
# Below this many answers, one that changes is more than the default floor allows, so those of all inputs are pooled.
_ENOUGH_ANSWERS = 10
# In decibels: how near a graph is to a source with the same Q/DQ, and how much nearer than without its own.
_SAME_LEVELS, _NEARER_BY = 30, 10


@dataclass(frozen=True)
class WorstInput:
    """One output's figures on the set of inputs that it does worst on, of so many, and what they are held to."""

    observed: OutputObservation
    figures: Figures
    floors: Floors
    count: int

    @property
    def shortfalls(self) -> list[str]:
        return self.floors.shortfalls(self.figures)

    @property
    def is_noisy(self) -> bool:
        return self.floors.is_noisy(self.figures)


def worst_inputs(observed: Sequence[OutputObservation], floors: GivenFloors) -> list[WorstInput]:
    """For each quantised output. Random inputs count only where none is given, since calibration is for real ones."""
    quantised = [each for each in observed if each.result is None and each.tally]
    by_name: dict[str, list[OutputObservation]] = defaultdict(list)
    for each in [each for each in quantised if each.is_given] or quantised:
        by_name[each.name].append(each)
    return [_worst(trials, floors) for trials in by_name.values()]


def judge_quantised(
    observed: Sequence[OutputObservation], floors: GivenFloors, costs: Sequence[Cost]
) -> list[OutputResult]:
    """A result for each quantised output. `costs` are those of the costliest layers, if they were measured."""
    return [_judged(worst, costs) for worst in worst_inputs(observed, floors)]


def has_quantised_source(with_levels: Sequence[OutputObservation], without: Sequence[OutputObservation]) -> bool:
    """Whether the source has the same Q/DQ, as after quantisation-aware training. Taking those out is then wrong."""
    kept = {(each.name, each.trial): each.tally.snr for each in with_levels if each.tally}
    failed = [each for each in without if each.result and each.result.status is Status.FAILED]
    pairs = [(kept.get((each.name, each.trial)), each.tally.snr if each.tally else None) for each in failed]
    measured = [(nearer, further) for nearer, further in pairs if nearer is not None and further is not None]
    return bool(measured) and all(nearer > max(further + _NEARER_BY, _SAME_LEVELS) for nearer, further in measured)


def _worst(trials: Sequence[OutputObservation], floors: GivenFloors) -> WorstInput:
    tallies = [each.tally for each in trials if each.tally]
    pooled = reduce(add, tallies)

    candidates = []
    for observed, tally in zip(trials, tallies, strict=True):
        figures = figures_of(tally, answers=tally if tally.answers >= _ENOUGH_ANSWERS else pooled)
        candidates.append(WorstInput(observed, figures, floors.for_output(tally), len(trials)))
    return max(candidates, key=_badness)


def _badness(candidate: WorstInput) -> tuple[bool, float, float]:
    snr, agreement = candidate.figures.snr, candidate.figures.agreement
    below_floor = -math.inf if snr is None else candidate.floors.snr - snr
    return bool(candidate.shortfalls), below_floor, -(1 if agreement is None else agreement)


def _judged(worst: WorstInput, costs: Sequence[Cost]) -> OutputResult:
    observed, figures, floors = worst.observed, worst.figures, worst.floors
    status, cause, remedy = Status.PASSED, "", ""
    if worst.shortfalls:
        status, cause = Status.FAILED, " and ".join(worst.shortfalls)
        remedy = "" if observed.is_given else _REAL_INPUTS
    elif worst.is_noisy and costs and costs[0].noise > floors.for_one_layer:
        status, cause = Status.FAILED, f"one layer alone adds more than {floors.for_one_layer:.0%} of noise"
    elif figures.cosine is None and figures.agreement is None:
        status, cause = Status.NOT_DECIDED, "the source gives only zeros"
    return OutputResult(
        status=status,
        name=observed.name,
        trial=f"{observed.trial}, the worst of {worst.count}" if worst.count > 1 else observed.trial,
        precision=DType.S8.value,
        cause=cause,
        remedy=remedy,
        figures=figures,
    )
