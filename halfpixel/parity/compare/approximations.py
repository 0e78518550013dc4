"""How far a graph's outputs move when its activations are off, as a runtime's formulas for them are."""

import numpy as np
import onnx_ir as ir

from halfpixel.graph.values import label
from halfpixel.parity.compare.arrays import loudest_slice, magnitudes, widened
from halfpixel.resize import allowances
from halfpixel.runtimes.onnxruntime import OnnxRuntimeRunner
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import is_numeric

APPROXIMATED = ("Sigmoid", "Tanh", "Erf", "Gelu", "Softplus", "Mish", "Elu", "Selu", "Celu")


class ApproximationEffect:
    """Runs the graph as it is, and with an offset behind each such node in float32."""

    def __init__(self, model: ir.Model) -> None:
        self._plain = OnnxRuntimeRunner(model, optimises=False)
        self._offset = OnnxRuntimeRunner(_with_offsets(model), optimises=False)

    def run(self, feeds: Tensors) -> Tensors:
        """How far each output value moves."""
        plain, offset = self._plain.run(feeds), self._offset.run(feeds)
        effects = {}
        for (name, a), b in zip(plain.items(), offset.values(), strict=True):
            if is_numeric(a) and a.shape == b.shape:
                with np.errstate(invalid="ignore"):
                    effects[name] = np.nan_to_num(np.abs(widened(a) - widened(b)), posinf=0)
        return effects


def capped(effect: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The effect, up to what the source's own values can account for, so that no fault of the graph widens it."""
    scale = np.maximum(loudest_slice(magnitudes(wanted)), 1)
    return np.asarray(np.minimum(effect, allowances.MOST_APPROXIMATION * scale))


def _with_offsets(model: ir.Model) -> ir.Model:
    model = model.clone()
    offset = ir.val("halfpixel_offset", const_value=ir.tensor(np.float32(allowances.APPROXIMATION)))
    model.graph.register_initializer(offset)
    for node in list(model.graph):
        value = node.outputs[0]
        if node.op_type in APPROXIMATED and value.dtype == ir.DataType.FLOAT:
            moved = ir.Value(name=f"{label(node)}/offset", type=value.type)
            value.replace_all_uses_with(moved, replace_graph_outputs=True)
            node.append(ir.node("Add", [value, offset], outputs=[moved]))
    return model
