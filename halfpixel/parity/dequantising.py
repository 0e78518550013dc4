"""Take the quantisation out of a graph. What is left must be the source, up to the rounding of its weights."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from halfpixel.arrays import Array
from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.constants import constant_of
from halfpixel.graph.editing import replace_node
from halfpixel.graph.precision import LEARNED, is_quantised
from halfpixel.parity.artefacts import OnnxFile
from halfpixel.runtimes import half_types
from halfpixel.runtimes.observing import ValueObserver
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import DType, narrowest

# A stored weight is a rounding of the source's if it is within so many steps: one either way, on a scale in float16.
_MOST_STEPS = 1.125
_RELU6_TOP = 6.0
# A Relu clears at least this share of its values.
_LEAST_RECTIFIED = 0.01
_FEW = 16


@dataclass(frozen=True)
class _StoredWeight:
    """A rounded constant as floats, and the step between two of its levels, which broadcasts to it."""

    values: np.ndarray
    step: np.ndarray

    def is_rounding_of(self, original: np.ndarray) -> bool:
        with np.errstate(invalid="ignore"):
            return original.shape == self.values.shape and bool(
                np.all((original == self.values) | (np.abs(original - self.values) <= _MOST_STEPS * self.step))
            )


def dequantised(file: OnnxFile, source: ir.Model | None, example: Tensors | None) -> OnnxFile | None:
    """The file's graph in float32, without Q/DQ. None if it has quantised operators, which can't be taken out.

    A constant that is a rounding of one of the `source` graph's is replaced by that, so that it explains no difference.
    `example` is a set of real inputs for the graph.
    """
    model = file.typed.clone()
    halves = {value: _half_type(value) for value in _stored_values(model) if _half_type(value).is_half}
    half_types.widen(model)
    _bypass_activations(model, example, has_relu6=source is not None and _has_relu6(source))
    originals = _Originals(source)

    steps = {}
    for value, weight in _quantised_weights(model).items():
        original = originals.of(weight)
        name = _replace(model, value, weight.values if original is None else original)
        if original is None:
            steps[name] = weight.step
    RemoveUnusedNodesPass()(model)
    if is_quantised(model.graph.all_nodes()):
        return None

    stored_in = DType.F32
    for value, dtype in halves.items():
        if not value.uses():
            continue
        values = np.asarray(constant_of(value))
        with np.errstate(over="ignore", invalid="ignore"):
            step = np.abs(np.spacing(values.astype(dtype.numpy)).astype(np.float32))
        original = originals.of(_StoredWeight(values, step))
        if original is None:
            stored_in = narrowest(stored_in, dtype)
        else:
            _replace(model, value, original)
    RemoveUnusedNodesPass()(model)
    return OnnxFile(None, model, weight_steps=steps, stored_in=stored_in)


class _Originals:
    """The float constants of the source's graph, if there is one."""

    def __init__(self, model: ir.Model | None) -> None:
        self._by_size: dict[int, list[ir.TensorProtocol]] = defaultdict(list)
        for value in _stored_values(model) if model else []:
            tensor = ir.convenience.get_const_tensor(value)
            if tensor is not None and tensor.dtype.is_floating_point():
                self._by_size[tensor.size].append(tensor)

    def of(self, weight: _StoredWeight) -> np.ndarray | None:
        """The one that a weight was rounded from, unless several may be. A matrix may have been transposed."""
        arrays = [tensor.numpy() for tensor in self._by_size[weight.values.size]]
        candidates = [*arrays, *(array.T for array in arrays if array.ndim == 2)]
        # A few values tell nearly all of them apart.
        start = _StoredWeight(
            *(np.broadcast_to(x, weight.values.shape).flat[:_FEW] for x in (weight.values, weight.step))
        )
        likely = [array for array in candidates if start.is_rounding_of(array.flat[:_FEW])]
        found = list(filter(weight.is_rounding_of, likely))
        is_unique = found and all(np.allclose(found[0], other, rtol=DType.F32.epsilon, atol=0) for other in found)
        return found[0] if is_unique else None


def _stored_values(model: ir.Model) -> list[ir.Value]:
    """The weights and the Constants of every graph."""
    weights = [value for graph in model.graphs() for value in graph.initializers.values()]
    return [*weights, *(node.outputs[0] for node in model.graph.all_nodes() if node.op_type == "Constant")]


def _half_type(value: ir.Value) -> DType:
    """A constant's type if that is a half one, and else float32."""
    tensor = ir.convenience.get_const_tensor(value)
    halves = {ir.DataType.FLOAT16: DType.F16, ir.DataType.BFLOAT16: DType.BF16}
    return DType.F32 if tensor is None else halves.get(tensor.dtype, DType.F32)


def _bypass_activations(model: ir.Model, example: Tensors | None, *, has_relu6: bool) -> None:
    """Replace each QuantizeLinear and its DequantizeLinear by the activation that they stand for, if any.

    ONNX Runtime's quantiser drops a Relu or a Relu6 that the ends of the range make needless.
    """
    quantisers = [node for node in model.graph.all_nodes() if node.op_type == "QuantizeLinear"]
    tops = {node: top for node in quantisers if (top := _top_of_one_sided_range(node)) is not None}
    if example is not None and (inner := [node for node in tops if node.graph is model.graph]):
        # A range is one-sided too where calibration saw no negative value, and then real inputs have hardly any.
        seen = ValueObserver(model, [node.inputs[0] for node in inner if node.inputs[0]]).run(example)
        for node in inner:
            if node.inputs[0] and np.mean(seen[node.inputs[0]] < 0) < _LEAST_RECTIFIED:
                del tops[node]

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


def _quantised_weights(model: ir.Model) -> dict[ir.Value, _StoredWeight]:
    """The result of each DequantizeLinear of constants in the main graph, as ONNX Runtime computes it."""
    nodes = [node for node in model.graph if node.op_type == "DequantizeLinear"]
    nodes = [node for node in nodes if all(constant_of(value) is not None for value in node.inputs if value)]
    found = ValueObserver(model, [node.outputs[0] for node in nodes]).run({})
    return {
        value: _StoredWeight(x, _step(node, x.shape)) for node, (value, x) in zip(nodes, found.items(), strict=True)
    }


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


def _replace(model: ir.Model, value: ir.Value, content: np.ndarray) -> str:
    """Have a value's readers get a new weight in its place, whose name is returned."""
    name = f"{value.name}/restored"
    weight = ir.val(name, const_value=ir.tensor(np.array(content, np.float32, order="C", copy=None), name=name))
    model.graph.register_initializer(weight)
    for node, position in value.uses():
        node.replace_input_with(position, weight)
    return name
