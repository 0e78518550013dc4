"""Give a graph's rounded constants the source's own values back, so that their rounding explains no difference."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from halfpixel.graph.constants import constant_of
from halfpixel.runtimes.observing import ValueObserver
from halfpixel.shapes.specs import DType, narrowest

# A stored weight is a rounding of the source's if it is within so many steps: one either way, on a scale in float16.
_MOST_STEPS = 1.125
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


class Originals:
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


def restore_quantised(model: ir.Model, originals: Originals) -> dict[str, np.ndarray]:
    """Put floats in the place of each quantised weight. Returns the step of each that has no original, by its name."""
    steps = {}
    for value, weight in _quantised_weights(model).items():
        original = originals.of(weight)
        name = _replace(model, value, weight.values if original is None else original)
        if original is None:
            steps[name] = weight.step
    return steps


def half_constants(model: ir.Model) -> dict[ir.Value, DType]:
    """Each constant in a half type, with that type."""
    halves = {ir.DataType.FLOAT16: DType.F16, ir.DataType.BFLOAT16: DType.BF16}
    tensors = {value: ir.convenience.get_const_tensor(value) for value in _stored_values(model)}
    return {
        value: halves[tensor.dtype]
        for value, tensor in tensors.items()
        if tensor is not None and tensor.dtype in halves
    }


def restore_halves(model: ir.Model, halves: Mapping[ir.Value, DType], originals: Originals) -> DType:
    """Restore these constants, which have been widened. Returns the narrowest type of those that have no original."""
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
    return stored_in


def _stored_values(model: ir.Model) -> list[ir.Value]:
    """The weights and the Constants of every graph."""
    weights = [value for graph in model.graphs() for value in graph.initializers.values()]
    return [*weights, *(node.outputs[0] for node in model.graph.all_nodes() if node.op_type == "Constant")]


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
