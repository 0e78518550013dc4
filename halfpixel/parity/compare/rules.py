"""What the user asked of the outputs: which to compare, and within what."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from halfpixel.errors import HalfpixelError, suggest
from halfpixel.options import Tolerance

# One number for all outputs, or a number by output, in which "" stands for the others.


class OutputNames(NamedTuple):
    """An output's name on each side that has it."""

    source: str | None
    artefact: str | None


class GivenTolerance(NamedTuple):
    """The user's own `atol + rtol · abs(source)` for one output."""

    atol: float
    rtol: float


@dataclass(frozen=True)
class OutputRules:
    """The arguments `atol`, `rtol` and `outputs` of `check`. An output goes by its name on either side."""

    atol: Tolerance = None
    rtol: Tolerance = None
    only: Sequence[str] = ()

    def __post_init__(self) -> None:
        for value in (*_by_name(self.atol).values(), *_by_name(self.rtol).values()):
            if not (isinstance(value, int | float) and 0 <= value < math.inf):
                raise HalfpixelError(f"a tolerance must be a finite number, zero or more, and is {value!r}")

    def pairs(self, wanted: Sequence[str], found: Sequence[str]) -> list[OutputNames]:
        """The outputs to compare: those whose names agree, and then the others in their order."""
        others = iter([name for name in found if name not in wanted])
        pairs = [OutputNames(name, name if name in found else next(others, None)) for name in wanted]
        pairs += [OutputNames(None, name) for name in others]
        known = list(dict.fromkeys(name for pair in pairs for name in pair if name))
        for name in filter(None, (*self.only, *_by_name(self.atol), *_by_name(self.rtol))):
            if name not in known:
                raise HalfpixelError(f"there is no output '{name}'; {suggest(name, known)}")
        return [pair for pair in pairs if not self.only or set(pair) & set(self.only)]

    def unnamed(self, known: Sequence[str]) -> "OutputRules":
        """Without the tolerances that name an output, each of which must be a `known` one."""
        self.pairs(known, known)
        return OutputRules(_by_name(self.atol).get(""), _by_name(self.rtol).get(""))

    def tolerance(self, names: OutputNames) -> GivenTolerance | None:
        """The user's tolerance for an output, or None if the default holds."""
        atol, rtol = _for_output(self.atol, names), _for_output(self.rtol, names)
        return None if atol is None and rtol is None else GivenTolerance(atol or 0, rtol or 0)


def _by_name(tolerance: Tolerance) -> Mapping[str, float]:
    if tolerance is None:
        return {}
    return tolerance if isinstance(tolerance, Mapping) else {"": tolerance}


def _for_output(tolerance: Tolerance, names: OutputNames) -> float | None:
    by_name = _by_name(tolerance)
    return next((by_name[name] for name in (*names, "") if name is not None and name in by_name), None)
