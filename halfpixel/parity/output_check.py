"""Compare the outputs of one trial on one back end."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from halfpixel.errors import RunnerError, SourceError
from halfpixel.parity.allowance_stages import AllowanceStages
from halfpixel.parity.compare.arrays import loudest_slice, magnitudes, widened
from halfpixel.parity.compare.figures import figures_of
from halfpixel.parity.compare.outputs import REAL_INPUTS, Allowance, compare
from halfpixel.parity.compare.paths import Path
from halfpixel.parity.compare.rules import OutputNames
from halfpixel.parity.inspector import Inspector
from halfpixel.parity.observations import OutputObservation
from halfpixel.parity.options import CheckOptions
from halfpixel.parity.reference.trials import Trial, shapes_of
from halfpixel.parity.report.results import OutputResult, Status
from halfpixel.parity.resize_check import Effects
from halfpixel.resize import allowances
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import DType, TensorSpec, is_numeric, narrowest
from halfpixel.similarity import Tally

_IS_RANDOM = "the source is random: a second run on the same inputs gives other values"
_NO_RANDOMNESS = "switch its dropout or sampling off, or make its noise an input"


class OutputCheck:
    """One trial's outputs.

    Args:
        trial: The source's side.
        feeds: Its inputs as the artefact takes them.
        effects: What the artefact's resizes may do to the outputs on this back end.
        inspector: The artefact's graph, unless it is a lone engine.
        options: What the user asked.
        is_on_cpu: Whether the back end is the inspector's own.
    """

    def __init__(
        self,
        trial: Trial,
        feeds: Tensors,
        effects: Effects,
        inspector: Inspector | None,
        options: CheckOptions,
        *,
        is_on_cpu: bool,
    ) -> None:
        self._trial = trial
        self._feeds = feeds
        self._stages = AllowanceStages(trial, feeds, effects, inspector, is_on_cpu=is_on_cpu)
        self._inspector = inspector
        self._rules = options.rules
        self._pinned = options.precision
        self._is_on_cpu = is_on_cpu

    def crashed(self, name: str, error: RunnerError) -> OutputObservation:
        """The observation of a back end that fails on the trial's inputs."""
        given = ", ".join(f"{name}: {TensorSpec.of(x)}" for name, x in self._feeds.items())
        return self._observed(name, self._result(name, Status.FAILED, f"{error} (given {given})"))

    def run(self, found: Tensors, *, is_float_source: bool) -> list[OutputObservation]:
        """Compare what the back end gave. Only against a float source is a quantised output held to its figures."""
        pairs = self._rules.pairs(list(self._trial.outputs), list(found))
        shared = [names.source for names in pairs if names.source and names.artefact]
        observations = []
        for names in pairs:
            name = str(names.artefact or names.source)
            if names.artefact is None:
                remedy = f"if it isn't needed, add --outputs {','.join(shared)}"
                result = self._result(name, Status.FAILED, "the graph has no such output", remedy)
            elif names.source is None:
                result = self._result(name, Status.NOT_RUN, "the source has no such output")
            elif names.source in self._trial.random_outputs:
                result = self._result(name, Status.NOT_RUN, _IS_RANDOM, _NO_RANDOMNESS)
            else:
                observations.append(self._paired(names, found[name], is_float_source=is_float_source))
                continue
            observations.append(self._observed(name, result))
        return observations

    def _paired(self, names: OutputNames, found: np.ndarray, *, is_float_source: bool) -> OutputObservation:
        name, wanted = str(names.artefact), self._trial.outputs[str(names.source)]
        if not (is_numeric(wanted) and is_numeric(found)):
            return self._observed(name, self._result(name, Status.NOT_RUN, "it is not a tensor of numbers"))
        path = self._path(name, found)
        is_quantised = self._pinned is DType.S8 if self._pinned else is_float_source and path.is_quantised
        if is_quantised and not self._rules.tolerance(names) and (tally := self._tally(names, path, found)):
            return self._observed(name, None, tally)

        try:
            result = self._compared(names, path, found)
        except (SourceError, RunnerError) as error:
            cause = f"its allowance can't be measured: {error}"
            result = self._result(name, Status.NOT_RUN, cause, "give a tolerance with --atol")
        has_figures = wanted.shape == found.shape and found.size > 0
        if not (has_figures and (path.precision.is_half or result.status is Status.FAILED)):
            return self._observed(name, result)
        tally = Tally.of(wanted, found, is_ranked=path.is_ranked)
        figures = figures_of(tally) if path.precision.is_half else None
        return self._observed(name, result.model_copy(update={"figures": figures}), tally)

    def _tally(self, names: OutputNames, path: Path, found: np.ndarray) -> Tally | None:
        """The sums for a quantised output's figures, unless it is empty or has a wrong shape."""
        wanted = self._trial.outputs[str(names.source)]
        if wanted.shape != found.shape:
            axes = range(found.ndim if wanted.ndim == found.ndim else 0)
            differing = [axis for axis in axes if wanted.shape[axis] != found.shape[axis]]
            return Tally.of_filtered(wanted, found, differing[0]) if path.filters and len(differing) == 1 else None
        if filtered := self._stages.filtered(str(names.source), path):
            return Tally.of_filtered(wanted, found, filtered.axis) if found.size else None
        return Tally.of(wanted, found, is_ranked=path.is_ranked) if found.size else None

    def _compared(self, names: OutputNames, path: Path, found: np.ndarray) -> OutputResult:
        source, tolerance = str(names.source), self._rules.tolerance(names)
        wanted = self._trial.outputs[source]
        # A file's or an engine's ends may have been narrowed.
        if DType.of(found.dtype).is_half and wanted.dtype == np.float32:
            found = found.astype(np.float32)
        precision = "" if tolerance else path.precision.value
        blank = OutputResult(status=Status.FAILED, name=path.output, trial=self._trial.label, precision=precision)

        if (wanted.shape, wanted.dtype) != (found.shape, found.dtype):
            cause = f"it is {TensorSpec.of(wanted)} in the source, {TensorSpec.of(found)} in the graph"
            is_alike = (wanted.dtype, wanted.ndim) == (found.dtype, found.ndim)
            if not (is_alike and self._stages.has_undecided_shape(source, path)):
                return blank.model_copy(update={"cause": cause})
            if self._stages.filtered(source, path) is None:
                return _not_compared(blank, f"{cause}, and a near tie in the source decides that", REAL_INPUTS)
        elif wanted.size == 0:
            return blank.model_copy(update={"status": Status.PASSED, "cause": "it is empty on both sides"})

        if tolerance:
            return _first_that_explains(self._stages.given(source, path, tolerance), blank, found)[0]
        if wanted.shape == found.shape and wanted.tobytes() == found.tobytes():
            return compare(blank, found, Allowance(wanted, np.zeros(())))
        result = self._within_rounding(blank, source, path, found)
        if result.status is Status.FAILED and self._is_on_cpu and path.inexact_kernels:
            return self._with_float64_kernels(blank, source, path, found) or result
        return result

    def _within_rounding(self, blank: OutputResult, source: str, path: Path, found: np.ndarray) -> OutputResult:
        result, allowance = _first_that_explains(self._stages.measured(source, path, found), blank, found)
        if not (result.status is Status.PASSED and result.error and _would_pass_zeros(blank, allowance)):
            return result
        # The nodes that would lose the output may have been kept in float32.
        largest = loudest_slice(magnitudes(allowance.expected))
        tight = replace(allowance, per_value=allowances.capped(allowance.per_value, largest), undecided=None)
        if path.precision.is_half and (kept := compare(blank, found, tight)).status is Status.PASSED:
            return kept
        cause = f"rounding in {path.precision.value} is as large as its values, so zeros would pass too"
        return _not_compared(blank, cause, "convert in a wider precision, or give a tolerance with --atol")

    def _with_float64_kernels(
        self, blank: OutputResult, source: str, path: Path, found: np.ndarray
    ) -> OutputResult | None:
        """A pass, if the graph itself is right and the difference is what ONNX Runtime's own kernels lose."""
        assert self._inspector is not None
        try:
            exact = self._inspector.float64_kernels.run(self._feeds)[path.output].astype(found.dtype)
        except RunnerError:
            return None
        if exact.shape != found.shape or not DType.of(found.dtype).is_float:
            return None
        with np.errstate(invalid="ignore"):
            lost = np.where(exact == found, 0, np.abs(widened(exact) - widened(found)))
        allowed = allowances.for_inexact_kernels(loudest_slice(magnitudes(self._trial.outputs[source])))
        if not lost.any() or np.any(lost > allowed):
            return None
        result = self._within_rounding(blank, source, path, exact)
        kernels = " and ".join(sorted(path.inexact_kernels))
        cause = f"with {kernels} in float64; in float32, ONNX Runtime's own rounding adds up to {np.nanmax(lost):.2g}"
        return result.model_copy(update={"cause": cause}) if result.status is Status.PASSED else None

    def _path(self, name: str, found: np.ndarray) -> Path:
        """What lies on the way to an output. Of a lone engine, only the types of its ends are known."""
        paths = self._inspector.paths if self._inspector else {}
        path = paths.get(name) or Path(name, narrowest(DType.of(found.dtype)))
        if self._pinned:
            # Beside its quantised layers, a graph in int8 computes in float16.
            return replace(path, precision=DType.F16 if self._pinned is DType.S8 else self._pinned)
        taken = {DType.of(x.dtype) for x in self._trial.inputs.values() if is_numeric(x)}
        narrowed = {DType.of(x.dtype) for x in self._feeds.values() if is_numeric(x)} - taken
        return replace(path, precision=narrowest(path.precision, *narrowed))

    def _result(self, name: str, status: Status, cause: str, remedy: str = "") -> OutputResult:
        return OutputResult(status=status, name=name, trial=self._trial.label, cause=cause, remedy=remedy)

    def _observed(self, name: str, result: OutputResult | None, tally: Tally | None = None) -> OutputObservation:
        trial = self._trial
        return OutputObservation(name, trial.label, shapes_of(trial.inputs), trial.is_given, result, tally)


def _first_that_explains(
    stages: Iterable[Allowance], blank: OutputResult, found: np.ndarray
) -> tuple[OutputResult, Allowance]:
    """The result under the first allowance within which the output doesn't fail, or else under the last."""
    for allowance in stages:
        result = compare(blank, found, allowance)
        if result.status is not Status.FAILED:
            break
    return result, allowance


def _not_compared(blank: OutputResult, cause: str, remedy: str = "") -> OutputResult:
    return blank.model_copy(update={"status": Status.NOT_RUN, "cause": cause, "remedy": remedy})


def _would_pass_zeros(blank: OutputResult, allowance: Allowance) -> bool:
    wanted = allowance.expected
    if not DType.of(wanted.dtype).is_float or not np.all(magnitudes(wanted) <= allowance.per_value):
        return False
    zeros = np.where(np.isfinite(widened(wanted)), np.zeros_like(wanted), wanted)
    return compare(blank, zeros, replace(allowance, undecided=None)).status is Status.PASSED
