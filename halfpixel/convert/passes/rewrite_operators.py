"""Replace each node that the target lacks with operators that it has."""

from collections.abc import Iterable, Iterator

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, RemoveUnusedOpsetsPass

from halfpixel.convert.decisions import Rewrite
from halfpixel.convert.passes.base import Log, Pass
from halfpixel.convert.rewrites.base import Match, NoFormError, Rule
from halfpixel.convert.rewrites.catalogue import RULES
from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.editing import discard, inlined, remove_unused, replace_node
from halfpixel.graph.inferred import InferredShapes
from halfpixel.graph.metadata import MODULE_KEY, REWRITTEN_KEY, location_of, module_path
from halfpixel.graph.tensor import RANGE_OPSET, Tensor
from halfpixel.graph.traversal import all_nodes
from halfpixel.graph.values import label, names_in
from halfpixel.runtimes.targets import Target
from halfpixel.shapes.declaration import Declaration

_OPERATORS = {operator for rule in RULES for operator in rule.operators}


class RewriteOperatorsPass(Pass):
    """Apply the rules of `rewrites/`, and enter each rewrite in the log. A node without a form stays, with a note.

    Args:
        target: Where the graph will run.
        declaration: The inputs' sizes.
        log: Where to enter the rewrites.
        trusts_shapes: Whether the inner shapes that the model states are right.
    """

    def __init__(self, target: Target, declaration: Declaration, log: Log, *, trusts_shapes: bool) -> None:
        self._target = target
        self._declaration = declaration
        self._log = log
        self._trusts_shapes = trusts_shapes

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        candidates = [node for node in all_nodes(model) if self._is_candidate(node, model)]
        if not candidates:
            return ir.passes.PassResult(model, modified=False)
        # A function's nodes have other shapes at each call. A file keeps its functions if none needs a rewrite.
        if not set(candidates) <= set(model.graph.all_nodes()) and any(self._matches(inlined(model))):
            InlinePass()(model)

        start, modified = len(self._log.rewrites), False
        for match, rule in self._matches(model):
            modified |= self._rewrite(match, rule)
        self._log.rewrites[start:] = reversed(self._log.rewrites[start:])
        if any(node.domain for node in candidates):
            RemoveUnusedOpsetsPass()(model)
        return ir.passes.PassResult(model, modified=modified)

    def _is_candidate(self, node: ir.Node, model: ir.Model) -> bool:
        if node.op_type not in _OPERATORS or node.domain != ("com.microsoft" if node.op_type == "Inverse" else ""):
            return False
        # PyTorch's translations write DeformConv into an opset that has none.
        is_too_new = not node.domain and not onnx.defs.has(node.op_type, model.opset_imports[""])
        return is_too_new or not self._target.has_every_operator

    def _matches(self, model: ir.Model) -> Iterator[tuple[Match, Rule]]:
        """From the outputs back, so that each rule sees the nodes in front of its own as they were."""
        largest = self._declaration.largest()
        inputs = {name: spec.shape_at(largest) for name, spec in self._declaration.specs.items()}
        shapes, taken = InferredShapes(model, inputs, trusts_stated=self._trusts_shapes), names_in(all_nodes(model))
        nodes = list(model.graph.all_nodes())
        present = {node.op_type for node in nodes}
        rules = [rule for rule in RULES if present.issuperset(rule.behind)]
        for node in reversed(nodes):
            if node.graph is None or not self._is_candidate(node, model):
                continue
            builder = NodeBuilder(label(node), model.opset_imports[""], has_float64=True, taken=taken)
            match = Match(node, shapes, builder)
            rule = next(_applying(match, rules), None)
            if rule is None:
                discard(builder.nodes)
            else:
                yield match, rule

    def _rewrite(self, match: Match, rule: Rule) -> bool:
        node, builder = match.node, match.builder
        reason, notes = rule.reason.format(node.op_type), (rule.cost,) if rule.cost else ()
        rewrite = Rewrite(label(node), location_of(node), node.op_type, rule.form, reason, notes)
        try:
            if builder.opset < RANGE_OPSET:
                raise NoFormError(f"that needs opset {RANGE_OPSET} or later")
            written = rule.write(match)
        except NoFormError as error:
            discard(builder.nodes)
            self._log.notes.append(f"{rewrite.where}: {rewrite.reason}, and this one can't be rewritten: {error}")
            return False

        results = [written] if isinstance(written, Tensor) else written
        # NumPy widens bfloat16 beside a number.
        results = [
            y.astype(old.dtype.numpy()) if old.dtype else y for y, old in zip(results, node.outputs, strict=False)
        ]
        for new in builder.nodes:
            new.metadata_props[REWRITTEN_KEY] = label(node)
            if path := module_path(node):
                new.metadata_props[MODULE_KEY] = path
        inputs = list(node.inputs)
        for value in filter(None, inputs):
            # ONNX Runtime would put a stale shape in the place of the new nodes' Shape.
            if value.producer() and not (self._trusts_shapes or value.is_graph_output()):
                value.shape = None
        replace_node(node, *results)
        remove_unused(inputs)
        if rule.is_listed:
            self._log.rewrites.append(rewrite)
        return True


def _applying(match: Match, rules: Iterable[Rule]) -> Iterator[Rule]:
    for rule in rules:
        try:
            if match.node.op_type in rule.operators and rule.applies(match):
                yield rule
        except NoFormError:
            # Too little is known to say that the node needs it. TensorRT's parser will tell.
            continue
