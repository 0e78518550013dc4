"""The steps of `halfpixel convert`."""

from pathlib import Path

from halfpixel.cli import options, summaries
from halfpixel.cli.options import Given
from halfpixel.cli.screen import Screen
from halfpixel.convert import api
from halfpixel.convert.results import EngineResult, OnnxResult
from halfpixel.errors import HalfpixelError
from halfpixel.parity.api import check
from halfpixel.parity.report.results import Report, Status
from halfpixel.runtimes.tensorrt import products
from halfpixel.runtimes.tensorrt.options import BuildOptions
from halfpixel.sources.examples import first_of
from halfpixel.sources.loading import load
from halfpixel.sources.request import Request
from halfpixel.sources.source import Source


def convert(given: Given, screen: Screen) -> Report | None:
    _validate(given)
    product = products.choose(given.builder) if given.engine else None
    names = options.names(given.input_names), options.names(given.output_names)
    source = load(given.source, Request(first_of(given.inputs or None), given.shapes, *names), given.preprocess)
    profiles = [options.declaration([profile]) for profile in given.profile]
    build = product and api.build_options(
        source.declaration, product, profiles, given.workspace, given.timing_cache, given.plugins
    )

    onnx = api.to_onnx(
        source, target=given.target, precision=given.precision, opset=given.opset, keep_fp32=given.keep_fp32
    )
    screen.show(summaries.conversion(onnx))
    engine, refusal = _build(onnx, build)
    report = _check(source, engine or onnx, given) if given.check else None

    # A result that is wrong must not pass for the one that was asked for, nor replace an earlier one.
    has_failed = report is not None and report.status is Status.FAILED
    if report is not None:
        screen.show(report)
    for result, path in ((onnx, given.output), (engine, given.engine)):
        if result and path:
            path = _failed_name(path) if has_failed else path
            result.save(path)
            screen.show(
                f"Wrote {path}"
                + (
                    f" with {result.built_with}, the only version that loads it"
                    if isinstance(result, EngineResult)
                    else ""
                )
            )
    if refusal:
        raise refusal
    if engine and not has_failed:
        screen.show(f"To build it on another machine: {engine.trtexec(given.output or 'model.onnx', given.engine)}")
    return report


def _validate(given: Given) -> None:
    if not (given.output or given.engine):
        raise HalfpixelError("say what to write: -o model.onnx, --engine model.engine, or both")
    if given.output and given.output.suffix.lower() in (".engine", ".plan", ".trt"):
        raise HalfpixelError(f"-o is for the ONNX file; for an engine write --engine {given.output}")
    if given.engine and given.target != "tensorrt":
        raise HalfpixelError("--engine conflicts with --target onnxruntime, whose graph may be wrong in TensorRT")
    if not given.engine and (given.profile or given.workspace or given.timing_cache):
        raise HalfpixelError("--profile, --workspace and --timing-cache are for an engine; add --engine")
    if not given.check and (given.reports or given.require_gpu):
        raise HalfpixelError("--no-check conflicts with --require-gpu and with the reports")
    results = [path for path in (given.output, given.engine) if path]
    given.require_outputs(*results, *map(_failed_name, results), *given.reports.values(), given.timing_cache)


def _build(onnx: OnnxResult, build: BuildOptions | None) -> tuple[EngineResult | None, HalfpixelError | None]:
    """The ONNX file is worth having even where TensorRT refuses it."""
    try:
        return api.build(onnx, build) if build else None, None
    except HalfpixelError as error:
        return None, error


def _check(source: Source, result: OnnxResult | EngineResult, given: Given) -> Report:
    report = check(source, result, given.inputs or None, **given.check_options)
    report.artefact = str(given.output or given.engine)
    # Without a GPU, the verdict is about the ONNX file, and the engine is listed as not run.
    if (
        isinstance(result, EngineResult)
        and report.status is Status.NOT_RUN
        and report.backends[1].status is Status.PASSED
    ):
        report.backends.insert(2, report.backends.pop(0))
        report.cause = "the ONNX model matches its source; the engine was not run"
    return report


def _failed_name(path: Path) -> Path:
    return path.with_name(f"{path.stem}.failed{path.suffix}") if path.name else path
