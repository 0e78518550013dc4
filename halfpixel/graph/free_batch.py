"""Rewrite what holds a graph's fixed batch, once it is known where each tensor has it.

All the arithmetic on shapes goes on seeing the old batch. Only the nodes that apply a shape are given the new one.
"""

from collections.abc import Collection, Mapping

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from halfpixel.arrays import Array, quotient
from halfpixel.errors import HalfpixelError
from halfpixel.graph.batch_axes import BATCH_FIRST, ELEMENTWISE, MEASURES, RESHAPES, Batched, Shape
from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.constants import constant_of
from halfpixel.graph.editing import prepend, replace_node
from halfpixel.graph.shaping import narrow, where
from halfpixel.graph.tensor import Tensor
from halfpixel.graph.values import label, names_in, real_inputs

_RESIZE_SIZES, _SLICE_ENDS, _SLICE_AXES = 3, 2, 3
# Every input of these must have the batch, where the others broadcast.
_ALL_WHOLE = ("Concat", "GatherElements", "ScatterElements")


class BatchRewriter:
    """Frees the first axis of some inputs of a model, in place.

    Args:
        model: It has no functions.
        inputs: Those inputs.
        places: Where each tensor that follows from them has the batch.
        shapes: The shape of every tensor, at one size.
    """

    def __init__(
        self,
        model: ir.Model,
        inputs: Collection[ir.Value],
        places: Mapping[ir.Value, Batched],
        shapes: Mapping[ir.Value, Shape],
    ) -> None:
        self._model = model
        self._inputs = inputs
        self._places = places
        self._shapes = shapes
        self._first = next(iter(inputs))
        self._old_batch = shapes[self._first][0]
        self._is_static = all(x.shape is not None and x.shape.is_static() for x in real_inputs(model.graph))
        self._taken = names_in(model.graph.all_nodes())

    def free(self, name: str) -> None:
        """`name` is what the batch is called in the shapes of the graph's ends."""
        graph = self._model.graph
        builder = self._builder("batch")
        self._batch = builder.length(builder.tensor(self._first), 0).value
        for node in list(graph):
            if node.op_type in MEASURES and node.inputs[0] in self._places:
                self._measure_old_batch(node)
            elif node.outputs[0] in self._places:
                self._rewrite(node)
        prepend(graph, builder.nodes)
        RemoveUnusedNodesPass()(self._model)

        for node in graph:
            for value in node.outputs:
                value.shape = value.shape if value.is_graph_output() else None
        for value in {*self._inputs, *graph.outputs} & self._places.keys():
            axis, dims = self._places[value].axis, list[int | str | ir.SymbolicDim | None](value.shape or ())
            if dims:
                dims[axis] = name if self._shapes[value][axis] == self._old_batch else None
                value.shape = ir.Shape(dims)

    def _builder(self, stem: str) -> NodeBuilder:
        return NodeBuilder(stem, self._model.opset_imports[""], taken=self._taken)

    def _measure_old_batch(self, node: ir.Node) -> None:
        x, builder = node.inputs[0], self._builder(label(node))
        assert x is not None
        shape: Array = np.array(self._shapes[x], np.int64)
        if not self._is_static:
            is_batch = np.arange(len(shape)) == self._places[x].axis
            measured = builder.op("Shape", builder.tensor(x), dtype=np.int64)
            shape = where(is_batch, quotient(measured, builder.tensor(self._batch)) * self._old_batch, measured)
        span = range(len(self._shapes[x]))[node.attributes.get_int("start") : node.attributes.get_int("end")]
        if node.op_type == "Size":
            result = builder.op("ReduceProd", shape, keepdims=0)
        else:
            result = builder.op("Gather", shape, np.array(span, np.int64))
        replace_node(node, result)

    def _rewrite(self, node: ir.Node) -> None:
        builder, place, result = (
            self._builder(label(node)),
            self._places[node.outputs[0]],
            self._shapes[node.outputs[0]],
        )
        if node.op_type == "Flatten" and place.axis == 0 and node.attributes.get_int("axis", 1) > 0:
            return
        inputs: dict[int, Tensor] = {}
        if node.op_type in RESHAPES:
            if node.op_type == "Flatten":
                self._flatten_as_reshape(node, builder)
            inputs[1] = self._target_shape(node, builder)
        elif node.op_type == "Expand":
            # A length of one leaves the batch as it is.
            length = self._shapes[node.inputs[1]][0]  # type: ignore[index]
            is_batch = np.arange(len(result) - length, len(result)) == place.axis
            inputs[1] = where(is_batch, 1, self._input(node, 1, builder))
        elif node.op_type == "Resize" and len(node.inputs) > _RESIZE_SIZES and node.inputs[_RESIZE_SIZES] is not None:
            axes = np.array(node.attributes.get_ints("axes") or range(len(result))) % len(result)
            if place.axis in axes:
                inputs[_RESIZE_SIZES] = self._scaled(self._input(node, _RESIZE_SIZES, builder), axes == place.axis)
        elif node.op_type == "Slice":
            inputs = self._whole_batch_in_slice(node, builder)
        else:
            inputs = {
                slot: self._repeated(node, slot, axis, builder)
                for slot, axis in self._constants_to_repeat(node).items()
            }
        node.prepend(builder.nodes)
        for slot, tensor in inputs.items():
            node.replace_input_with(slot, tensor.value)

    def _input(self, node: ir.Node, slot: int, builder: NodeBuilder) -> Tensor:
        value = node.inputs[slot]
        assert value is not None
        return builder.tensor(value)

    def _flatten_as_reshape(self, node: ir.Node, builder: NodeBuilder) -> None:
        if not self._is_static:
            raise HalfpixelError(f"the batch can't be freed: Flatten '{label(node)}' mixes the images of a batch")
        node.op_type = "Reshape"
        node.attributes.clear()
        node.resize_inputs(2)

    def _target_shape(self, node: ir.Node, builder: NodeBuilder) -> Tensor:
        result = np.array(self._shapes[node.outputs[0]], np.int64)
        is_batch = np.arange(len(result)) == self._places[node.outputs[0]].axis
        if not self._is_static:
            return self._scaled(self._input(node, 1, builder), is_batch)
        node.attributes.pop("allowzero", None)
        return builder.constant(np.where(is_batch, -1, result))

    def _scaled(self, lengths: Tensor, is_batch: np.ndarray) -> Tensor:
        """The lengths for the new batch. A zero or a -1 keeps its meaning."""
        batch = lengths.builder.tensor(self._batch)
        return where((lengths > 0) & is_batch, quotient(lengths, self._old_batch) * batch, lengths)

    def _whole_batch_in_slice(self, node: ir.Node, builder: NodeBuilder) -> dict[int, Tensor]:
        """An exporter writes `x[:]` with the batch as its end."""
        rank, count = len(self._shapes[node.outputs[0]]), self._shapes[node.inputs[1]][0]  # type: ignore[index]
        axes = constant_of(node.inputs[_SLICE_AXES]) if len(node.inputs) > _SLICE_AXES else None
        is_batch = (np.arange(count) if axes is None else axes % rank) == self._places[node.outputs[0]].axis
        if not is_batch.any():
            return {}
        starts, ends = (self._input(node, slot, builder) for slot in (1, _SLICE_ENDS))
        return {1: where(is_batch, 0, starts), _SLICE_ENDS: where(is_batch, np.iinfo(ends.dtype).max, ends)}

    def _constants_to_repeat(self, node: ir.Node) -> dict[int, int]:
        """The inputs that are the same for each image and must have the batch all the same, each with that axis."""
        place, rank = self._places[node.outputs[0]], len(self._shapes[node.outputs[0]])
        # The rows and the columns of a product are each one operand's own.
        found, own_axes = {}, 2 if node.op_type == "MatMul" else 0
        for slot, value in enumerate(node.inputs):
            if value is None or value in self._places:
                continue
            shape = self._shapes[value]
            axis = place.axis - rank + len(shape)
            if node.op_type in _ALL_WHOLE or slot in BATCH_FIRST.get(node.op_type, ()):
                found[slot] = place.axis
            elif node.op_type in (*ELEMENTWISE, "MatMul") and 0 <= axis < len(shape) - own_axes and shape[axis] > 1:
                found[slot] = axis
        return found

    def _repeated(self, node: ir.Node, slot: int, axis: int, builder: NodeBuilder) -> Tensor:
        x, place = self._input(node, slot, builder), self._places[node.outputs[0]]
        shape = self._shapes[x.value]
        if self._old_batch > 1:
            if not self._is_same_for_each_image(x.value, axis):
                raise HalfpixelError(
                    f"the batch can't be freed: {node.op_type} '{label(node)}' has a constant for each image"
                )
            x = narrow(x, axis, 0, shape[axis] // self._old_batch)
        if place.times > 1:
            raise HalfpixelError(f"the batch can't be freed: {node.op_type} '{label(node)}' has the images interleaved")
        repeats = [builder.tensor(self._batch) if each == axis else 1 for each in range(len(shape))]
        return builder.op("Tile", x, builder.vector(repeats))

    def _is_same_for_each_image(self, value: ir.Value, axis: int) -> bool:
        producer, from_end = value.producer(), axis - len(self._shapes[value])
        if producer and producer.op_type == "Expand" and producer.inputs[0]:
            before = self._shapes[producer.inputs[0]]
            if -from_end > len(before) or before[from_end] == 1:
                return True
        known = constant_of(value)
        if known is None or known.shape[axis] % self._old_batch:
            return bool(producer and producer.op_type == "ConstantOfShape")
        first, *others = np.split(known, self._old_batch, axis)
        return all(np.array_equal(part, first) for part in others)
