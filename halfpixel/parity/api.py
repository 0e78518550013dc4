"""`check` and `record`."""

from collections.abc import Mapping, Sequence

from halfpixel.files import AnyPath
from halfpixel.parity.compare.rules import Tolerance
from halfpixel.parity.options import CheckOptions
from halfpixel.parity.reference.loading import NamedSource
from halfpixel.parity.reference.recording import Recording
from halfpixel.parity.report import Report
from halfpixel.parity.session import run_check
from halfpixel.sources.loading import working_on
from halfpixel.sources.request import Request


def check(
    source: object,
    converted: object,
    example_inputs: object = None,
    *,
    shapes: object = None,
    preprocess: object = None,
    postprocess: object = None,
    constants: Mapping[str, object] | None = None,
    atol: Tolerance = None,
    rtol: Tolerance = None,
    min_cosine: float | None = None,
    min_snr: float | None = None,
    min_agreement: float | None = None,
    outputs: Sequence[str] = (),
    only_given_inputs: bool = False,
    target: str | None = None,
    precision: str | None = None,
    require_gpu: bool = False,
    builder: str | None = None,
    plugins: Sequence[AnyPath] = (),
    seed: int = 0,
    layers: bool = False,
) -> Report:
    """Run the real source and the saved artefact, decide each resize, and compare the outputs.

    Args:
        source: As for `to_onnx`, or a recording.
        converted: A result of `to_onnx` or `to_tensorrt`, a `ModelProto`, or the path of anybody's ONNX file or engine.
        example_inputs: A tuple of inputs, a dict of them by name, or the paths of input files.
        shapes: As for `to_onnx`. The default is what the source or the artefact states.
        preprocess: The pipeline that the artefact has in front of the source. The default is the one that it records.
        postprocess: The steps that it has behind the source, with the same default. For either, "none" is none.
        constants: The inputs that were pinned in the artefact, with their values.
        atol: An absolute tolerance in place of the default: a number, or a dict by output with "" for the others.
        rtol: A relative tolerance, in the same form.
        min_cosine: For a quantised graph: the least cosine similarity of each output.
        min_snr: For a quantised graph: the least signal-to-noise ratio of each output, in decibels.
        min_agreement: For a quantised graph: the least top-1 agreement, mask IoU, or share of boxes that are matched.
        outputs: The only outputs to compare.
        only_given_inputs: Run no random inputs.
        target: "tensorrt" fails a file that TensorRT would refuse. "onnxruntime" doesn't ask TensorRT.
        precision: Holds every output to "fp32", "fp16", "bf16" or "int8". The default is that of its own nodes.
        require_gpu: Raise unless the check runs on a GPU.
        builder: "tensorrt" or "tensorrt-rtx". The default is the first of these that is installed.
        plugins: The paths of TensorRT plugin libraries.
        seed: The seed of the random inputs.
        layers: Add each module's error and cosine similarity to the report.

    Returns:
        The report. A failed check raises nothing.
    """
    options = CheckOptions.parse(
        atol=atol,
        rtol=rtol,
        min_cosine=min_cosine,
        min_snr=min_snr,
        min_agreement=min_agreement,
        outputs=outputs,
        only_given_inputs=only_given_inputs,
        target=target,
        precision=precision,
        require_gpu=require_gpu,
        builder=builder,
        plugins=plugins,
        seed=seed,
        layers=layers,
    )
    request = Request.parse(example_inputs, shapes, constants=constants)
    with working_on(source, converted):
        return run_check(NamedSource(source, request, preprocess, postprocess), converted, options)


def record(
    source: object,
    example_inputs: object = None,
    *,
    shapes: object = None,
    preprocess: object = None,
    postprocess: object = None,
    constants: Mapping[str, object] | None = None,
    only_given_inputs: bool = False,
    seed: int = 0,
) -> Recording:
    """Run the source's side of a check, probes included. `check` takes the result, or its file, in its place.

    Args:
        source: As for `check`.
        example_inputs: As for `check`.
        shapes: As for `check`.
        preprocess: As for `check`.
        postprocess: As for `check`.
        constants: As for `check`.
        only_given_inputs: As for `check`.
        seed: As for `check`.
    """
    named = NamedSource(source, Request.parse(example_inputs, shapes, constants=constants), preprocess, postprocess)
    with working_on(source):
        return Recording.of(named.open({}, only_given=only_given_inputs, seed=seed))
