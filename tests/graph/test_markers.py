import onnx_ir as ir
import pytest
from onnx_ir.passes.common import InlinePass

from halfpixel.convert.passes.base import Log
from halfpixel.convert.passes.declare_shapes import DeclareShapesPass
from halfpixel.convert.passes.lower_markers import LowerMarkersPass
from halfpixel.graph import markers
from halfpixel.graph.operators import MarkedResize
from halfpixel.mappings.descriptors import parse_descriptor
from halfpixel.runtimes.targets import TENSORRT
from halfpixel.shapes.declaration import Declaration
from tests.support import ANTIALIAS, parsed

RESIZE = MarkedResize(parse_descriptor(ANTIALIAS).resize(), "a call")
IN_A_FUNCTION = """g (float[1,3,37,37] x) => (float[1,3,30,30] y) { y = theirs.Shrink(x) }
    <domain: "theirs", opset_import: ["": 18]> Shrink (a) => (b) { b = halfpixel.Marker(a) }"""


def test_mark_imports_its_domain_and_outlives_cloning_and_inlining():
    model = ir.from_proto(parsed(IN_A_FUNCTION))
    (function,) = model.functions.values()
    markers.mark(model, function[0], RESIZE)
    copy = InlinePass()(model.clone()).model
    assert markers.marked(copy) == {copy.graph[0]: RESIZE}
    assert copy.opset_imports[markers.DOMAIN] == 1


def test_ledger_carries_calls_through_a_saved_model():
    model = ir.from_proto(parsed("g (float[4] x) => (float[4] z) { y = Relu(x) z = Relu(y) }"))
    ledger = markers.Ledger()
    ledger.enter(model.graph[1], "second")
    ledger.enter(model.graph[0], "first")
    found = ledger.collect(ir.from_proto(ir.to_proto(model)))
    assert [(node.outputs[0].name, call) for node, call in found] == [("y", "first"), ("z", "second")]


def test_pass_refuses_a_model_that_is_not_as_it_needs():
    model = ir.from_proto(parsed("g (float[1,3,37,37] x) => (float[1,3,30,30] y) { y = halfpixel.Marker(x) }"))
    lower, declare = (
        LowerMarkersPass(TENSORRT, Log(), folds_constants=True),
        DeclareShapesPass(Declaration({}), renames_lengths=False),
    )
    with pytest.raises(ir.passes.PreconditionError, match="resizes_are_marked"):
        lower(model)
    markers.mark(model, model.graph[0], RESIZE)
    with pytest.raises(ir.passes.PreconditionError, match="markers_are_lowered"):
        declare(model)
    assert list(declare(lower(model)).model.opset_imports) == [""]
