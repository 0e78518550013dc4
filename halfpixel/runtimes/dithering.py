"""Run a graph with random noise on some of its tensors, to see what rounding those does to its outputs."""

from collections.abc import Callable, Mapping

import numpy as np
import onnx_ir as ir

from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.editing import prepend
from halfpixel.graph.precision import data_values
from halfpixel.graph.tensor import Tensor
from halfpixel.runtimes.onnxruntime import OnnxRuntimeRunner


def dithering_weights(model: ir.Model, amplitudes: Mapping[str, np.ndarray]) -> OnnxRuntimeRunner:
    """A runner that moves each named weight by up to its amplitude, anew in each run."""
    model = model.clone()
    for seed, (name, amplitude) in enumerate(amplitudes.items()):
        if name in model.graph.initializers:
            _dither(model, model.graph.initializers[name], seed, lambda weight, most=amplitude: most)  # type: ignore[misc]
    return OnnxRuntimeRunner(model, optimises=False)


def dithering_results(model: ir.Model, share: float) -> OnnxRuntimeRunner:
    """A runner that moves each float32 result that follows from the inputs by up to this share, anew in each run."""

    def amplitude(x: Tensor) -> Tensor:
        # Whole numbers are masks or indices, and an infinity counts as one.
        return np.where(np.floor(x) == x, np.float32(0), x * np.float32(share))  # type: ignore[return-value]

    model = model.clone()
    data = data_values(model.graph)
    results = [value for node in model.graph for value in node.outputs if value in data]
    for seed, value in enumerate(results):
        if isinstance(value.type, ir.TensorType) and value.dtype == ir.DataType.FLOAT and value.uses():
            _dither(model, value, seed, amplitude)
    return OnnxRuntimeRunner(model, optimises=False)


def _dither(model: ir.Model, value: ir.Value, seed: int, amplitude: Callable[[Tensor], Tensor | np.ndarray]) -> None:
    """Have the value's readers get it with uniform noise."""
    uses = value.uses()
    builder = NodeBuilder(f"halfpixel_dither_{seed}", model.opset_imports[""])
    x = builder.tensor(value)
    noise = builder.op("RandomUniformLike", x, low=-1.0, high=1.0, seed=float(seed + 1))
    moved = x + noise * amplitude(x)
    if producer := value.producer():
        producer.append(builder.nodes)
    else:
        prepend(model.graph, builder.nodes)
    for node, position in uses:
        node.replace_input_with(position, moved.value)
