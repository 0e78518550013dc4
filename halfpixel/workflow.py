"""Convert, build, check and save in one go, so that a wrong result never takes a right one's place."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from halfpixel import files, progress
from halfpixel.convert import conversion
from halfpixel.convert.options import ConversionOptions, EngineOptions
from halfpixel.convert.results import EngineResult, OnnxResult
from halfpixel.convert.trial_build import TrialBuild, onnxruntime_refusal
from halfpixel.errors import HalfpixelError, UnavailableError
from halfpixel.graph import onnx_files
from halfpixel.parity.options import CheckOptions
from halfpixel.parity.reference.loading import NamedSource
from halfpixel.parity.report import Report
from halfpixel.parity.report.results import Status
from halfpixel.parity.session import FreshConversion, check_artefact
from halfpixel.runtimes.tensorrt import builder
from halfpixel.runtimes.tensorrt.options import BuildOptions
from halfpixel.sources.calibration import Calibration
from halfpixel.sources.request import Request
from halfpixel.sources.source import Source


@dataclass(frozen=True)
class Job:
    """What to make of a source.

    Attributes:
        source: The source, with its inputs and its pipeline.
        conversion: How to convert it.
        onnx_path: Where to write the ONNX file, if anywhere.
        engine_path: Where to write the engine, if one is built.
        engine: How to build it, or None for no engine.
        check: How to check the result, or None for no check.
        parser: The TensorRT that must take the graph although no engine is built, if there is one.
    """

    source: NamedSource
    conversion: ConversionOptions
    onnx_path: Path | None
    engine_path: Path | None
    engine: EngineOptions | None
    check: CheckOptions | None
    parser: BuildOptions | None = None


@dataclass(frozen=True)
class Outcome:
    """What came of a job.

    Attributes:
        engine: The engine, if one was built.
        refusal: Why its target doesn't take the graph. The ONNX file is written all the same, and replaces none.
        warnings: What TensorRT-RTX refuses, and TensorRT would take.
        report: The check's report, if there was a check.
        shortfall: What was asked, and this machine couldn't do.
        onnx_path: Where the ONNX file was written.
        engine_path: Where the engine was written.
        older_data: The weights that earlier saves have left beside the ONNX file.
    """

    engine: EngineResult | None = None
    refusal: HalfpixelError | None = None
    warnings: Sequence[builder.Refusal] = ()
    report: Report | None = None
    shortfall: UnavailableError | None = None
    onnx_path: Path | None = None
    engine_path: Path | None = None
    older_data: Sequence[Path] = ()

    @property
    def has_failed(self) -> bool:
        return self.report is not None and self.report.status is Status.FAILED


def convert_and_check(job: Job, on_converted: Callable[[OnnxResult], None] = lambda result: None) -> Outcome:
    """Do the job. A result that fails its check is kept under its `failed_name`.

    `on_converted` is given the ONNX model before the build and the check, which may take long.
    """
    source, options = job.source.load(), job.conversion
    build = job.engine.within(source.declaration) if job.engine else None
    held_out = None
    if job.check and options.calibration and not source.all_examples():
        held_out = options.calibration.holding_some_out()
        options = replace(options, calibration=held_out)
    if job.check and options.floats.is_half:
        onnx, float32 = conversion.convert_with_float32(source, options)
    else:
        onnx, float32 = conversion.convert(source, options), None
    on_converted(onnx)

    with _kept_meanwhile(onnx, job.onnx_path if job.check else None):
        outcome, trial = _put_to_target(onnx, build, job.parser)
        # What ONNX Runtime doesn't load can't be checked.
        check = job.check if onnx.target.builds_engines or not outcome.refusal else None
        with _kept_meanwhile(outcome.engine, job.engine_path if check else None):
            if check:
                notes = _with_calibration_files(source, held_out) if held_out else ()
                fresh = FreshConversion(str(job.onnx_path or job.engine_path), float32, trial, notes)
                outcome = _checked(outcome, source, outcome.engine or onnx, check, fresh)
            outcome = replace(outcome, engine_path=_save(outcome.engine, job.engine_path, outcome))
        onnx_path = _save(onnx, job.onnx_path, outcome)
    return replace(outcome, onnx_path=onnx_path, older_data=onnx_files.older_data(onnx_path) if onnx_path else [])


def failed_name(path: Path) -> Path:
    """`model.failed.onnx` for `model.onnx`."""
    return _tagged(path, "failed")


def unchecked_name(path: Path) -> Path:
    """`model.unchecked.onnx` for `model.onnx`."""
    return _tagged(path, "unchecked")


def _tagged(path: Path, tag: str) -> Path:
    return path.with_name(f"{path.stem}.{tag}{path.suffix}") if path.name else path


def _put_to_target(
    onnx: OnnxResult, build: BuildOptions | None, parser: BuildOptions | None
) -> tuple[Outcome, TrialBuild | None]:
    """Build the engine, or else find out whether the target takes the graph."""
    if not onnx.target.builds_engines:
        return Outcome(refusal=onnxruntime_refusal(onnx)), None
    if build is None:
        trial = TrialBuild.of(onnx, parser) if parser else None
        return Outcome(refusal=trial.refusal, warnings=trial.warnings) if trial else Outcome(), trial
    try:
        return Outcome(engine=EngineResult.build(onnx, build)), None
    except UnavailableError as error:
        return Outcome(shortfall=error), None
    except HalfpixelError as error:
        return Outcome(refusal=error), None


def _with_calibration_files(source: Source, calibration: Calibration) -> tuple[str, ...]:
    """Give the source the held-out files as examples, since int8 is right only on such inputs. Returns a note."""
    given = Request.parse(calibration.held_out or calibration.paths)
    assert given.examples is not None
    examples = (given.examples, *given.further_examples)
    source.request = replace(source.request, further_examples=examples, example_names=given.example_names)
    if not calibration.held_out:
        return ("the only calibration file is also what the figures are taken on, which flatters them; give more",)
    count, total = len(calibration.held_out), len(calibration.held_out) + len(calibration.paths)
    return (f"the figures are taken on {count} of the {total} files, which the graph was not calibrated on",)


def _checked(
    outcome: Outcome, source: Source, result: object, options: CheckOptions, fresh: FreshConversion
) -> Outcome:
    """With the check's verdict. What this machine lacks is a part of it, and no reason to lose the result."""
    try:
        checked = check_artefact(NamedSource(source, source.request), result, options, fresh)
    except UnavailableError as error:
        return replace(outcome, shortfall=outcome.shortfall or error)
    return replace(outcome, report=checked.report, shortfall=outcome.shortfall or checked.shortfall)


@contextmanager
def _kept_meanwhile(result: OnnxResult | EngineResult | None, path: Path | None) -> Iterator[None]:
    """Have the result on the disk under its `unchecked_name`. It stays there if what follows doesn't finish."""
    if result is None or path is None:
        yield
        return
    path = unchecked_name(path)
    older = onnx_files.saved_data(path)
    result.save(path)
    try:
        yield
    except BaseException:
        progress.LOGGER.warning("The conversion is kept as %s, and has not been checked", path)
        raise
    for data in onnx_files.saved_data(path):
        if data not in older:
            data.unlink()
    files.expanded(path).unlink()


def _save(result: OnnxResult | EngineResult | None, path: Path | None, outcome: Outcome) -> Path | None:
    if result is None or path is None:
        return None
    if outcome.has_failed or (outcome.refusal and files.destination(path).exists()):
        path = failed_name(path)
    result.save(path)
    return path
