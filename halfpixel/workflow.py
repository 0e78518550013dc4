"""Convert, build, check and save in one go, so that a wrong result never takes a right one's place."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from halfpixel.convert import conversion
from halfpixel.convert.options import ConversionOptions, EngineOptions
from halfpixel.convert.results import EngineResult, OnnxResult
from halfpixel.errors import HalfpixelError, UnavailableError
from halfpixel.graph import onnx_files
from halfpixel.graph.size_inputs import unbounded_inputs
from halfpixel.graph.traversal import all_nodes
from halfpixel.parity.options import CheckOptions
from halfpixel.parity.reference.loading import NamedSource
from halfpixel.parity.report import Report
from halfpixel.parity.report.results import Status
from halfpixel.parity.session import run_check
from halfpixel.runtimes.tensorrt import builder
from halfpixel.runtimes.tensorrt.options import BuildOptions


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
        onnx_path: Where the ONNX file was written.
        engine_path: Where the engine was written.
    """

    engine: EngineResult | None
    refusal: HalfpixelError | None
    warnings: Sequence[builder.Refusal]
    report: Report | None
    onnx_path: Path | None
    engine_path: Path | None

    @property
    def has_failed(self) -> bool:
        return _has_failed(self.report)


def convert_and_check(job: Job, on_converted: Callable[[OnnxResult], None] = lambda result: None) -> Outcome:
    """Do the job. A result that fails its check is kept under its `failed_name`.

    `on_converted` is given the ONNX model before the build and the check, which may take long.
    """
    source = job.source.load()
    build = job.engine.within(source.declaration) if job.engine else None
    if job.check and job.conversion.precision.is_half:
        onnx, float32 = conversion.convert_with_float32(source, job.conversion)
    else:
        onnx, float32 = conversion.convert(source, job.conversion), None
    on_converted(onnx)

    engine, refusal = None, None
    try:
        engine = EngineResult.build(onnx, build) if build else None
    except HalfpixelError as error:
        refusal = error
    parsed = _parsed(onnx, job.parser) if job.parser else None
    if job.parser and parsed:
        refusal = _refusal(onnx, parsed) or _refusal_of_if(onnx, parsed, job.parser)
    warnings = [each for each in parsed.refusals if each.is_rtx_only] if parsed else []

    report = None
    if job.check:
        named = NamedSource(source, source.request)
        report = run_check(named, engine or onnx, job.check, float32=float32, needs_engine=False, parsed=parsed)
        report.artefact = str(job.onnx_path or job.engine_path)
    onnx_path = _save(onnx, job.onnx_path, report)
    engine_path = _save(engine, job.engine_path, report)
    return Outcome(engine, refusal, warnings, report, onnx_path, engine_path)


def failed_name(path: Path) -> Path:
    """`model.failed.onnx` for `model.onnx`."""
    return path.with_name(f"{path.stem}.failed{path.suffix}") if path.name else path


def _parsed(onnx: OnnxResult, options: BuildOptions) -> builder.Parsed | None:
    """What the parser makes of the graph. None if it doesn't start, which a check reports."""
    with suppress(UnavailableError), onnx_files.on_disk(onnx.graph) as path:
        return builder.parse(onnx.graph, path, options)
    return None


def _refusal(onnx: OnnxResult, parsed: builder.Parsed) -> HalfpixelError | None:
    causes: list[object] = [each for each in parsed.refusals if not each.is_rtx_only]
    # The parser takes a float that decides a size, and no builder does.
    unbounded = unbounded_inputs(onnx.graph, onnx.declaration)
    causes += [text for name, text in unbounded.items() if not onnx.declaration.specs[name].dtype.is_index]
    if not causes:
        return None
    error = builder.refused(parsed.parser, causes)
    return HalfpixelError(f"{error}\nIf the file is for ONNX Runtime, add --target onnxruntime")


def _refusal_of_if(onnx: OnnxResult, parsed: builder.Parsed, options: BuildOptions) -> HalfpixelError | None:
    """The parser takes any If, and only a build shows whether its branches will do."""
    has_if = any(node.op_type == "If" for node in all_nodes(onnx.graph))
    has_bounds = all(variable.high for variable in onnx.declaration.variables.values())
    if has_if and has_bounds and not parsed.refusals and not unbounded_inputs(onnx.graph, onnx.declaration):
        try:
            EngineResult.build(onnx, replace(options, profiles=[onnx.declaration]))
        except HalfpixelError as error:
            return error
    return None


def _save(result: OnnxResult | EngineResult | None, path: Path | None, report: Report | None) -> Path | None:
    if result is None or path is None:
        return None
    path = failed_name(path) if _has_failed(report) else path
    result.save(path)
    return path


def _has_failed(report: Report | None) -> bool:
    return report is not None and report.status is Status.FAILED
