"""onnxscript's optimiser, as PyTorch's exporter runs it, but with each rule tried only where it can match."""

from typing import Any

import onnx_ir as ir
from onnx_ir.passes import common

from halfpixel.sources.private_api import private_api

with private_api("onnxscript", "its optimiser"):
    from onnxscript import optimizer, rewriter, version_converter
    from onnxscript.rewriter import _DEFAULT_REWRITE_RULES, onnx_fusions

_ROUNDS = 2


class _FilteredRule:
    """A rule that passes over the nodes of other operators at once. One that has two outputs would search the graph."""

    def __init__(self, rule: rewriter.RewriteRule) -> None:
        self._rule = rule
        with private_api("onnxscript", "its rewrite rules"):
            self._identifier = rule._target_pattern.output_nodes[0].op_identifier()

    def try_rewrite(self, model: ir.Model, graph: ir.Graph, node: ir.Node, **options: Any) -> Any:
        if self._identifier is not None and node.op_type != self._identifier[1]:
            return None
        # Its rules drop a scatter that reaches every row, even one that adds.
        if node.op_type == "ScatterND" and node.attributes.get_string("reduction", "none") != "none":
            return None
        return self._rule.try_rewrite(model, graph, node, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._rule, name)


def optimise(model: ir.Model, opset: int) -> None:
    """Bring the translations' nodes to the opset, fold constants, and fuse what onnxscript fuses."""
    common.InlinePass()(model)
    version_converter.convert_version(model, opset, fallback=True)
    rules = rewriter.RewriteRuleSet(list(map(_FilteredRule, _DEFAULT_REWRITE_RULES)))
    for _ in range(_ROUNDS):
        common.RemoveUnusedNodesPass()(model)
        optimizer.fold_constants(model, onnx_shape_inference=True)
        rules.apply_to_model(model)
    ir.passes.Sequential(
        common.RemoveUnusedNodesPass(),
        common.RemoveUnusedOpsetsPass(),
        common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        common.LiftSubgraphInitializersToMainGraphPass(),
        common.DeduplicateInitializersPass(),
        common.CommonSubexpressionEliminationPass(),
        common.OutputFixPass(),
        common.NameFixPass(),
    )(model)
    onnx_fusions.fuse(model)
