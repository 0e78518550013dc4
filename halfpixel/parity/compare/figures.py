"""An output's figures, and the least that those of a quantised one may be."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from halfpixel.errors import HalfpixelError
from halfpixel.parity.report.results import Figures
from halfpixel.similarity import Tally


@dataclass(frozen=True)
class Floors:
    """The least that each figure of one output may be."""

    cosine: float
    snr: float
    agreement: float

    @property
    def for_one_layer(self) -> float:
        """Half of the noise that an output may have, as a share of it. A sound graph's comes from many layers."""
        return float(10 ** (-self.snr / 20) / 2)

    def is_noisy(self, figures: Figures) -> bool:
        """Whether an output falls short, or has more noise than one layer may make."""
        noise = 0 if figures.snr is None else 10 ** (-figures.snr / 20)
        return noise > self.for_one_layer or bool(self.shortfalls(figures))

    def shortfalls(self, figures: Figures) -> list[str]:
        """A phrase for each figure that is below its floor."""
        found = [
            ("cosine similarity", figures.cosine, self.cosine, ""),
            ("signal-to-noise ratio", figures.snr, self.snr, " dB"),
            (figures.measure, figures.agreement, self.agreement, ""),
        ]
        low = [
            (name, value, floor, unit) for name, value, floor, unit in found if value is not None and not value >= floor
        ]
        return [f"its {name} is {value:.3g}{unit}, below {floor:g}{unit}" for name, value, floor, unit in low]


# docs/precision.md has the reasons for these.
LEAST_AGREEMENT = 0.9
_DEFAULT = Floors(cosine=0.98, snr=14.0, agreement=LEAST_AGREEMENT)
_FOR_LOW_LOGITS = Floors(cosine=0.75, snr=3.0, agreement=LEAST_AGREEMENT)


@dataclass(frozen=True)
class GivenFloors:
    """The floors that the user has set."""

    cosine: float | None = None
    snr: float | None = None
    agreement: float | None = None

    def __post_init__(self) -> None:
        for name, value in self.stated.items():
            is_number = isinstance(value, int | float) and math.isfinite(value)
            if not (is_number and (name == "snr" or -1 <= value <= 1)):
                raise HalfpixelError(
                    f"min_{name} must be a number{'' if name == 'snr' else ' up to 1'}, and is {value!r}"
                )

    @property
    def stated(self) -> dict[str, float]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def for_output(self, tally: Tally) -> Floors:
        """These, and for the others the defaults for such an output."""
        return replace(_FOR_LOW_LOGITS if tally.has_low_logits else _DEFAULT, **self.stated)


def figures_of(tally: Tally, answers: Tally | None = None) -> Figures:
    """A tally's figures. The agreement is that of `answers`, if it is given."""
    answers = answers or tally
    measure = answers.kind.value if answers.kind and answers.agreement is not None else ""
    return Figures(
        cosine=tally.cosine, snr=tally.snr, measure=measure, agreement=answers.agreement, answers=answers.answers
    )
