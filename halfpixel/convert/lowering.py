"""What each kind of marked operator becomes. A new kind needs a `Lowering` here, and no change to any pass."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import singledispatch

import numpy as np
import onnx_ir as ir
from numpy.typing import DTypeLike

from halfpixel.convert.decisions import Decision
from halfpixel.convert.emitting.crops import crop_and_resize
from halfpixel.convert.emitting.forms import emit
from halfpixel.convert.emitting.maxima import adaptive_max_pool
from halfpixel.convert.emitting.native import transpose_barrier
from halfpixel.convert.plan import Plan
from halfpixel.convert.planning.planner import plan
from halfpixel.errors import located
from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.constants import constant_of
from halfpixel.graph.editing import replace_node
from halfpixel.graph.metadata import FOLDED_KEY, RESIZE_INPUT_KEY
from halfpixel.graph.operators import MarkedCropAndResize, MarkedMaxPool, MarkedOperator, MarkedResize, SoundResize
from halfpixel.graph.tensor import Tensor
from halfpixel.graph.traversal import is_in_branch
from halfpixel.graph.values import label
from halfpixel.runtimes.targets import Target

# A folded resize is stored in the file, so one that grows a constant past this is computed instead.
_MOST_FOLDED = 1 << 22
# ONNX Runtime's optimiser moves no transpose past these, and we look for one this many nodes back.
_LAYOUT_BARRIERS = ("Conv", "ConvTranspose", "MatMul", "Reshape", "Shape")
_DEEPEST_TRANSPOSE = 13


@dataclass(frozen=True)
class Context:
    """What a form depends on besides its operator. A repair folds nothing, so that the file's weights stay."""

    target: Target
    graph: ir.Graph
    opset: int
    folds_constants: bool


@dataclass(frozen=True)
class Lowering(ABC):
    """The form that was chosen for one marked node."""

    operator: MarkedOperator
    node: ir.Node

    @abstractmethod
    def decision(self) -> Decision:
        """The form and its reason, for the user."""

    @abstractmethod
    def write(self, builder: NodeBuilder) -> None:
        """Put the form in the node's place."""

    def _decided(self, form: str, reason: str) -> Decision:
        operator = self.operator
        return Decision(
            node=label(self.node),
            place=operator.location,
            call=operator.call,
            form=form,
            reason=reason,
            resize=operator.resize,
            notes=operator.resize.notes,
            descriptor=operator.descriptor,
        )

    def _input(self, builder: NodeBuilder, position: int, dtype: DTypeLike | None) -> Tensor:
        value = self.node.inputs[position]
        assert value is not None
        return builder.tensor(value, dtype)

    def _image(self, builder: NodeBuilder) -> Tensor:
        """The first input, in the type that the graph states: a uint8 image may have been widened."""
        image = self.node.inputs[0]
        is_typed = image is not None and image.dtype is not None
        return self._input(builder, 0, None if is_typed else self.operator.resize.input.dtype.numpy)

    def _operands(self, builder: NodeBuilder) -> list[Tensor]:
        return [operand.read(self.node, builder) for operand in self.operator.operands]

    def _replace(self, result: Tensor) -> None:
        image = self.node.inputs[0]
        assert image is not None
        # A check looks only for what the source calls a resize.
        replace_node(self.node, result, metadata={RESIZE_INPUT_KEY: str(image.name)} if self.operator.is_listed else {})


@singledispatch
def lowering_of(operator: MarkedOperator, node: ir.Node, context: Context) -> Lowering:
    """Choose the form of a marked node."""
    raise NotImplementedError(f"there is no lowering for {type(operator).__name__}")


@lowering_of.register
def _of_resize(operator: MarkedResize, node: ir.Node, context: Context) -> Lowering:
    with located(str(operator.location) or operator.call):
        chosen = plan(operator.resize, context.target, context.opset, is_in_branch=is_in_branch(node, context.graph))
    if context.folds_constants and _may_fold(operator) and (constant := constant_of(node.inputs[0])) is not None:
        return _Folded(operator, node, constant)
    return _Planned(operator, node, chosen, operator.fault or chosen.reason)


@lowering_of.register
def _of_sound_resize(operator: SoundResize, node: ir.Node, context: Context) -> Lowering:
    return _Kept(operator, node, context.target)


@lowering_of.register
def _of_crop_and_resize(operator: MarkedCropAndResize, node: ir.Node, context: Context) -> Lowering:
    return _PerBox(operator, node)


@lowering_of.register
def _of_max_pool(operator: MarkedMaxPool, node: ir.Node, context: Context) -> Lowering:
    return _Maxima(operator, node)


@dataclass(frozen=True)
class _Planned(Lowering):
    """The steps of a plan."""

    plan: Plan
    reason: str

    def decision(self) -> Decision:
        decision = self._decided(self.plan.form, self.reason)
        if not self.plan.levels_off:
            return decision
        notes = (*decision.notes, "within one level of the source, not bit for bit")
        return replace(decision, notes=notes, levels_off=self.plan.levels_off)

    def write(self, builder: NodeBuilder) -> None:
        image, native = self._image(builder), self.plan.native
        is_cubic = native is not None and native.settings.mode == "cubic"
        if is_cubic and self.operator.resize.input.rank == 4 and _follows_transpose(image.value):
            image = transpose_barrier(image)
        self._replace(_left_wide(emit(self.plan, image, self._operands(builder)), self.node.outputs[0]))


@dataclass(frozen=True)
class _Folded(Lowering):
    """A Constant, for a resize of a constant."""

    constant: np.ndarray

    def decision(self) -> Decision:
        return self._decided("Constant", "its input is a constant, so it is worked out now")

    def write(self, builder: NodeBuilder) -> None:
        replace_node(self.node, builder.constant(self.operator.resize.apply(self.constant)), metadata={FOLDED_KEY: "1"})


@dataclass(frozen=True)
class _Kept(Lowering):
    """The node as it is."""

    target: Target

    def decision(self) -> Decision:
        return self._decided("kept", f"{self.target} computes it as it is meant")

    def write(self, builder: NodeBuilder) -> None:
        pass


class _PerBox(Lowering):
    """A table for each box, applied in a single Gather."""

    def decision(self) -> Decision:
        return self._decided("Gather + weighted sum", "each box has a table of its own")

    def write(self, builder: NodeBuilder) -> None:
        inputs = [self._image(builder), self._input(builder, 1, np.float32), self._input(builder, 2, np.int32)]
        self._replace(crop_and_resize(self.operator.resize, inputs, self._operands(builder)))


class _Maxima(Lowering):
    """The largest element of each window."""

    def decision(self) -> Decision:
        return self._decided("Gather + ReduceMax", "it has the windows of an area resize")

    def write(self, builder: NodeBuilder) -> None:
        self._replace(adaptive_max_pool(self.operator.resize, self._image(builder), self._operands(builder)))


def _may_fold(operator: MarkedResize) -> bool:
    """Whether the resize could be worked out now, if its input is a constant."""
    resize = operator.resize
    if operator.operands or not (resize.input.dtype.is_float and resize.input.is_fixed):
        return False
    before, after = (math.prod(spec.shape_at({})) for spec in (resize.input, resize.output))
    return after <= max(before, _MOST_FOLDED)


def _follows_transpose(value: ir.Value) -> bool:
    """Whether ONNX Runtime's optimiser could move a Transpose down to this value."""
    nodes = {value.producer()}
    for _ in range(_DEEPEST_TRANSPOSE):
        passable = [node for node in nodes if node is not None and node.op_type not in _LAYOUT_BARRIERS]
        if any(node.op_type == "Transpose" for node in passable):
            return True
        nodes = {earlier for node in passable for earlier in node.predecessors()}
    return False


def _left_wide(result: Tensor, old: ir.Value) -> Tensor:
    """The result from before its Cast to uint8, if it is only cast again. TensorRT allows no uint8 between layers."""
    last = result.value.producer()
    if last is None or last.op_type != "Cast" or result.dtype != np.uint8 or last.inputs[0] is None:
        return result
    if old.is_graph_output() or any(reader.op_type != "Cast" for reader in old.consumers()):
        return result
    # The replacement takes over the old value's type.
    old.type = last.inputs[0].type
    return result.builder.tensor(last.inputs[0])
