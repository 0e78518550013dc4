"""`to_onnx`, `to_tensorrt` and `explain`."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from halfpixel import files, progress
from halfpixel.convert.decisions import Decision
from halfpixel.convert.passes import half_precision, lower_markers, shape_guards, widen_uint8
from halfpixel.convert.passes.declare_shapes import finish
from halfpixel.convert.results import EngineResult, OnnxResult
from halfpixel.errors import HalfpixelError
from halfpixel.graph import onnx_files
from halfpixel.runtimes.targets import target_named
from halfpixel.runtimes.tensorrt import builder, products
from halfpixel.runtimes.tensorrt.options import BuildOptions
from halfpixel.shapes.declaration import Declaration
from halfpixel.shapes.specs import DType
from halfpixel.sources.examples import first_of
from halfpixel.sources.interface import Interface
from halfpixel.sources.loading import load
from halfpixel.sources.request import Request
from halfpixel.sources.source import Source

DEFAULT_OPSET = 18
# From where PyTorch's exporter starts to where ONNX Runtime 1.23 ends, and on to what later ones load.
_OPSETS = range(13, 29)
_BYTE_UNITS = {"": 0, "k": 10, "m": 20, "g": 30, "t": 40}


def to_onnx(
    source: Any,
    example_inputs: Any = None,
    *,
    shapes: Any = None,
    target: str = "tensorrt",
    precision: str = "fp32",
    opset: int = DEFAULT_OPSET,
    preprocess: Any = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    keep_fp32: Sequence[str] = (),
) -> OnnxResult:
    """Convert a model or a descriptor to ONNX with every resize exact, or repair an ONNX file."""
    runtime, dtype = target_named(target), half_precision.named(precision)
    if not isinstance(opset, int) or opset not in _OPSETS:
        raise HalfpixelError(f"opset must be from {_OPSETS[0]} to {_OPSETS[-1]}, and is {opset}")
    loaded = load(source, Request(first_of(example_inputs), shapes, input_names, output_names), preprocess)
    export = loaded.export(max(opset, half_precision.BFLOAT16_OPSET) if dtype is DType.BF16 else opset, runtime)
    shape_guards.settle(export, loaded)
    progress.step("Planning the resizes")
    if not runtime.has_uint8_between_layers and not export.is_repair:
        widen_uint8.widen_moves(export)
    half_precision.narrow(export, dtype, [keep_fp32] if isinstance(keep_fp32, str) else keep_fp32)
    decisions = lower_markers.lower(export, runtime)
    finish(export, loaded.declaration)
    return OnnxResult(export.model, decisions, loaded.declaration, runtime, export.notes)


def to_tensorrt(
    source: Any,
    example_inputs: Any = None,
    *,
    shapes: Any = None,
    precision: str = "fp32",
    preprocess: Any = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    keep_fp32: Sequence[str] = (),
    builder: str | None = None,
    profiles: Sequence[Any] = (),
    workspace: int | str | None = None,
    timing_cache: files.AnyPath | None = None,
    plugins: Sequence[files.AnyPath] = (),
) -> EngineResult:
    """Convert a source and build its engine. The source may be a result of `to_onnx`."""
    product = products.choose(builder)
    if isinstance(source, OnnxResult):
        given = (example_inputs, shapes, preprocess, input_names, output_names)
        if not source.target.builds_engines or precision != "fp32" or any(value is not None for value in given):
            raise HalfpixelError(
                "a result of to_onnx builds as it is: make it for target='tensorrt', with all its options"
            )
        options = build_options(source.declaration, product, profiles, workspace, timing_cache, plugins)
        return build(source, options)
    loaded = load(source, Request(first_of(example_inputs), shapes, input_names, output_names), preprocess)
    options = build_options(loaded.declaration, product, profiles, workspace, timing_cache, plugins)
    return build(to_onnx(loaded, precision=precision, keep_fp32=keep_fp32), options)


def explain(
    source: Any, example_inputs: Any = None, *, shapes: Any = None, target: str = "tensorrt", preprocess: Any = None
) -> list[Decision]:
    """What each resize would become and why, and what to set on a native node or layer. Writes nothing."""
    runtime = target_named(target)
    loaded: Source = load(source, Request(first_of(example_inputs), shapes), preprocess)
    return lower_markers.decide(loaded.survey(DEFAULT_OPSET, runtime), runtime)


def build_options(
    declaration: Declaration,
    product: products.Product,
    profiles: Sequence[Any] = (),
    workspace: int | str | None = None,
    timing_cache: files.AnyPath | None = None,
    plugins: Sequence[files.AnyPath] = (),
) -> BuildOptions:
    narrower = [Interface.of(Request(shapes=shapes), declaration.specs, None).declaration for shapes in profiles]
    for profile in narrower or [declaration]:
        profile.require_bounds("an engine")
    for plugin in plugins:
        files.require_content(Path(plugin))
    if timing_cache:
        files.require_writable(timing_cache)
    cache = Path(timing_cache) if timing_cache else None
    return BuildOptions(product, narrower or [declaration], _bytes(workspace), cache, tuple(map(Path, plugins)))


def build(onnx: OnnxResult, options: BuildOptions) -> EngineResult:
    folder, model = tempfile.TemporaryDirectory(prefix="halfpixel-"), onnx.graph
    try:
        with onnx_files.on_disk(model) as path:
            built_with = builder.build(model, path, options, Path(folder.name, "model.engine"))
    except BaseException:
        folder.cleanup()
        raise
    return EngineResult(onnx, options, built_with, folder)


def _bytes(size: int | str | None) -> int | None:
    if size is None:
        return None
    match = re.fullmatch(r"\s*([0-9]+(?:\.[0-9]+)?)\s*([kmgt]?)(?:i?b)?\s*", str(size).lower())
    amount = match and int(float(match[1]) * 2 ** _BYTE_UNITS[match[2]])
    if not amount or amount < 1 << 20:
        raise HalfpixelError(
            f"the workspace limit '{size}' is not a size of 1 MiB or more; write one such as 512M or 4G"
        )
    return amount
