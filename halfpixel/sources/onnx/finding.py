"""Read every resize in a file, in subgraphs and functions too, without changing the file.

Shapes and constants are read from a copy of the model, with its functions inlined and its shapes inferred anew.
"""

from collections import defaultdict

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, ShapeInferencePass

from halfpixel.errors import failing_as, located
from halfpixel.graph.traversal import all_nodes, is_resize
from halfpixel.graph.values import label
from halfpixel.resize.sizes import ByScale
from halfpixel.sources.onnx.reading import Reading, read

# On a node of the copy: the node of the file that it stands for.
_ORIGINAL_KEY = "halfpixel.original"


def read_resizes(model: ir.Model) -> dict[ir.Node, list[Reading]]:
    """Each Resize node that runs, in the model's order. One in a function has a reading for each call."""
    originals = list(filter(is_resize, all_nodes(model)))
    if not originals:
        return {}
    copy = model.clone()
    for node, original in zip(filter(is_resize, all_nodes(copy)), originals, strict=True):
        node.meta[_ORIGINAL_KEY] = original
    with failing_as("the model's functions can't be inlined"):
        InlinePass()(copy)
    _infer_shapes(copy)

    found = defaultdict(list)
    for node in list(filter(is_resize, copy.graph.all_nodes())):
        original = node.meta[_ORIGINAL_KEY]
        with located(f"node '{label(original)}'"):
            reading = read(node, copy.opset_imports[""])
        found[original].append(reading)
        if misjudged := _misjudged_axes(node, reading):
            _correct_scales(node, reading, misjudged)
            _infer_shapes(copy)
    return {node: found[node] for node in originals if node in found}


def _infer_shapes(model: ir.Model) -> None:
    """Infer the shapes anew, since those that a file states may be stale. A plugin's are all there is, and stay."""
    for node in model.graph.all_nodes():
        if node.domain == "":
            for value in node.outputs:
                value.shape = None
    ShapeInferencePass(check_type=False, strict_mode=False, data_prop=True)(model)


def _misjudged_axes(node: ir.Node, reading: Reading) -> dict[int, int]:
    """The true length of each axis that ONNX infers wrongly: it makes 10 × 0.7 six, and the runtimes seven."""
    resize, inferred = reading.resize, node.outputs[0].shape
    has_scales_input = any(isinstance(axis.size, ByScale) for axis in resize.axes) and "scales" not in node.attributes
    if inferred is None or not has_scales_input or reading.operands:
        return {}
    lengths = {axis: dim.size for axis, dim in enumerate(resize.output.dims) if dim.size}
    return {axis: n for axis, n in lengths.items() if isinstance(inferred[axis], int) and inferred[axis] != n}


def _correct_scales(node: ir.Node, reading: Reading, lengths: dict[int, int]) -> None:
    """Give the copy's node scales from which ONNX infers these lengths."""
    assert node.graph is not None
    resize = reading.resize
    scales = np.ones(resize.input.rank, np.float32)
    for axis in resize.axes:
        scales[axis.index] = getattr(axis.size, "factor", 1.0)
    for index, length in lengths.items():
        scales[index] = (length + 0.5) / resize.input.dims[index].smallest
    constant = ir.node("Constant", [], {"value": ir.tensor(scales)})
    node.graph.insert_before(node, constant)
    # Before opset 11 there is no `roi` in front of the scales.
    node.replace_input_with(min(2, len(node.inputs) - 1), constant.outputs[0])
    node.attributes.pop("axes", None)
