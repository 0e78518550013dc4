"""Take the quantisation out of a graph. What is left must be the source, up to the rounding of its weights."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from halfpixel.arrays import Array
from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.constants import constant_of
from halfpixel.graph.editing import replace_node
from halfpixel.graph.precision import LEARNED, is_quantised, precision_of
from halfpixel.parity.artefacts import OnnxFile
from halfpixel.runtimes import half_types
from halfpixel.runtimes.observing import ValueObserver

# A stored weight is a rounding of the source's if it is within so many steps: one either way, on a scale in float16.
_MOST_STEPS = 1.125
_RELU6_TOP = 6.0


@dataclass(frozen=True)
class _StoredWeight:
    """A quantised constant as floats, and the step between two of its levels, which broadcasts to it."""

    values: np.ndarray
    step: np.ndarray

    def is_rounding_of(self, original: np.ndarray) -> bool:
        return original.shape == self.values.shape and bool(
            np.all(np.abs(original - self.values) <= _MOST_STEPS * self.step)
        )


def dequantised(file: OnnxFile, source: ir.Model | None) -> OnnxFile | None:
    """The file's graph in float32, without Q/DQ. None if it has quantised operators, which can't be taken out.

    A weight that is a rounding of one of the `source` graph's is replaced by that, so that it explains no difference.
    """
    model = file.typed.clone()
    computing = [node for node in model.graph.all_nodes() if "QuantizeLinear" not in node.op_type]
    stored_in = precision_of(computing, model.graph.outputs)
    half_types.widen(model)
    for node in list(model.graph.all_nodes()):
        if node.op_type == "DequantizeLinear":
            _bypass_pair(node, model.opset_imports[""], has_relu6=source is not None and _has_relu6(source))

    originals, steps = _constants_by_size(source), {}
    for node, weight in _stored_weights(model).items():
        candidates = _layouts(originals[weight.values.size])
        original = next(filter(weight.is_rounding_of, candidates), None)
        value = _fold(node, weight.values if original is None else original)
        if original is None:
            steps[str(value.name)] = weight.step
    RemoveUnusedNodesPass()(model)
    if is_quantised(model.graph.all_nodes()):
        return None
    return OnnxFile(None, model, weight_steps=steps, stored_in=stored_in)


def _bypass_pair(dequantiser: ir.Node, opset: int, *, has_relu6: bool) -> None:
    """Replace a QuantizeLinear and its DequantizeLinear by the activation that they stand for, if any."""
    quantiser = dequantiser.inputs[0].producer() if dequantiser.inputs[0] else None
    if quantiser is None or quantiser.op_type != "QuantizeLinear" or quantiser.inputs[0] is None:
        return
    builder = NodeBuilder(f"{dequantiser.outputs[0].name}/floats", opset)
    x: Array = builder.tensor(quantiser.inputs[0])
    # ONNX Runtime's quantiser drops a Relu or a Relu6 that the ends of the range make needless.
    if (top := _top_of_one_sided_range(quantiser)) is not None:
        x = np.maximum(x, 0)
        if np.isclose(top, _RELU6_TOP, rtol=1e-3) or (has_relu6 and top < _RELU6_TOP):
            x = np.minimum(x, _RELU6_TOP)
    replace_node(dequantiser, x, {})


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


def _stored_weights(model: ir.Model) -> dict[ir.Node, _StoredWeight]:
    """Each DequantizeLinear of constants in the main graph, with what ONNX Runtime makes of it."""
    nodes = [node for node in model.graph if node.op_type == "DequantizeLinear"]
    nodes = [node for node in nodes if all(constant_of(value) is not None for value in node.inputs if value)]
    found = ValueObserver(model, [node.outputs[0] for node in nodes]).run({})
    return {node: _StoredWeight(found[node.outputs[0]], _step(node, found[node.outputs[0]].shape)) for node in nodes}


def _step(dequantiser: ir.Node, shape: Sequence[int]) -> np.ndarray:
    """A DequantizeLinear's scale, for the whole tensor, for each channel or for each block."""
    assert dequantiser.inputs[1] is not None
    scale = np.abs(np.asarray(constant_of(dequantiser.inputs[1]), np.float32))
    if scale.size == 1:
        return scale.reshape(())
    axis = dequantiser.attributes.get_int("axis", 1) % len(shape)
    if block := dequantiser.attributes.get_int("block_size", 0):
        return np.asarray(scale.take(np.arange(shape[axis]) // block, axis))
    return scale.reshape([-1 if other == axis else 1 for other in range(len(shape))])


def _constants_by_size(model: ir.Model | None) -> Mapping[int, list[ir.TensorProtocol]]:
    by_size = defaultdict(list)
    if model is not None:
        for value in (*model.graph.initializers.values(), *(node.outputs[0] for node in model.graph)):
            tensor = ir.convenience.get_const_tensor(value)
            if tensor is not None and tensor.dtype.is_floating_point():
                by_size[tensor.size].append(tensor)
    return by_size


def _layouts(tensors: Sequence[ir.TensorProtocol]) -> Iterator[np.ndarray]:
    """Each tensor, and each matrix transposed too, as a Gemm and a MatMul have it."""
    for tensor in tensors:
        array = tensor.numpy()
        yield from [array, array.T] if array.ndim == 2 else [array]


def _fold(node: ir.Node, content: np.ndarray) -> ir.Value:
    """Put a weight in the place of a node's result."""
    assert node.graph is not None
    name = f"{node.outputs[0].name}/floats"
    value = ir.val(
        name, const_value=ir.tensor(np.ascontiguousarray(content, np.float32).reshape(content.shape), name=name)
    )
    node.graph.register_initializer(value)
    node.outputs[0].replace_all_uses_with(value)
    return value
