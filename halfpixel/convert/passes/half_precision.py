"""Write half precision into a graph. Inputs, outputs, coordinates, scales and indices stay wide."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

import numpy as np
import onnx_ir as ir

from halfpixel.convert.passes.base import Pass, functions_are_inlined, resizes_are_marked
from halfpixel.errors import HalfpixelError
from halfpixel.graph import markers, precision
from halfpixel.graph.editing import cast_after, cast_before
from halfpixel.graph.metadata import module_path
from halfpixel.graph.stages import postprocessing_nodes
from halfpixel.graph.values import label
from halfpixel.shapes.specs import DType

# The first opset in which Conv and pooling take bfloat16.
BFLOAT16_OPSET = 22
# The first in which Q and DQ take float16, and the smallest scale that float16 holds to within half a percent.
HALF_SCALES_OPSET = 19
SMALLEST_SCALE = 2.0**-17
_FLOAT = ir.DataType.FLOAT
_FLOAT16_LARGEST = float(np.finfo(np.float16).max)
# A lone constant below this keeps fewer than four bits in float16.
_FLOAT16_SMALLEST = float(np.finfo(np.float16).tiny) / 64


class HalfPrecisionPass(Pass):
    """Narrow each node that computes on data, and put Casts where a narrow node meets a wide one.

    The values' types must have been inferred: a node whose input has none stays wide.

    Args:
        dtype: float16 or bfloat16.
        keep_fp32: Wildcards for the names, operators and module paths of nodes that stay wide.
        lacking: The operators that the target doesn't have in that type.
    """

    needs = (resizes_are_marked, functions_are_inlined)
    gives = (resizes_are_marked,)

    def __init__(self, dtype: DType, keep_fp32: Sequence[str] = (), lacking: Collection[str] = ()) -> None:
        self._dtype = dtype
        self._half = ir.DataType.from_numpy(dtype.numpy)
        self._keep_fp32 = keep_fp32
        self._lacking = lacking

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        opset = model.opset_imports[""]
        if self._dtype is DType.BF16 and opset < BFLOAT16_OPSET:
            raise HalfpixelError(f"bf16 needs opset {BFLOAT16_OPSET}, and the file has {opset}; use fp16")
        nodes = list(model.graph.all_nodes())
        kept = matching(nodes, self._keep_fp32) | precision.coordinate_arithmetic(nodes) | postprocessing_nodes(model)
        kept.update(node for node in nodes if precision.is_pinned(node) or node.op_type in self._lacking)
        data = precision.data_values(model.graph)

        narrowed: dict[ir.Node, precision.Ends] = {}
        for node in nodes:
            ends = precision.Ends() if node in kept else self._narrowable_ends(model, node)
            inputs = [node.inputs[position] for position in ends.inputs]
            if data.intersection(inputs) and all(map(self._can_hold, inputs)):
                narrowed[node] = ends
        _settle_quantised(nodes, narrowed, has_half_scales=self._dtype is DType.F16 and opset >= HALF_SCALES_OPSET)

        casts = _Casts(self._half)
        for node in nodes:
            ends = narrowed.get(node, precision.Ends())
            casts.retype(node, ends)
            operator = markers.operator_of(node)
            if ends.inputs and operator and (in_half := operator.narrowed(self._dtype)):
                markers.mark(model, node, in_half)
        casts.drop_unused_weights()
        return ir.passes.PassResult(model, modified=True)

    def _narrowable_ends(self, model: ir.Model, node: ir.Node) -> precision.Ends:
        operator = markers.operator_of(node)
        if operator is None:
            return precision.narrowable_ends(node, model.opset_imports.get(node.domain, 0), self._half)
        return precision.Ends([0], [0]) if operator.narrowed(self._dtype) else precision.Ends()

    def _can_hold(self, value: ir.Value | None) -> bool:
        """False for a constant that would overflow, and for a lone one, such as an epsilon, that would vanish."""
        tensor = None if value is None else ir.convenience.get_const_tensor(value)
        if tensor is None or self._dtype is DType.BF16:
            return True
        magnitudes = np.abs(tensor.numpy())
        largest = float(np.max(magnitudes, where=np.isfinite(magnitudes), initial=0))
        vanishes = tensor.size == 1 and 0 < largest < _FLOAT16_SMALLEST
        return largest <= _FLOAT16_LARGEST and not vanishes


def _settle_quantised(
    nodes: Sequence[ir.Node], narrowed: dict[ir.Node, precision.Ends], *, has_half_scales: bool
) -> None:
    """Give each DequantizeLinear the type of the layers that read it. A Cast between them would bar their fusion."""
    dequantisers = [node for node in nodes if node.op_type == "DequantizeLinear"]
    in_half = {node for node in dequantisers if has_half_scales and _holds_scale(node)}
    while True:
        wide_layers = {layer for node in dequantisers if node not in in_half for layer in _layers_behind(node)}
        for layer in wide_layers:
            narrowed.pop(layer, None)
        unsettled = {
            node
            for node in in_half
            if not narrowed.keys() >= set(node.successors()) or node.outputs[0].is_graph_output()
        }
        if not unsettled:
            break
        in_half -= unsettled
    narrowed |= dict.fromkeys(in_half, precision.Ends([1], [0]))
    for node in nodes:
        if node.op_type == "QuantizeLinear" and node.successors() and in_half.issuperset(node.successors()):
            narrowed[node] = precision.Ends([0, 1], [])


def _layers_behind(node: ir.Node) -> list[ir.Node]:
    """The learned layers that read a node's result, also through a change of its layout."""
    readers = [
        each
        for near in node.successors()
        for each in ([near, *near.successors()] if near.op_type == "Transpose" else [near])
    ]
    return [reader for reader in readers if reader.op_type in (*precision.LEARNED, "Transpose")]


def _holds_scale(node: ir.Node) -> bool:
    scale = ir.convenience.get_const_tensor(node.inputs[1]) if node.inputs[1] else None
    return scale is not None and scale.dtype == _FLOAT and bool(np.all(scale.numpy() >= 0.99 * SMALLEST_SCALE))


def matching(nodes: Sequence[ir.Node], patterns: Sequence[str]) -> set[ir.Node]:
    """The nodes that the patterns name. A pattern that names none is a mistake."""
    kept = set()
    for pattern in patterns:
        found = {node for node in nodes if any(fnmatchcase(name, pattern) for name in _names_of(node))}
        if not found:
            raise HalfpixelError(f"keep_fp32 pattern '{pattern}' matches no node name, operator or module path")
        kept |= found
    return kept


def _names_of(node: ir.Node) -> tuple[str, ...]:
    return label(node), node.op_type, module_path(node)


class _Casts:
    """Gives each node its floats in the type that it wants, with one Cast for a value in each graph."""

    def __init__(self, half: ir.DataType) -> None:
        self._half = half
        self._narrowed: set[ir.Value] = set()
        self._made: dict[tuple[ir.Value, ir.Graph], ir.Value] = {}

    def retype(self, node: ir.Node, ends: precision.Ends) -> None:
        """Make these ends of the node narrow. Its other inputs get float32, as they had it."""
        for position, value in enumerate(node.inputs):
            if value is not None and (value.dtype == _FLOAT or value in self._narrowed):
                dtype = self._half if position in ends.inputs else _FLOAT
                node.replace_input_with(position, self._as(dtype, value, node))
        for position in ends.outputs:
            output = node.outputs[position]
            if output.is_graph_output():
                cast_after(node, output, self._half, _FLOAT)
            else:
                output.type = ir.TensorType(self._half)
            self._narrowed.add(output)

    def drop_unused_weights(self) -> None:
        """Remove the wide constants whose narrow copies have taken their place, and nothing else."""
        for value in {value for value, _ in self._made}:
            graph, producer = value.graph, value.producer()
            if value.uses() or value.is_graph_output() or graph is None:
                continue
            if value.is_initializer():
                if value.is_graph_input():
                    graph.inputs.remove(value)
                del graph.initializers[str(value.name)]
            elif producer is not None:
                graph.remove(producer, safe=True)

    def _as(self, dtype: ir.DataType, value: ir.Value, reader: ir.Node) -> ir.Value:
        if value.dtype == dtype:
            return value
        graph = reader.graph
        assert graph is not None
        if (value, graph) not in self._made:
            name = f"{value.name}/{dtype.name.lower()}_{len(self._made)}"
            tensor = ir.convenience.get_const_tensor(value)
            if tensor is None:
                made = cast_before(reader, value, dtype, name)
            else:
                made = _converted_weight(tensor, dtype, name)
                graph.register_initializer(made)
            self._made[value, graph] = made
        return self._made[value, graph]


def _converted_weight(tensor: ir.TensorProtocol, dtype: ir.DataType, name: str) -> ir.Value:
    """A weight in another type. It is converted only as it is saved, so that a large model is never held twice."""
    shape = ir.Shape(tensor.shape.numpy())
    lazy = ir.LazyTensor(lambda: ir.tensor(tensor.numpy().astype(dtype.numpy())), dtype, shape, name=name)
    return ir.Value(name=name, type=ir.TensorType(dtype), shape=shape, const_value=lazy)
