"""A resize's formula as nodes, for a resize whose own kernel is wrong or can't be reached.

It applies each table in the plainest way and in float64, and so shares neither a plan nor a form with the conversion.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from halfpixel.arrays import Array, cast
from halfpixel.graph.builder import NodeBuilder
from halfpixel.graph.editing import replace_node
from halfpixel.graph.metadata import RESIZE_INPUT_KEY
from halfpixel.graph.operators import OperandInput
from halfpixel.graph.tensor import Tensor
from halfpixel.graph.traversal import all_nodes
from halfpixel.graph.values import label, names_in
from halfpixel.resize.arithmetic import Floating
from halfpixel.resize.description import Resize
from halfpixel.resize.sizes import Lengths
from halfpixel.resize.tables import Table


def replace_with_formula(model: ir.Model, node: ir.Node, resize: Resize, operands: Sequence[OperandInput]) -> None:
    """Put the formula in the place of one of the model's nodes."""
    image, resize = node.inputs[0], resize.settled()
    assert image is not None
    builder = NodeBuilder(label(node), model.opset_imports[""], has_float64=True, taken=names_in(all_nodes(model)))
    x = builder.tensor(image, resize.input.dtype.numpy)
    shape = [np.int64(dim.size) if dim.size else builder.length(x, i) for i, dim in enumerate(resize.input.dims)]
    lengths = Lengths(shape, resize.input.dims, [operand.read(node, builder) for operand in operands])
    tables = {axis.index: axis.table(axis.extent(lengths)) for axis in resize.axes}

    y: Array = x.astype(np.float64)
    for index, table in tables.items():
        y = _applied(table, y, index, resize)
    for index, table in tables.items():
        if table.inside is not None:
            inside = _with_trailing_axes(builder, table.inside, 1, resize.input.rank - 1 - index)
            y = np.where(inside, y, resize.fill)
    replace_node(node, _in_output_type(y, resize), metadata={RESIZE_INPUT_KEY: str(image.name)})


def _applied(table: Table, x: Tensor, index: int, resize: Resize) -> Tensor:
    builder = x.builder
    # The axis becomes two: the outputs, and each one's taps.
    taps = builder.op("Gather", x, table.indices, axis=index)
    if not resize.only_copies:
        weights = cast(table.shared_weights(), np.float64)
        taps = taps * _with_trailing_axes(builder, weights, 2, resize.input.rank - 1 - index)
    return builder.along("ReduceSum", taps, [index + 1], keepdims=0)


def _with_trailing_axes(builder: NodeBuilder, array: Array, rank: int, count: int) -> Array:
    """An array of this rank with `count` more axes of length one, so that it broadcasts along an inner axis."""
    return builder.along("Unsqueeze", array, range(rank, rank + count)) if count else array


def _in_output_type(y: Array, resize: Resize) -> Tensor:
    dtype = resize.output.dtype
    if not (dtype.is_float or resize.only_copies):
        levels = np.iinfo(dtype.numpy)
        # The Cast truncates.
        truncates = isinstance(resize.arithmetic, Floating) and resize.arithmetic.truncates
        y = y if truncates else np.floor(y + 0.5)
        y = np.minimum(np.maximum(y, levels.min), levels.max)
    result: Tensor = y.astype(dtype.numpy)
    return result
