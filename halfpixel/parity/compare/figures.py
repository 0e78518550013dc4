"""Judge a quantised output by its figures, over all of its trials together."""

from __future__ import annotations

import math
from dataclasses import dataclass

from halfpixel.errors import HalfpixelError
from halfpixel.parity.report.results import Figures
from halfpixel.similarity import Tally


@dataclass(frozen=True)
class Floors:
    """The least that each figure may be. docs/precision.md has the reasons for the defaults."""

    cosine: float = 0.98
    snr: float = 14.0
    agreement: float = 0.9

    @classmethod
    def parse(cls, cosine: float | None, snr: float | None, agreement: float | None) -> Floors:
        given = {"cosine": cosine, "snr": snr, "agreement": agreement}
        stated = {name: value for name, value in given.items() if value is not None}
        for name, value in stated.items():
            if not (isinstance(value, int | float) and math.isfinite(value) and (name == "snr" or -1 <= value <= 1)):
                raise HalfpixelError(
                    f"min_{name} must be a number{'' if name == 'snr' else ' up to 1'}, and is {value!r}"
                )
        return cls(**stated)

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


def figures_of(tally: Tally) -> Figures:
    measure = tally.kind.value if tally.kind and tally.agreement is not None else ""
    return Figures(
        cosine=tally.cosine, snr=tally.snr, measure=measure, agreement=tally.agreement, answers=tally.answers
    )
