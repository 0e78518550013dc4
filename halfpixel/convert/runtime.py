"""Run an ONNX model in ONNX Runtime."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from halfpixel.convert import onnx_files
from halfpixel.convert.values import real_inputs
from halfpixel.errors import HalfpixelError, UnavailableError, failing_as, require, summary
from halfpixel.resize.declaration import Tensors
from halfpixel.resize.shapes import DType

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
# What ONNX Runtime says when it lacks an operator or an opset, as opposed to finding the model wrong.
_LACKS = ("is not a registered function/op", "NOT_IMPLEMENTED", "Unsupported model IR version", "is under development")


class NoKernelError(UnavailableError):
    """The model may be right, but this ONNX Runtime can't run one of its operators."""


def onnxruntime() -> Any:
    return require("onnxruntime", "halfpixel[cpu]", purpose="running ONNX")


class Session:
    """`path` is the model's own file, where it has one: that is then what runs."""

    def __init__(
        self, model: ir.Model, path: Path | None = None, *, provider: str = CPU, optimises: bool = True
    ) -> None:
        runtime = onnxruntime()
        options = runtime.SessionOptions()
        options.log_severity_level = 4
        # The arena keeps the peak of every shape that was ever run.
        options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if not optimises:
            options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self.inputs = [str(value.name) for value in real_inputs(model.graph)]
        self.outputs = [str(value.name) for value in model.graph.outputs]
        self._bfloat16 = {
            v.name for v in (*model.graph.inputs, *model.graph.outputs) if v.dtype == ir.DataType.BFLOAT16
        }
        if self._bfloat16:
            model, path = _with_float_ends(model), None
        providers = [(CUDA, {"use_tf32": "0"}), CPU] if provider == CUDA else [CPU]
        try:
            if path is not None:
                self._session = runtime.InferenceSession(str(path), options, providers=providers)
            else:
                with onnx_files.on_disk(model) as temporary:
                    self._session = runtime.InferenceSession(str(temporary), options, providers=providers)
        except HalfpixelError:
            raise
        except Exception as error:
            kind = NoKernelError if any(sign in str(error) for sign in _LACKS) else HalfpixelError
            cause = summary(error).split(" failed:", 1)[-1]
            raise kind(f"ONNX Runtime {runtime.__version__} can't load the model: {cause}") from error
        if provider not in self._session.get_providers():
            raise UnavailableError(f"ONNX Runtime's {provider} didn't load, and it fell back to the CPU")
        self._session.disable_fallback()

    def run(self, inputs: Tensors, names: Sequence[str] | None = None) -> Tensors:
        names = list(names or self.outputs)
        feeds = {
            name: inputs[name].astype(np.float32) if name in self._bfloat16 else inputs[name] for name in self.inputs
        }
        with failing_as("ONNX Runtime can't run the model"):
            outputs = dict(zip(names, self._session.run(names, feeds), strict=True))
        return {name: y.astype(DType.BF16.numpy) if name in self._bfloat16 else y for name, y in outputs.items()}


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
