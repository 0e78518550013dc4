"""Carry uint8 in float32 between layers, for a target that allows uint8 only at a network's ends."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from halfpixel.arrays import Array, quotient, remainder
from halfpixel.convert.passes.base import Pass, resizes_are_marked
from halfpixel.graph import markers
from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.editing import cast_after, cast_node, infer_types, prepend, replace_node
from halfpixel.graph.traversal import bodies_of
from halfpixel.graph.values import label, names_in
from halfpixel.shapes.specs import DType

_FLOAT, _UINT8 = ir.DataType.FLOAT, ir.DataType.UINT8
_LEVELS = 256
# Operators whose first result is made of their inputs' elements.
_MOVES = {
    "Abs", "Clip", "Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity",
    "Max", "MaxPool", "Min", "Pad", "ReduceMax", "ReduceMin", "Reshape", "ScatterElements", "ScatterND", "Slice",
    "SpaceToDepth", "Split", "Squeeze", "Tile", "TopK", "Transpose", "Trilu", "Unsqueeze", "Where",
}  # fmt: skip
# Those whose results are of another type, and the same for either.
_READERS = {
    "ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "NonZero", "Shape", "Size",
}  # fmt: skip
# These are computed in int32, which a later half precision leaves alone, and wrap around as uint8 does.
_ARITHMETIC: dict[str, Callable[..., Array]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": quotient,
    "Mod": remainder,
    "BitwiseNot": lambda x: _LEVELS - 1 - x,
}
_READ_CODES = ("DequantizeLinear", "ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul")


class WidenUint8Pass(Pass):
    """Have each operator on uint8 work in float32. Its result is cast back for whatever needs that."""

    needs = (resizes_are_marked,)
    gives = (resizes_are_marked,)

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        widening = _Widening(model)
        widening.widen(model.graph)
        widening.drop_unread()
        return ir.passes.PassResult(model, modified=bool(widening.wide))


class _Widening:
    """One run over a model. `wide` has the float32 twin of each uint8 value that has one."""

    def __init__(self, model: ir.Model) -> None:
        self.wide: dict[ir.Value, ir.Value] = {}
        self._model = model
        self._taken = names_in(model.graph.all_nodes())
        self._narrow: set[ir.Value] = set()
        # The nodes that give uint8, and are dropped if nothing reads them in the end.
        self._spare: list[ir.Node] = []

    def widen(self, graph: ir.Graph) -> None:
        self._narrow |= {value for value in graph.inputs if value.dtype == _UINT8}
        self._narrow |= {value for value in graph.initializers.values() if _is_uint8_weight(value)}
        for node in list(graph):
            for body in bodies_of(node):
                self.widen(body)
            if not _is_dequantised(node):
                self._widen_node(node)

    def drop_unread(self) -> None:
        for node in self._spare:
            (value,) = node.outputs
            if node.graph is not None and value in self.wide and not (value.uses() or value.is_graph_output()):
                node.graph.remove(node, safe=True)

    def _widen_node(self, node: ir.Node) -> None:
        narrow = [position for position, x in enumerate(node.inputs) if x in self._narrow]
        if (operator := markers.operator_of(node)) is not None:
            if node.inputs[0] in self.wide:
                node.replace_input_with(0, self.wide[node.inputs[0]])
            if operator.resize.output.dtype is DType.U8:
                self._narrow.add(node.outputs[0])
        elif node.domain != "":
            return
        elif node.op_type == "Cast":
            self._widen_cast(node)
        elif node.op_type == "If":
            self._widen_if(node)
        elif node.op_type in ("Constant", "ConstantOfShape"):
            self._widen_constant(node)
        elif narrow and node.op_type in _ARITHMETIC:
            self._compute(node, _ARITHMETIC[node.op_type])
        elif narrow and node.op_type in _MOVES | _READERS and node.attributes.get_string("reduction", "none") == "none":
            for position in narrow:
                node.replace_input_with(position, self._twin(node.inputs[position]))
            moved = node.outputs if node.op_type == "Split" else node.outputs[:1]
            for value in moved if node.op_type in _MOVES else ():
                self._cast_back(value)

    def _widen_cast(self, node: ir.Node) -> None:
        """TensorRT casts uint8 to and from floats only, and only at a network's ends."""
        (x,), (y,) = node.inputs, node.outputs
        assert x is not None
        to = ir.DataType(node.attributes["to"].as_int())
        if x in self._narrow and (x.producer() or not to.is_floating_point()):
            node.replace_input_with(0, x := self._twin(x))
        if to != _UINT8:
            return
        is_end = y.is_graph_output() and y.graph is self._model.graph and not y.uses()
        if not (is_end and self._is_float(x)):
            self._compute(node, lambda whole: whole)

    def _widen_if(self, node: ir.Node) -> None:
        bodies = bodies_of(node)
        for position, value in enumerate(node.outputs):
            if all(body.outputs[position] in self._narrow for body in bodies):
                for body in bodies:
                    body.outputs[position] = self._twin(body.outputs[position])
                self._cast_back(value)

    def _widen_constant(self, node: ir.Node) -> None:
        content = node.attributes.get_tensor("value")
        if content is None or content.dtype != _UINT8:
            return
        if node.op_type == "Constant":
            self._narrow.add(node.outputs[0])
            self._spare.append(node)
        else:
            node.attributes["value"] = ir.AttrTensor("value", ir.tensor(content.numpy().astype(np.float32)))
            self._cast_back(node.outputs[0])

    def _compute(self, node: ir.Node, function: Callable[..., Array]) -> None:
        """Replace a node with this function of its inputs in int32, modulo 256."""
        builder = NodeBuilder(label(node), self._model.opset_imports[""], taken=self._taken)
        inputs = [self._twin(x) if x in self._narrow else x for x in node.inputs]
        whole = function(
            *(builder.op("Cast", builder.tensor(x), dtype=np.int32, to=ir.DataType.INT32) for x in inputs if x)
        )
        result = remainder(remainder(whole, _LEVELS) + _LEVELS, _LEVELS).astype(np.float32)
        replace_node(node, result)
        self._cast_back(result.value)

    def _twin(self, value: ir.Value | None) -> ir.Value:
        assert value is not None and value.graph is not None
        if value not in self.wide:
            name = f"{value.name}/float"
            if (stored := ir.convenience.get_const_tensor(value)) is None:
                twin = cast_node(value, _FLOAT, name)
            else:
                content = ir.tensor(stored.numpy().astype(np.float32))
                twin = ir.node("Constant", [], {"value": content}, outputs=[ir.val(name, _FLOAT, value.shape)])
            if (producer := value.producer()) is None:
                prepend(value.graph, [twin])
            else:
                producer.append(twin)
            self.wide[value] = twin.outputs[0]
        return self.wide[value]

    def _cast_back(self, value: ir.Value) -> None:
        """The value is now computed in float32. Its readers get it in uint8, until they are widened in turn."""
        node = value.producer()
        assert node is not None
        narrow = cast_after(node, value, _FLOAT, _UINT8)
        self.wide[narrow] = value
        self._narrow.add(narrow)
        self._spare += filter(None, [narrow.producer()])

    def _is_float(self, value: ir.Value) -> bool:
        dtype = value.dtype
        if dtype is None:
            typed = self._model.clone()
            infer_types(typed)
            dtype = ir.convenience.create_value_mapping(typed.graph)[str(value.name)].dtype
        return dtype is None or dtype.is_floating_point()


def _is_uint8_weight(value: ir.Value) -> bool:
    return value.const_value is not None and value.const_value.dtype == _UINT8


def _is_dequantised(node: ir.Node) -> bool:
    """Whether its results are the codes of a quantised model, which a runtime fuses as they are."""
    readers = [reader for value in node.outputs for reader in value.consumers()]
    return any(reader.op_type in _READ_CODES for reader in readers) and node.op_type in _MOVES
