"""Raise an old file's opset, where a table for varying sizes needs Range."""

import onnx_ir as ir
from onnx import version_converter

from halfpixel.convert.passes.base import Log, Pass, resizes_are_marked
from halfpixel.errors import failing_as
from halfpixel.graph import markers, onnx_files
from halfpixel.graph.operators import MarkedOperator, MarkedResize, SoundResize
from halfpixel.graph.tensor import RANGE_OPSET


class RaiseOpsetPass(Pass):
    """Give a new model in opset 11 if some resize needs that, and else a copy of the one that is given.

    ONNX's converter would change what a resize means, so it sees only placeholders, and all of them are written anew.
    """

    needs = (resizes_are_marked,)
    gives = (resizes_are_marked,)

    def __init__(self, log: Log) -> None:
        self._log = log

    @property
    def in_place(self) -> bool:
        return False

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        old, marked = model.opset_imports[""], markers.marked(model)
        if old >= RANGE_OPSET or not any(map(_needs_computed_table, marked.values())):
            return ir.passes.PassResult(model.clone(), modified=False)

        ledger = markers.Ledger[MarkedOperator]()
        for node, operator in marked.items():
            if isinstance(operator, SoundResize):
                operator = MarkedResize(**vars(operator))
            ledger.enter(node, operator)
            markers.mark(model, node, operator)
        need = f"a resize of varying size needs opset {RANGE_OPSET}"
        with failing_as(f"{need}, and the file can't be upgraded from {old}"):
            model = ir.from_proto(version_converter.convert_version(onnx_files.to_proto(model), RANGE_OPSET))
        for node, operator in ledger.collect(model):
            markers.mark(model, node, operator)
        self._log.notes.append(f"the opset rose from {old} to {RANGE_OPSET}, which a resize of varying size needs")
        return ir.passes.PassResult(model, modified=True)


def _needs_computed_table(operator: MarkedOperator) -> bool:
    return not isinstance(operator, SoundResize) and len(operator.resize.tables()) < len(operator.resize.axes)
