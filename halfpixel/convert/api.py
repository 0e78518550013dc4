"""`to_onnx`, `to_tensorrt` and `explain`."""

from collections.abc import Mapping, Sequence

from halfpixel.convert import conversion
from halfpixel.convert.decisions import Decision, Rewrite
from halfpixel.convert.options import DEFAULT_OPSET, ConversionOptions, EngineOptions
from halfpixel.convert.results import EngineResult, OnnxResult
from halfpixel.errors import HalfpixelError
from halfpixel.files import AnyPath
from halfpixel.sources.loading import load, working_on
from halfpixel.sources.request import Request


def to_onnx(
    source: object,
    example_inputs: object = None,
    *,
    shapes: object = None,
    target: str = "tensorrt",
    precision: str = "fp32",
    opset: int = DEFAULT_OPSET,
    preprocess: object = None,
    postprocess: object = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    keep_fp32: Sequence[str] = (),
    constants: Mapping[str, object] | None = None,
    calibration: object = None,
    keep_outputs: Sequence[str] | None = None,
) -> OnnxResult:
    """Convert a model or a descriptor to ONNX with every resize exact, or repair an ONNX file.

    Args:
        source: A model, a descriptor or an ONNX model, or its name as on the command line.
        example_inputs: A tuple of inputs, a dict of them by name, or the path of an input file.
        shapes: The inputs' shapes, such as "f32[1..8,3,224,224]": one, a list, or a dict by name.
        target: "tensorrt" is exact there and on ONNX Runtime. "onnxruntime" is exact and fastest there only.
        precision: "fp32", "fp16", "bf16" or "int8". Inputs and outputs keep their types.
        opset: The opset to export in. A repaired file keeps its own.
        preprocess: A pipeline for raw images, its file, an image processor, or "auto".
        postprocess: The steps from the network's outputs to its answer, their file, or "auto".
        input_names: New names for the inputs, in order.
        output_names: New names for the outputs, in order.
        keep_fp32: Wildcards for the nodes, operators and modules that stay in float32.
        constants: Values for the inputs that are pinned, and which the graph then doesn't take, by name.
        calibration: For int8: a folder of images, or a list of input files.
        keep_outputs: The only outputs that the graph gets, by the model's own names.

    Raises:
        HalfpixelError: An argument is wrong, or the model has no exact form.
    """
    options = ConversionOptions.parse(target, precision, opset, keep_fp32, calibration)
    request = Request.parse(example_inputs, shapes, input_names, output_names, constants, keep_outputs)
    with working_on(source):
        return conversion.convert(load(source, request, preprocess, postprocess), options)


def to_tensorrt(
    source: object,
    example_inputs: object = None,
    *,
    shapes: object = None,
    precision: str = "fp32",
    preprocess: object = None,
    postprocess: object = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    keep_fp32: Sequence[str] = (),
    constants: Mapping[str, object] | None = None,
    calibration: object = None,
    keep_outputs: Sequence[str] | None = None,
    builder: str | None = None,
    profiles: Sequence[object] = (),
    workspace: int | str | None = None,
    timing_cache: AnyPath | None = None,
    plugins: Sequence[AnyPath] = (),
) -> EngineResult:
    """Convert a source and build its engine.

    Args:
        source: As for `to_onnx`, or its result, which is built as it is.
        example_inputs: As for `to_onnx`.
        shapes: As for `to_onnx`. Every range needs a bound.
        precision: As for `to_onnx`.
        preprocess: As for `to_onnx`.
        postprocess: As for `to_onnx`.
        input_names: As for `to_onnx`.
        output_names: As for `to_onnx`.
        keep_fp32: As for `to_onnx`.
        constants: As for `to_onnx`.
        calibration: As for `to_onnx`.
        keep_outputs: As for `to_onnx`.
        builder: "tensorrt" or "tensorrt-rtx". The default is the first of these that is installed.
        profiles: The shapes of each optimisation profile. The default is one for the whole declaration.
        workspace: The builder's workspace limit, in bytes or as in "2G".
        timing_cache: A file that is read if it is there, and updated.
        plugins: The paths of plugin libraries.

    Raises:
        HalfpixelError: An argument is wrong, or TensorRT refuses the model.
        UnavailableError: TensorRT is not installed, or doesn't start.
    """
    engine = EngineOptions.parse(builder, profiles, workspace, timing_cache, plugins)
    if isinstance(source, OnnxResult):
        given = (example_inputs, shapes, input_names, output_names, constants, calibration, keep_outputs)
        is_narrowed = precision != "fp32" or keep_fp32
        if (
            not source.target.builds_engines
            or is_narrowed
            or any(value is not None for value in (*given, preprocess, postprocess))
        ):
            raise HalfpixelError(
                "a result of to_onnx builds as it is: make it for target='tensorrt', with all its options"
            )
        return EngineResult.build(source, engine.within(source.declaration))
    options = ConversionOptions.parse(precision=precision, keep_fp32=keep_fp32, calibration=calibration)
    request = Request.parse(example_inputs, shapes, input_names, output_names, constants, keep_outputs)
    with working_on(source):
        loaded = load(source, request, preprocess, postprocess)
        # A bad profile is refused before the conversion's long work.
        build = engine.within(loaded.declaration)
        return EngineResult.build(conversion.convert(loaded, options), build)


def explain(
    source: object,
    example_inputs: object = None,
    *,
    shapes: object = None,
    target: str = "tensorrt",
    preprocess: object = None,
    postprocess: object = None,
    constants: Mapping[str, object] | None = None,
) -> list[Decision | Rewrite]:
    """Say what each resize would become and why, and what to set on a native node or layer. Nothing is written.

    Behind the resizes comes a `Rewrite` for each other operator that the target lacks.

    Args:
        source: As for `to_onnx`.
        example_inputs: As for `to_onnx`.
        shapes: As for `to_onnx`.
        target: As for `to_onnx`.
        preprocess: As for `to_onnx`.
        postprocess: As for `to_onnx`.
        constants: As for `to_onnx`.
    """
    options = ConversionOptions.parse(target)
    request = Request.parse(example_inputs, shapes, constants=constants)
    with working_on(source):
        return conversion.decide(load(source, request, preprocess, postprocess), options)
