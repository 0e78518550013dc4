"""The reruns of a trial as a recording holds them: all made in advance, since the artefact isn't known yet."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from halfpixel.parity.compare.layers import TracedTensor
from halfpixel.parity.reference.rounding import Effort, Jumps, Noise
from halfpixel.parity.reference.trials import Influence, Reruns, Trial, Variant
from halfpixel.parity.resizes.impulse_response import Function
from halfpixel.parity.resizes.probing import ProbedCall
from halfpixel.resize import allowances
from halfpixel.shapes.specs import DType


@dataclass(frozen=True)
class RecordedReruns:
    """`Reruns` as data. `all_influences` go with the trial's resizes, and `jumps_by_nudge` rise."""

    measured_noise: Mapping[str, Noise]
    inner_noise: Mapping[str, Noise]
    trace: Sequence[TracedTensor]
    branch_resizes: Sequence[ProbedCall]
    all_influences: Sequence[Influence | None]
    jumps_by_nudge: Mapping[float, Jumps]

    @classmethod
    def of(cls, trial: Trial, *, with_branches: bool) -> RecordedReruns:
        """Make every rerun that a check in any precision may ask for."""
        reruns, jumps = trial.reruns, {}
        larger = None
        for dtype in (DType.BF16, DType.F16, DType.F32):
            nudge = allowances.DECIDING_NUDGES[dtype]
            # What a large nudge doesn't make jump, no smaller one does.
            if larger is None or larger.lengths or any(sizes.any() for sizes in larger.sizes.values()):
                larger = reruns.jumps(nudge)
            jumps[nudge] = larger
        return cls(
            measured_noise=_noise_to_record(reruns, jumps[allowances.DECIDING_NUDGES[DType.BF16]]),
            inner_noise=reruns.inner_noise,
            trace=reruns.trace,
            branch_resizes=reruns.branch_resizes if with_branches and trial.resizes is not None else [],
            all_influences=reruns.influences(range(len(trial.resizes or ()))),
            jumps_by_nudge=dict(sorted(jumps.items())),
        )

    def noise(self, effort: Effort) -> Mapping[str, Noise]:
        return self.measured_noise

    def jumps(self, nudge: float) -> Jumps:
        """Those under the smallest recorded nudge that is as large."""
        large_enough = (jumps for size, jumps in self.jumps_by_nudge.items() if size >= nudge)
        return next(large_enough, Jumps({}, is_coarse=True))

    def influences(self, positions: Sequence[int]) -> list[Influence | None]:
        return [self.all_influences[position] for position in positions]

    def with_results(self, replacements: Mapping[int, Function]) -> Variant:
        raise AssertionError("no resize of a recording is replaceable")

    def with_picks(self, picks: Sequence[np.ndarray], precision: DType, difference: float) -> None:
        return None


def _noise_to_record(reruns: Reruns, jumps: Jumps) -> dict[str, Noise]:
    """The thorough measurement, but for the outputs whose rows its larger nudges would shift."""
    thorough, usual = reruns.noise(Effort.THOROUGH), reruns.noise(Effort.USUAL) if jumps.lengths else {}
    return {name: noise for name, noise in thorough.items() if name not in jumps.lengths} | {
        name: noise for name, noise in usual.items() if name in jumps.lengths
    }
