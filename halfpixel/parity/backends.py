"""Load an artefact on each runtime that this machine has, and say why on each that it hasn't."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from halfpixel.errors import RunnerError, UnavailableError
from halfpixel.graph.precision import is_quantised
from halfpixel.parity.artefacts import Artefact, OnnxFile
from halfpixel.parity.report.results import Role
from halfpixel.parity.resizes.impulse_response import Function
from halfpixel.runtimes.gpu import require_gpu
from halfpixel.runtimes.observing import SubgraphRun
from halfpixel.runtimes.onnxruntime import NoKernelError, OnnxRuntimeRunner, Provider
from halfpixel.runtimes.runner import Runner
from halfpixel.runtimes.tensorrt import products
from halfpixel.runtimes.tensorrt.engines import ENGINE, EngineRunner, TensorRT
from halfpixel.runtimes.tensorrt.options import BuildOptions
from halfpixel.shapes.declaration import Declaration
from halfpixel.shapes.specs import DType


@dataclass(frozen=True, eq=False)
class Loaded:
    """The artefact on one back end.

    Attributes:
        name: The runtime, with its version.
        role: What its result means for the verdict.
        runner: Runs the whole artefact, if that can be done here.
        reason: Why it can't.
        isolate: Gives a function that runs one of the graph's resizes alone there, if that is done at once.
        builder: Builds an engine in which the resizes run alone, once all their sizes are known.
    """

    name: str
    role: Role
    runner: Runner | None = None
    reason: str = ""
    isolate: Callable[[SubgraphRun], Function] | None = None
    builder: TensorRT | None = None

    def close(self) -> None:
        if self.runner:
            self.runner.close()


def on_cpu(file: OnnxFile, role: Role) -> Loaded:
    """ONNX Runtime's CPU provider. Even where it lacks one of the model's operators, it can run the resizes."""
    name, isolate = Provider.CPU.title, _alone_on_cpu
    try:
        try:
            # In a quantised graph, any fusion flips some levels. The figures are then those of the file as it stands.
            has_levels = is_quantised(file.model.graph.all_nodes())
            runner = OnnxRuntimeRunner(file.model, file.path, optimises=not has_levels)
            if file.precision is DType.F16 and not has_levels:
                # The file itself has to load. But it would run in float32 between its nodes, which no GPU does.
                runner = OnnxRuntimeRunner(file.rounded)
        except NoKernelError:
            if file.precision is not DType.BF16:
                raise
            runner = OnnxRuntimeRunner(file.inspectable)
            name = f"{name} (bfloat16 emulated)"
    except NoKernelError as error:
        return Loaded(name, role, reason=str(error), isolate=isolate)
    except UnavailableError as error:
        return Loaded(name, role, reason=str(error))
    return Loaded(name, role, runner, isolate=isolate)


def _alone_on_cpu(run: SubgraphRun) -> Function:
    # It is kept for later trials of the same shapes.
    return run.without_values().rerun


def on_cuda(file: OnnxFile, declaration: Declaration) -> Loaded:
    """ONNX Runtime's CUDA provider."""
    try:
        runner = Provider.CUDA.load(file.model, declaration, file.path)
    except UnavailableError as error:
        return Loaded(Provider.CUDA.title, Role.OTHER_RUNTIME, reason=str(error))
    return Loaded(runner.title, Role.OTHER_RUNTIME, runner)


def as_new_engine(file: OnnxFile, declaration: Declaration, options: BuildOptions, built: Path | None) -> Loaded:
    """An engine that is built for the check, unless it is `built`. The audit says whether a refusal is a fault."""
    try:
        if built:
            runner = EngineRunner(built, options.product, options.plugins)
        else:
            runner = TensorRT(options).load(file.model, declaration, file.path)
    except (RunnerError, UnavailableError) as error:
        return Loaded(ENGINE, Role.OTHER_RUNTIME, reason=str(error))
    return Loaded(runner.title, Role.OTHER_RUNTIME, runner, builder=TensorRT(options))


def as_given_engine(artefact: Artefact, builder: str | None) -> Loaded:
    """The artefact's own engine, in the product that built it, or else in the one that `builder` names."""
    assert artefact.engine is not None
    try:
        require_gpu()
        product = artefact.product or products.choose(builder)
        runner = EngineRunner(artefact.engine, product, artefact.plugins)
    except UnavailableError as error:
        return Loaded(ENGINE, Role.ARTEFACT, reason=str(error))
    return Loaded(runner.title, Role.ARTEFACT, runner, builder=TensorRT(BuildOptions(product)))
