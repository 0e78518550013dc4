"""A traced tensor's varying lengths as formulas, through the operators that models mostly ask the shape of."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import tensorflow as tf

from halfpixel.sizes.algebra import Algebra
from halfpixel.sizes.formulas import Op, Size

# Operators that give the shape of their first input, or that of all their inputs broadcast.
_UNARY = {
    "Abs", "BiasAdd", "Cast", "Ceil", "Elu", "EnsureShape", "Erf", "Erfc", "Exp", "Floor", "FusedBatchNormV3",
    "Identity", "LeakyRelu", "Log", "LogSoftmax", "Neg", "Relu", "Relu6", "ReverseV2", "Round", "Rsqrt", "Selu",
    "Sigmoid", "Softmax", "Softplus", "Sqrt", "Square", "StopGradient", "Tanh",
}  # fmt: skip
_BROADCASTING = {
    "Add",
    "AddN",
    "AddV2",
    "ClipByValue",
    "Maximum",
    "Minimum",
    "Mul",
    "Pow",
    "RealDiv",
    "SelectV2",
    "Sub",
}
_WINDOWED = {"AvgPool", "Conv2D", "DepthwiseConv2dNative", "MaxPool"}
_PADDING = {"MirrorPad", "Pad", "PadV2"}
_RESIZING = {"ResizeArea", "ResizeBicubic", "ResizeBilinear", "ResizeNearestNeighbor", "ScaleAndTranslate"}
_ARITHMETIC = {"AddV2": Op.ADD, "Sub": Op.SUBTRACT, "Mul": Op.MULTIPLY, "FloorDiv": Op.FLOOR_DIVIDE}


class UnknownLengthError(Exception):
    """A length comes from an operator for which there is no rule here."""


class ShapeRules:
    """Follows lengths back to these inputs, which are those of the algebra's declaration."""

    def __init__(self, algebra: Algebra, inputs: Sequence[Any]) -> None:
        self._algebra = algebra
        self._known: dict[tuple[Any, int], Size] = {}
        for x, spec in zip(inputs, algebra.declaration.specs.values(), strict=True):
            self._known |= {(x.ref(), axis): algebra.length(dim) for axis, dim in enumerate(spec.dims)}

    def length(self, x: Any, axis: int) -> Size:
        if x.shape.rank is None:
            raise UnknownLengthError
        if x.shape[axis] is not None:
            return int(x.shape[axis])
        key = x.ref(), axis % x.shape.rank
        if key not in self._known:
            self._known[key] = self._from_inputs(x.op, key[1], x.shape.rank)
        return self._known[key]

    def _from_inputs(self, op: Any, axis: int, rank: int) -> Size:
        apply = self._algebra.apply
        if op.type in _UNARY or (op.type in _WINDOWED | _RESIZING | {"Conv2DBackpropInput"} and axis == 0):
            return self.length(op.inputs[2 if op.type == "Conv2DBackpropInput" else 0], axis)
        if op.type in _BROADCASTING:
            lengths = [self.length(x, axis - rank) for x in op.inputs if (x.shape.rank or 0) >= rank - axis]
            return reduce(partial(apply, Op.MAX), lengths)
        if op.type in _WINDOWED and op.get_attr("data_format") == b"NHWC" and axis < 3:
            return self._windows(op, axis)
        if op.type in _RESIZING and axis < 3:
            return self._element(op.inputs[1], axis - 1)
        if op.type in _PADDING:
            return apply(Op.ADD, self.length(op.inputs[0], axis), int(_constant(op.inputs[1])[axis].sum()))
        if op.type == "Transpose":
            return self.length(op.inputs[0], int(_constant(op.inputs[1])[axis]))
        if op.type == "ConcatV2":
            *parts, along = op.inputs
            joined = parts if _constant(along) % rank == axis else parts[:1]
            return reduce(partial(apply, Op.ADD), [self.length(x, axis) for x in joined])
        raise UnknownLengthError

    def _windows(self, op: Any, axis: int) -> Size:
        """How many windows of a convolution or a pooling lie along an axis."""
        if op.get_attr("padding") == b"SAME":
            reach = 1
        elif op.get_attr("padding") != b"VALID":
            raise UnknownLengthError
        elif op.type.endswith("Pool"):
            reach = op.get_attr("ksize")[axis]
        else:
            reach = (op.inputs[1].shape[axis - 1] - 1) * op.get_attr("dilations")[axis] + 1
        apply = self._algebra.apply
        last_start = apply(Op.SUBTRACT, self.length(op.inputs[0], axis), reach)
        return apply(Op.ADD, apply(Op.FLOOR_DIVIDE, last_start, op.get_attr("strides")[axis]), 1)

    def _element(self, vector: Any, index: int) -> Size:
        """An element of a size that was computed from `tf.shape`. A scalar is each of its elements."""
        op = vector.op
        if (known := tf.get_static_value(vector)) is not None:
            return int(known[index] if known.ndim else known)
        if op.type == "Shape":
            return self.length(op.inputs[0], index)
        if op.type == "Pack":
            return self._element(op.inputs[index], 0)
        if op.type in _ARITHMETIC:
            return self._algebra.apply(_ARITHMETIC[op.type], *(self._element(x, index) for x in op.inputs))
        if op.type == "StridedSlice" and op.inputs[0].shape.rank == 1 and _constant(op.inputs[3]) == 1:
            start = 0 if op.get_attr("begin_mask") else int(_constant(op.inputs[1])[0])
            return self._element(op.inputs[0], start + (index if vector.shape.rank else 0))
        raise UnknownLengthError


def _constant(x: Any) -> Any:
    if (known := tf.get_static_value(x)) is None:
        raise UnknownLengthError
    return known
