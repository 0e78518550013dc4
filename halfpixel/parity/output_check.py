"""Judge the outputs of one trial on one back end."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from halfpixel.errors import HalfpixelError, UnavailableError
from halfpixel.parity.allowance_stages import AllowanceStages
from halfpixel.parity.compare.arrays import loudest_slice, magnitudes, widened
from halfpixel.parity.compare.figures import figures_of
from halfpixel.parity.compare.outputs import REAL_INPUTS, Allowance, compare
from halfpixel.parity.compare.paths import Path
from halfpixel.parity.compare.rules import OutputNames
from halfpixel.parity.inspector import Inspector
from halfpixel.parity.options import CheckOptions
from halfpixel.parity.reference.trials import Trial
from halfpixel.parity.report.results import OutputResult, Status
from halfpixel.parity.resize_check import Effects
from halfpixel.resize import allowances
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import DType, TensorSpec, is_numeric, narrowest
from halfpixel.similarity import Tally


class OutputCheck:
    """One trial's outputs.

    Args:
        trial: The source's side.
        feeds: Its inputs under the artefact's names.
        effects: What the artefact's resizes may do to the outputs on this back end.
        inspector: The artefact's graph, unless it is a lone engine.
        options: What the user asked.
        is_float_source: Whether the source has no quantised layers of its own.

    Attributes:
        tallies: The quantised outputs, which are judged only over all trials.
    """

    def __init__(
        self,
        trial: Trial,
        feeds: Tensors,
        effects: Effects,
        inspector: Inspector | None,
        options: CheckOptions,
        is_float_source: bool,
    ) -> None:
        self._trial = trial
        self._feeds = feeds
        self._stages = AllowanceStages(trial, feeds, effects, inspector)
        self._inspector = inspector
        self._rules = options.rules
        self._pinned = options.precision
        self._is_float_source = is_float_source
        self.tallies: dict[str, Tally] = {}

    def not_running(self, name: str, error: HalfpixelError) -> OutputResult:
        given = ", ".join(f"{name}: {TensorSpec.of(x)}" for name, x in self._feeds.items())
        return self._result(name, Status.FAILED, f"{error} (given {given})")

    def run(self, found: Tensors) -> list[OutputResult]:
        """Judge what the back end gave."""
        pairs = self._rules.pairs(list(self._trial.outputs), list(found))
        results = []
        for names in pairs:
            if names.artefact is None:
                results.append(self._result(str(names.source), Status.FAILED, "the graph has no such output"))
            elif names.source is None:
                results.append(self._result(names.artefact, Status.NOT_RUN, "the source has no such output"))
            elif self._is_tallied(names, found[names.artefact]):
                self.tallies[names.artefact] = self._tally(names, found[names.artefact])
            else:
                results.append(self._with_figures(names, found[names.artefact]))
        return results

    def _is_tallied(self, names: OutputNames, found: np.ndarray) -> bool:
        if not self._is_comparable(names, found) or self._rules.tolerance(names):
            return False
        if self._pinned:
            return self._pinned is DType.S8
        return self._is_float_source and self._path(str(names.artefact), found).is_quantised

    def _is_comparable(self, names: OutputNames, found: np.ndarray) -> bool:
        wanted = self._trial.outputs[str(names.source)]
        return is_numeric(wanted) and is_numeric(found) and wanted.shape == found.shape

    def _tally(self, names: OutputNames, found: np.ndarray) -> Tally:
        is_ranked = self._path(str(names.artefact), found).is_ranked
        return Tally.of(self._trial.outputs[str(names.source)], found, is_ranked=is_ranked)

    def _with_figures(self, names: OutputNames, found: np.ndarray) -> OutputResult:
        result = self._judged_or_open(names, found)
        if self._is_comparable(names, found) and self._path(str(names.artefact), found).precision.is_half:
            result.figures = figures_of(self._tally(names, found))
        return result

    def _judged_or_open(self, names: OutputNames, found: np.ndarray) -> OutputResult:
        try:
            return self._judged(names, found)
        except UnavailableError:
            raise
        except HalfpixelError as error:
            result = self._result(str(names.artefact), Status.NOT_DECIDED, f"its allowance can't be measured: {error}")
            return result.model_copy(update={"remedy": "give a tolerance with --atol"})

    def _judged(self, names: OutputNames, found: np.ndarray) -> OutputResult:
        source, name = str(names.source), str(names.artefact)
        wanted = self._trial.outputs[source]
        if not (is_numeric(wanted) and is_numeric(found)):
            return self._result(name, Status.NOT_RUN, "it is not a tensor of numbers")
        path, tolerance = self._path(name, found), self._rules.tolerance(names)
        # An engine's ends may have been narrowed when it was built.
        if self._inspector is None and DType.of(found.dtype).is_half and wanted.dtype == np.float32:
            found = found.astype(np.float32)
        blank = self._result(name, Status.FAILED, precision="" if tolerance else path.precision.value)

        if (wanted.shape, wanted.dtype) != (found.shape, found.dtype):
            cause = f"it is {TensorSpec.of(wanted)} in the source, {TensorSpec.of(found)} in the graph"
            is_alike = (wanted.dtype, wanted.ndim) == (found.dtype, found.ndim)
            if is_alike and self._stages.has_undecided_shape(source, path):
                return _not_compared(blank, f"{cause}, and a near tie in the source decides that", REAL_INPUTS)
            return blank.model_copy(update={"cause": cause})

        if tolerance:
            return _first_that_explains(self._stages.given(source, path, tolerance), blank, found)[0]
        if wanted.tobytes() == found.tobytes():
            return compare(blank, found, Allowance(wanted, np.zeros(())))
        result, allowance = _first_that_explains(self._stages.measured(source, path), blank, found)
        if result.status is Status.PASSED and result.error and _would_pass_zeros(blank, allowance):
            # The nodes that would lose the output may have been kept in float32.
            largest = loudest_slice(magnitudes(allowance.expected))
            tight = replace(allowance, per_value=allowances.capped(allowance.per_value, largest), undecided=None)
            if path.precision.is_half and (kept := compare(blank, found, tight)).status is Status.PASSED:
                return kept
            cause = f"rounding in {path.precision.value} is as large as its values, so zeros would pass too"
            return _not_compared(blank, cause, "convert in a wider precision, or give a tolerance with --atol")
        return result

    def _path(self, name: str, found: np.ndarray) -> Path:
        """What lies on the way to an output. Of a lone engine, only the output's own type is known."""
        paths = self._inspector.paths if self._inspector else {}
        path = paths.get(name) or Path(name, narrowest(DType.of(found.dtype)))
        # Beside its quantised layers, a graph in int8 computes in float16.
        pinned = DType.F16 if self._pinned is DType.S8 else self._pinned
        return replace(path, precision=pinned) if pinned else path

    def _result(self, name: str, status: Status, cause: str = "", precision: str = "") -> OutputResult:
        return OutputResult(status=status, name=name, trial=self._trial.label, cause=cause, precision=precision)


def _first_that_explains(
    stages: Iterable[Allowance], blank: OutputResult, found: np.ndarray
) -> tuple[OutputResult, Allowance]:
    """The result under the first allowance within which the output doesn't fail, or else under the last."""
    for allowance in stages:
        result = compare(blank, found, allowance)
        if result.status is not Status.FAILED:
            break
    return result, allowance


def _not_compared(blank: OutputResult, cause: str, remedy: str) -> OutputResult:
    return blank.model_copy(update={"status": Status.NOT_RUN, "cause": cause, "remedy": remedy})


def _would_pass_zeros(blank: OutputResult, allowance: Allowance) -> bool:
    wanted = allowance.expected
    if not DType.of(wanted.dtype).is_float or not np.all(magnitudes(wanted) <= allowance.per_value):
        return False
    zeros = np.where(np.isfinite(widened(wanted)), np.zeros_like(wanted), wanted)
    return compare(blank, zeros, replace(allowance, undecided=None)).status is Status.PASSED
