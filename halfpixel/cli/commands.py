"""The commands. Each parses its options, calls one function of the package, and prints the result."""

from __future__ import annotations

import json
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

import halfpixel
from halfpixel.cli import options
from halfpixel.cli.options import (
    FILE,
    PRECISIONS,
    TARGETS,
    BuildFlags,
    CheckFlags,
    ReportFlags,
    SourceFlags,
    TensorRTFlags,
    TrialFlags,
)
from halfpixel.errors import HalfpixelError, UnavailableError

if TYPE_CHECKING:
    from collections.abc import Iterator

    from halfpixel.cli.screen import Screen

_PARITY_FAILS = 1


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(halfpixel.__version__)
def main() -> None:
    """Convert models to ONNX and TensorRT with every resize exact, and check parity against the source.

    SOURCE is a file or folder (descriptor, .pt2, .onnx, .keras, SavedModel, Relax), file.py:name or module:name,
    or a model by name: hf:ID, timm:NAME or torchvision:NAME.

    Exits 0 when done, 1 when parity fails or when check leaves it open, 2 on wrong input or when the target refuses
    the graph, 3 when this machine lacks a package or a working GPU, and 4 on a fault in halfpixel.
    """


@main.command()
@options.source
@click.option("-o", "--output", type=FILE, help="The ONNX file to write.")
@click.option("--engine", type=FILE, help="The TensorRT engine to build.")
@click.option("--target", type=TARGETS, default="tensorrt", show_default=True, help="Where the graph must be exact.")
@click.option("--precision", type=PRECISIONS, default="fp32", show_default=True)
@click.option("--keep-fp32", multiple=True, metavar="PATTERN", help="Nodes, operators or modules that stay in float32.")
@click.option("--calibration", multiple=True, type=FILE, help="For int8: a folder of images, or an input file.")
@click.option("--opset", type=int, default=18, show_default=True)
@click.option("--keep-outputs", multiple=True, metavar="NAME,…", help="The only outputs that the graph gets.")
@click.option("--input-names", multiple=True, metavar="NAME,…")
@click.option("--output-names", multiple=True, metavar="NAME,…")
@options.tensorrt
@options.build
@click.option("--check/--no-check", default=True, help="Check the result against the source. On by default.")
@options.checking
@options.trials
@options.reports
@options.verbose
def convert(
    *,
    source: SourceFlags,
    output: Path | None,
    engine: Path | None,
    target: str,
    precision: str,
    keep_fp32: tuple[str, ...],
    calibration: tuple[Path, ...],
    opset: int,
    keep_outputs: tuple[str, ...],
    input_names: tuple[str, ...],
    output_names: tuple[str, ...],
    tensorrt: TensorRTFlags,
    build: BuildFlags,
    check: bool,
    checking: CheckFlags,
    trials: TrialFlags,
    reports: ReportFlags,
    verbose: bool,
) -> None:
    """Convert SOURCE, or repair an ONNX file, and check the result."""
    with _session(verbose, source.source) as screen:
        from halfpixel import workflow
        from halfpixel.cli import destinations, summaries
        from halfpixel.convert.options import ConversionOptions
        from halfpixel.runtimes.tensorrt.products import ENGINE_SUFFIXES

        conversion = ConversionOptions.parse(target, precision, opset, keep_fp32, calibration)
        if not (output or engine):
            raise HalfpixelError("say what to write: -o model.onnx, --engine model.engine, or both")
        if output and output.suffix.lower() in ENGINE_SUFFIXES:
            raise HalfpixelError(f"-o is for the ONNX file; for an engine write --engine {output}")
        if engine and not conversion.target.builds_engines:
            raise HalfpixelError(f"--engine conflicts with --target {target}, whose graph may be wrong in TensorRT")
        if not engine and build.are_given:
            raise HalfpixelError("--profile, --workspace and --timing-cache are for an engine; add --engine")
        if not check and (reports.paths or checking.are_given or trials.only_given_inputs or trials.seed):
            raise HalfpixelError("--no-check conflicts with the check's own options and with the reports")
        if not conversion.target.builds_engines and (tensorrt.builder or tensorrt.plugins):
            raise HalfpixelError(f"--builder and --plugins have no effect with --target {target}")
        floors = {checking.min_cosine, checking.min_snr, None if source.postprocess else checking.min_agreement}
        if not conversion.calibration and floors != {None}:
            raise HalfpixelError("--min-cosine, --min-snr and --min-agreement are for int8; add --precision int8")
        results = list(filter(None, [output, engine]))
        other_names = [name(path) for path in results for name in (workflow.failed_name, workflow.unchecked_name)]
        source.require_distinct([*results, *other_names, *reports.paths, build.timing_cache], calibration)
        destinations.ONNX.require_replaceable(output)
        destinations.ENGINE.require_replaceable(engine)
        destinations.REPORT.require_replaceable(*reports.paths)

        job = workflow.Job(
            source=source.parse(input_names, output_names, keep_outputs),
            conversion=conversion,
            onnx_path=output,
            engine_path=engine,
            engine=build.parse(tensorrt) if engine else None,
            parser=tensorrt.parser() if conversion.target.builds_engines and not engine else None,
            check=checking.parse(trials, tensorrt) if check else None,
        )
        outcome = workflow.convert_and_check(job, lambda onnx: screen.show(summaries.conversion(onnx)))
        for text in summaries.outcome(outcome, verbose=verbose):
            screen.show(text)
        if outcome.report is not None:
            reports.write(outcome.report)
        if outcome.refusal:
            raise outcome.refusal
        if outcome.has_failed:
            raise SystemExit(_PARITY_FAILS)
        if outcome.shortfall:
            raise outcome.shortfall


@main.command()
@options.source
@click.argument("converted", type=FILE)
@click.option("--target", type=TARGETS, help="tensorrt: fail if TensorRT would refuse the file. onnxruntime: no audit.")
@click.option("--precision", type=PRECISIONS, help="Hold every output to this precision, whatever the file's own.")
@options.tensorrt
@options.checking
@options.trials
@options.reports
@options.verbose
def check(
    *,
    source: SourceFlags,
    converted: Path,
    target: str | None,
    precision: str | None,
    tensorrt: TensorRTFlags,
    checking: CheckFlags,
    trials: TrialFlags,
    reports: ReportFlags,
    verbose: bool,
) -> None:
    """Check anybody's .onnx or .engine against SOURCE, or against a recording of it."""
    with _session(verbose, source.source, converted) as screen:
        from halfpixel.cli import destinations
        from halfpixel.parity.session import run_check

        source.require_distinct(reports.paths, also_read=[converted])
        destinations.REPORT.require_replaceable(*reports.paths)
        report = run_check(source.parse(), converted, checking.parse(trials, tensorrt, target, precision))
        screen.show(report.to_text(verbose=verbose))
        reports.write(report)
        if not report.passed:
            raise SystemExit(UnavailableError.exit_code if report.was_prevented else _PARITY_FAILS)


@main.command()
@options.source
@click.option("--target", type=TARGETS, default="tensorrt", show_default=True)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@options.verbose
def explain(*, source: SourceFlags, target: str, as_json: bool, verbose: bool) -> None:
    """Say what each resize of SOURCE becomes, and what to set on an ONNX Resize or an IResizeLayer."""
    with _session(verbose, source.source) as screen:
        from halfpixel.cli import summaries
        from halfpixel.convert import conversion
        from halfpixel.convert.options import ConversionOptions

        decisions = conversion.decide(source.parse().load(), ConversionOptions.parse(target))
        if as_json:
            screen.show(json.dumps([decision.to_dict() for decision in decisions], indent=2))
        else:
            screen.show(summaries.explanation(decisions))


@main.command()
@options.source
@click.option("-o", "--output", type=FILE, required=True, help="The recording to write.")
@options.trials
@options.verbose
def record(*, source: SourceFlags, output: Path, trials: TrialFlags, verbose: bool) -> None:
    """Save SOURCE's side of a check, for a machine that has a GPU and no framework."""
    with _session(verbose, source.source) as screen:
        from halfpixel.cli import destinations
        from halfpixel.parity.reference.recording import Recording

        source.require_distinct([output])
        destinations.RECORDING.require_replaceable(output)
        recording = Recording.of(source.parse().open({}, only_given=trials.only_given_inputs, seed=trials.seed))
        recording.save(output)
        screen.show(f"Wrote {output}, with {'; '.join(trial.label for trial in recording.trials())}")


@main.command()
@click.argument("file", type=FILE)
@click.argument("inputs", type=FILE, nargs=-1, required=True)
@click.option("-o", "--output", type=FILE, help="Save the outputs as .npz. For several inputs, a folder.")
@click.option("--draw", type=FILE, help="Draw the answer on the image. For several inputs, a folder.")
@options.tensorrt
@options.verbose
def run(
    *,
    file: Path,
    inputs: tuple[Path, ...],
    output: Path | None,
    draw: Path | None,
    tensorrt: TensorRTFlags,
    verbose: bool,
) -> None:
    """Run an ONNX file or an engine on INPUTS, and print its answer: images, .npy or .npz files, or folders of them."""
    with _session(verbose, file) as screen:
        from halfpixel.cli.running import run_on_files

        with halfpixel.load(file, builder=tensorrt.builder, plugins=tensorrt.plugins) as model:
            run_on_files(screen, model, inputs, output, draw)


@main.command()
@click.option("--input", type=FILE, required=True, help="What went into the resize: .npy or an image.")
@click.option("--output", type=FILE, required=True, help="What came out.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON list.")
@options.verbose
def identify(*, input: Path, output: Path, as_json: bool, verbose: bool) -> None:
    """Say which resize turned one array into another, as descriptors, best first."""
    with _session(verbose) as screen:
        from halfpixel.sources.examples import read_array

        found = halfpixel.identify(read_array(input), read_array(output))
        if as_json:
            screen.show(json.dumps(found, indent=2))
        elif found:
            screen.show("\n".join(map(json.dumps, found)))
        if not found:
            screen.show("Nothing fits: no resize that halfpixel knows gives this output.", is_error=True)
            raise SystemExit(_PARITY_FAILS)


@main.command()
@click.option("--selftest", is_flag=True, help="Run every native setting and exact form on this machine's back ends.")
@options.verbose
def doctor(*, selftest: bool, verbose: bool) -> None:
    """Say what this machine can do, and name the traps in its installation."""
    with _session(verbose) as screen:
        from halfpixel.cli import summaries
        from halfpixel.diagnostics.doctor import examine
        from halfpixel.diagnostics.selftest import run_selftest

        screen.show(summaries.observations(examine()))
        if not selftest:
            return
        outcomes = run_selftest()
        screen.show(summaries.selftest(outcomes))
        if any(outcome.differences for outcome in outcomes):
            raise SystemExit(_PARITY_FAILS)
        if not any(outcome.compared for outcome in outcomes):
            raise UnavailableError("there is no back end to test; run: pip install 'halfpixel[cpu]'")


@contextmanager
def _session(verbose: bool, *read: object) -> Iterator[Screen]:
    """The terminal, for a command that has `read` these. Like the rest of the package, it is imported only now."""
    from halfpixel.cli.screen import session

    with session(verbose) as screen:
        from halfpixel.sources.loading import working_on

        with working_on(*read):
            yield screen
