"""`convert` and `check` for one model, from its flags to its exit status."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from halfpixel import files, options, workflow
from halfpixel.cli import destinations, summaries
from halfpixel.cli.options import parsed
from halfpixel.cli.screen import Screen
from halfpixel.contents import ENGINE_SUFFIXES, MODEL_SUFFIXES
from halfpixel.convert.options import ConversionOptions, EngineOptions
from halfpixel.errors import HalfpixelError, UnavailableError
from halfpixel.options import Given, picked
from halfpixel.parity.options import CheckOptions
from halfpixel.parity.reference.loading import NamedSource
from halfpixel.parity.report import Report
from halfpixel.parity.report.project import ModelResult, ProjectReport
from halfpixel.parity.session import run_check
from halfpixel.runtimes.tensorrt.products import Product
from halfpixel.sources import naming
from halfpixel.sources.loading import working_on

PARITY_FAILS = 1


def convert(screen: Screen, source: str, texts: dict[str, Any]) -> ModelResult:
    given = parsed(texts)
    conversion = ConversionOptions.of(given)
    _require_effect(given, conversion)
    output, engine = given.get("output"), given.get("engine")
    if not (output or engine):
        output = _named_after(source)
    results, reports = list(filter(None, [output, engine])), list(picked(given, options.Reports).values())
    other_names = [name(path) for path in results for name in (workflow.failed_name, workflow.unchecked_name)]
    require_distinct(source, texts, [*results, *other_names, *reports, given.get("timing_cache")])
    destinations.ONNX.require_replaceable(output)
    destinations.ENGINE.require_replaceable(engine)
    destinations.REPORT.require_replaceable(*reports)

    has_parser = given.get("builder") or any(product.is_installed for product in Product)
    with working_on(source):
        job = workflow.Job(
            source=NamedSource.of(source, given.get("example_inputs"), given),
            conversion=conversion,
            onnx_path=output,
            engine_path=engine,
            engine=EngineOptions.of(given) if engine else None,
            parser=EngineOptions.of(given).build if conversion.target.builds_engines and has_parser else None,
            # The check has options of these two names, which mean something else.
            check=CheckOptions.of(given | {"target": None, "precision": None}) if given.get("check", True) else None,
        )
        outcome = workflow.convert_and_check(job, lambda onnx: screen.show(summaries.conversion(onnx)))
    for text in summaries.outcome(outcome, verbose=screen.is_verbose):
        screen.show(text)
    if outcome.report is not None:
        write_reports(outcome.report, given)
    error = outcome.refusal or (None if outcome.has_failed else outcome.shortfall)
    status = screen.show_error(error) if error else PARITY_FAILS * outcome.has_failed
    return ModelResult(exit_status=status, error=str(error or ""), report=outcome.report)


def check(screen: Screen, source: str, converted: Path, texts: dict[str, Any]) -> ModelResult:
    given = parsed(texts)
    _require_order(source, converted)
    reports = list(picked(given, options.Reports).values())
    require_distinct(source, texts, reports, also_read=[converted])
    destinations.REPORT.require_replaceable(*reports)
    with working_on(source, converted):
        named = NamedSource.of(source, given.get("example_inputs"), given)
        report = run_check(named, converted, CheckOptions.of(given))
    screen.show(report.to_text(verbose=screen.is_verbose))
    write_reports(report, given)
    failure = UnavailableError.exit_code if report.was_prevented else PARITY_FAILS
    return ModelResult(exit_status=0 if report.passed else failure, report=report)


def write_reports(report: Report | ProjectReport, given: Given) -> None:
    formats = {"json": report.to_json, "junit": report.to_junit, "markdown": report.to_markdown, "html": report.to_html}
    for keyword, path in picked(given, options.Reports).items():
        files.write(path, formats[keyword]())


def require_distinct(source: str, texts: Given, outputs: Sequence[Path | None], also_read: Sequence[Path] = ()) -> None:
    """Before any work: each output can be written, and is no input and no other output."""
    named = [source, *(texts.get(keyword, "") for keyword in ("weights", "preprocess", "postprocess"))]
    # In `file.py:name` and in `ultralytics:best.pt`, a part is the file that is read.
    named += [part for text in named for part in (text.rpartition(":")[0], text.partition(":")[2])]
    named += [text.partition("=")[2] for text in texts.get("constants", ()) if text.lower().endswith(".npy")]
    read = [
        *map(Path, filter(None, named)),
        *texts.get("example_inputs", ()),
        *texts.get("calibration", ()),
        *also_read,
    ]
    files.require_distinct(list(filter(None, outputs)), read)


def _named_after(source: str) -> Path:
    path = Path(f"{naming.name_of(source)}.onnx")
    if os.path.lexists(path):
        raise HalfpixelError(f"{path} is there already; say what to write with -o FILE, --engine FILE, or both")
    return path


def _require_effect(given: Given, conversion: ConversionOptions) -> None:
    """Refuse options that conflict, or that would do nothing."""
    output, engine, target = given.get("output"), given.get("engine"), given.get("target")
    if output and output.suffix.lower() in ENGINE_SUFFIXES:
        raise HalfpixelError(f"-o is for the ONNX file; for an engine write --engine {output}")
    if engine and not conversion.target.builds_engines:
        raise HalfpixelError(f"--engine conflicts with --target {target}, whose graph may be wrong in TensorRT")
    if not engine and (unused := picked(given, options.Build)):
        raise HalfpixelError(f"{options.options_in(options.Build)[min(unused)].flags} is for an engine; add --engine")
    for_check = picked(given, options.Reports, options.Comparison) or any(picked(given, options.Trials).values())
    if for_check and not given.get("check", True):
        raise HalfpixelError("--no-check conflicts with the check's own options and with the reports")
    if not conversion.target.builds_engines and picked(given, options.TensorRT):
        raise HalfpixelError(f"--builder and --plugins have no effect with --target {target}")
    floors = {"min_cosine", "min_snr"} | (set() if "postprocess" in given else {"min_agreement"})
    if not conversion.calibration and floors & given.keys():
        raise HalfpixelError("--min-cosine, --min-snr and --min-agreement are for int8; add --precision int8")


def _require_order(source: str, converted: Path) -> None:
    first, second = Path(source).suffix.lower(), converted.suffix.lower()
    is_source = naming.names_source(str(converted)) or (first in ENGINE_SUFFIXES and second == ".onnx")
    if first in MODEL_SUFFIXES and is_source:
        raise HalfpixelError(f"the source comes first; did you mean: halfpixel check {converted} {source}")
