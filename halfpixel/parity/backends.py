"""Each way to run an artefact, behind one interface."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from halfpixel.errors import HalfpixelError, UnavailableError
from halfpixel.graph import onnx_files
from halfpixel.parity.artefacts import Artefact
from halfpixel.parity.report.results import Backend
from halfpixel.parity.resizes.probing import Function
from halfpixel.runtimes.gpu import gpu
from halfpixel.runtimes.observing import SubgraphRun
from halfpixel.runtimes.onnxruntime import CUDA, NoKernelError, OnnxRuntimeRunner, onnxruntime
from halfpixel.runtimes.tensorrt import builder, products
from halfpixel.runtimes.tensorrt.engines import EngineRunner
from halfpixel.runtimes.tensorrt.options import BuildOptions
from halfpixel.shapes.declaration import Declaration, Tensors
from halfpixel.shapes.specs import DType


@dataclass
class Runner:
    """`run` is None where the back end can't run the whole artefact here, and then `report.reason` says why."""

    report: Backend
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    run: Callable[[Tensors], Tensors] | None = None
    # Runs one of the graph's resizes alone.
    isolate: Callable[[SubgraphRun], Function] | None = None
    takes: Callable[[Tensors], bool] = field(default=lambda inputs: True)


def on_cpu(artefact: Artefact) -> Runner:
    assert artefact.model is not None and artefact.inlined is not None
    try:
        name = f"ONNX Runtime {onnxruntime().__version__} CPU"
    except UnavailableError as error:
        return _absent("ONNX Runtime", error)
    try:
        try:
            session = OnnxRuntimeRunner(artefact.model, artefact.path)
        except NoKernelError:
            if artefact.precision is not DType.BF16:
                raise
            name, session = f"{name} (bfloat16 emulated)", OnnxRuntimeRunner(artefact.inlined)
    except NoKernelError as error:
        return replace(_absent(name, error), isolate=lambda run: run.rerun)
    return Runner(Backend(name=name), session.inputs, session.outputs, session.run, lambda run: run.rerun)


def on_gpu(
    artefact: Artefact, declaration: Declaration, options: BuildOptions | None, cleanup: ExitStack
) -> Iterator[Runner]:
    """For an ONNX file: ONNX Runtime's CUDA provider, and an engine that is built for the check."""
    assert artefact.model is not None and artefact.path is not None
    if gpu() is None:
        yield _absent("ONNX Runtime CUDA", "no GPU")
        if options is not None and artefact.engine is None:
            yield _absent("TensorRT engine", "no GPU")
        return
    try:
        if CUDA not in onnxruntime().get_available_providers():
            raise UnavailableError("this ONNX Runtime has no CUDA provider; onnxruntime-gpu has one")
        session = OnnxRuntimeRunner(artefact.model, artefact.path, provider=CUDA)
        yield Runner(Backend(name="ONNX Runtime CUDA"), session.inputs, session.outputs, session.run)
    except UnavailableError as error:
        yield _absent("ONNX Runtime CUDA", error)
    if options is not None and artefact.engine is None:
        path = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "model.engine")
        try:
            builder.build(artefact.model, artefact.path, replace(options, profiles=[declaration]), path)
        except HalfpixelError as error:
            # The audit says whether that is a fault.
            yield _absent("TensorRT engine", error)
        else:
            yield engine(replace(artefact, engine=path, product=options.product, plugins=options.plugins))[0]


def engine(artefact: Artefact, builder_name: str | None = None) -> tuple[Runner, EngineRunner | None]:
    assert artefact.engine is not None
    try:
        if gpu() is None:
            raise UnavailableError("no GPU")
        product = artefact.product or products.choose(builder_name)
        loaded = EngineRunner(artefact.engine, product, artefact.plugins)
    except UnavailableError as error:
        return _absent("TensorRT engine", error), None
    isolate = partial(_as_engine, BuildOptions(product))
    report = Backend(name=f"{loaded.product} engine on {gpu()}")
    return Runner(
        report, loaded.inputs, loaded.outputs, loaded.run, isolate, lambda x: loaded.profile_for(x) is not None
    ), loaded


def _as_engine(options: BuildOptions, run: SubgraphRun) -> Function:
    model = run.model()
    (output,) = model.graph.outputs
    output.dtype, output.shape = ir.DataType.from_numpy(run.output.dtype), ir.Shape(run.output.shape)
    with onnx_files.on_disk(model) as path:
        builder.build(model, path, options, path.with_suffix(".engine"))
        loaded = EngineRunner(path.with_suffix(".engine"), options.product)

    def function(x: np.ndarray) -> np.ndarray:
        assert run.input is not None
        return loaded.run({loaded.inputs[0]: x.astype(run.input.dtype)})[loaded.outputs[0]]

    return function


def _absent(name: str, reason: object) -> Runner:
    return Runner(Backend(name=name, reason=str(reason)))
