"""Have ONNX Runtime compute in float64 where its float32 kernels lose many more digits than a framework's.

It adds a long sum one term at a time, approximates Sigmoid and Tanh to an absolute error, and takes a DFT whose length
is no power of two through chirps whose angles grow with that length.
"""

import numpy as np
import onnx_ir as ir

from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.editing import cast_after, cast_before, replace_node
from halfpixel.graph.tensor import Tensor
from halfpixel.graph.values import label

_FLOAT, _DOUBLE = ir.DataType.FLOAT, ir.DataType.DOUBLE
_SUMS = ("ReduceSum", "ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSumExp", "CumSum")
_NORMALISATIONS = ("LayerNormalization", "GroupNormalization", "Softmax", "LogSoftmax")
_WITH_FLOAT64_KERNELS = ("DFT", "STFT", "Sigmoid", "Tanh", *_SUMS, *_NORMALISATIONS)
_WRITTEN_OUT = ("InstanceNormalization", "GlobalAveragePool")
INEXACT = (*_WITH_FLOAT64_KERNELS, *_WRITTEN_OUT)


def with_float64_kernels(model: ir.Model) -> ir.Model:
    """A copy of a typed model in which each such node computes in float64, and rounds its result to float32."""
    model = model.clone()
    for number, node in enumerate(list(model.graph)):
        if node.domain or node.op_type not in INEXACT or node.inputs[0] is None or node.inputs[0].dtype != _FLOAT:
            continue
        if node.op_type in _WRITTEN_OUT:
            builder = NodeBuilder(f"{label(node)}/float64", model.opset_imports[""], has_float64=True)
            replace_node(node, _written_out(node, builder).astype(np.float32))
            continue
        for position, value in enumerate(node.inputs):
            if value is not None and value.dtype == _FLOAT:
                wide = cast_before(node, value, _DOUBLE, f"{value.name}/float64_{number}_{position}")
                node.replace_input_with(position, wide)
        if node.op_type == "GroupNormalization" and model.opset_imports[""] >= 21:
            node.attributes["stash_type"] = ir.AttrInt64("stash_type", _DOUBLE)
        cast_after(node, node.outputs[0], _DOUBLE, _FLOAT)
    return model


def _written_out(node: ir.Node, builder: NodeBuilder) -> Tensor:
    """An operator without a float64 kernel, from means over each channel's values."""
    x, *parameters = (builder.tensor(value).astype(np.float64) for value in node.inputs if value)
    shape = builder.op("Shape", x, dtype=np.int64)
    rows = builder.op("Reshape", x, np.array([0, 0, -1]))
    mean = builder.along("ReduceMean", rows, [2])
    if node.op_type == "GlobalAveragePool":
        is_kept = builder.op("CumSum", shape * 0 + 1, np.array(0)) <= 2
        return builder.op("Reshape", mean, np.where(is_kept, shape, 1))
    scale, bias = (builder.op("Reshape", each, np.array([-1, 1])) for each in parameters)
    centred = rows - mean
    variance = builder.along("ReduceMean", centred * centred, [2])
    deviation = builder.op("Sqrt", variance + np.float64(node.attributes.get_float("epsilon", 1e-5)))
    return builder.op("Reshape", centred / deviation * scale + bias, shape)
