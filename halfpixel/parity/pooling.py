"""Gather the quantised outputs of one back end over the trials, and judge each once."""

import math
from collections.abc import Mapping

from halfpixel.parity.compare.figures import Floors, figures_of
from halfpixel.parity.reference.trials import Trial
from halfpixel.parity.report.results import OutputResult, Status
from halfpixel.shapes.specs import DType
from halfpixel.similarity import Tally

_REAL_INPUTS = "a quantised graph is right only on inputs like those of its calibration, so give some with --inputs"


class Pool:
    """Seeded inputs count only until there is a given one, since a graph is calibrated for real inputs.

    Attributes:
        noisiest: The trial in which an output had the least signal-to-noise ratio.
    """

    def __init__(self) -> None:
        self._start(is_given=False)

    def _start(self, *, is_given: bool) -> None:
        self.noisiest: Trial | None = None
        self._is_given = is_given
        self._tallies: dict[str, Tally] = {}
        self._count = 0
        self._least_snr = math.inf

    def add(self, trial: Trial, tallies: Mapping[str, Tally]) -> None:
        if not tallies or (self._is_given and not trial.is_given):
            return
        if trial.is_given and not self._is_given:
            self._start(is_given=True)
        self._count += 1
        for name, tally in tallies.items():
            self._tallies[name] = self._tallies[name] + tally if name in self._tallies else tally
        least = min((tally.snr for tally in tallies.values() if tally.snr is not None), default=math.inf)
        if self.noisiest is None or least < self._least_snr:
            self.noisiest, self._least_snr = trial, least

    def judged(self, floors: Floors) -> list[OutputResult]:
        trials = f"{self._count} {'given' if self._is_given else 'seeded'} set{'s' * (self._count > 1)} of inputs"
        results = []
        for name, tally in self._tallies.items():
            figures = figures_of(tally)
            result = OutputResult(
                status=Status.PASSED, name=name, trial=trials, precision=DType.S8.value, figures=figures
            )
            if shortfalls := floors.shortfalls(figures):
                result.status, result.cause = Status.FAILED, " and ".join(shortfalls)
                result.remedy = "" if self._is_given else _REAL_INPUTS
            elif figures.cosine is None and figures.agreement is None:
                result.status, result.cause = Status.NOT_RUN, "the source gives only zeros"
            results.append(result)
        return results
