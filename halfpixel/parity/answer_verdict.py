"""What the answers of all trials come to, taken together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

from halfpixel.answers.agreement import Agreement
from halfpixel.parity.compare.figures import LEAST_AGREEMENT, GivenFloors
from halfpixel.parity.compare.outputs import REAL_INPUTS
from halfpixel.parity.observations import OutputObservation
from halfpixel.parity.report.results import Figures, OutputResult, Status


@dataclass(frozen=True)
class PooledAnswers:
    """The agreement on the inputs that the user gave, or else on the random ones, which `label` counts."""

    agreement: Agreement
    label: str

    @classmethod
    def of(cls, observed: Sequence[OutputObservation]) -> "PooledAnswers | None":
        answered = [each for each in observed if each.agreement]
        trials = [each for each in answered if each.is_given] or answered
        if not trials:
            return None
        label = f"{len(trials)} {'given' if trials[0].is_given else 'random'} input{'s' * (len(trials) > 1)}"
        return cls(reduce(add, (each.agreement for each in trials if each.agreement)), label)

    def __str__(self) -> str:
        return f"on {self.label}, {self.agreement}"


def judge_answers(observed: Sequence[OutputObservation], floors: GivenFloors) -> list[OutputResult]:
    """A further result, where single trials don't settle it: for a floor on the agreement, or for no box at all."""
    pooled = PooledAnswers.of(observed)
    if pooled is None:
        return []
    agreement, answered = pooled.agreement, [each for each in observed if each.agreement]
    has_only_figures = any(each.result is None for each in answered)
    floor = LEAST_AGREEMENT if floors.agreement is None and has_only_figures else floors.agreement

    status, cause, remedy = Status.PASSED, str(agreement), ""
    if len(answered) == len(observed) and not any(each.agreement and each.agreement.total for each in answered):
        status, remedy = Status.NOT_DECIDED, REAL_INPUTS
    elif floor is None:
        return []
    elif (share := 1 - agreement.distance if agreement.share is None else agreement.share) < floor:
        status, cause = Status.FAILED, f"{agreement}; {share:.3g} is below {floor:g}"
    figures = Figures(measure=agreement.measure, agreement=agreement.share, answers=agreement.total)
    name = agreement.task.main_output
    return [OutputResult(status=status, name=name, trial=pooled.label, cause=cause, remedy=remedy, figures=figures)]
