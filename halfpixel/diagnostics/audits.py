"""What each target would refuse of a file, with no source to compare it with."""

from collections.abc import Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from halfpixel import progress
from halfpixel.contents import Contents
from halfpixel.convert.options import EngineOptions
from halfpixel.errors import RunnerError, UnavailableError
from halfpixel.graph import onnx_files
from halfpixel.graph.damage import diagnose_corrupt_onnx
from halfpixel.options import Given
from halfpixel.parity.artefacts import OnnxFile
from halfpixel.parity.audit import audit
from halfpixel.parity.report.results import Status
from halfpixel.runtimes.onnxruntime import NoKernelError, OnnxRuntimeRunner, Provider
from halfpixel.runtimes.tensorrt import builder
from halfpixel.runtimes.tensorrt.engines import ENGINE, EngineRunner

_TAKES, _REFUSES, _NOT_ASKED = "takes it", "refuses it", "not asked"


@dataclass(frozen=True)
class Audit:
    """One target's verdict, with what it refuses or warns of, or why it could not be asked."""

    target: str
    verdict: str
    findings: Sequence[str] = ()


def audit_onnx(path: Path, tensorrt: Given) -> list[Audit]:
    with diagnose_corrupt_onnx(path):
        file = OnnxFile(onnx_files.runnable_path(path), onnx_files.load(path))
        return [_by_onnxruntime(file), _by_tensorrt(file, tensorrt)]


def audit_engine(path: Path, contents: Contents, tensorrt: Given) -> tuple[Contents, list[Audit]]:
    """Whether it loads here. If so, the contents have its inputs and outputs as TensorRT states them."""
    try:
        build = EngineOptions.of(tensorrt).build
        with closing(EngineRunner(path, build.product, build.plugins)) as runner:
            inputs = {name: spec.declared for name, spec in runner.specs().items()}
            return replace(contents, inputs=inputs, outputs=contents.outputs or runner.output_types()), [
                Audit(runner.title, _TAKES)
            ]
    except UnavailableError as error:
        return contents, [Audit(ENGINE, "not loaded", [str(error)])]


def _by_onnxruntime(file: OnnxFile) -> Audit:
    progress.stage("Loading it in ONNX Runtime")
    try:
        OnnxRuntimeRunner(file.model, file.path, optimises=False)
    except (NoKernelError, RunnerError) as error:
        return Audit(Provider.CPU.title, _REFUSES, [str(error)])
    except UnavailableError as error:
        return Audit(Provider.CPU.title, _NOT_ASKED, [str(error)])
    return Audit(Provider.CPU.title, _TAKES)


def _by_tensorrt(file: OnnxFile, tensorrt: Given) -> Audit:
    try:
        options = EngineOptions.of(tensorrt).build
        with nullcontext(file.path) if file.path else onnx_files.on_disk(file.model) as path:
            parsed = builder.parse(file.model, path, options)
    except UnavailableError as error:
        return Audit("TensorRT", _NOT_ASKED, [str(error)])
    except RunnerError as error:
        return Audit("TensorRT", _REFUSES, [str(error)])
    found = audit(file, parsed, is_strict=False)
    verdict = _REFUSES if parsed.refusals else "misreads it" if found.status is Status.FAILED else _TAKES
    return Audit(
        found.name, verdict, [f"{each.node}: {each.cause}" if each.node else each.cause for each in found.findings]
    )
