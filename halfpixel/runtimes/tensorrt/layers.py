"""Put the nodes of a resize's form into a hand-built TensorRT network, as layers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from halfpixel.errors import HalfpixelError
from halfpixel.graph.constants import constant_of
from halfpixel.mappings import tensorrt
from halfpixel.shapes.specs import DType

TYPES = {
    DType.F32: "FLOAT", DType.F16: "HALF", DType.BF16: "BF16", DType.S8: "INT8", DType.S32: "INT32",
    DType.S64: "INT64", DType.U8: "UINT8", DType.PRED: "BOOL",
}  # fmt: skip
_BINARY = {
    "Add": "SUM", "Sub": "SUB", "Mul": "PROD", "Div": "DIV", "Min": "MIN", "Max": "MAX", "And": "AND", "Or": "OR",
    "Less": "LESS", "Greater": "GREATER", "Equal": "EQUAL",
}  # fmt: skip
_UNARY = {op: op.upper() for op in ("Neg", "Abs", "Floor", "Ceil", "Round", "Sin", "Cos", "Exp", "Not")}
_UNARY["Reciprocal"] = "RECIP"
_REDUCTIONS = {"ReduceSum": "SUM", "ReduceMax": "MAX", "ReduceMean": "AVG"}
OPSET = 18


class Layers:
    """The layers for the few operators that the forms use. Each is added when its result is first needed."""

    def __init__(self, trt: Any, network: Any, tensors: dict[ir.Value, Any]) -> None:
        self.trt, self.network, self._tensors = trt, network, tensors

    def tensor(self, value: ir.Value | None) -> Any:
        """The `ITensor` that holds the value."""
        assert value is not None
        if value not in self._tensors:
            node = value.producer()
            assert node is not None
            self._tensors[value] = self._add(node)
        return self._tensors[value]

    def _add(self, node: ir.Node) -> Any:
        """Add the node's layer, and return its result."""
        trt, network, op, attributes = self.trt, self.network, node.op_type, node.attributes
        if op == "Constant":
            return self._constant(_known(node.outputs[0]))
        x = self.tensor(node.inputs[0])
        if op in _BINARY:
            layer = network.add_elementwise(*self._aligned(node.inputs), getattr(trt.ElementWiseOperation, _BINARY[op]))
        elif op in _UNARY:
            layer = network.add_unary(x, getattr(trt.UnaryOperation, _UNARY[op]))
        elif op in _REDUCTIONS:
            axes = _known(node.inputs[1]) if len(node.inputs) > 1 else range(len(x.shape))
            mask, keeps = sum(1 << int(axis) % len(x.shape) for axis in axes), bool(attributes["keepdims"].value)
            layer = network.add_reduce(x, getattr(trt.ReduceOperation, _REDUCTIONS[op]), mask, keeps)
        else:
            layer = self._layer(node, x)
        if layer is None:
            raise HalfpixelError(f"TensorRT refuses the layer for {op}; its logger has the reason")
        return layer.get_output(0)

    def _layer(self, node: ir.Node, x: Any) -> Any:
        """The layer of an operator that needs a case of its own. `x` is its first input."""
        trt, network = self.trt, self.network
        attributes = {name: attribute.value for name, attribute in node.attributes.items()}
        match node.op_type:
            case "Resize":
                return self._resize(node, x, attributes)
            # The forms flatten only to reshape again at once.
            case "Identity" | "Flatten":
                return network.add_identity(x)
            case "Cast":
                dtype = DType.of(ir.DataType(attributes["to"]).numpy())
                return network.add_cast(x, getattr(trt.DataType, TYPES[dtype]))
            case "Shape":
                return network.add_shape(x)
            case "Gather":
                return network.add_gather(x, self.tensor(node.inputs[1]), attributes.get("axis", 0))
            case "Where":
                return network.add_select(*self._aligned(node.inputs))
            case "MatMul":
                a, b = self._aligned(node.inputs)
                return network.add_matrix_multiply(a, trt.MatrixOperation.NONE, b, trt.MatrixOperation.NONE)
            case "Unsqueeze":
                added = _known(node.inputs[1]) % (len(x.shape) + _known(node.inputs[1]).size)
                kept = iter(range(len(x.shape)))
                return self._with_axes(
                    x, [None if axis in added else next(kept) for axis in range(len(x.shape) + added.size)]
                )
            case "Squeeze":
                dropped = _known(node.inputs[1]) % len(x.shape)
                return self._with_axes(x, [axis for axis in range(len(x.shape)) if axis not in dropped])
            case "Concat":
                layer = network.add_concatenation([self.tensor(value) for value in node.inputs])
                layer.axis = attributes["axis"] % len(x.shape)
            case "Transpose":
                layer = network.add_shuffle(x)
                layer.first_transpose = attributes["perm"]
            case "Reshape":
                layer = network.add_shuffle(x)
                layer.set_input(1, self.tensor(node.inputs[1]))
            case "Range":
                layer = network.add_fill([1], trt.FillOperation.LINSPACE, trt.DataType.INT64)
                # The forms count from zero in steps of one, so the limit is the length.
                layer.set_input(0, self._raised(self.tensor(node.inputs[1]), 1))
                layer.set_input(1, x)
                layer.set_input(2, self._constant([1]))
            case "AveragePool":
                layer = network.add_pooling_nd(x, trt.PoolingType.AVERAGE, attributes["kernel_shape"])
                layer.stride_nd = attributes["strides"]
            case "Slice":
                start, stop, axis = (int(_known(value)[0]) for value in node.inputs[1:])
                return network.add_gather(x, self._constant(range(x.shape[axis])[start:stop]), axis % len(x.shape))
            case "If":
                conditional = network.add_if_conditional()
                conditional.set_condition(x)
                then, otherwise = (attributes[name].outputs[0] for name in ("then_branch", "else_branch"))
                return conditional.add_output(self.tensor(then), self.tensor(otherwise))
            case _:
                raise NotImplementedError(f"no layer for {node.op_type}")
        return layer

    def _resize(self, node: ir.Node, x: Any, attributes: dict[str, Any]) -> Any:
        layer = self.network.add_resize(x)
        for name, value in tensorrt.planned_attributes(attributes, OPSET).items():
            if name in tensorrt.ENUMS:
                value = getattr(getattr(self.trt, tensorrt.ENUMS[name]), value)
            setattr(layer, name, value)
        if len(node.inputs) == 3:
            layer.scales = _known(node.inputs[2]).tolist()
        elif (sizes := constant_of(node.inputs[3])) is not None:
            layer.shape = sizes.tolist()
        else:
            layer.set_input(1, self.tensor(node.inputs[3]))
        return layer

    def _constant(self, values: Any) -> Any:
        array = np.array(values)
        # The bindings keep the array alive for as long as the network.
        return self.network.add_constant(array.shape, np.ascontiguousarray(array)).get_output(0)

    def _aligned(self, values: Sequence[ir.Value | None]) -> list[Any]:
        """The tensors in one rank, since TensorRT broadcasts only between such."""
        tensors = [self.tensor(value) for value in values]
        return [self._raised(tensor, max(len(other.shape) for other in tensors)) for tensor in tensors]

    def _raised(self, tensor: Any, rank: int) -> Any:
        """The tensor with axes of length one in front, up to this rank."""
        missing = rank - len(tensor.shape)
        if not missing:
            return tensor
        return self._with_axes(tensor, [*[None] * missing, *range(len(tensor.shape))]).get_output(0)

    def _with_axes(self, x: Any, axes: Sequence[int | None]) -> Any:
        """A layer that gives `x` with these of its axes, and one of length one for each None.

        TensorRT has layers of its own for that only from 10.7.
        """
        layer = self.network.add_shuffle(x)
        layer.zero_is_placeholder = False
        known = [1 if axis is None else x.shape[axis] for axis in axes]
        if -1 not in known:
            layer.reshape_dims = known
            return layer
        lengths = self.network.add_concatenation([self.network.add_shape(x).get_output(0), self._constant([1])])
        picks = self._constant([len(x.shape) if axis is None else axis for axis in axes])
        layer.set_input(1, self.network.add_gather(lengths.get_output(0), picks, 0).get_output(0))
        return layer


def _known(value: ir.Value | None) -> np.ndarray:
    constant = constant_of(value)
    assert constant is not None
    return constant
