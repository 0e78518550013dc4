"""Compare the inner tensors of the two sides: find the first node that differs, and each module's error."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from halfpixel.graph.operators import Location
from halfpixel.graph.traversal import contributors, downstream
from halfpixel.graph.values import label, real_inputs
from halfpixel.parity.report.results import LayerResult
from halfpixel.parity.resizes.fingerprints import Fingerprint, nearest_of
from halfpixel.resize import allowances
from halfpixel.runtimes.observing import inner_tensors
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import DType

# Exporters add many such nodes of their own.
_MOVES = ("Cast", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Expand", "Identity")


@dataclass(frozen=True)
class TracedTensor:
    """A tensor that the source computed on its way, and where.

    `noise` is how far a nudge of the inputs moves its fingerprint in the type `measured_in`, if that is known.
    """

    location: Location
    tensor: Fingerprint
    noise: float | None = None
    measured_in: DType = DType.F32


@dataclass(frozen=True)
class _Twin:
    """A node's result, and the source's nearest tensor with its `position` in the trace."""

    node: ir.Node
    own: Fingerprint
    position: int
    distance: float
    is_same: bool


class Layers:
    """The inner tensors of both sides on one set of inputs.

    Args:
        model: The graph.
        feeds: Its inputs.
        trace: The source's tensors.
        precision: The narrowest type that the graph computes in.
        difference: How far its resizes are from the source's, where they have passed.
    """

    def __init__(
        self, model: ir.Model, feeds: Tensors, trace: Sequence[TracedTensor], precision: DType, difference: float
    ) -> None:
        self._model = model
        self._trace = trace
        sizes = {math.prod(traced.tensor.shape) for traced in trace}
        carrying = downstream(real_inputs(model.graph))
        results = [
            (node, Fingerprint.of(tensor), tensor.dtype == bool)
            for node, tensor in inner_tensors(model, feeds)
            if node.outputs[0] in carrying and tensor.size in sizes
        ]
        positions = nearest_of([own for _, own, _ in results], [traced.tensor for traced in trace])

        self._twins = []
        for (node, own, is_boolean), position in zip(results, positions, strict=True):
            traced = trace[position]
            distance = own.distance(traced.tensor)
            allowed = allowances.for_layer(traced.noise, traced.measured_in, precision, difference)
            # Zeros are like any other zeros, and confirm nothing.
            if own.sums.any() or (distance > allowed and not is_boolean):
                self._twins.append(_Twin(node, own, position, distance, is_same=distance <= allowed))
        self._same = {twin.node: twin for twin in self._twins if twin.is_same}
        self._claimed = {trace[twin.position].tensor.sums.tobytes() for twin in self._same.values()}

    def first_difference(
        self, outputs: Collection[str], likely: Collection[ir.Node] = ()
    ) -> tuple[ir.Node, Location] | None:
        """The first node on the way to these outputs whose result is not the source's, and its place in the source.

        An exporter splits and fuses operators, so many nodes have no twin even in a right graph. Such a node leads to
        a later one that has. So the culprit is the first that leads to none, or that narrowly misses a tensor of the
        source for which no other node stands: a norm or a residual sum further on may hide what it did. The
        `likely` nodes go first, if their results differ at all.
        """
        on_the_way = contributors(value for value in self._model.graph.outputs if value.name in outputs)
        cleared = contributors(node.outputs[0] for node in self._same)
        nearest = {twin.position: twin for twin in sorted(self._twins, key=lambda twin: -twin.distance)}

        def is_wrong(twin: _Twin) -> bool:
            misses_narrowly = twin.distance < allowances.NEAR_MISS and nearest[twin.position].distance == twin.distance
            return twin.node in on_the_way and not twin.is_same and (misses_narrowly or twin.node not in cleared)

        wrong = [twin for twin in self._twins if twin.node in likely and twin.node in on_the_way and not twin.is_same]
        wrong += filter(is_wrong, self._twins)
        # Small scores beside large boxes may be wrong, and the Concat of the two still be near enough.
        joined = {value.producer() for node in on_the_way if node.op_type == "Concat" for value in node.inputs if value}
        hidden = [twin for twin in reversed(self._twins) if twin.node in joined and not twin.is_same]
        culprit = next((twin for twin in (*wrong, *hidden) if self._can_be_blamed(twin)), None)
        return None if culprit is None else (culprit.node, self._trace[self._place_of(culprit)].location)

    @property
    def distances(self) -> dict[ir.Node, float]:
        """How far each node's result is from the source's nearest tensor."""
        return {twin.node: twin.distance for twin in self._twins}

    def by_module(self) -> list[LayerResult]:
        """For each of the source's modules, the last of its tensors for which a node stands."""
        first = self.first_difference([str(value.name) for value in self._model.graph.outputs])
        affected = downstream(first[0].outputs) if first else set()
        related = [
            twin
            for twin in self._twins
            if twin.is_same or (twin.node.outputs[0] in affected and twin.distance < allowances.UNRELATED_LAYER)
        ]
        last: dict[str, _Twin] = {}
        for twin in sorted(related, key=lambda twin: (twin.position, -twin.distance, twin.node.op_type not in _MOVES)):
            module = self._trace[twin.position].location.path or "(the model)"
            last.pop(module, None)
            last[module] = twin
        results = []
        for module, twin in last.items():
            cosine = twin.own.cosine(self._trace[twin.position].tensor)
            results.append(LayerResult(module=module, node=label(twin.node), error=twin.distance, cosine=cosine))
        return results

    def _can_be_blamed(self, twin: _Twin) -> bool:
        """A node that only moves values is blamed only if the source's next tensor has its shape."""
        if twin.node.op_type not in _MOVES:
            return True
        following = self._following(twin)
        return following is not None and self._trace[following].tensor.shape == twin.own.shape

    def _place_of(self, twin: _Twin) -> int:
        """Where a wrong node belongs in the trace. A result that is far off may be nearest to any tensor."""
        following = None if twin.distance < allowances.NEAR_MISS else self._following(twin)
        return twin.position if following is None else following

    def _following(self, twin: _Twin) -> int | None:
        """The position of the first tensor after those that the node reads, for which no right node stands."""
        reads = [self._same[node] for node in twin.node.predecessors() if node in self._same]
        if not reads:
            return None
        later = range(max(other.position for other in reads) + 1, len(self._trace))
        size = math.prod(twin.own.shape)
        tensors = ((position, self._trace[position].tensor) for position in later)
        return next(
            (at for at, x in tensors if math.prod(x.shape) == size and x.sums.tobytes() not in self._claimed), None
        )
