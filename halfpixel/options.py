"""Each option, once. The command line's flags, the API's keywords and the keys of `halfpixel.toml` are made from these.

A group is a `TypedDict`, so that editors and type checkers know the keywords too. Its docstring heads it in `--help`.
"""

import inspect
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, ParamSpec, TypedDict, TypeVar, get_type_hints

from halfpixel.files import AnyPath

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Names = Sequence[str] | None
# A number, or one for each output, in which "" stands for the others.
Tolerance = float | Mapping[str, float] | None
# The options that the user gave, by their keywords.
Given = Mapping[str, Any]

DEFAULT_OPSET = 18
_TARGETS = ("tensorrt", "onnxruntime")
_PRECISIONS = ("fp32", "fp16", "bf16", "int8")


@dataclass(frozen=True)
class Option:
    """One option.

    Attributes:
        flags: Its spellings on the command line. The first long one is its key in `halfpixel.toml`.
        help: What it does.
        takes: The type of its value there, the words that it may be, or how to show its text.
        repeats: Whether it may be given several times.
        default: Its value where it is left out.
        in_python: What else the API takes for it.
    """

    flags: str
    help: str
    takes: type | tuple[str, ...] | str = bool
    repeats: bool = False
    default: object = None
    in_python: str = ""


class Model(TypedDict, total=False):
    """The model"""

    weights: Annotated[
        AnyPath | None,
        Option("--weights", "A .pth, .ckpt or .safetensors file for it. FILE:ema picks one set.", "FILE[:SET]"),
    ]
    shapes: Annotated[
        object,
        Option(
            "--shape",
            "An input's shape, such as 'f32[1..8,3,224,224]'.",
            "[NAME:]SHAPE",
            repeats=True,
            in_python="One, a list, or a dict by name.",
        ),
    ]
    constants: Annotated[
        Mapping[str, object] | None,
        Option("--constant", "Pin an input to a value.", "NAME=VALUE", repeats=True, in_python="A dict by name."),
    ]
    preprocess: Annotated[
        object,
        Option(
            "--preprocess",
            "The steps from a raw image to the first input; auto is the library's own.",
            "auto|FILE|JSON",
            in_python="Also a dict, an image processor or a Compose.",
        ),
    ]
    postprocess: Annotated[
        object,
        Option(
            "--postprocess",
            "The steps from the outputs to the answer; auto is the library's own.",
            "auto|FILE|JSON",
            in_python="Also a dict.",
        ),
    ]


class Examples(TypedDict, total=False):
    """The model"""

    example_inputs: Annotated[
        object,
        Option("--inputs", "Real inputs: .npz, .npy, Polygraphy's .json, an image, or a folder.", Path, repeats=True),
    ]


class TrtexecShapes(TypedDict, total=False):
    """The model"""

    min_shapes: Annotated[str, Option("--min-shapes --minShapes", "As in trtexec.", "NAME:1x3x8x8,…")]
    opt_shapes: Annotated[str, Option("--opt-shapes --optShapes", "As in trtexec.", "NAME:1x3x8x8,…")]
    max_shapes: Annotated[str, Option("--max-shapes --maxShapes", "As in trtexec.", "NAME:1x3x8x8,…")]


class Destinations(TypedDict, total=False):
    """What to write"""

    output: Annotated[Path, Option("-o --output", "The ONNX file. The default is named after the model.", Path)]
    engine: Annotated[Path, Option("--engine", "A TensorRT engine to build.", Path)]


class Target(TypedDict, total=False):
    """The graph"""

    target: Annotated[
        str,
        Option("--target", "Where it must be exact. tensorrt covers ONNX Runtime too.", _TARGETS, default="tensorrt"),
    ]


class Opset(TypedDict, total=False):
    """The graph"""

    opset: Annotated[int, Option("--opset", "An ONNX file keeps its own.", int, default=DEFAULT_OPSET)]


class Precision(TypedDict, total=False):
    """The graph"""

    precision: Annotated[
        str, Option("--precision", "Inputs and outputs keep their types.", _PRECISIONS, default="fp32")
    ]
    keep_fp32: Annotated[
        Names, Option("--keep-fp32", "Nodes, operators or modules that stay in float32.", "PATTERN", repeats=True)
    ]
    calibration: Annotated[
        object, Option("--calibration", "For int8: a folder of images, or input files.", Path, repeats=True)
    ]


class Ends(TypedDict, total=False):
    """The graph"""

    keep_outputs: Annotated[
        Names, Option("--keep-outputs", "The only outputs that it gets, by the model's names.", "NAME,…", repeats=True)
    ]
    input_names: Annotated[Names, Option("--input-names", "New names, in order.", "NAME,…", repeats=True)]
    output_names: Annotated[Names, Option("--output-names", "New names, in order.", "NAME,…", repeats=True)]


class TensorRT(TypedDict, total=False):
    """TensorRT"""

    builder: Annotated[
        str | None, Option("--builder", "The default is the first that is installed.", "tensorrt|tensorrt-rtx")
    ]
    plugins: Annotated[Sequence[AnyPath], Option("--plugins", "Plugin libraries.", Path, repeats=True)]


class Build(TypedDict, total=False):
    """TensorRT"""

    profiles: Annotated[
        Sequence[object],
        Option("--profile", "Optimisation profiles. The default is one for all the shapes.", "SHAPES", repeats=True),
    ]
    workspace: Annotated[int | str | None, Option("--workspace", "The builder's workspace limit, such as 2G.", "SIZE")]
    timing_cache: Annotated[AnyPath | None, Option("--timing-cache", "Read if it is there, and updated.", Path)]
    ultralytics_header: Annotated[
        bool, Option("--ultralytics-header", "Put their metadata in front of the engine, for their loader.")
    ]


class Checks(TypedDict, total=False):
    """The check"""

    check: Annotated[bool, Option("--check/--no-check", "Check the result against the source.", default=True)]


class HeldTo(TypedDict, total=False):
    """The check"""

    target: Annotated[
        str | None,
        Option("--target", "tensorrt fails a file that TensorRT refuses; onnxruntime doesn't ask.", _TARGETS),
    ]
    precision: Annotated[
        str | None, Option("--precision", "Hold every output to this, whatever the file's own.", _PRECISIONS)
    ]


class Comparison(TypedDict, total=False):
    """The check"""

    atol: Annotated[
        Tolerance,
        Option(
            "--atol",
            "An absolute tolerance, in place of the default.",
            "[OUTPUT:]NUMBER",
            repeats=True,
            in_python='A number, or a dict by output with "" for the others.',
        ),
    ]
    rtol: Annotated[Tolerance, Option("--rtol", "A relative one, in the same form.", "[OUTPUT:]NUMBER", repeats=True)]
    min_cosine: Annotated[float | None, Option("--min-cosine", "For int8: each output's least cosine.", float)]
    min_snr: Annotated[float | None, Option("--min-snr", "For int8: the least signal-to-noise ratio, in dB.", float)]
    min_agreement: Annotated[
        float | None,
        Option("--min-agreement", "For int8 or an answer: the least agreement of classes, masks or boxes.", float),
    ]
    outputs: Annotated[Names, Option("--outputs", "Compare only these outputs.", "NAME,…", repeats=True)]
    layers: Annotated[bool, Option("--layers", "Report each module's error and cosine similarity.")]
    require_gpu: Annotated[bool, Option("--require-gpu", "It is an error unless the check runs on a GPU.")]


class Trials(TypedDict, total=False):
    """The check"""

    only_given_inputs: Annotated[bool, Option("--only-given-inputs", "Run no random inputs.")]
    seed: Annotated[int, Option("--seed", "The seed of the random inputs.", int, default=0)]


class Reports(TypedDict, total=False):
    """Reports"""

    json: Annotated[Path, Option("--json", "Write the report as JSON.", Path)]
    junit: Annotated[Path, Option("--junit", "Write it as JUnit XML.", Path)]
    markdown: Annotated[Path, Option("--markdown", "Write it as Markdown.", Path)]
    html: Annotated[Path, Option("--html", "Write it as one HTML page.", Path)]


class Timing(TypedDict, total=False):
    """Timing"""

    shapes: Annotated[
        object,
        Option("--shape", "The size to time. The default is the file's preferred one.", "[NAME:]SHAPE", repeats=True),
    ]
    seconds: Annotated[float, Option("--seconds", "About how long each is timed.", float, default=1.0)]
    threads: Annotated[int | None, Option("--threads", "For ONNX Runtime. The default is one for each core.", int)]
    layers: Annotated[bool, Option("--layers", "List the modules that take longest in ONNX Runtime.")]


class ToOnnx(Model, Target, Opset, Precision, Ends, total=False):
    """The keywords of `to_onnx`."""


class ToTensorRT(Model, Precision, Ends, TensorRT, Build, total=False):
    """The keywords of `to_tensorrt`."""


class Explain(Model, Target, total=False):
    """The keywords of `explain`."""


class Check(Model, HeldTo, Comparison, Trials, TensorRT, total=False):
    """The keywords of `check`."""


class Record(Model, Trials, total=False):
    """The keywords of `record`."""


class Bench(Timing, TensorRT, total=False):
    """The keywords of `bench`."""


def options_in(*groups: type) -> dict[str, Option]:
    """The options of these groups, by their keywords."""
    hints = [get_type_hints(group, include_extras=True) for group in groups]
    return {keyword: hint.__metadata__[0] for each in hints for keyword, hint in each.items()}


def picked(given: Given, *groups: type) -> dict[str, Any]:
    """What is given of these groups' options."""
    return {keyword: given[keyword] for keyword in options_in(*groups) if given.get(keyword) is not None}


def takes(group: type) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Give a function with `**options` this group's keywords, in its signature and in its docstring."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        options, own = options_in(group), inspect.signature(function)
        keywords = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=x.default) for name, x in options.items()
        ]
        signature = own.replace(parameters=[*list(own.parameters.values())[:-1], *keywords])

        @wraps(function)
        def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            signature.bind(*args, **kwargs)
            return function(*args, **kwargs)

        lines = "\n".join(f"{name}: {x.help} {x.in_python}".strip() for name, x in options.items())
        docstring = inspect.cleandoc(function.__doc__ or "")
        checked.__doc__ = docstring.replace("    **options", textwrap.indent(lines, "    "))
        checked.__signature__ = signature  # type: ignore[attr-defined]
        return checked

    return decorate
