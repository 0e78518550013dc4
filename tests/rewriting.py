"""What the tests of the rewrites share. The oracle is the original operator, in ONNX Runtime."""

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator

import halfpixel
from tests.support import assert_close, onnx_model, run


def one_node(op_type, inputs, ranks, *, constants=None, opset=20, order=None, **attributes):
    """A file whose inputs have these examples' types and ranks, and varying lengths. `ranks` has each output's."""

    def end(dtype, dims):
        return helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), list(dims)

    outputs = {f"y{i}": end(dtype, [None] * rank) for i, (dtype, rank) in enumerate(ranks)}
    node = helper.make_node(op_type, order or [*inputs, *(constants or ())], outputs, "it", **attributes)
    return onnx_model([node], {name: end(*each) for name, each in inputs.items()}, outputs, constants, opset)


def rewritten(model, trials, *, shapes=None, gone=(), tolerance=1e-5, by_reference=False):
    """The converted file gives what the original does on each trial. With `shapes`, it builds too."""
    result = halfpixel.to_onnx(model, shapes=shapes)
    onnx.checker.check_model(result.model, full_check=True)
    assert not any("can't be rewritten" in note for note in result.notes)
    assert not {node.op_type for node in result.graph.graph.all_nodes()} & set(gone)
    assert result.model.graph.node != model.graph.node
    assert not halfpixel.to_onnx(result.model, shapes=shapes).rewrites
    assert onnx.TensorProto.DOUBLE not in {y.dtype for node in result.graph.graph.all_nodes() for y in node.outputs}
    names = [value.name for value in model.graph.input]
    for trial in trials:
        feeds = dict(zip(names, trial, strict=True))
        wanted = ReferenceEvaluator(model).run(None, feeds) if by_reference else as_list(run(model, *trial))
        for found, right in zip(as_list(run(result, *trial)), wanted, strict=True):
            largest = np.abs(right[np.isfinite(right)]).max(initial=1) if right.dtype.kind == "f" else 0
            assert_close(found, right, tolerance * largest, [np.shape(x) for x in trial])
    if shapes:
        halfpixel.to_tensorrt(result)
    return result


def as_list(outputs):
    return outputs if isinstance(outputs, list) else [outputs]


def normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)
