"""Replace each marked node with the nodes of its form."""

import onnx_ir as ir

from halfpixel.convert.lowering import Context, lowering_of
from halfpixel.convert.passes.base import Log, Pass, markers_are_lowered, resizes_are_marked
from halfpixel.errors import located
from halfpixel.graph import markers
from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.traversal import all_nodes
from halfpixel.graph.values import label, names_in
from halfpixel.runtimes.targets import Target


class LowerMarkersPass(Pass):
    """Choose a form for each marked operator, write it, and enter the decision in the log."""

    needs = (resizes_are_marked,)
    gives = (markers_are_lowered,)

    def __init__(self, target: Target, log: Log, *, folds_constants: bool) -> None:
        self._target = target
        self._log = log
        self._folds_constants = folds_constants

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        context = Context(self._target, model.graph, model.opset_imports[""], self._folds_constants)
        marked, taken = markers.marked(model), names_in(all_nodes(model))
        for node, operator in marked.items():
            lowering = lowering_of(operator, node, context)
            if operator.is_listed:
                self._log.decisions.append(lowering.decision())
            prefix = node.name or "resize"
            has_if = self._target.has_nested_if or node.graph is model.graph or not operator.resize.input.dtype.is_float
            builder = NodeBuilder(
                prefix, context.opset, has_float64=self._target.has_float64, has_if=has_if, taken=taken
            )
            with located(str(operator.location) or label(node)):
                lowering.write(builder)
        markers.clear(model)
        return ir.passes.PassResult(model, modified=bool(marked))
