"""Operators that TensorRT takes on matrices, and not on vectors."""

import numpy as np

from halfpixel.convert.rewrites.base import Match, Rule
from halfpixel.graph.shaping import squeeze, unsqueeze
from halfpixel.graph.tensor import Tensor

# For each operator, which of its outputs are indices.
_GIVES_INDICES = {
    "ArgMax": [True], "ArgMin": [True], "Hardmax": [False], "LogSoftmax": [False], "Softmax": [False],
    "TopK": [False, True],
}  # fmt: skip


def _write_as_row(match: Match) -> list[Tensor]:
    node, x = match.node, match.input(0)
    inputs = [unsqueeze(x, 0), *map(match.tensor, node.inputs[1:])]
    dtypes = [np.int64 if is_index else x.dtype for is_index in _GIVES_INDICES[node.op_type]]
    attributes = match.attributes | {"axis": 1}
    return [squeeze(y, 0) for y in match.builder.op_with_outputs(node.op_type, inputs, dtypes, **attributes)]


def _has_vector_and_batch(match: Match) -> bool:
    low, high = sorted(match.input_rank(position) or 0 for position in (0, 1))
    return low == 1 and high > 2


def _write_product(match: Match) -> Tensor:
    left, right = match.input(0), match.input(1)
    if match.rank(left) == 1:
        return squeeze(match.builder.op("MatMul", unsqueeze(left, 0), right), -2)
    return squeeze(match.builder.op("MatMul", left, unsqueeze(right, 1)), -1)


ALONG_AXIS = Rule(
    operators=list(_GIVES_INDICES),
    applies=lambda match: match.input_rank(0) == 1,
    reason="TensorRT's {} takes no tensor of rank 1",
    form="the same, on one row",
    write=_write_as_row,
)
PRODUCT = Rule(
    operators=["MatMul"],
    applies=_has_vector_and_batch,
    reason="TensorRT's {} fails on a vector and a batch of matrices",
    form="the same, on one row or column",
    write=_write_product,
)
