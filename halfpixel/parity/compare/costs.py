"""Find the layers of a quantised graph that cost most."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import islice

import onnx_ir as ir

from halfpixel.graph.metadata import module_path
from halfpixel.graph.precision import LEARNED
from halfpixel.graph.values import label
from halfpixel.parity.compare.layers import Layers
from halfpixel.runtimes.ablation import Ablation
from halfpixel.shapes.declaration import Tensors

_LISTED = 5


@dataclass(frozen=True)
class Cost:
    """The noise that a node of some module adds, as a share of the output or of its own result."""

    node: str
    module: str
    is_learned: bool
    noise: float

    def __str__(self) -> str:
        module = f" in {self.module}" if self.module else ""
        return f"'{self.node}'{module} adds {self.noise:.1%}"


def costs(model: ir.Model, feeds: Tensors, compare: Callable[[ir.Model, Tensors], Layers]) -> list[Cost]:
    """The few layers that cost most, the costliest first. `compare` holds a graph's inner tensors to the source's."""
    ablation = Ablation(model, [feeds])
    # The graph has no float weights to switch to, so what its own cost shows against the source.
    found = _added_by_layers(ablation.model, compare(ablation.model, ablation.switched(feeds)).distances)
    for readers, noise in islice(ablation.costliest(), _LISTED):
        found |= {node: max(found.get(node, 0), noise) for node in readers}
    costliest = sorted(found, key=lambda node: -found[node])[:_LISTED]
    return [Cost(label(node), module_path(node), node.op_type in LEARNED, found[node]) for node in costliest]


def _added_by_layers(model: ir.Model, distances: Mapping[ir.Node, float]) -> dict[ir.Node, float]:
    """How much further from the source each layer's result is than those of the layers before it."""
    added: dict[ir.Node, float] = {}
    reached: dict[ir.Value | None, float] = {}
    for node in model.graph:
        before = max((reached.get(value, 0) for value in node.inputs), default=0)
        own = before
        if node.op_type in LEARNED and node in distances:
            # A MatMul's bias is a node of its own, and the source shows only their sum.
            own = min(
                distances[each]
                for each in (node, *node.successors())
                if each in distances and (each is node or each.op_type == "Add")
            )
            added[node] = max(own - before, 0)
        reached |= dict.fromkeys(node.outputs, max(own, before))
    return added
