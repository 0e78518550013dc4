"""The commands. Each parses its options, calls one function of the package, and prints the result."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import halfpixel
from halfpixel import options
from halfpixel.cli.options import FILE, flags, names, parsed, verbose
from halfpixel.cli.usage import Commands
from halfpixel.errors import HalfpixelError, UnavailableError

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from halfpixel.cli.project import Project
    from halfpixel.cli.screen import Screen

_MISMATCH = 1
Texts = dict[str, Any]
_SOURCE = options.Model, options.Examples, options.TrtexecShapes
_models = click.option("--model", multiple=True, metavar="NAME,…", help="Only these models of halfpixel.toml.")


@click.group(
    cls=Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    epilog="""
    convert timm:resnet18.a1_in1k --preprocess auto --postprocess auto --shape 'u8[480,640,3]' -o model.onnx
    run model.onnx photo.jpg
    convert --help
    """,
)
@click.version_option(halfpixel.__version__)
def main() -> None:
    """Convert models to ONNX and TensorRT with every resize exact, and check parity against the source.

    Exits 0 when done, 1 when parity fails or when check leaves it open, 2 on wrong input or when the target refuses
    the graph, 3 when this machine lacks a package or a working GPU, and 4 on a fault in halfpixel.
    """


@flags(
    *_SOURCE,
    *(options.Destinations, options.Target, options.Precision, options.Opset, options.Ends),
    *(options.TensorRT, options.Build),
    *(options.Checks, options.Comparison, options.Trials, options.Reports),
)
@main.command(
    epilog="""
    convert net.py:build --weights best.ckpt --shape 1..8,3,224,224 --precision fp16 --engine net.engine
    convert hf:facebook/detr-resnet-50 --preprocess auto --postprocess auto --shape 'u8[480..1080,640..1920,3]'
    convert fixed.onnx --shape 1..8,3,224,224 -o batched.onnx
    convert --model detector --junit report.xml
    """
)
@click.argument("source", required=False)
@click.argument("extra", required=False, metavar="")
@_models
@verbose
def convert(source: str | None, extra: str | None, model: tuple[str, ...], verbose: bool, texts: Texts) -> None:
    """Convert SOURCE, or repair an ONNX file, and check the result.

    Without a SOURCE, or with the path of a halfpixel.toml, it does each model in that file.
    """
    with _session(verbose) as screen:
        if extra:
            raise HalfpixelError(f"there is only one SOURCE; did you mean: halfpixel convert {source} -o {extra}")
        from halfpixel.cli import jobs

        if project := _project(source, model):
            status = project.convert(screen, texts)
        else:
            status = jobs.convert(screen, str(source), texts).exit_status
        if status:
            raise SystemExit(status)


@flags(*_SOURCE, options.HeldTo, options.Comparison, options.Trials, options.TensorRT, options.Reports)
@main.command(
    epilog="""
    check net.py:build model.onnx --weights best.ckpt --inputs photos/
    check model.recording model.engine --require-gpu
    check --junit report.xml
    """
)
@click.argument("source", required=False)
@click.argument("converted", type=FILE, required=False)
@_models
@verbose
def check(source: str | None, converted: Path | None, model: tuple[str, ...], verbose: bool, texts: Texts) -> None:
    """Check anybody's .onnx or .engine against SOURCE, or against a recording of it.

    Without a SOURCE, or with the path of a halfpixel.toml, it checks each model in that file.
    """
    with _session(verbose) as screen:
        from halfpixel.cli import jobs

        if converted is None and (project := _project(source, model)):
            status = project.check(screen, texts)
        elif converted is None or model:
            raise HalfpixelError(
                "give a SOURCE and then the file that was converted from it, or else use halfpixel.toml"
            )
        else:
            status = jobs.check(screen, str(source), converted, texts).exit_status
        if status:
            raise SystemExit(status)


@flags(options.TensorRT)
@main.command(epilog="run model.onnx photo.jpg --draw boxes.png\nrun model.engine photos/ -o results/")
@click.argument("file", type=FILE)
@click.argument("inputs", type=FILE, nargs=-1, required=True)
@click.option("-o", "--output", type=FILE, help="Save the outputs as .npz. For several inputs, a folder.")
@click.option("--draw", type=FILE, help="Draw the answer on the image. For several inputs, a folder.")
@verbose
def run(
    file: Path, inputs: tuple[Path, ...], output: Path | None, draw: Path | None, verbose: bool, texts: Texts
) -> None:
    """Run an ONNX file or an engine on images, .npy or .npz files, or folders, and print its answer."""
    with _session(verbose) as screen:
        from halfpixel.cli.running import require_order, run_on_files

        require_order(file, inputs)
        with halfpixel.load(file, **parsed(texts)) as model:
            run_on_files(screen, model, inputs, output, draw)


@flags(options.Timing, options.Examples, options.TensorRT)
@main.command(epilog="bench fp32.onnx int8.onnx --shape 8,3,224,224\nbench model.onnx --layers --json times.json")
@click.argument("files", type=FILE, nargs=-1, required=True)
@click.option(
    "--json", "json_path", type=FILE, is_flag=False, flag_value="-", help="Print JSON, or write it to a file."
)
@verbose
def bench(files: tuple[Path, ...], json_path: Path | None, verbose: bool, texts: Texts) -> None:
    """Time ONNX files and engines side by side, on each back end that this machine has."""
    with _session(verbose) as screen:
        from halfpixel.cli import json_output

        json_output.require_writable(json_path, [*files, *texts.get("example_inputs", ())])
        timings = halfpixel.bench(files, **parsed(texts))
        json_output.show(screen, str(timings), timings.to_json(), json_path)
        if not timings.has_run:
            raise UnavailableError("nothing could be timed on this machine")


@flags(options.TensorRT)
@main.command(epilog="inspect model.onnx\ninspect model.engine --no-audit --json")
@click.argument("file", type=FILE)
@click.option("--audit/--no-audit", default=True, help="Ask each target what it would refuse, which takes longer.")
@click.option(
    "--json", "json_path", type=FILE, is_flag=False, flag_value="-", help="Print JSON, or write it to a file."
)
@verbose
def inspect(file: Path, audit: bool, json_path: Path | None, verbose: bool, texts: Texts) -> None:
    """Show what is in an ONNX file or an engine, and what each target would refuse."""
    with _session(verbose) as screen:
        from halfpixel.cli.inspecting import inspect_file

        inspect_file(screen, file, parsed(texts) if audit else None, json_path)


@flags(*_SOURCE, options.Target)
@main.command(epilog="explain resize.json\nexplain net.py:build --shape 1,3,224,224 --json")
@click.argument("source")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@verbose
def explain(source: str, as_json: bool, verbose: bool, texts: Texts) -> None:
    """Say what each resize of SOURCE becomes, and what to set on an ONNX Resize or an IResizeLayer."""
    with _session(verbose) as screen:
        from halfpixel.cli import summaries

        decisions = halfpixel.explain(source, **parsed(texts))
        if as_json:
            screen.show(json.dumps([decision.to_dict() for decision in decisions], indent=2))
        else:
            screen.show(summaries.explanation(decisions))


@flags(*_SOURCE, options.Trials)
@main.command(epilog="record net.py:build --shape 1..8,3,224,224 -o model.recording")
@click.argument("source")
@click.option("-o", "--output", type=FILE, required=True, help="The recording to write.")
@verbose
def record(source: str, output: Path, verbose: bool, texts: Texts) -> None:
    """Save SOURCE's side of a check, for a machine that has a GPU and no framework."""
    with _session(verbose) as screen:
        from halfpixel.cli import destinations, jobs

        jobs.require_distinct(source, texts, [output])
        destinations.RECORDING.require_replaceable(output)
        recording = halfpixel.record(source, **parsed(texts))
        recording.save(output)
        screen.show(f"Wrote {output}, with {'; '.join(trial.label for trial in recording.trials())}")


@main.command(epilog="identify --input before.npy --output after.npy")
@click.option("--input", type=FILE, required=True, help="What went into the resize: .npy or an image.")
@click.option("--output", type=FILE, required=True, help="What came out.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON list.")
@verbose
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
            raise SystemExit(_MISMATCH)


@main.command(epilog="doctor --selftest")
@click.option("--selftest", is_flag=True, help="Run every native setting and exact form on this machine's back ends.")
@verbose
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
            raise SystemExit(_MISMATCH)
        if not any(outcome.compared for outcome in outcomes):
            raise UnavailableError("there is no back end to test; run: pip install 'halfpixel[cpu]'")


def _project(source: str | None, models: tuple[str, ...]) -> Project | None:
    """The project, unless one model's source is given."""
    from halfpixel.cli.project import Project

    if source is None or source.lower().endswith(".toml"):
        return Project.read(Path(source) if source else None, names(models), convert)
    if models:
        raise HalfpixelError("--model names a model of halfpixel.toml; leave out the SOURCE")
    return None


def _session(verbose: bool) -> AbstractContextManager[Screen]:
    """The terminal. Like the rest of the package, it is imported only now."""
    from halfpixel.cli.screen import session

    return session(verbose)
