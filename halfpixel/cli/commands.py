"""The commands."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import click

import halfpixel
from halfpixel.cli import options
from halfpixel.cli.options import FILE, Given, choice
from halfpixel.errors import UnavailableError

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from halfpixel.cli.screen import Screen
    from halfpixel.parity.report.results import Report

_PARITY_FAILS = 1
_PRECISIONS = choice("fp32", "fp16", "bf16")
_TARGETS = choice("tensorrt", "onnxruntime")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(halfpixel.__version__)
def main() -> None:
    """Convert models to ONNX and TensorRT with every resize exact, and check parity against the source.

    SOURCE is a file or folder (descriptor, .pt2, .onnx, .keras, SavedModel, Relax), file.py:name, module:name or hf:ID.

    Exits 0 when done, 1 when parity fails, 2 on wrong input, and 3 when this machine lacks a package or a GPU.
    """


@main.command()
@options.source
@click.option("-o", "--output", type=FILE, help="The ONNX file to write.")
@click.option("--engine", type=FILE, help="The TensorRT engine to build.")
@click.option("--target", type=_TARGETS, default="tensorrt", show_default=True, help="Where the graph must be exact.")
@click.option("--precision", type=_PRECISIONS, default="fp32", show_default=True)
@click.option("--keep-fp32", multiple=True, metavar="PATTERN", help="Nodes, operators or modules that stay in float32.")
@click.option("--opset", type=int, default=18, show_default=True)
@click.option("--input-names", multiple=True, metavar="NAME,…")
@click.option("--output-names", multiple=True, metavar="NAME,…")
@options.tensorrt
@click.option("--profile", multiple=True, metavar="SHAPES", help="An optimisation profile within the declared shapes.")
@click.option("--workspace", metavar="SIZE", help="The builder's workspace limit, such as 2G.")
@click.option("--timing-cache", type=FILE, help="Read this timing cache if it is there, and update it.")
@click.option("--check/--no-check", default=True, help="Check the result against the source. On by default.")
@options.checking
@options.verbose
def convert(**values: Any) -> None:
    """Convert SOURCE, or repair an ONNX file, and check the result."""
    given = Given(values)
    with _session(given) as screen:
        from halfpixel.cli import converting

        report = converting.convert(given, screen)
        if report is not None:
            _write_reports(report, given)
            if report.status == "failed":
                raise SystemExit(_PARITY_FAILS)


@main.command()
@options.source
@click.argument("converted", type=FILE)
@click.option(
    "--target", type=_TARGETS, help="tensorrt: fail if TensorRT would refuse the file. onnxruntime: no audit."
)
@click.option("--precision", type=_PRECISIONS, help="Sets the tolerance for an engine. An ONNX file shows its own.")
@options.tensorrt
@options.checking
@options.verbose
def check(**values: Any) -> None:
    """Check anybody's .onnx or .engine against SOURCE, or against a recording of it."""
    given = Given(values)
    with _session(given) as screen:
        given.require_outputs(*given.reports.values(), also_read=[given.converted])
        report = halfpixel.check(
            given.source,
            given.converted,
            given.inputs or None,
            shapes=given.shapes,
            preprocess=given.preprocess,
            target=given.target,
            precision=given.precision,
            **given.check_options,
        )
        screen.show(report)
        _write_reports(report, given)
        if not report.passed:
            could_not_run = report.status == "not run" and report.backends[0].reason
            raise SystemExit(UnavailableError.exit_code if could_not_run else _PARITY_FAILS)


@main.command()
@options.source
@click.option("--target", type=_TARGETS, default="tensorrt", show_default=True)
@click.option("--json", is_flag=True, help="Print JSON.")
@options.verbose
def explain(**values: Any) -> None:
    """Say what each resize of SOURCE becomes, and what to set on an ONNX Resize or an IResizeLayer."""
    given = Given(values)
    with _session(given) as screen:
        from halfpixel.cli.summaries import explanation

        decisions = halfpixel.explain(
            given.source, given.inputs or None, shapes=given.shapes, target=given.target, preprocess=given.preprocess
        )
        screen.show(
            json.dumps([decision.to_dict() for decision in decisions], indent=2)
            if given.json
            else explanation(decisions)
        )


@main.command()
@options.source
@click.option("-o", "--output", type=FILE, required=True, help="The recording to write.")
@options.trials
@options.verbose
def record(**values: Any) -> None:
    """Save SOURCE's side of a check, for a machine that has a GPU and no framework."""
    given = Given(values)
    with _session(given) as screen:
        given.require_outputs(given.output)
        recording = halfpixel.record(
            given.source,
            given.inputs or None,
            shapes=given.shapes,
            preprocess=given.preprocess,
            only_given_inputs=given.only_given_inputs,
            seed=given.seed,
        )
        recording.save(given.output)
        screen.show(f"Wrote {given.output}, with {'; '.join(trial.label for trial in recording.trials())}")


@main.command()
@click.option("--input", type=FILE, required=True, help="What went into the resize: .npy or an image.")
@click.option("--output", type=FILE, required=True, help="What came out.")
@click.option("--json", is_flag=True, help="Print one JSON list.")
@options.verbose
def identify(**values: Any) -> None:
    """Say which resize turned one array into another, as descriptors, best first."""
    given = Given(values)
    with _session(given) as screen:
        from halfpixel.sources.examples import read_array

        found = halfpixel.identify(read_array(given.input), read_array(given.output))
        if found or given.json:
            screen.show(json.dumps(found, indent=2) if given.json else "\n".join(map(json.dumps, found)))
        if not found:
            screen.show("Nothing fits: no resize that halfpixel knows gives this output.", is_error=True)
            raise SystemExit(_PARITY_FAILS)


@main.command()
@click.option("--selftest", is_flag=True, help="Run every native setting and exact form on this machine's back ends.")
@options.verbose
def doctor(**values: Any) -> None:
    """Say what this machine can do, and name the traps in its installation."""
    given = Given(values)
    with _session(given) as screen:
        from halfpixel.diagnostics.doctor import examine
        from halfpixel.diagnostics.selftest import selftest

        for seen in list(examine()):
            screen.show(f"  {'warning' if seen.is_warning else 'ok':8}{seen.subject}: {seen.text}")
        outcomes = list(selftest()) if given.selftest else []
        for outcome in outcomes:
            counted = f"{outcome.compared - len(outcome.differences)} of {outcome.compared} match the tables; "
            screen.show(f"{outcome.backend}: {counted * bool(outcome.compared)}{outcome.remark}")
            for difference in outcome.differences:
                screen.show(f"  failed  {difference}")
        if any(outcome.differences for outcome in outcomes):
            raise SystemExit(_PARITY_FAILS)
        if outcomes and not any(outcome.compared for outcome in outcomes):
            raise UnavailableError("there is no back end to test; run: pip install 'halfpixel[cpu]'")


def _session(given: Given) -> AbstractContextManager[Screen]:
    from halfpixel.cli.screen import session

    return session(given.verbose)


def _write_reports(report: Report, given: Given) -> None:
    from halfpixel import files

    for kind, path in given.reports.items():
        files.write(path, getattr(report, f"to_{kind}")())
