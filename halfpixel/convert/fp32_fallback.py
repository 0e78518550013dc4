"""Find the fewest nodes that must stay in float32, where half precision overflows or loses a result."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import onnx_ir as ir

from halfpixel import progress
from halfpixel.errors import RunnerError, UnavailableError
from halfpixel.graph import onnx_files
from halfpixel.graph.editing import infer_types
from halfpixel.graph.metadata import original_name
from halfpixel.graph.pixel_inputs import pixel_inputs
from halfpixel.graph.precision import data_values
from halfpixel.graph.traversal import contributors
from halfpixel.graph.values import label
from halfpixel.runtimes import half_types
from halfpixel.runtimes.observing import ValueObserver
from halfpixel.runtimes.onnxruntime import OnnxRuntimeRunner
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


@dataclass(frozen=True)
class Fallback:
    """The `patterns` of the nodes that stay in float32, and `notes` on where the search has given up."""

    patterns: Sequence[str] = ()
    notes: Sequence[str] = ()


def find_fallback(source: Source, narrow: Narrow, wide: ir.Model, dtype: DType, real: Sequence[Tensors]) -> Fallback:
    """Search on these `real` inputs, and on those that a check would draw. `wide` is the graph in float32."""
    no_search = f"no nodes were looked for that need float32 in place of {dtype.value}"
    if onnx_files.weight_bytes(wide) > onnx_files.INLINE_LIMIT:
        return Fallback(notes=[f"{no_search}, since the model is too large to hold twice"])
    progress.stage("Looking for nodes that need float32")
    kept: list[str] = []

    def narrow_further(patterns: Sequence[str]) -> ir.Model:
        return narrow([*kept, *patterns])

    try:
        inputs = _Inputs.taken_by(wide, source, real)
        kept += _overflowing(_typed(narrow([])), inputs.all) if dtype is DType.F16 else []
        for feeds in inputs.for_loss:
            more = PrecisionLossSearch(narrow_further, wide, feeds, _LOST[dtype]).culprits()
            if more is None:
                return Fallback(kept, [f"{dtype.value} loses a result, and no few nodes in float32 would keep it"])
            kept += more
    except (RunnerError, UnavailableError) as error:
        return Fallback(notes=[f"{no_search}: {error}"])
    return Fallback(kept)


@dataclass(frozen=True)
class _Inputs:
    """The inputs on which `all` nodes are scanned for overflow, and the few on which a lost result is traced."""

    all: Sequence[Tensors]
    for_loss: Sequence[Tensors]

    @classmethod
    def taken_by(cls, wide: ir.Model, source: Source, real: Sequence[Tensors]) -> "_Inputs":
        """Those that the graph takes. Raises its `RunnerError` if there are none."""
        seeder, runner, errors = Seeder(source, real[0] if real else None), OnnxRuntimeRunner(wide), []

        def is_usable(feeds: Tensors) -> bool:
            try:
                outputs = runner.run(feeds).values()
            except RunnerError as error:
                errors.append(error)
                return False
            # A NaN would hide every overflow behind it.
            return not any(is_numeric(y) and np.isnan(y.astype(np.float32)).any() for y in outputs)

        def size_of(feeds: Tensors) -> int:
            return sum(x.size for x in feeds.values())

        drawn: list[Tensors] = []
        for seed, sizes in enumerate(source.declaration.runnable_samples()):
            drawn += islice(filter(is_usable, (draw(sizes, seed) for draw in (seeder.wide, seeder.tame))), 1)
        if not (drawn or real):
            raise errors[0] if errors else RunnerError("the graph gives NaN on random inputs; give --inputs")
        smallest = min([*real, *drawn], key=size_of)
        pixels = seeder.pixels(source.declaration.values_of(smallest), 0, pixel_inputs(wide.graph))
        on_pixels = list(filter(is_usable, [smallest | pixels] if pixels else []))
        binary = filter(is_usable, (smallest | changed for _, changed in seeder.zeros_and_ones(smallest, seed=0)))
        return cls([*real, *drawn, *on_pixels, *binary], [smallest, *on_pixels])


def _typed(model: ir.Model) -> ir.Model:
    infer_types(model)
    return model


def _overflowing(model: ir.Model, inputs: Sequence[Tensors]) -> list[str]:
    scan = OverflowScan(model)

    def patterns(headroom: float) -> list[str]:
        overflows = filter(None, (scan.run(feeds, headroom) for feeds in inputs))
        return list(dict.fromkeys(pattern for overflow in overflows for pattern in overflow.patterns))

    return patterns(_HEADROOM) if patterns(1) else []


class PrecisionLossSearch:
    """The search for nodes that underflow or cancel, on one set of inputs."""

    def __init__(self, narrow: Narrow, wide: ir.Model, feeds: Tensors, lost: float) -> None:
        self._narrow = narrow
        self._wide = wide
        self._feeds = feeds
        self._lost = lost
        self._outputs = self._values(wide, [str(value.name) for value in wide.graph.outputs])

    def culprits(self) -> list[str] | None:
        """The patterns with which no output is lost, or None if no few would do."""
        kept: list[str] = []
        for _ in range(_MOST_ROUNDS):
            if self._is_enough(kept):
                return self._pruned(kept)
            more = self._candidates(kept)
            if not more:
                break
            kept += more
        return None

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
        # Inside a rewrite, the same name may be that of another value in each precision.
        whole = [node for node in self._wide.graph if original_name(node) == label(node)]
        data, shared = data_values(model.graph), {value.name for node in whole for value in node.outputs}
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
