"""`check` and `record`."""

import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from halfpixel import files
from halfpixel.convert.passes import half_precision
from halfpixel.errors import HalfpixelError, UnavailableError
from halfpixel.parity import backends
from halfpixel.parity.artefacts import Artefact
from halfpixel.parity.audit import audit
from halfpixel.parity.checking import Check
from halfpixel.parity.compare.outputs import OutputRules, Tolerance
from halfpixel.parity.reference.live import LiveReference
from halfpixel.parity.reference.recording import Recording, is_recording
from halfpixel.parity.reference.trials import Reference
from halfpixel.parity.report.results import Backend, Report, Status
from halfpixel.runtimes.gpu import gpu
from halfpixel.runtimes.targets import TENSORRT, target_named
from halfpixel.runtimes.tensorrt import products
from halfpixel.runtimes.tensorrt.options import BuildOptions
from halfpixel.shapes.declaration import Declaration
from halfpixel.shapes.specs import TensorSpec
from halfpixel.sources.examples import sets_of
from halfpixel.sources.loading import load
from halfpixel.sources.request import Request


def check(
    source: Any,
    converted: Any,
    example_inputs: Any = None,
    *,
    shapes: Any = None,
    preprocess: Any = None,
    atol: Tolerance = None,
    rtol: Tolerance = None,
    outputs: Sequence[str] = (),
    only_given_inputs: bool = False,
    target: str | None = None,
    precision: str | None = None,
    require_gpu: bool = False,
    builder: str | None = None,
    plugins: Sequence[files.AnyPath] = (),
    seed: int = 0,
) -> Report:
    """Run the real source and the saved artefact, decide each resize, and compare the outputs."""
    rules = OutputRules(atol, rtol, [outputs] if isinstance(outputs, str) else outputs)
    meant_for = None if target is None else target_named(target)
    if require_gpu and gpu() is None:
        raise UnavailableError("a GPU is required, and the CUDA driver offers none; see: halfpixel doctor")
    with ExitStack() as cleanup:
        artefact = Artefact.open(converted, cleanup)
        artefact = replace(artefact, plugins=[*artefact.plugins, *map(Path, plugins)])
        runners, hints = [], artefact.specs
        if artefact.engine:
            runner, engine = backends.engine(artefact, builder)
            runners, hints = [runner], hints or (engine.specs() if engine else {})
            if engine is None and artefact.model is None:
                label = str(source) if isinstance(source, str | os.PathLike) else type(source).__name__
                return Report(
                    source=label, artefact=artefact.label, backends=[runner.report], cause=runner.report.reason
                )

        reference = _reference(source, example_inputs, shapes, preprocess, hints, only_given_inputs, seed)
        cpu: backends.Runner | None = None
        audits: list[Backend] = []
        if artefact.model is not None:
            for_tensorrt = (meant_for or artefact.target or TENSORRT).builds_engines
            options, audits = _audit(artefact, builder, meant_for is not None) if for_tensorrt else (None, [])
            cpu = backends.on_cpu(artefact)
            runners += [cpu, *backends.on_gpu(artefact, _for_artefact(reference, artefact), options, cleanup)]

        checking = Check(
            reference,
            artefact,
            runners,
            rules,
            half_precision.named(precision) if precision else artefact.precision,
            cpu,
        )
        checking.run()
        report = Report(
            source=reference.label,
            artefact=artefact.label,
            oracle="framework" if reference.is_real else "formula",
            backends=[runner.report for runner in runners] + audits,
            notes=reference.notes,
        )
        checking.conclude(report, _mending_command(source, reference, preprocess))
    # What will be deployed: the given engine, else the one built for the check, else the CUDA provider.
    deployed = runners[0 if artefact.engine else -1].report
    if require_gpu and report.status is not Status.FAILED and deployed.status is Status.NOT_RUN:
        raise UnavailableError(f"a run on the GPU is required, and {deployed.name} was not run: {deployed.reason}")
    return report


def record(
    source: Any,
    example_inputs: Any = None,
    *,
    shapes: Any = None,
    preprocess: Any = None,
    only_given_inputs: bool = False,
    seed: int = 0,
) -> Recording:
    """The source's side of a check, probes included. `check` takes it, or its file, in place of the source."""
    return Recording.of(_reference(source, example_inputs, shapes, preprocess, {}, only_given_inputs, seed))


def _reference(
    source: Any,
    examples: Any,
    shapes: Any,
    preprocess: Any,
    hints: Mapping[str, TensorSpec],
    only_given: bool,
    seed: int,
) -> Reference:
    if isinstance(source, Recording) or is_recording(source):
        recording = source if isinstance(source, Recording) else Recording.load(Path(source))
        if any(option is not None for option in (examples, shapes, preprocess)):
            raise HalfpixelError("a recording has its own inputs, shapes and preprocessing; give those to record")
        return recording.for_check(only_given=only_given)
    first, *further = sets_of(examples) or [None]
    loaded = load(source, Request(first, shapes, hints=hints), preprocess)
    return LiveReference(loaded, [loaded.given(inputs) for inputs in further], only_given=only_given, seed=seed)


def _audit(artefact: Artefact, builder: str | None, is_strict: bool) -> tuple[BuildOptions | None, list[Backend]]:
    assert artefact.model is not None and artefact.path is not None
    try:
        options = BuildOptions(artefact.product or products.choose(builder), plugins=artefact.plugins)
        return options, [audit(artefact.model, artefact.path, options, is_strict=is_strict)]
    except UnavailableError as error:
        if builder or is_strict:
            raise
        return None, [Backend(name="TensorRT parser", reason=str(error), is_audit=True)]


def _for_artefact(reference: Reference, artefact: Artefact) -> Declaration:
    """The source's declaration under the artefact's names, bounded by the sizes that the check tries."""
    declaration = reference.declaration
    largest = declaration.largest()
    bounded = {name: replace(variable, high=largest[name]) for name, variable in declaration.variables.items()}
    specs = declaration.with_variables(bounded).specs
    return Declaration(
        specs if set(specs) == set(artefact.specs) else dict(zip(artefact.specs, specs.values(), strict=False))
    )


def _mending_command(source: Any, reference: Reference, preprocess: Any) -> str:
    """A command where all that was given has a name, and else a line of Python."""
    if not (isinstance(source, str | os.PathLike) and isinstance(preprocess, str | os.PathLike | None)):
        pipeline = "" if preprocess is None else ", preprocess=preprocess"
        return f'halfpixel.to_onnx(source, example_inputs{pipeline}).save("fixed.onnx")'
    words = [reference.label if is_recording(source) else os.fspath(source)]
    words += [word for spec in reference.declaration.specs.values() for word in ("--shape", str(spec))]
    words += [] if preprocess is None else ["--preprocess", os.fspath(preprocess)]
    return shlex.join(["halfpixel", "convert", *words, "-o", "fixed.onnx"])
