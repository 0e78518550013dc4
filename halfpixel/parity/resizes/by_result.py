"""Resizes without a node of their own on one side. An exporter may decompose one, fold it, or drop it as idle."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from halfpixel.graph import subgraphs
from halfpixel.parity.resizes.fingerprints import Fingerprint
from halfpixel.parity.resizes.pairing import Pair, axis_orders, in_source_layout
from halfpixel.parity.resizes.probing import ProbedCall
from halfpixel.runtimes.observing import ShapeObserver, SubgraphObserver, ValueObserver
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import is_numeric


class InnerValues:
    """The graph's tensors that have as many elements as the input or the result of one of these calls."""

    def __init__(
        self, model: ir.Model, shapes: ShapeObserver, feeds: Tensors, calls: Sequence[ProbedCall], tolerance: float
    ) -> None:
        self._model = model
        self._feeds = feeds
        self._tolerance = tolerance
        sizes = {math.prod(tensor.shape) for call in calls for tensor in (call.input, call.output)}
        wanted = [value for value, shape in shapes.run(feeds).items() if math.prod(shape) in sizes]
        seen = ValueObserver(model, wanted).run(feeds)
        self._seen = {value: x for value, x in seen.items() if is_numeric(x)}

    def distance_to_result(self, call: ProbedCall) -> float | None:
        """How far the graph's nearest tensor is from the call's result, if any is near enough to be it."""
        distances = (nearness(x, call.output) for x in self._seen.values())
        return min((distance for distance in distances if distance <= self._tolerance), default=None)

    def decomposed(self, call: ProbedCall) -> Pair | None:
        """The fewest nodes that lead from the call's input to its result, as a resize that can be probed."""
        order = {node: position for position, node in enumerate(self._model.graph)}
        entries, found = list(self._twins(call.input)), []
        for exit, axes in self._twins(call.output):
            node = exit.producer()
            for entry in (value for value, other in entries if other == axes and value is not exit):
                if node and exit.index() == 0 and (part := subgraphs.between(self._model, entry, node, order)):
                    found.append((part, axes))
        if not found:
            return None
        subgraph, axes = min(found, key=lambda each: len(each[0].nodes))
        (run,) = SubgraphObserver(self._model, [subgraph]).run(self._feeds)
        return Pair(call, run, axes)

    def _twins(self, wanted: Fingerprint) -> Iterator[tuple[ir.Value, tuple[int, ...]]]:
        """Each value that is this tensor, with the order of axes in which it is."""
        for value, x in self._seen.items():
            for axes in axis_orders(x.ndim):
                turned = in_source_layout(x, axes, len(wanted.shape))
                if turned.shape == wanted.shape and Fingerprint.of(turned).distance(wanted) <= self._tolerance:
                    yield value, axes


def nearness(x: np.ndarray, wanted: Fingerprint) -> float:
    """The distance from `wanted`, with the channels second or last, whichever is nearer."""
    if x.size != math.prod(wanted.shape):
        return math.inf
    return min(Fingerprint.of(x.transpose(axes)).distance(wanted) for axes in axis_orders(x.ndim))


def is_identity(call: ProbedCall) -> bool:
    """Whether the probes found that it leaves every input as it is."""
    if call.response.tables is not None:
        return not call.response.tables
    return call.input.shape == call.output.shape and call.input.distance(call.output) == 0
