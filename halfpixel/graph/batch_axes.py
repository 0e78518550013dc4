"""Follow the batch through a graph whose batch is fixed: which axis of each tensor holds it."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from halfpixel.errors import HalfpixelError
from halfpixel.graph.constants import constant_of
from halfpixel.graph.traversal import upstream, values_read
from halfpixel.graph.values import label

Shape = Sequence[int]

ELEMENTWISE = (
    "Abs", "Acos", "Acosh", "Add", "And", "Asin", "Asinh", "Atan", "Atanh", "BitShift", "BitwiseAnd", "BitwiseNot",
    "BitwiseOr", "BitwiseXor", "Cast", "CastLike", "Ceil", "Celu", "Clip", "Cos", "Cosh", "Div", "Dropout", "Elu",
    "Equal", "Erf", "Exp", "Expand", "Floor", "Gelu", "Greater", "GreaterOrEqual", "HardSigmoid", "HardSwish",
    "Identity", "IsInf", "IsNaN", "LeakyRelu", "Less", "LessOrEqual", "Log", "Max", "Mean", "Min", "Mish", "Mod",
    "Mul", "Neg", "Not", "Or", "Pow", "PRelu", "Reciprocal", "Relu", "Round", "Selu", "Shrink", "Sigmoid", "Sign",
    "Sin", "Sinh", "Softplus", "Softsign", "Sqrt", "Sub", "Sum", "Swish", "Tan", "Tanh", "ThresholdedRelu", "Where",
    "Xor",
)  # fmt: skip
_ON_IMAGES = (
    "AveragePool", "BatchNormalization", "Col2Im", "Conv", "ConvInteger", "ConvTranspose", "DepthToSpace",
    "GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool", "GroupNormalization", "InstanceNormalization", "LpPool",
    "LRN", "MaxPool", "QLinearConv", "SpaceToDepth", "Upsample",
)  # fmt: skip
# Operators that take each member of their first axis on its own, and which of their inputs have that axis.
BATCH_FIRST = {
    **dict.fromkeys(_ON_IMAGES, (0,)),
    "GridSample": (0, 1),
    "DeformConv": (0, 2, 4),
    "Attention": (0, 1, 2),
}
RESHAPES = ("Reshape", "Flatten")
# Their inputs' lengths are all that they read.
MEASURES = ("Shape", "Size")
# So many other readings of a reshape are tried for each node of the graph.
_RETRIES = 2


@dataclass(frozen=True)
class Batched:
    """Where a tensor has the batch. It may share its `axis`, on which it then repeats so many `times`."""

    axis: int
    times: int = 1


class _MixesError(Exception):
    """The node doesn't keep the images apart, as far as we can tell."""


def find_batch_axes(
    graph: ir.Graph, inputs: Collection[ir.Value], shapes: Mapping[ir.Value, Shape], batch: int
) -> dict[ir.Value, Batched]:
    """Where each tensor that follows from these inputs has their first axis. Raises at a node that mixes the images.

    A batch of one leaves no trace in a reshape's result. Its likeliest place is taken, and another if that fails.
    """
    choices: dict[ir.Node, int] = {}
    furthest, order = (-1, ""), {node: place for place, node in enumerate(graph)}
    for _ in range(_RETRIES * len(order)):
        found, others = dict.fromkeys(inputs, Batched(0)), set[ir.Node]()
        try:
            for node in graph:
                if node.op_type not in MEASURES and any(x in found for x in values_read(node)):
                    readings = _Node(node, found, shapes, batch).readings()
                    choice = min(choices.get(node, 0), len(readings) - 1)
                    found |= dict.fromkeys(node.outputs, readings[choice])
                    others |= {node} if choice + 1 < len(readings) else set()
            return found
        except _MixesError as error:
            furthest = max(furthest, (order[node], f"{node.op_type} '{label(node)}' {error}"))
            doubtful = upstream(node.inputs, stops_at=lambda each: False) & others
            if not doubtful:
                break
            last = max(doubtful, key=order.__getitem__)
            choices = {each: n for each, n in choices.items() if order[each] < order[last]} | {
                last: choices.get(last, 0) + 1
            }
    raise HalfpixelError(f"the batch can't be freed: {furthest[1]}; export the model with a varying batch")


class _Node:
    """The rule of one node that reads the batch."""

    def __init__(
        self, node: ir.Node, found: Mapping[ir.Value, Batched], shapes: Mapping[ir.Value, Shape], batch: int
    ) -> None:
        self._node = node
        self._shapes = shapes
        self._batch = batch
        self._batched = {slot: found[x] for slot, x in enumerate(node.inputs) if x is not None and x in found}

    def readings(self) -> list[Batched]:
        """Where its results may have the batch, the likeliest first."""
        kind = self._node.op_type
        if self._node.domain or self._node.outputs[0] not in self._shapes:
            raise _MixesError("is an operator that halfpixel can't follow the batch through")
        if kind in RESHAPES:
            return self._reshaped()
        if kind in ELEMENTWISE:
            return [self._broadcast()]
        if kind in BATCH_FIRST:
            return [self._batch_first(BATCH_FIRST[kind])]
        rules: dict[str, Callable[[], Batched]] = {
            "Transpose": self._transposed,
            "Squeeze": self._squeezed,
            "Unsqueeze": self._unsqueezed,
            "Gather": self._gathered,
            "GatherND": self._gathered_by_leading_axes,
            "MatMul": self._multiplied,
            "Gemm": self._gemm,
            "Einsum": self._einsum,
        }
        return [rules.get(kind, self._along_axes)()]

    def _shape(self, slot: int) -> Shape:
        value = self._node.inputs[slot]
        assert value is not None
        return self._shapes[value]

    @property
    def _result(self) -> Shape:
        return self._shapes[self._node.outputs[0]]

    def _only(self, *slots: int) -> Batched:
        """The place that these inputs agree on. No other input has the batch."""
        if not self._batched.keys() <= set(slots):
            raise _MixesError("takes a weight, a size or an index from the images")
        return _agreed(list(self._batched.values()))

    def _listed(self, name: str, slot: int) -> list[int] | None:
        """Integers that are an attribute in older opsets, and an input in newer ones."""
        if name in self._node.attributes:
            return list(self._node.attributes[name].as_ints())
        if len(self._node.inputs) <= slot or self._node.inputs[slot] is None:
            return None
        known = constant_of(self._node.inputs[slot])
        if known is None:
            raise _MixesError(f"computes its {name}")
        return [int(number) for number in known.ravel()]

    def _broadcast(self) -> Batched:
        if self._node.op_type in ("Expand", "CastLike") and 0 not in self._batched:
            raise _MixesError("takes a size or a type from the images")
        slots = [0] if self._node.op_type == "CastLike" else list(self._batched)
        rank, places = len(self._result), []
        for slot in slots:
            own, shape = self._batched[slot], self._shape(slot)
            places.append(replace(own, axis=own.axis + rank - len(shape)))
            if shape[own.axis] != self._result[places[-1].axis]:
                raise _MixesError("spreads one image over several")
        return _agreed(places)

    def _batch_first(self, slots: Sequence[int]) -> Batched:
        own = self._only(*slots)
        has_indices = self._node.op_type == "MaxPool" and any(y.uses() for y in self._node.outputs[1:])
        if own.axis != 0 or has_indices or self._node.attributes.get_int("training_mode"):
            raise _MixesError("mixes the images of a batch")
        return own

    def _reshaped(self) -> list[Batched]:
        own, result = self._only(0), self._result
        before, readings = math.prod(self._shape(0)[: own.axis]) * own.times, []
        for axis in range(len(result)):
            outer = math.prod(result[:axis])
            if before % outer == 0 and (outer * result[axis]) % (before * self._batch) == 0:
                readings.append(Batched(axis, before // outer))
        if not readings:
            raise _MixesError("splits the batch over several axes")

        def likelihood(each: Batched) -> tuple[bool, bool, int]:
            # The last axis mostly has the features.
            return result[each.axis] != self._batch, each.axis == len(result) - 1, each.times

        return sorted(readings, key=likelihood)

    def _transposed(self) -> Batched:
        own = self._only(0)
        order = self._node.attributes.get_ints("perm") or range(len(self._result))[::-1]
        return replace(own, axis=list(order).index(own.axis))

    def _squeezed(self) -> Batched:
        own, shape = self._only(0), self._shape(0)
        axes = self._listed("axes", 1)
        if axes is None:
            raise _MixesError("drops every axis of length one, the batch among them")
        return _without(own, [axis % len(shape) for axis in axes], "drops the batch")

    def _unsqueezed(self) -> Batched:
        own, rank = self._only(0), len(self._result)
        added = {axis % rank for axis in self._listed("axes", 1) or ()}
        return replace(own, axis=[axis for axis in range(rank) if axis not in added][own.axis])

    def _gathered(self) -> Batched:
        axis = self._node.attributes.get_int("axis", 0) % len(self._shape(0))
        if 0 not in self._batched:
            return replace(self._batched[1], axis=axis + self._batched[1].axis)
        own = _without(self._only(0), [axis], "picks among the images")
        return replace(own, axis=own.axis + len(self._shape(1))) if own.axis >= axis else own

    def _gathered_by_leading_axes(self) -> Batched:
        *rows, depth = self._shape(1)
        if self._node.attributes.get_int("batch_dims"):
            return self._batch_first((0, 1))
        own = _without(self._only(0), range(depth), "picks among the images")
        return replace(own, axis=own.axis + len(rows))

    def _multiplied(self) -> Batched:
        places, rank = [], len(self._result)
        for slot, own in self._batched.items():
            shape, other = self._shape(slot), self._shape(1 - slot)
            if len(shape) == 1 or own.axis == len(shape) - 1 - slot:
                raise _MixesError("sums over the images of a batch")
            # A vector's axis is not in the result.
            lost = len(other) == 1 and own.axis < len(shape) - 1
            places.append(replace(own, axis=own.axis + rank - len(shape) + lost))
        return _agreed(places)

    def _gemm(self) -> Batched:
        own = self._only(0)
        if own.axis != self._node.attributes.get_int("transA", 0):
            raise _MixesError("sums over the images of a batch")
        return replace(own, axis=0)

    def _einsum(self) -> Batched:
        operands, _, result = str(self._node.attributes.get_string("equation")).replace(" ", "").partition("->")
        terms, places = operands.split(","), []
        for slot, own in self._batched.items():
            letter = "." if "." in operands else terms[slot][own.axis]
            if letter not in result or letter == ".":
                raise _MixesError("sums over the images of a batch, or doesn't name its axes")
            if (
                any(letter in term and other not in self._batched for other, term in enumerate(terms))
                and self._batch > 1
            ):
                raise _MixesError("has a constant for each image")
            places.append(replace(own, axis=result.index(letter)))
        return _agreed(places)

    def _along_axes(self) -> Batched:
        """An operator that works along some axes, and leaves the others alone."""
        kind, attributes = self._node.op_type, self._node.attributes
        slots = range(len(self._node.inputs)) if kind in ("Concat", "GatherElements", "ScatterElements") else [0]
        own, rank = self._only(*slots), len(self._shape(0))
        axes = [axis % rank for axis in self._worked_axes(own)]
        reduces = kind.startswith(("Reduce", "Arg")) and not attributes.get_int("keepdims", 1)
        moved = _without(own, axes, "mixes the images of a batch")
        return moved if reduces else own

    def _worked_axes(self, own: Batched) -> Sequence[int]:
        kind, attributes, shape = self._node.op_type, self._node.attributes, self._shape(0)
        rank = len(shape)
        match kind:
            case "Softmax" | "LogSoftmax" | "Hardmax" if self._node.graph and self._node.graph.opset_imports[""] < 13:
                return range(attributes.get_int("axis", 1) % rank, rank)
            case "Softmax" | "LogSoftmax" | "Hardmax" | "TopK" | "LpNormalization":
                return [attributes.get_int("axis", -1)]
            case "Concat" | "Split" | "ArgMax" | "ArgMin" | "GatherElements" | "ScatterElements":
                return [attributes.get_int("axis", 0)]
            case "LayerNormalization" | "RMSNormalization":
                return range(attributes.get_int("axis", -1) % rank, rank)
            case "QuantizeLinear" | "DequantizeLinear":
                return [attributes.get_int("axis", 1)] if math.prod(self._shape(1)) > 1 else []
            case "CumSum":
                return self._listed("axis", 1) or []
            case "Trilu":
                return [-2, -1]
            case "Slice" if min(self._listed("steps", 4) or [1]) < 0:
                return self._listed("axes", 3) or range(len(self._shape(1)))
            case "Slice" | "Pad" | "Tile" | "Resize":
                return [axis for axis in range(rank) if shape[axis] != self._result[axis]]
        if kind.startswith("Reduce"):
            return self._listed("axes", 1) or ([] if attributes.get_int("noop_with_empty_axes") else range(rank))
        raise _MixesError("is an operator that halfpixel can't follow the batch through")


def _agreed(places: Sequence[Batched]) -> Batched:
    if len(set(places)) != 1:
        raise _MixesError("mixes the images of a batch")
    return places[0]


def _without(own: Batched, axes: Sequence[int], fault: str) -> Batched:
    """The place once these axes are gone."""
    if own.axis in axes:
        raise _MixesError(fault)
    return replace(own, axis=own.axis - sum(axis < own.axis for axis in axes))
