"""Where the resizes are right and the outputs are not: find the first node that differs from the source."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from halfpixel.graph.operators import Location
from halfpixel.graph.traversal import downstream, upstream
from halfpixel.parity.resizes.fingerprints import Fingerprint
from halfpixel.resize import allowances
from halfpixel.runtimes.observing import inner_tensors
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import DType


@dataclass(frozen=True)
class TracedTensor:
    """A tensor that the source computed on its way, and where."""

    location: Location
    tensor: Fingerprint


def first_difference(
    model: ir.Model, feeds: Tensors, trace: Sequence[TracedTensor], precision: DType
) -> tuple[ir.Node, Location] | None:
    """The first node whose result is not the source's, with the place in the source that is nearest to it.

    An exporter splits and fuses operators, so many nodes have no twin in the source even in a right graph.

    Such a node leads to a later one that has. The first node that has none, and leads to none, is the culprit.
    """
    by_size = defaultdict(list)
    for traced in trace:
        by_size[math.prod(traced.tensor.shape)].append(traced)
    carrying = downstream([value for value in model.graph.inputs if not value.is_initializer()])
    unmatched, confirmed = [], []
    for node, tensor in inner_tensors(model, feeds):
        own = Fingerprint.of(tensor)
        if node.outputs[0] not in carrying or not own.sums.any() or not by_size[tensor.size]:
            continue
        nearest = min(by_size[tensor.size], key=lambda traced: own.distance(traced.tensor))
        if own.distance(nearest.tensor) <= allowances.SAME_LAYER[precision]:
            confirmed.append(node)
        else:
            unmatched.append((node, nearest.location))
    # A wrong value can still have the right shape.
    cleared = upstream((node.outputs[0] for node in confirmed), stops_at=lambda node: node.op_type == "Shape")
    return next(((node, location) for node, location in unmatched if node not in cleared), None)
