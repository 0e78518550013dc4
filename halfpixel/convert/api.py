"""`to_onnx`, `to_tensorrt` and `explain`."""

from typing_extensions import Unpack

from halfpixel.convert import conversion
from halfpixel.convert.decisions import Decision, Rewrite
from halfpixel.convert.options import ConversionOptions, EngineOptions
from halfpixel.convert.results import EngineResult, OnnxResult
from halfpixel.errors import HalfpixelError
from halfpixel.options import Ends, Explain, Model, ToOnnx, ToTensorRT, picked, takes
from halfpixel.sources.loading import GivenSource, working_on


@takes(ToOnnx)
def to_onnx(source: object, example_inputs: object = None, **options: Unpack[ToOnnx]) -> OnnxResult:
    """Convert a model or a descriptor to ONNX with every resize exact, or repair an ONNX file.

    Args:
        source: A model, a descriptor or an ONNX model, or its name as on the command line.
        example_inputs: A tuple of inputs, a dict of them by name, or the path of an input file.
        **options

    Raises:
        HalfpixelError: An argument is wrong, or the model has no exact form.
    """
    settings, given = ConversionOptions.of(options), GivenSource.of(source, example_inputs, options)
    with working_on(source):
        return conversion.convert(given.load(), settings)


@takes(ToTensorRT)
def to_tensorrt(source: object, example_inputs: object = None, **options: Unpack[ToTensorRT]) -> EngineResult:
    """Convert a source and build its engine. Every range of its shapes needs a bound.

    Args:
        source: As for `to_onnx`, or its result, which is built as it is.
        example_inputs: As for `to_onnx`.
        **options

    Raises:
        HalfpixelError: An argument is wrong, or TensorRT refuses the model.
        UnavailableError: TensorRT is not installed, or doesn't start.
    """
    engine, settings = EngineOptions.of(options), ConversionOptions.of(options)
    if isinstance(source, OnnxResult):
        has_own_options = example_inputs is not None or picked(options, Model, Ends) or settings != ConversionOptions()
        if has_own_options or not source.target.builds_engines:
            raise HalfpixelError(
                "a result of to_onnx builds as it is: make it for target='tensorrt', with all its options"
            )
        return EngineResult.build(source, engine.within(source.declaration))
    given = GivenSource.of(source, example_inputs, options)
    with working_on(source):
        loaded = given.load()
        # A bad profile is refused before the conversion's long work.
        build = engine.within(loaded.declaration)
        return EngineResult.build(conversion.convert(loaded, settings), build)


@takes(Explain)
def explain(source: object, example_inputs: object = None, **options: Unpack[Explain]) -> list[Decision | Rewrite]:
    """Say what each resize would become and why, and what to set on a native node or layer. Nothing is written.

    Behind the resizes comes a `Rewrite` for each other operator that the target lacks.

    Args:
        source: As for `to_onnx`.
        example_inputs: As for `to_onnx`.
        **options
    """
    settings, given = ConversionOptions.of(options), GivenSource.of(source, example_inputs, options)
    with working_on(source):
        return conversion.decide(given.load(), settings)
