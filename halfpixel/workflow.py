"""Convert, build, check and save in one go, so that a wrong result never takes a right one's place."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from halfpixel.convert import conversion
from halfpixel.convert.options import ConversionOptions, EngineOptions
from halfpixel.convert.results import EngineResult, OnnxResult
from halfpixel.convert.trial_build import TrialBuild
from halfpixel.errors import HalfpixelError, UnavailableError
from halfpixel.graph import onnx_files
from halfpixel.parity.options import CheckOptions
from halfpixel.parity.reference.loading import NamedSource
from halfpixel.parity.report import Report
from halfpixel.parity.report.results import Status
from halfpixel.parity.session import FreshConversion, check_artefact
from halfpixel.runtimes.tensorrt import builder
from halfpixel.runtimes.tensorrt.options import BuildOptions
from halfpixel.sources.source import Source

_CHECKED_FILES = 16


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
        refusal: Why TensorRT doesn't take the graph. The ONNX file is written all the same.
        warnings: What TensorRT-RTX refuses, and TensorRT would take.
        report: The check's report, if there was a check.
        shortfall: What the check was asked to do, and this machine couldn't.
        onnx_path: Where the ONNX file was written.
        engine_path: Where the engine was written.
        older_data: The weights that earlier saves have left beside the ONNX file.
    """

    engine: EngineResult | None
    refusal: HalfpixelError | None
    warnings: Sequence[builder.Refusal]
    report: Report | None
    shortfall: UnavailableError | None
    onnx_path: Path | None
    engine_path: Path | None
    older_data: Sequence[Path]

    @property
    def has_failed(self) -> bool:
        return _has_failed(self.report)


def convert_and_check(job: Job, on_converted: Callable[[OnnxResult], None] = lambda result: None) -> Outcome:
    """Do the job. A result that fails its check is kept under its `failed_name`.

    `on_converted` is given the ONNX model before the build and the check, which may take long.
    """
    source = job.source.load()
    build = job.engine.within(source.declaration) if job.engine else None
    if job.check and job.conversion.floats.is_half:
        onnx, float32 = conversion.convert_with_float32(source, job.conversion)
    else:
        onnx, float32 = conversion.convert(source, job.conversion), None
    on_converted(onnx)

    engine, refusal, shortfall = None, None, None
    try:
        engine = EngineResult.build(onnx, build) if build else None
    except UnavailableError as error:
        shortfall = error
    except HalfpixelError as error:
        refusal = error
    trial = TrialBuild.of(onnx, job.parser) if job.parser else None
    if trial:
        refusal = trial.refusal

    fresh = FreshConversion(str(job.onnx_path or job.engine_path), float32, trial)
    report, lack = _checked(job, source, engine or onnx, fresh)
    onnx_path = _save(onnx, job.onnx_path, report)
    engine_path = _save(engine, job.engine_path, report)
    return Outcome(
        engine=engine,
        refusal=refusal,
        warnings=trial.warnings if trial else [],
        report=report,
        shortfall=shortfall or lack,
        onnx_path=onnx_path,
        engine_path=engine_path,
        older_data=onnx_files.older_data(onnx_path) if onnx_path else [],
    )


def _checked(
    job: Job, source: Source, result: object, fresh: FreshConversion
) -> tuple[Report | None, UnavailableError | None]:
    """The check's verdict. What this machine lacks is a part of it, and no reason to lose the result."""
    if job.check is None:
        return None, None
    if job.conversion.calibration and not source.all_examples():
        # A quantised graph is right only on such inputs as it was calibrated on.
        some = job.conversion.calibration.spread(_CHECKED_FILES).inputs(source)
        source.request = replace(source.request, further_examples=tuple(inputs for _, inputs in some))
    named = NamedSource(source, source.request)
    try:
        checked = check_artefact(named, result, job.check, fresh)
    except UnavailableError as error:
        return None, error
    return checked.report, checked.shortfall


def failed_name(path: Path) -> Path:
    """`model.failed.onnx` for `model.onnx`."""
    return path.with_name(f"{path.stem}.failed{path.suffix}") if path.name else path


def _save(result: OnnxResult | EngineResult | None, path: Path | None, report: Report | None) -> Path | None:
    if result is None or path is None:
        return None
    path = failed_name(path) if _has_failed(report) else path
    result.save(path)
    return path


def _has_failed(report: Report | None) -> bool:
    return report is not None and report.status is Status.FAILED
