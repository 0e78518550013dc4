"""Run an ONNX model in ONNX Runtime."""

import weakref
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from halfpixel.errors import HalfpixelError, UnavailableError, failing_as, require, summary
from halfpixel.graph import onnx_files
from halfpixel.graph.values import real_inputs
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import DType

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
# What ONNX Runtime says when it lacks an operator or an opset, as opposed to finding the model wrong.
_LACKS = ("is not a registered function/op", "NOT_IMPLEMENTED", "Unsupported model IR version", "is under development")


class NoKernelError(UnavailableError):
    """The model may be right, but this ONNX Runtime can't run one of its operators."""


def onnxruntime() -> Any:
    return require("onnxruntime", "halfpixel[cpu]", purpose="running ONNX")


class OnnxRuntimeRunner:
    """`path` is the model's own file, where it has one: that is then what runs."""

    def __init__(
        self, model: ir.Model, path: Path | None = None, *, provider: str = CPU, optimises: bool = True
    ) -> None:
        self.inputs = [str(value.name) for value in real_inputs(model.graph)]
        self.outputs = [str(value.name) for value in model.graph.outputs]
        ends = (*model.graph.inputs, *model.graph.outputs)
        self._bfloat16 = {value.name for value in ends if value.dtype == ir.DataType.BFLOAT16}
        if self._bfloat16:
            model, path = _with_float_ends(model), None
        cleanup = ExitStack()
        weakref.finalize(self, cleanup.close)
        is_large = onnx_files.weight_bytes(model) > onnx_files.INLINE_LIMIT
        path = path or cleanup.enter_context(onnx_files.on_disk(model))
        self._open = partial(_open, path, provider, optimises=optimises, is_large=is_large)
        opened = self._open()
        # A check has several sessions, so a large model is in memory only while it runs.
        self._kept = None if is_large else opened
        if not is_large:
            cleanup.close()

    def run(self, inputs: Tensors) -> Tensors:
        feeds = {
            name: inputs[name].astype(np.float32) if name in self._bfloat16 else inputs[name] for name in self.inputs
        }
        session = self._kept or self._open()
        with failing_as("ONNX Runtime can't run the model"):
            outputs = zip(self.outputs, session.run(self.outputs, feeds), strict=True)
        return {name: y.astype(DType.BF16.numpy) if name in self._bfloat16 else y for name, y in outputs}


def _open(path: Path, provider: str, *, optimises: bool, is_large: bool) -> Any:
    runtime = onnxruntime()
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    # The arena keeps the peak of every shape that was ever run.
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Packing copies each weight out of the mapped file.
    options.add_session_config_entry("session.disable_prepacking", str(int(is_large)))
    if not optimises:
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    providers = [(CUDA, {"use_tf32": "0"}), CPU] if provider == CUDA else [CPU]
    try:
        session = runtime.InferenceSession(str(path), options, providers=providers, enable_fallback=False)
    except Exception as error:
        kind = NoKernelError if provider == CUDA or any(sign in str(error) for sign in _LACKS) else HalfpixelError
        cause = summary(error).split(" failed:", 1)[-1]
        raise kind(f"ONNX Runtime {runtime.__version__} can't load the model: {cause}") from error
    if provider not in session.get_providers():
        raise UnavailableError(f"ONNX Runtime's {provider} didn't load, and it fell back to the CPU")
    return session


def _with_float_ends(model: ir.Model) -> ir.Model:
    """NumPy has no bfloat16 that ONNX Runtime takes, so such inputs and outputs pass through float32."""
    model = model.clone()
    graph, wide = model.graph, ir.TensorType(ir.DataType.FLOAT)
    for position, value in enumerate(graph.inputs):
        if value.dtype == ir.DataType.BFLOAT16 and not value.is_initializer():
            graph.inputs[position] = outer = ir.Value(name=value.name, type=wide, shape=value.shape)
            cast = ir.node("Cast", [outer], {"to": int(ir.DataType.BFLOAT16)})
            cast.outputs[0].name, cast.outputs[0].type = f"{value.name}/narrow", value.type
            value.replace_all_uses_with(cast.outputs[0], replace_graph_outputs=True)
            graph.insert_before(graph[0], cast)
    for position, value in enumerate(graph.outputs):
        if value.dtype == ir.DataType.BFLOAT16:
            graph.outputs[position] = outer = ir.Value(name=value.name, type=wide, shape=value.shape)
            value.name = f"{value.name}/narrow"
            graph.append(ir.node("Cast", [value], {"to": int(ir.DataType.FLOAT)}, outputs=[outer]))
    return model
