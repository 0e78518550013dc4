"""The few translations that are ours. They write what the rewrites on ONNX look for."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import onnx_ir as ir
import torch

from halfpixel.sources.torch import own_operators
from halfpixel.sources.torch.aten.steps import OperatorStep
from halfpixel.sources.torch.functions import name_of
from halfpixel.sources.torch.internals.dispatch import bound_arguments
from halfpixel.sources.torch.internals.torchlib import NodeRecorder
from halfpixel.sources.torch.trees import leaves_of
from halfpixel.sources.torch.values import meta_of

aten = torch.ops.aten


def own_translation(step: OperatorStep) -> Callable[..., Any] | None:
    """A function of the recorder, its nodes so far and the step's arguments, if the step has one of ours."""
    if step.operator is aten.linalg_inv.default:
        return _inverse
    if step.operator in (own_operators.network_output, own_operators.nms):
        return partial(_placeholder, step)
    if step.operator not in (aten.index.Tensor, aten.index_put.default):
        return None
    first = step.arguments[0][1][0]
    if first is None or meta_of(first).dtype is not torch.bool:
        return None
    return _select if step.operator is aten.index.Tensor else _assign


def with_axis_of_parts(step: OperatorStep) -> OperatorStep | None:
    """The same step for real tensors, if it can take a complex tensor's last axis of two for one like any other."""
    args, kwargs = step.arguments
    if step.operator is aten.unsqueeze.default:
        return replace(step, arguments=((args[0], args[1] % len(step.result.meta.shape)), kwargs))
    if step.operator is aten.expand.default:
        return replace(step, arguments=((args[0], [*args[1], 2]), kwargs))
    # These are recorded with an axis that counts from the front.
    return step if step.operator in (aten.select.int, aten.select_scatter.default, aten.slice_scatter.default) else None


def _inverse(recorder: NodeRecorder, nodes: list[ir.Node], x: ir.Value) -> Any:
    nodes.append(ir.node("Inverse", [x], domain="com.microsoft", outputs=[recorder.value()]))
    return nodes[-1].outputs


def _placeholder(step: OperatorStep, recorder: NodeRecorder, nodes: list[ir.Node], *args: Any) -> Any:
    """A node of the operator's name. What is no tensor is an attribute in text, which keeps all of a float64."""
    given = bound_arguments(step.operator, args, {})
    inputs = [x for x in given.values() if isinstance(x, ir.Value)]
    attributes = {name: str(x) for name, x in given.items() if not isinstance(x, ir.Value)}
    outputs = [recorder.value() for _ in leaves_of(step.result)]
    nodes.append(ir.node(name_of(step.operator), inputs, attributes, domain=own_operators.DOMAIN, outputs=outputs))
    return outputs


def _positions(op: Any, masks: list[ir.Value]) -> Any:
    return op.Transpose(op.NonZero(masks[0]), perm=[1, 0])


def _select(recorder: NodeRecorder, nodes: list[ir.Node], x: ir.Value, masks: list[ir.Value]) -> Any:
    return recorder.op.GatherND(x, _positions(recorder.op, masks))


def _assign(
    recorder: NodeRecorder, nodes: list[ir.Node], x: ir.Value, masks: list[ir.Value], values: ir.Value, adds: bool
) -> Any:
    op, positions = recorder.op, _positions(recorder.op, masks)
    shape = op.Concat(op.Shape(positions, end=1), op.Shape(x, start=len(masks[0].shape or ())), axis=0)
    return op.ScatterND(x, positions, op.Expand(values, shape), reduction="add" if adds else "none")
