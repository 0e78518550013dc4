"""Where the resizes are right and the outputs are not: find the first node that differs from the source."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from halfpixel.graph.operators import Location
from halfpixel.graph.traversal import downstream
from halfpixel.parity.resizes.fingerprints import Fingerprint
from halfpixel.resize import allowances
from halfpixel.runtimes.observing import inner_tensors
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import DType


@dataclass(frozen=True)
class TracedTensor:
    location: Location
    tensor: Fingerprint


def first_difference(
    model: ir.Model, feeds: Tensors, trace: Sequence[TracedTensor], precision: DType
) -> tuple[ir.Node, Location] | None:
    """An exporter splits and fuses operators, so many nodes have no twin in the source even in a right graph.

    Such a node leads to a later one that has. The first node that has none, and leads to none, is the culprit.
    """
    by_size = defaultdict(list)
    for traced in trace:
        by_size[math.prod(traced.tensor.shape)].append(traced)
    carrying = downstream([value for value in model.graph.inputs if not value.is_initializer()])
    strangers, confirmed = [], []
    for node, tensor in inner_tensors(model, feeds):
        own = Fingerprint.of(tensor)
        if node.outputs[0] not in carrying or not own.sums.any() or not by_size[tensor.size]:
            continue
        nearest = min(by_size[tensor.size], key=lambda traced: own.distance(traced.tensor))
        if own.distance(nearest.tensor) <= allowances.SAME_LAYER[precision]:
            confirmed.append(node)
        else:
            strangers.append((node, nearest.location))
    cleared = _ancestors(confirmed)
    return next(((node, location) for node, location in strangers if node not in cleared), None)


def _ancestors(nodes: Sequence[ir.Node]) -> set[ir.Node]:
    found, pending = set(nodes), list(nodes)
    while pending:
        node = pending.pop()
        fresh = [earlier for earlier in node.predecessors() if earlier not in found and node.op_type != "Shape"]
        found.update(fresh)
        pending += fresh
    return found
