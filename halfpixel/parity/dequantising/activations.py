"""Take the Q/DQ pairs on activations out of a graph."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from halfpixel.arrays import Array
from halfpixel.errors import RunnerError
from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.constants import constant_of
from halfpixel.graph.editing import replace_node
from halfpixel.graph.precision import LEARNED
from halfpixel.runtimes.observing import ValueObserver
from halfpixel.shapes.declaration import Tensors

_RELU6_TOP = 6.0
# A Relu clears at least this share of its values.
_LEAST_RECTIFIED = 0.01


def bypass_activations(model: ir.Model, example: Tensors | None, source: ir.Model | None) -> None:
    """Replace each QuantizeLinear and its DequantizeLinear by the activation that they stand for, if any.

    ONNX Runtime's quantiser drops a Relu or a Relu6 that the ends of the range make needless. `example` is a set of
    real inputs, and `source` the source's graph.
    """
    quantisers = [node for node in model.graph.all_nodes() if node.op_type == "QuantizeLinear"]
    tops = {node: top for node in quantisers if (top := _top_of_one_sided_range(node)) is not None}
    for node in _never_negative(model, list(tops), example) if example else []:
        del tops[node]
    has_relu6 = source is not None and _has_relu6(source)

    for quantiser in quantisers:
        for dequantiser in quantiser.successors():
            if dequantiser.op_type != "DequantizeLinear" or quantiser.inputs[0] is None:
                continue
            builder = NodeBuilder(f"{dequantiser.outputs[0].name}/floats", model.opset_imports[""])
            x: Array = builder.tensor(quantiser.inputs[0])
            if quantiser in tops:
                x = np.maximum(x, 0)
                if np.isclose(tops[quantiser], _RELU6_TOP, rtol=1e-3) or (has_relu6 and tops[quantiser] < _RELU6_TOP):
                    x = np.minimum(x, _RELU6_TOP)
            replace_node(dequantiser, x)


def _never_negative(model: ir.Model, quantisers: Sequence[ir.Node], example: Tensors) -> list[ir.Node]:
    """Those whose range is one-sided because calibration saw no negative value, so that real inputs have hardly any."""
    inputs = {node: node.inputs[0] for node in quantisers if node.graph is model.graph and node.inputs[0]}
    try:
        seen = ValueObserver(model, list(inputs.values())).run(example)
    except RunnerError:
        # The trial of that example reports it.
        return []
    return [node for node, x in inputs.items() if np.mean(seen[x] < 0) < _LEAST_RECTIFIED]


def _top_of_one_sided_range(quantiser: ir.Node) -> float | None:
    """The largest value that a quantiser keeps, if it follows a layer or a sum and keeps no negative one."""
    x, scale, zero, *_ = (*quantiser.inputs, None)
    producer = x.producer() if x else None
    step, zero_point = constant_of(scale) if scale else None, constant_of(zero) if zero else np.zeros((), np.uint8)
    if producer is None or producer.op_type not in (*LEARNED, "Add", "BatchNormalization"):
        return None
    if step is None or zero_point is None or zero_point.dtype.kind not in "iu":
        return None
    levels = np.iinfo(zero_point.dtype)
    return float(step.max()) * (levels.max - levels.min) if np.all(zero_point == levels.min) else None


def _has_relu6(model: ir.Model) -> bool:
    tops = [node.inputs[2] for node in model.graph if node.op_type == "Clip" and len(node.inputs) > 2]
    return any(top is not None and constant_of(top) == _RELU6_TOP for top in tops)
