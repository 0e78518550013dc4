"""Find the fewest nodes that must stay in float32, where half precision overflows or loses a result."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np
import onnx_ir as ir

from halfpixel import progress
from halfpixel.errors import HalfpixelError
from halfpixel.graph import onnx_files
from halfpixel.graph.editing import infer_types
from halfpixel.graph.precision import data_values
from halfpixel.graph.traversal import contributors
from halfpixel.runtimes import half_types
from halfpixel.runtimes.observing import ValueObserver
from halfpixel.runtimes.overflow import OverflowScan, patterns_of
from halfpixel.shapes.declaration import Tensors
from halfpixel.shapes.specs import DType, is_numeric
from halfpixel.similarity import relative_noise
from halfpixel.sources.seeding import Seeder
from halfpixel.sources.source import Source

# Gives the graph in half precision, apart from the nodes with these patterns.
Narrow = Callable[[Sequence[str]], ir.Model]

# Where some node overflows, so may those within this factor of it on other inputs.
_HEADROOM = 4
# A result is lost if its noise is this share of it. Rounding alone leaves a deep network several times less.
_LOST = {DType.F16: 0.02, DType.BF16: 0.1}
# A node is to blame if its result has so many times the noise of its inputs.
_GROWTH = 8
_MOST_ROUNDS = 8
_MOST_PRUNED = 32
_MOST_BEFORE = 16


def nodes_to_keep(source: Source, narrow: Narrow, wide: ir.Model, dtype: DType) -> list[str]:
    """The patterns of those nodes, found on the given inputs and on those that a check would seed.

    `wide` is the graph in float32. There are none if it doesn't run here, or is too large to hold twice.
    """
    if onnx_files.weight_bytes(wide) > onnx_files.INLINE_LIMIT:
        return []
    progress.step("Looking for nodes that need float32")
    given, declaration = source.all_examples(), source.declaration
    seeder, kept = Seeder(source, given[0] if given else None), []
    with suppress(HalfpixelError):
        sizes = list(map(declaration.runnable, declaration.samples()))
        inputs = [*given, *(seeder.wide(values, seed) for seed, values in enumerate(sizes))]
        kept = _overflowing(_typed(narrow([])), inputs) if dtype is DType.F16 else []
        smallest = min(inputs, key=lambda feeds: sum(x.size for x in feeds.values()))
        kept += PrecisionLossSearch(lambda more: narrow([*kept, *more]), wide, smallest, _LOST[dtype]).culprits()
    return kept


def _typed(model: ir.Model) -> ir.Model:
    infer_types(model)
    return model


def _overflowing(model: ir.Model, inputs: Sequence[Tensors]) -> list[str]:
    scan = OverflowScan(model)

    def patterns(headroom: float) -> list[str]:
        found: list[str] = []
        for feeds in inputs:
            # The model may not take every declared size.
            with suppress(HalfpixelError):
                found += overflow.patterns if (overflow := scan.run(feeds, headroom)) else []
        return list(dict.fromkeys(found))

    return patterns(_HEADROOM) if patterns(1) else []


class PrecisionLossSearch:
    """The search for nodes that underflow or cancel, on one set of inputs."""

    def __init__(self, narrow: Narrow, wide: ir.Model, feeds: Tensors, lost: float) -> None:
        self._narrow = narrow
        self._wide = wide
        self._feeds = feeds
        self._lost = lost
        self._outputs = self._values(wide, [str(value.name) for value in wide.graph.outputs])

    def culprits(self) -> list[str]:
        """The patterns with which no output is lost. There are none if no few would do."""
        kept: list[str] = []
        for _ in range(_MOST_ROUNDS):
            if self._is_enough(kept):
                return self._pruned(kept)
            more = self._candidates(kept)
            if not more:
                break
            kept += more
        return []

    def _pruned(self, kept: list[str]) -> list[str]:
        """Without the patterns that aren't needed, if there are few enough to try each."""
        for pattern in list(kept) if len(kept) <= _MOST_PRUNED else ():
            if self._is_enough(rest := [other for other in kept if other != pattern]):
                kept = rest
        return kept

    def _is_enough(self, kept: Sequence[str]) -> bool:
        found = self._values(half_types.emulated(_typed(self._narrow(kept))), list(self._outputs))
        return max(self._noise(self._outputs, found).values(), default=0) <= self._lost

    def _candidates(self, kept: Sequence[str]) -> list[str]:
        """Further patterns: for all nodes that underflow, or else the first noisy one, with their neighbours."""
        model = _typed(self._narrow(kept))
        data, shared = data_values(model.graph), {value.name for node in self._wide.graph for value in node.outputs}
        values = [value for node in model.graph for value in node.outputs if value in data and value.name in shared]
        names = [str(value.name) for value in values]
        wanted = self._values(self._wide, names)
        if vanishing := [value for value in values if _underflows(value, wanted[str(value.name)])]:
            nodes = [node for value in vanishing for node in (value.producer(), *value.consumers()) if node]
        else:
            noise = self._noise(wanted, self._values(half_types.emulated(model), names))
            nodes = _around(_first_noisy(model.graph, noise, self._lost))
        patterns = patterns_of(model)

        def new_patterns(nodes: Iterable[ir.Node]) -> list[str]:
            computing = [node for node in nodes if node.outputs[0] in data and node.op_type != "Cast"]
            return list(dict.fromkeys(patterns[node] for node in computing if patterns[node] not in kept))

        # A node such as the Sin of a large angle magnifies each rounding on the way to it.
        before = contributors(node.outputs[0] for node in nodes)
        return new_patterns(nodes) or new_patterns(node for node in model.graph if node in before)[-_MOST_BEFORE:]

    def _values(self, model: ir.Model, names: Sequence[str]) -> Tensors:
        values = ir.convenience.create_value_mapping(model.graph, include_subgraphs=False)
        return {
            str(value.name): x
            for value, x in ValueObserver(model, [values[name] for name in names]).run(self._feeds).items()
        }

    def _noise(self, wanted: Tensors, found: Tensors) -> dict[str, float]:
        floats = [name for name, x in wanted.items() if is_numeric(x) and DType.of(x.dtype).is_float]
        return {
            name: relative_noise(wanted[name], found[name])
            for name in floats
            if wanted[name].shape == found[name].shape
        }


def _underflows(value: ir.Value, wanted: np.ndarray) -> bool:
    """Whether even the largest entry is one of float16's subnormal numbers."""
    return value.dtype == ir.DataType.FLOAT16 and 0 < np.abs(wanted).max(initial=0) < np.finfo(np.float16).tiny


def _first_noisy(graph: ir.Graph, noise: Mapping[str, float], lost: float) -> ir.Node | None:
    """The first node whose result is lost, and is far noisier than its inputs."""
    data = data_values(graph)

    def noise_in(value: ir.Value) -> float:
        producer = value.producer()
        if value.name in noise or producer is None or value not in data:
            return noise.get(str(value.name), 0)
        # Another index is a near tie's doing, which no precision of this node fixes.
        is_float = value.dtype is not None and value.dtype.is_floating_point()
        return max(map(noise_in, filter(None, producer.inputs))) if is_float else 1

    for node in graph:
        own = max(noise.get(str(value.name), 0) for value in node.outputs)
        if own > lost and own > _GROWTH * max(map(noise_in, filter(None, node.inputs))):
            return next(iter(node.predecessors()), node) if node.op_type == "Cast" else node
    return None


def _around(node: ir.Node | None) -> list[ir.Node]:
    """The node, with those that round its inputs and those that read its result."""
    return [*_past_casts(node, ir.Node.predecessors), node, *_past_casts(node, ir.Node.successors)] if node else []


def _past_casts(node: ir.Node, neighbours: Callable[[ir.Node], Sequence[ir.Node]]) -> list[ir.Node]:
    """A node's neighbours on one side, with their own in the place of each Cast."""
    return [
        each
        for near in neighbours(node)
        for each in (_past_casts(near, neighbours) if near.op_type == "Cast" else [near])
    ]
