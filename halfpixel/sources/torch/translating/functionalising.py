"""Turn a trace's calls into steps without writes in place, and drop the steps that no output needs.

A write gives its target a new version. If the target is a view, its base gets a new version too, and each other view
of that base is taken again when it is next read.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from halfpixel.graph.operators import Location
from halfpixel.sizes.formulas import is_data_dependent
from halfpixel.sources.torch.aten.steps import OperatorStep, ResizeStep, WriteStep
from halfpixel.sources.torch.functions import Function
from halfpixel.sources.torch.internals.dispatch import Operator, bound_arguments
from halfpixel.sources.torch.tracing.calls import Body, Call
from halfpixel.sources.torch.trees import Leaf, leaves_of, map_leaves
from halfpixel.sources.torch.values import Operand, TensorMeta, Value, is_operand, meta_of

aten = torch.ops.aten


@dataclass(frozen=True)
class ControlFlowStep:
    """`torch.cond` or `torch.while_loop`, whose `args` have a `Program` for each function."""

    function: Function
    args: tuple[Any, ...]
    result: Any


PureStep = OperatorStep | ResizeStep | ControlFlowStep


@dataclass(frozen=True, eq=False)
class Program(Leaf):
    """Steps in which each value is made once, each with the place in the model that it comes from."""

    inputs: Sequence[Value]
    steps: Sequence[tuple[PureStep, Location]]
    outputs: Sequence[Operand]


def functionalise(inputs: Sequence[Value], calls: Sequence[Call], result: Any) -> Program:
    return _Functionaliser().program(inputs, calls, result)


class _Functionaliser:
    def __init__(self) -> None:
        self._steps: list[tuple[PureStep, Location]] = []
        self._location = Location()
        # All by `id`. Each value of the trace, with that of the step which made it.
        self._made_as: dict[int, Operand] = {}
        # What each tensor holds now.
        self._versions: dict[int, Operand] = {}
        # The step that takes each view, and the version of its base from which it was last taken.
        self._views: dict[int, tuple[OperatorStep, Operand]] = {}
        self._held: list[Operand] = []

    def program(self, inputs: Sequence[Value], calls: Sequence[Call], result: Any) -> Program:
        outer, self._steps = self._steps, []
        for call in calls:
            self._location = call.location
            self._add_call(call)
        outputs = [self._read(self._tensor(leaf)) for leaf in leaves_of(result).values() if is_operand(leaf)]
        steps, self._steps = self._steps, outer
        return Program(inputs, _needed(steps, outputs), outputs)

    def _tensor(self, operand: Operand) -> Operand:
        return self._made_as.get(id(operand), operand)

    def _add_call(self, call: Call) -> None:
        if call.expansion is None:
            self._add_control_flow(call)
            return
        # The calls that share an expansion each get values of their own.
        own: dict[Value, Operand] = dict(zip(call.expansion.inputs, map(self._tensor, call.operands), strict=True))

        def instance(leaf: Any) -> Any:
            if isinstance(leaf, Value) and leaf not in own:
                own[leaf] = Value(leaf.meta, None if leaf.base is None else instance(leaf.base))
                self._held.append(own[leaf])
            return own[leaf] if isinstance(leaf, Value) else leaf

        for step in call.expansion.steps:
            self._add_step(map_leaves(instance, step))
        made = leaves_of(map_leaves(instance, call.expansion.result))
        self._made_as |= {id(leaf): made[key] for key, leaf in leaves_of(call.result).items() if is_operand(leaf)}

    def _add_control_flow(self, call: Call) -> None:
        # A view that a body took anew would not exist outside it.
        for step, _ in list(self._views.values()):
            self._read(step.result)

        def argument(leaf: Any) -> Any:
            if isinstance(leaf, Body):
                return self.program(leaf.inputs, leaf.calls, leaf.result)
            return self._read(self._tensor(leaf)) if is_operand(leaf) else leaf

        args = map_leaves(argument, call.arguments[0])
        self._steps.append((ControlFlowStep(call.function, args, call.result), call.location))

    def _add_step(self, step: OperatorStep | ResizeStep | WriteStep) -> None:
        match step:
            case WriteStep():
                self._write(step.target, self._read(step.source))
            case ResizeStep():
                self._steps.append((replace(step, input=self._read(step.input)), self._location))
            case OperatorStep(operator=aten.alias.default):
                self._versions[id(step.result)] = self._read(step.result.base)
                self._views[id(step.result)] = step, self._versions[id(step.result)]
            case OperatorStep():
                arguments = map_leaves(lambda leaf: self._read(leaf) if is_operand(leaf) else leaf, step.arguments)
                self._steps.append((replace(step, arguments=arguments), self._location))
                if isinstance(step.result, Value) and step.result.base is not None:
                    self._views[id(step.result)] = step, arguments[0][0]

    def _read(self, tensor: Any) -> Any:
        """The version of a tensor that has its values now."""
        if id(tensor) in self._views:
            step, taken_from = self._views[id(tensor)]
            base = self._read(tensor.base)
            if base is not taken_from:
                self._views[id(tensor)] = step, base
                self._versions[id(tensor)] = self._applied(step, base, tensor.meta)
        return self._versions.get(id(tensor), tensor)

    def _write(self, tensor: Any, values: Operand) -> None:
        if id(tensor) in self._views:
            step, _ = self._views[id(tensor)]
            self._write(tensor.base, self._written_back(step, self._read(tensor.base), values))
            self._views[id(tensor)] = step, self._read(tensor.base)
        self._versions[id(tensor)] = values

    def _written_back(self, view: OperatorStep, base: Operand, values: Operand) -> Operand:
        """The base with these values in the place of the view."""
        meta, operator = meta_of(base), view.operator
        settings = list(bound_arguments(operator, *view.arguments).values())[1:]
        if operator in (aten.transpose.int, aten.t.default):
            return self._add(operator, meta, values, *settings)
        if operator is aten.permute.default:
            order = [axis % len(meta.shape) for axis in settings[0]]
            return self._add(operator, meta, values, [order.index(axis) for axis in range(len(order))])
        if operator in (aten.alias.default, aten.slice.Tensor) and meta_of(values).shape == meta.shape:
            return values
        if operator in (aten.view.default, aten.squeeze.dim, aten.unsqueeze.default):
            return self._add(aten.view.default, meta, values, list(meta.shape))
        if operator is aten.slice.Tensor:
            return self._add(aten.slice_scatter.default, meta, base, values, *settings)
        if operator is aten.select.int:
            return self._add(aten.select_scatter.default, meta, base, values, *settings)
        return self._scattered(view, base, values)

    def _scattered(self, view: OperatorStep, base: Operand, values: Operand) -> Operand:
        """For any other view, such as a diagonal: the same view of the base's positions says where its values go."""
        meta, viewed = meta_of(base), meta_of(values)
        whole = TensorMeta.dense(meta.shape, torch.int64, meta.device)
        positions = self._add(aten.arange.start_step, _flat(whole), 0, math.prod(meta.shape), 1)
        positions = self._applied(
            view, self._add(aten.view.default, whole, positions, list(meta.shape)), whole.resized(viewed.shape)
        )
        target, index, source = (
            self._add(aten.view.default, _flat(meta_of(x)), x, [-1]) for x in (base, positions, values)
        )
        scattered = self._add(aten.scatter.src, _flat(meta), target, 0, index, source)
        return self._add(aten.view.default, meta, scattered, list(meta.shape))

    def _applied(self, view: OperatorStep, base: Operand, meta: TensorMeta) -> Value:
        """The same view of another tensor."""
        return self._add(view.operator, meta, base, *view.arguments[0][1:], **view.arguments[1])

    def _add(self, operator: Operator, meta: TensorMeta, *args: Any, **kwargs: Any) -> Value:
        result = Value(meta)
        self._steps.append((OperatorStep(operator, (args, kwargs), result), self._location))
        return result


def _flat(meta: TensorMeta) -> TensorMeta:
    return meta.resized([math.prod(meta.shape)])


def _needed(steps: Sequence[tuple[PureStep, Location]], outputs: Sequence[Operand]) -> list[tuple[PureStep, Location]]:
    """The steps that the outputs depend on. A number that is read from a tensor counts as needed."""
    needed, kept = set(map(id, outputs)), []
    for step, location in reversed(steps):
        results = list(leaves_of(step.result).values())
        numbers = [n for result in results for n in (result.meta.shape if isinstance(result, Value) else [result])]
        if not needed.isdisjoint(map(id, results)) or any(map(is_data_dependent, numbers)):
            kept.append((step, location))
            needed.update(_read_by(step))
    return kept[::-1]


def _read_by(step: PureStep) -> set[int]:
    read = set()
    for leaf in leaves_of(step).values():
        read.add(id(leaf))
        if isinstance(leaf, Program):
            read.update(map(id, leaf.outputs), *(_read_by(inner) for inner, _ in leaf.steps))
    return read
