"""`check` and `record`."""

from typing_extensions import Unpack

from halfpixel.options import Check, Record, takes
from halfpixel.parity.options import CheckOptions
from halfpixel.parity.reference.loading import NamedSource
from halfpixel.parity.reference.recording import Recording
from halfpixel.parity.report import Report
from halfpixel.parity.session import run_check
from halfpixel.sources.loading import working_on


@takes(Check)
def check(source: object, converted: object, example_inputs: object = None, **options: Unpack[Check]) -> Report:
    """Run the real source and the saved artefact, decide each resize, and compare the outputs.

    The shapes and the stages are by default those that the source or the artefact states. "none" takes a stage away.

    Args:
        source: As for `to_onnx`, or a recording.
        converted: A result of `to_onnx` or `to_tensorrt`, a `ModelProto`, or the path of anybody's ONNX file or engine.
        example_inputs: A tuple of inputs, a dict of them by name, or the paths of input files.
        **options

    Returns:
        The report. A failed check raises nothing.
    """
    settings, named = CheckOptions.of(options), NamedSource.of(source, example_inputs, options)
    with working_on(source, converted):
        return run_check(named, converted, settings)


@takes(Record)
def record(source: object, example_inputs: object = None, **options: Unpack[Record]) -> Recording:
    """Run the source's side of a check, probes included. `check` takes the result, or its file, in its place.

    Args:
        source: As for `check`.
        example_inputs: As for `check`.
        **options
    """
    trials, named = CheckOptions.of(options), NamedSource.of(source, example_inputs, options)
    with working_on(source):
        return Recording.of(named.open({}, only_given=trials.only_given_inputs, seed=trials.seed))
