"""Replace each marked resize with the nodes of its plan."""

import math
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from halfpixel.convert.decisions import Decision
from halfpixel.convert.emitting.forms import emit
from halfpixel.convert.emitting.native import transpose_barrier
from halfpixel.convert.planning.plan import Plan
from halfpixel.convert.planning.planner import plan
from halfpixel.errors import located
from halfpixel.graph import markers
from halfpixel.graph.builder import NodeBuilder, Tensor
from halfpixel.graph.constants import constant_of
from halfpixel.graph.metadata import FOLDED_KEY, RESIZE_INPUT_KEY
from halfpixel.graph.operators import MarkedResize
from halfpixel.graph.traversal import all_nodes
from halfpixel.graph.values import label, names_in
from halfpixel.runtimes.targets import Target
from halfpixel.sources.export import Export

# A folded resize is stored in the file, so one that grows a constant past this is computed instead.
_MOST_FOLDED = 1 << 22
_LAYOUT_BARRIERS = ("Conv", "ConvTranspose", "MatMul", "Reshape", "Shape")
_DEEPEST_TRANSPOSE = 12
_WITHIN_ONE_LEVEL = "within one level of the source, not bit for bit"


def decide(export: Export, target: Target) -> list[Decision]:
    return [_decision(export, node, site, target) for node, site in export.sites.items()]


def lower(export: Export, target: Target) -> list[Decision]:
    decisions = decide(export, target)
    model = export.model
    taken = names_in(all_nodes(model))
    for node, site in export.sites.items():
        if site.kept_because:
            continue
        builder = NodeBuilder(
            node.name or "resize", model.opset_imports[""], has_float64=target.has_float64, taken=taken
        )
        if (constant := _foldable(export, node, site)) is not None:
            result, hints = builder.constant(site.resize.apply(constant)), {FOLDED_KEY: "1"}
        else:
            with located(str(site.location) or label(node)):
                result = _written(builder, export, node, site, target)
            hints = {RESIZE_INPUT_KEY: str(node.inputs[0] and node.inputs[0].name)}
        _replace(node, builder, result, hints)
    model.opset_imports.pop(markers.MARKER_DOMAIN, None)
    return decisions


def _written(builder: NodeBuilder, export: Export, node: ir.Node, site: MarkedResize, target: Target) -> Tensor:
    x, *others = (value for value in node.inputs if value is not None)
    image = builder.tensor(x, None if x.dtype else site.resize.input.dtype.numpy)
    if site.per_box:
        types = (np.float32, np.int32)
        return site.per_box(site.resize, [image, *map(builder.tensor, others, types)], _operands(builder, node, site))
    chosen = _plan(export, site, target)
    is_cubic = chosen.native is not None and chosen.native.settings.mode == "cubic"
    if is_cubic and site.resize.input.rank == 4 and _follows_transpose(x):
        image = transpose_barrier(image)
    return emit(chosen, image, _operands(builder, node, site))


def _follows_transpose(value: ir.Value | None, depth: int = 0) -> bool:
    node = None if value is None else value.producer()
    if node is None or node.op_type in _LAYOUT_BARRIERS or depth > _DEEPEST_TRANSPOSE:
        return False
    return node.op_type == "Transpose" or any(_follows_transpose(given, depth + 1) for given in node.inputs)


def _plan(export: Export, site: MarkedResize, target: Target) -> Plan:
    with located(str(site.location) or site.call):
        return plan(site.resize, target, export.model.opset_imports[""])


def _decision(export: Export, node: ir.Node, site: MarkedResize, target: Target) -> Decision:
    resize, reason = site.resize, site.kept_because or ""
    decision = Decision(
        label(node), site.location, site.call, "kept", reason, resize, resize.notes, descriptor=site.descriptor
    )
    if site.kept_because:
        return decision
    if site.per_box:
        return replace(decision, form="Gather + weighted sum", reason="each box has a table of its own")
    chosen = _plan(export, site, target)
    if _foldable(export, node, site) is not None:
        return replace(decision, form="Constant", reason="its input is a constant, so it is worked out now")
    notes = decision.notes + (_WITHIN_ONE_LEVEL,) * chosen.levels_off
    return replace(
        decision, form=chosen.form, reason=site.fault or chosen.reason, notes=notes, levels_off=chosen.levels_off
    )


def _foldable(export: Export, node: ir.Node, site: MarkedResize) -> np.ndarray | None:
    resize = site.resize
    if export.is_repair or site.operands or site.per_box or not (resize.input.dtype.is_float and resize.input.is_fixed):
        return None
    sizes = [math.prod(spec.shape_at({})) for spec in (resize.input, resize.output)]
    return constant_of(node.inputs[0]) if sizes[1] <= max(sizes[0], _MOST_FOLDED) else None


def _operands(builder: NodeBuilder, node: ir.Node, site: MarkedResize) -> list[Tensor]:
    operands = []
    for operand_input in site.operands:
        value = node.inputs[operand_input.position]
        assert value is not None
        tensor = builder.tensor(value, operand_input.dtype.numpy)
        operands.append(
            tensor if operand_input.element is None else builder.op("Gather", tensor, np.int64(operand_input.element))
        )
    return operands


def _replace(node: ir.Node, builder: NodeBuilder, result: Tensor, hints: dict[str, str]) -> None:
    """The last new node takes over the old one's name, output and metadata."""
    assert node.graph is not None
    old = node.outputs[0]
    last = result.value.producer()
    if last is not None and _only_widened(last, old):
        result = builder.tensor(last.inputs[0])  # type: ignore[arg-type]
        last, old.type = result.value.producer(), result.value.type
    if last is None or last not in builder.nodes:
        result = builder.node("Identity", [result.value], result.dtype)
        last = builder.nodes[-1]
    needed = _needed(builder.nodes, last)
    last.name, last.doc_string = node.name, node.doc_string
    last.metadata_props.update(node.metadata_props | hints)
    result.value.name, result.value.shape, result.value.doc_string = old.name, old.shape, old.doc_string
    result.value.metadata_props.update(old.metadata_props)
    ir.convenience.replace_nodes_and_values(node.graph, node, [node], needed, [old], [result.value])


def _only_widened(last: ir.Node, old: ir.Value) -> bool:
    """TensorRT allows no uint8 between layers, so a result that is only cast again is left wide."""
    narrows = last.op_type == "Cast" and last.outputs[0].dtype == ir.DataType.UINT8
    return narrows and not old.is_graph_output() and all(user.op_type == "Cast" for user in old.consumers())


def _needed(nodes: list[ir.Node], last: ir.Node) -> list[ir.Node]:
    """Without the nodes whose results nothing reads."""
    needed = []
    for node in reversed(nodes):
        if node is last or any(output.uses() for output in node.outputs):
            needed.append(node)
        else:
            for position in range(len(node.inputs)):
                node.replace_input_with(position, None)
    return needed[::-1]
