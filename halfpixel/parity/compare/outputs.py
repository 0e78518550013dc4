"""Compare a model's outputs: shapes, types, the places of NaN, and then the values."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from halfpixel.errors import HalfpixelError, suggest
from halfpixel.parity.reference.trials import Trial
from halfpixel.parity.report import pictures
from halfpixel.parity.report.results import OutputResult, Status
from halfpixel.resize import allowances
from halfpixel.shapes.specs import DType, TensorSpec

# One number for all outputs, or a number by output, in which "" stands for the others.
Tolerance = float | Mapping[str, float] | None


@dataclass(frozen=True)
class OutputRules:
    atol: Tolerance = None
    rtol: Tolerance = None
    only: Sequence[str] = ()

    def __post_init__(self) -> None:
        for tolerance in (self.atol, self.rtol):
            for value in tolerance.values() if isinstance(tolerance, Mapping) else [tolerance or 0]:
                if not (isinstance(value, int | float) and 0 <= value < math.inf):
                    raise HalfpixelError(f"a tolerance must be a finite number, zero or more, and is {value!r}")

    def pairs(self, wanted: Sequence[str], found: Sequence[str]) -> list[tuple[str | None, str | None]]:
        """Each output's name in the source and in the artefact: by name where they agree, else by position."""
        pairs: list[tuple[str | None, str | None]]
        if set(wanted) <= set(found) or set(found) <= set(wanted):
            pairs = [(name, name if name in found else None) for name in wanted]
        else:
            pairs = [(name, found[i] if i < len(found) else None) for i, name in enumerate(wanted)]
        known = list(dict.fromkeys(name for pair in pairs for name in pair if name))
        by_name = [name for tolerance in (self.atol, self.rtol) if isinstance(tolerance, Mapping) for name in tolerance]
        for name in filter(None, (*self.only, *by_name)):
            if name not in known:
                raise HalfpixelError(f"there is no output '{name}'; {suggest(name, known)}")
        return [pair for pair in pairs if not self.only or set(pair) & set(self.only)]

    def given(self, names: tuple[str | None, ...]) -> tuple[float | None, float | None]:
        def pick(tolerance: Tolerance) -> float | None:
            if not isinstance(tolerance, Mapping):
                return tolerance
            return next((tolerance[name] for name in (*names, "") if name is not None and name in tolerance), None)

        return pick(self.atol), pick(self.rtol)


def compare(
    names: tuple[str | None, str | None],
    trial: Trial,
    found: np.ndarray | None,
    rules: OutputRules,
    precision: DType,
    undecided: np.ndarray | None = None,
) -> OutputResult:
    """`undecided` marks the ranks of a TopK that are ties, and so may differ, along the output's first axes."""
    wanted = trial.outputs[str(names[0])]
    result = OutputResult(status=Status.FAILED, name=str(names[1] or names[0]), trial=trial.label)
    if found is None:
        result.cause = "the graph has no such output"
    elif not isinstance(wanted, np.ndarray) or not isinstance(found, np.ndarray) or wanted.dtype.kind in "OUS":
        result.status, result.cause = Status.NOT_RUN, "it is not a tensor of numbers"
    elif (wanted.shape, wanted.dtype) != (found.shape, found.dtype):
        result.cause = f"it is {TensorSpec.of(wanted)} in the source, {TensorSpec.of(found)} in the graph"
    else:
        _compare_values(result, wanted, found, trial, rules.given(names), precision, undecided)
    return result


def _compare_values(
    result: OutputResult,
    wanted: np.ndarray,
    found: np.ndarray,
    trial: Trial,
    given: tuple[float | None, float | None],
    precision: DType,
    undecided: np.ndarray | None,
) -> None:
    dtype = DType.of(wanted.dtype)
    counted = np.ones((), bool)
    if undecided is not None:
        counted = np.broadcast_to(
            ~undecided.reshape(undecided.shape + (1,) * (wanted.ndim - undecided.ndim)), wanted.shape
        )
    wide: Any = np.float32 if dtype.is_float and dtype is not DType.F64 else np.float64
    a, b = wanted.astype(wide, copy=False), found.astype(wide, copy=False)
    special = ~(np.isfinite(a) & np.isfinite(b))
    if not (counted & ~special).any() and np.array_equal(a[special], b[special], equal_nan=True):
        result.status, result.cause = (
            Status.NOT_RUN,
            "it has no finite value to compare" if undecided is None else "all its ranks are ties",
        )
        return
    with np.errstate(invalid="ignore", over="ignore"):
        errors = np.where(
            special | ~counted, 0, np.abs(a - b) if dtype.is_float else np.maximum(np.abs(a - b), wanted != found)
        )
    result.error = float(errors.max())

    atol, rtol = given
    may_flip = 0
    if atol is not None or rtol is not None:
        allowed = (atol or 0) + (rtol or 0) * np.abs(np.where(special, 0, a))
    elif dtype.is_float:
        narrowest = max(precision, dtype, key=lambda kind: kind.epsilon)
        allowed = np.float64(allowances.for_output(wanted, narrowest, trial.longest_resized, trial.levels))
    else:
        # An image that the model resized is held to its levels; any other integers are a class map.
        allowed, may_flip = (
            np.float64(trial.levels),
            0 if trial.resizes_integers else allowances.most_flipped(a.size, precision),
        )
    result.allowed = float(np.max(allowed))
    wrong = int(np.sum(errors > allowed))
    misplaced = int(np.sum(special & counted & ~((a == b) | (np.isnan(a) & np.isnan(b)))))
    if misplaced:
        result.cause = f"{misplaced} of {a.size} values are NaN or infinite on one side only"
    elif wrong > may_flip:
        result.cause = f"{wrong} of {a.size} values differ, by up to {result.error:.3g}"
        result.heat = pictures.heat(errors)
    else:
        result.status = Status.PASSED
        if wrong:
            result.cause, result.error = f"{wrong} of {a.size} entries flipped, of {may_flip} allowed", None
        if undecided is not None:
            result.cause = f"{int(undecided.sum())} of {undecided.size} ranks are ties, and were left out"
