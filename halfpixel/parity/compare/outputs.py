"""Compare a model's outputs: shapes, types, the places of NaN, and then the values."""

from dataclasses import dataclass

import numpy as np

from halfpixel.parity.compare.rules import GivenTolerance
from halfpixel.parity.report import pictures
from halfpixel.parity.report.results import OutputResult, Status
from halfpixel.resize import allowances
from halfpixel.shapes.specs import DType, TensorSpec


@dataclass(frozen=True)
class Comparison:
    """One output of the source in one trial, with all that its allowance depends on.

    Attributes:
        name: What the report calls the output.
        trial: What it calls the inputs.
        wanted: The source's value.
        tolerance: The user's own tolerance, if there is one.
        precision: The narrowest type that the artefact computes in.
        longest_resized: The length of the longest axis that the source resized.
        levels: How far the source's resizes of integers may be off, or None if it has none.
    """

    name: str
    trial: str
    wanted: np.ndarray
    tolerance: GivenTolerance | None
    precision: DType
    longest_resized: int
    levels: int | None

    def against(self, found: np.ndarray | None, undecided: np.ndarray | None = None) -> OutputResult:
        """Judge the artefact's value. `undecided` marks ranks of a TopK that are ties, along the first axes."""
        wanted, result = self.wanted, OutputResult(status=Status.FAILED, name=self.name, trial=self.trial)
        if found is None:
            result.cause = "the graph has no such output"
        elif not isinstance(wanted, np.ndarray) or not isinstance(found, np.ndarray) or wanted.dtype.kind in "OUS":
            result.status, result.cause = Status.NOT_RUN, "it is not a tensor of numbers"
        elif (wanted.shape, wanted.dtype) != (found.shape, found.dtype):
            result.cause = f"it is {TensorSpec.of(wanted)} in the source, {TensorSpec.of(found)} in the graph"
        else:
            self._judge_values(result, found, undecided)
        return result

    def _judge_values(self, result: OutputResult, found: np.ndarray, undecided: np.ndarray | None) -> None:
        dtype = DType.of(found.dtype)
        wide: type[np.floating] = np.float32 if dtype.is_float and dtype is not DType.F64 else np.float64
        a, b = self.wanted.astype(wide, copy=False), found.astype(wide, copy=False)
        counted = np.ones((), bool)
        if undecided is not None:
            counted = ~undecided.reshape(undecided.shape + (1,) * (a.ndim - undecided.ndim))
        finite = np.isfinite(a) & np.isfinite(b)
        misplaced = ~finite & ~((a == b) | (np.isnan(a) & np.isnan(b)))
        if not (counted & finite).any() and not misplaced.any():
            result.status = Status.NOT_RUN
            result.cause = "it has no finite value to compare" if undecided is None else "all its ranks are ties"
            return

        with np.errstate(invalid="ignore", over="ignore"):
            # float64 can't tell all 64-bit integers apart.
            differences = np.abs(a - b) if dtype.is_float else np.maximum(np.abs(a - b), self.wanted != found)
        errors = np.where(finite & counted, differences, 0)
        allowed, may_flip = self._allowance(np.where(finite, a, 0) if self.tolerance else a)
        result.error, result.allowed = float(errors.max()), float(np.max(allowed))
        wrong = int(np.sum(errors > allowed))
        if count := int(np.sum(misplaced & counted)):
            result.cause = f"{count} of {a.size} values are NaN or infinite on one side only"
        elif wrong > may_flip:
            result.cause = f"{wrong} of {a.size} values differ, by up to {result.error:.3g}"
            result.heat = pictures.heat(errors)
        else:
            result.status = Status.PASSED
            if wrong:
                result.cause, result.error = f"{wrong} of {a.size} entries flipped, of {may_flip} allowed", None
            if undecided is not None:
                result.cause = f"{int(undecided.sum())} of {undecided.size} ranks are ties, and were left out"

    def _allowance(self, values: np.ndarray) -> tuple[np.ndarray | np.float64, int]:
        """How far each of the source's `values` may be missed, and how many may be missed altogether."""
        dtype = DType.of(self.wanted.dtype)
        if self.tolerance:
            return self.tolerance.atol + self.tolerance.rtol * np.abs(values), 0
        if dtype.is_float:
            narrowest = max(self.precision, dtype, key=lambda kind: kind.epsilon)
            return np.float64(allowances.for_output(self.wanted, narrowest, self.longest_resized, self.levels or 0)), 0
        # An image that the model resized is held to its levels, and any other integers are a class map.
        if self.levels is not None:
            return np.float64(self.levels), 0
        return np.float64(0), allowances.most_flipped(values.size, self.precision)
