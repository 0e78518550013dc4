"""Find a graph's long sums. A runtime adds in an order of its own, whose rounding no run of the source shows."""

import math
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from halfpixel.graph.values import label


def sum_lengths(model: ir.Model, shapes: Mapping[ir.Value, Sequence[int]]) -> dict[str, int]:
    """For each node, by its name, about how many terms it adds up for one result."""
    nodes = [node for node in model.graph if node.inputs and node.inputs[0] in shapes and node.outputs[0] in shapes]
    return {
        label(node): _terms(node, shapes[node.inputs[0]], shapes[node.outputs[0]]) for node in nodes if node.inputs[0]
    }


def _terms(node: ir.Node, x: Sequence[int], y: Sequence[int]) -> int:
    match node.op_type:
        case "ReduceSum" | "ReduceMean" | "ReduceL1" | "ReduceL2" | "ReduceSumSquare" | "ReduceLogSumExp":
            return math.prod(x) // max(math.prod(y), 1)
        case "GlobalAveragePool" | "InstanceNormalization" | "GroupNormalization":
            return math.prod(x[2:])
        case "AveragePool":
            return math.prod(node.attributes["kernel_shape"].as_ints())
        case "LayerNormalization":
            return math.prod(x[node.attributes.get_int("axis", -1) :])
        case "Softmax" | "LogSoftmax":
            return x[node.attributes.get_int("axis", -1)]
        case "CumSum":
            return max(x)
        case "MatMul" | "Gemm":
            return x[-1]
    return 1
