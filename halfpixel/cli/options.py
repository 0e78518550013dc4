"""Groups of options that several commands share. Each reaches its command as one typed value.

A group's methods turn its text into the package's own options. They import the package only then, so that `--help` is
quick.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from halfpixel import files
from halfpixel.errors import HalfpixelError

if TYPE_CHECKING:
    from halfpixel.convert.options import EngineOptions
    from halfpixel.parity.options import CheckOptions
    from halfpixel.parity.reference.loading import NamedSource
    from halfpixel.parity.report import Report
    from halfpixel.runtimes.tensorrt.options import BuildOptions

Command = Callable[..., None]
FILE = click.Path(path_type=Path)
PRECISIONS = click.Choice(["fp32", "fp16", "bf16", "int8"], case_sensitive=False)
TARGETS = click.Choice(["tensorrt", "onnxruntime"], case_sensitive=False)

verbose = click.option("-v", "--verbose", is_flag=True, help="Show the exporters' own output, and tracebacks.")


def _group(name: str, kind: type, *options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """A decorator that adds these options, and passes their values on as one `kind`, under this `name`."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def grouped(**values: Any) -> None:
            own = {field.name: values.pop(field.name) for field in fields(kind)}
            command(**values, **{name: kind(**own)})

        decorated: Command = grouped
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


@dataclass(frozen=True)
class SourceFlags:
    """The source, its shapes, its input files and its stages."""

    source: str
    shape: tuple[str, ...]
    min_shapes: str | None
    opt_shapes: str | None
    max_shapes: str | None
    inputs: tuple[Path, ...]
    preprocess: str | None
    postprocess: str | None
    constant: tuple[str, ...]

    def parse(
        self, input_names: Sequence[str] = (), output_names: Sequence[str] = (), keep_outputs: Sequence[str] = ()
    ) -> NamedSource:
        from halfpixel.parity.reference.loading import NamedSource
        from halfpixel.shapes.notation import parse_trtexec
        from halfpixel.sources.constants import parse_flag
        from halfpixel.sources.request import Request

        ends = (self.min_shapes, self.opt_shapes, self.max_shapes)
        if any(ends) and self.shape:
            raise HalfpixelError("--shape conflicts with --min-shapes, --opt-shapes and --max-shapes; use one way")
        shapes = parse_trtexec(*ends) if any(ends) else _shapes(self.shape)
        constants = dict(map(parse_flag, self.constant))
        request = Request.parse(
            self.inputs or None, shapes, _names(input_names), _names(output_names), constants, _names(keep_outputs)
        )
        return NamedSource(self.source, request, self.preprocess, self.postprocess)

    def require_distinct(self, outputs: Sequence[Path | None], also_read: Sequence[Path] = ()) -> None:
        """Before any work: each output can be written, and is no input and no other output."""
        # In `file.py:name`, the file is what is read.
        named = [self.source, self.source.rpartition(":")[0], self.preprocess, self.postprocess]
        named += [text.partition("=")[2] for text in self.constant if text.lower().endswith(".npy")]
        read = [*map(Path, filter(None, named)), *self.inputs, *also_read]
        files.require_distinct(list(filter(None, outputs)), read)


@dataclass(frozen=True)
class TrialFlags:
    """Which inputs the source is run on."""

    only_given_inputs: bool
    seed: int


@dataclass(frozen=True)
class TensorRTFlags:
    """Which TensorRT is used, and with what plugins."""

    builder: str | None
    plugins: tuple[Path, ...]

    def parser(self) -> BuildOptions | None:
        """The one that is asked for, or else any that is installed."""
        from halfpixel.convert.options import EngineOptions
        from halfpixel.runtimes.tensorrt.products import Product

        if not (self.builder or any(product.is_installed for product in Product)):
            return None
        return EngineOptions.parse(self.builder, plugins=self.plugins).build


@dataclass(frozen=True)
class BuildFlags:
    """How an engine is built."""

    profile: tuple[str, ...]
    workspace: str | None
    timing_cache: Path | None

    @property
    def are_given(self) -> bool:
        return bool(self.profile or self.workspace or self.timing_cache)

    def parse(self, tensorrt: TensorRTFlags) -> EngineOptions:
        from halfpixel.convert.options import EngineOptions

        profiles = [_shapes([profile]) for profile in self.profile]
        return EngineOptions.parse(tensorrt.builder, profiles, self.workspace, self.timing_cache, tensorrt.plugins)


@dataclass(frozen=True)
class CheckFlags:
    """What a check compares, and within what."""

    atol: tuple[str, ...]
    rtol: tuple[str, ...]
    min_cosine: float | None
    min_snr: float | None
    min_agreement: float | None
    outputs: tuple[str, ...]
    layers: bool
    require_gpu: bool

    @property
    def are_given(self) -> bool:
        return any(value is not False and value not in (None, ()) for value in vars(self).values())

    def parse(
        self, trials: TrialFlags, tensorrt: TensorRTFlags, target: str | None = None, precision: str | None = None
    ) -> CheckOptions:
        from halfpixel.parity.options import CheckOptions

        return CheckOptions.parse(
            atol=_tolerances(self.atol),
            rtol=_tolerances(self.rtol),
            min_cosine=self.min_cosine,
            min_snr=self.min_snr,
            min_agreement=self.min_agreement,
            outputs=_names(self.outputs),
            only_given_inputs=trials.only_given_inputs,
            target=target,
            precision=precision,
            require_gpu=self.require_gpu,
            builder=tensorrt.builder,
            plugins=tensorrt.plugins,
            seed=trials.seed,
            layers=self.layers,
        )


@dataclass(frozen=True)
class ReportFlags:
    """Where the report is written in each format."""

    json: Path | None
    junit: Path | None
    markdown: Path | None
    html: Path | None

    @property
    def paths(self) -> list[Path]:
        return list(filter(None, [self.json, self.junit, self.markdown, self.html]))

    def write(self, report: Report) -> None:
        formats = [
            (self.json, report.to_json),
            (self.junit, report.to_junit),
            (self.markdown, report.to_markdown),
            (self.html, report.to_html),
        ]
        for path, render in formats:
            if path:
                files.write(path, render())


source = _group(
    "source",
    SourceFlags,
    click.argument("source"),
    click.option(
        "--shape", multiple=True, metavar="[NAME:]SHAPE", help="An input's shape, such as 'f32[1..8,3,224,224]'."
    ),
    click.option("--min-shapes", "--minShapes", "min_shapes", metavar="NAME:1x3x8x8,…", help="As in trtexec."),
    click.option("--opt-shapes", "--optShapes", "opt_shapes", metavar="NAME:1x3x8x8,…", help="As in trtexec."),
    click.option("--max-shapes", "--maxShapes", "max_shapes", metavar="NAME:1x3x8x8,…", help="As in trtexec."),
    click.option(
        "--inputs", multiple=True, type=FILE, help="Real inputs: .npz, .npy, Polygraphy's .json, an image, or a folder."
    ),
    click.option("--preprocess", metavar="FILE|JSON|auto", help="An image pipeline in front of the first input."),
    click.option("--postprocess", metavar="FILE|JSON|auto", help="The steps from the model's outputs to its answer."),
    click.option("--constant", multiple=True, metavar="NAME=VALUE", help="Pin an input to numbers or to a .npy file."),
)
trials = _group(
    "trials",
    TrialFlags,
    click.option("--only-given-inputs", is_flag=True, help="Run no random inputs."),
    click.option("--seed", type=click.IntRange(0), default=0, help="Of the random inputs."),
)
tensorrt = _group(
    "tensorrt",
    TensorRTFlags,
    click.option("--builder", metavar="tensorrt|tensorrt-rtx", help="The default is the first that is installed."),
    click.option("--plugins", multiple=True, type=FILE, help="A TensorRT plugin library."),
)
build = _group(
    "build",
    BuildFlags,
    click.option(
        "--profile", multiple=True, metavar="SHAPES", help="An optimisation profile within the declared shapes."
    ),
    click.option("--workspace", metavar="SIZE", help="The builder's workspace limit, such as 2G."),
    click.option("--timing-cache", type=FILE, help="Read this timing cache if it is there, and update it."),
)
checking = _group(
    "checking",
    CheckFlags,
    click.option(
        "--atol", multiple=True, metavar="[OUTPUT:]NUMBER", help="Absolute tolerance, in place of the default."
    ),
    click.option(
        "--rtol", multiple=True, metavar="[OUTPUT:]NUMBER", help="Relative tolerance, in place of the default."
    ),
    click.option("--min-cosine", type=float, help="For int8: the least cosine similarity of each output."),
    click.option("--min-snr", type=float, metavar="DB", help="For int8: the least signal-to-noise ratio."),
    click.option(
        "--min-agreement",
        type=float,
        help="For int8 or an answer: the least top-1 agreement, mask IoU or share of boxes.",
    ),
    click.option("--outputs", multiple=True, metavar="NAME,…", help="Compare only these outputs."),
    click.option("--layers", is_flag=True, help="Report each module's error and cosine similarity."),
    click.option("--require-gpu", is_flag=True, help="Exit 3 unless the check runs on a GPU."),
)
reports = _group(
    "reports",
    ReportFlags,
    click.option("--json", type=FILE, help="Write the report as JSON."),
    click.option("--junit", type=FILE, help="Write the report as JUnit XML."),
    click.option("--markdown", type=FILE, help="Write the report as Markdown."),
    click.option("--html", type=FILE, help="Write the report as one HTML page."),
)


def _shapes(texts: Sequence[str]) -> list[str] | dict[str, str] | None:
    """Shapes by position, or all by name."""
    from halfpixel.shapes.notation import split_name

    pairs = [split_name(text) for text in texts]
    named = {name: shape for name, shape in pairs if name is not None}
    if named and len(named) < len(pairs):
        raise HalfpixelError("give each shape its own input's name, or give none a name")
    return named or [shape for _, shape in pairs] or None


def _names(texts: Sequence[str]) -> list[str]:
    """The names in repeated options, each of which may list several."""
    return [name.strip() for text in texts for name in text.split(",") if name.strip()]


def _tolerances(texts: Sequence[str]) -> dict[str, float] | None:
    """Each `NAME:NUMBER` or `NAME=NUMBER` by its name. A bare number goes by "", which stands for the others."""
    found = {}
    for text in texts:
        name, _, number = text.rpartition("=" if "=" in text else ":")
        try:
            found[name.strip()] = float(number)
        except ValueError:
            raise HalfpixelError(f"'{text}' is not a tolerance; write 1e-3, or logits:1e-3 for one output") from None
    return found or None
