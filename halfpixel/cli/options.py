"""Options that several commands share, and how their text becomes the API's arguments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import click

from halfpixel.errors import HalfpixelError

Command = TypeVar("Command", bound=Callable[..., Any])
FILE = click.Path(path_type=Path)


def _together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def choice(*names: str) -> click.Choice[str]:
    return click.Choice(names, case_sensitive=False)


verbose = click.option("-v", "--verbose", is_flag=True, help="Show the exporters' own output, and tracebacks.")
source = _together(
    click.argument("source"),
    click.option(
        "--shape", multiple=True, metavar="[NAME:]SHAPE", help="An input's shape, such as 'f32[1..8,3,224,224]'."
    ),
    click.option("--min-shapes", "--minShapes", "min_shapes", metavar="NAME:1x3x8x8,…", help="As in trtexec."),
    click.option("--opt-shapes", "--optShapes", "opt_shapes", metavar="NAME:1x3x8x8,…", help="As in trtexec."),
    click.option("--max-shapes", "--maxShapes", "max_shapes", metavar="NAME:1x3x8x8,…", help="As in trtexec."),
    click.option(
        "--inputs", multiple=True, type=FILE, help="Real inputs: .npz, .npy, Polygraphy's .json, or an image."
    ),
    click.option("--preprocess", metavar="FILE|JSON|auto", help="An image pipeline in front of the first input."),
)
trials = _together(
    click.option("--only-given-inputs", is_flag=True, help="Run no seeded inputs."),
    click.option("--seed", type=click.IntRange(0), default=0, help="Of the seeded inputs."),
)
tensorrt = _together(
    click.option("--builder", metavar="tensorrt|tensorrt-rtx", help="The default is the first that is installed."),
    click.option("--plugins", multiple=True, type=FILE, help="A TensorRT plugin library."),
)
checking = _together(
    click.option(
        "--atol", multiple=True, metavar="[OUTPUT:]NUMBER", help="Absolute tolerance, in place of the default."
    ),
    click.option(
        "--rtol", multiple=True, metavar="[OUTPUT:]NUMBER", help="Relative tolerance, in place of the default."
    ),
    click.option("--outputs", multiple=True, metavar="NAME,…", help="Compare only these outputs."),
    trials,
    click.option("--require-gpu", is_flag=True, help="Exit 3 unless the check runs on a GPU."),
    click.option("--json", type=FILE, help="Write the report as JSON."),
    click.option("--junit", type=FILE, help="Write the report as JUnit XML."),
    click.option("--markdown", type=FILE, help="Write the report as Markdown."),
    click.option("--html", type=FILE, help="Write the report as one HTML page."),
)
REPORT_FORMATS = ("json", "junit", "markdown", "html")


@dataclass(frozen=True)
class Given:
    """A command's options."""

    values: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        return self.values[name]

    @property
    def shapes(self) -> Any:
        from halfpixel.shapes.notation import parse_trtexec

        flags = (self.min_shapes, self.opt_shapes, self.max_shapes)
        if any(flags) and self.shape:
            raise HalfpixelError("--shape conflicts with --min-shapes, --opt-shapes and --max-shapes; use one way")
        return parse_trtexec(*flags) if any(flags) else declaration(self.shape)

    @property
    def check_options(self) -> dict[str, Any]:
        same = ("only_given_inputs", "seed", "require_gpu", "builder", "plugins")
        parsed = {"atol": _tolerance(self.atol), "rtol": _tolerance(self.rtol), "outputs": names(self.outputs)}
        return {name: self.values[name] for name in same} | parsed

    @property
    def reports(self) -> dict[str, Path]:
        return {kind: self.values[kind] for kind in REPORT_FORMATS if self.values[kind]}

    def require_outputs(self, *outputs: Path | None, also_read: Sequence[object] = ()) -> None:
        """Before any work: each output can be written, and is no input and no other output."""
        from halfpixel import files

        read = [self.source, self.source.rpartition(":")[0], self.preprocess, *self.inputs, *also_read]
        files.require_distinct([path for path in outputs if path], [Path(str(path)) for path in read if path])


def declaration(texts: Sequence[str]) -> Any:
    """Shapes by position, or all by name."""
    from halfpixel.shapes.notation import split_name

    pairs = [split_name(text) for text in texts]
    named = {name: shape for name, shape in pairs if name is not None}
    if named and len(named) < len(pairs):
        raise HalfpixelError("give each shape its own input's name, or give none a name")
    return named or [shape for _, shape in pairs] or None


def names(texts: Sequence[str]) -> list[str]:
    return [name.strip() for text in texts for name in text.split(",") if name.strip()]


def _tolerance(texts: Sequence[str]) -> dict[str, float] | None:
    found = {}
    for text in texts:
        name, _, number = text.rpartition("=" if "=" in text else ":")
        try:
            found[name.strip()] = float(number)
        except ValueError:
            raise HalfpixelError(f"'{text}' is not a tolerance; write 1e-3, or logits:1e-3 for one output") from None
    return found or None
