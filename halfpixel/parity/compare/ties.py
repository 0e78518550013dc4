"""Find the ranks of a TopK that are near ties. A detector ends in one, and any rounding decides their order."""

import numpy as np
import onnx_ir as ir

from halfpixel.graph.traversal import downstream
from halfpixel.resize import allowances
from halfpixel.runtimes.observing import ValueObserver
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import DType


def undecided_ranks(
    model: ir.Model, output: str, shape: tuple[int, ...], feeds: Tensors, precision: DType
) -> np.ndarray | None:
    """For an output with one entry per rank of a TopK: the ranks whose scores are too close to their neighbours'."""
    target = next(value for value in model.graph.outputs if value.name == output)
    picks = [node for node in model.graph if node.op_type == "TopK" and target in downstream(node.outputs[1:])]
    if not picks or picks[-1].inputs[0] is None:
        return None
    node, scored = picks[-1], picks[-1].inputs[0]
    seen = ValueObserver(model, [scored, node.outputs[1]]).run(feeds)
    axis = node.attributes.get_int("axis", -1)
    scores = np.sort(np.moveaxis(seen[scored].astype(np.float64), axis, -1))
    scores = scores[..., ::-1] if node.attributes.get_int("largest", 1) else scores
    count = seen[node.outputs[1]].shape[axis]
    is_close = np.abs(np.diff(scores[..., : count + 1])) <= allowances.for_output(scores, precision, 0)
    # A rank is undecided if it is close to the one before it or to the one after it.
    is_close = np.pad(is_close, [(0, 0)] * (scores.ndim - 1) + [(1, 1)])
    undecided = np.moveaxis(is_close[..., :count] | is_close[..., 1 : count + 1], -1, axis)
    # The output may have dropped or added axes of length one.
    lengths = np.cumprod(shape).tolist()
    return undecided.reshape(shape[: lengths.index(undecided.size) + 1]) if undecided.size in lengths else None
